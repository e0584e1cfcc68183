"""Asks NVML about GPU 0 with no code of sublet's: `ask_driver.py CGROUP [SOFT HARD]`.

It sets the limits if they are given, and prints the cgroup's as JSON: a pair, or null for none.
"""

import json
import sys

import pynvml

pynvml.nvmlInit()
gpu, cgroup = pynvml.nvmlDeviceGetHandleByIndex(0), sys.argv[1].encode()
limits = pynvml.c_nvmlGetMemoryLimits_v1_t(nameSpace=cgroup)
if sys.argv[2:]:
    soft, hard = map(int, sys.argv[2:])
    wanted = pynvml.c_nvmlSetMemoryLimits_v1_t(nameSpace=cgroup, softLimit=soft, hardLimit=hard)
    pynvml.nvmlDeviceSetMemoryLimits_v1(gpu, wanted)
try:
    pynvml.nvmlDeviceGetMemoryLimits_v1(gpu, limits)
    pair = [limits.softLimit, limits.hardLimit]
    print(json.dumps(None if pair == [0, 2**64 - 1] else pair))
except pynvml.NVMLError_FunctionNotFound:
    sys.exit(f"driver {pynvml.nvmlSystemGetDriverVersion()} has no memory limits: needs r615")
except (pynvml.NVMLError_NotFound, pynvml.NVMLError_NotSupported):
    print("null")
