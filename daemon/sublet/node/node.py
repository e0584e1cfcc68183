"""What every part of the daemon above this layer works on."""

import asyncio

from sublet.node.gpus import Gpus
from sublet.node.handover import Handover
from sublet.node.overrides import Overrides
from sublet.node.tenants import Tenants
from sublet.nvidia.driver_files import DriverFiles
from sublet.reporting.reports import Reporter
from sublet.settings import Settings


class Node:
    def __init__(self, settings: Settings, files: DriverFiles, reporter: Reporter) -> None:
        self.settings = settings
        self.files = files
        self.reporter = reporter
        self.overrides = Overrides(settings)
        self.gpus = Gpus(settings.state.gpus, self.overrides, reporter)
        self.tenants = Tenants(settings, self.gpus, reporter)
        self.handover = Handover(settings)
        self.wake = asyncio.Event()  # asks for a turn of the loop
