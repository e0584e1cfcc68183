"""What the chart's Deployment runs. Outside of a Pod, name a kubeconfig."""

import asyncio
import signal
import sys
from pathlib import Path

from sublet.controller.keeping import Templates
from sublet.kube.api import Api
from sublet.reporting import logs

logs.configure("info", False)
signal.signal(signal.SIGTERM, signal.default_int_handler)  # as PID 1 it would be ignored
try:
    asyncio.run(Templates(Api(Path(sys.argv[1]) if sys.argv[1:] else None)).run())
except KeyboardInterrupt:
    sys.exit()
