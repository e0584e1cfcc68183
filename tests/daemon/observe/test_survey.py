import asyncio
import threading
from types import SimpleNamespace

from sublet.node.node import Node
from sublet.nvidia.driver_files import DriverFiles
from sublet.nvidia.nvml import Driver, Nvml
from sublet.observe.survey import Survey
from sublet.reporting.reports import Reporter
from sublet.settings import StateDir
from sublet_statemachine.usage import Gpu
from support import GIB


class TroubledNvml(Nvml):
    """The simulated driver hangs for all GPUs or none, and fails in no unforeseen way."""

    released = threading.Event()

    def free(self, uuid):
        if uuid == "hangs":
            self.released.wait()
        if uuid == "breaks":
            raise ZeroDivisionError
        return GIB

    def processes(self, uuid):
        return {}


async def test_a_gpu_that_hangs_or_breaks_keeps_no_other_from_being_read(tmp_path):
    (state := StateDir(tmp_path)).gpus.mkdir()
    unset = dict.fromkeys(["observe_only", "simulate", "inject_cdi_device", "nri_socket"])
    settings = SimpleNamespace(state=state, **unset)
    node = Node(settings, DriverFiles(), Reporter())
    gpus = {name: Gpu(name, 0, "Model", GIB, GIB) for name in ("hangs", "breaks", "works")}
    node.gpus.learn(Driver("580", gpus, 0, False), [])
    survey, readings = Survey(node, nvml := TroubledNvml(), lambda _: ()), []
    survey.on_reading.append(lambda gpu: readings.append(gpu.uuid))
    try:
        async with asyncio.timeout(30):
            while len(readings) < 5 or not node.gpus["breaks"].drain_causes:
                await survey.look(dict.fromkeys(gpus, 0))
        assert set(readings) == {"works"} and not node.gpus["hangs"].usage
    finally:
        nvml.released.set()
