import subprocess
import sys

from support.programs import ROOT

PROGRAM = """
import ctypes, os, sys, time
cuda, context, address = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(), ctypes.c_uint64()
cuda.cuInit(0), cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
cuda.cuCtxSetCurrent(context)
cuda.cuMemAlloc_v2(ctypes.byref(address), ctypes.c_size_t(1 << 29))
cuda.cuMemsetD32_v2(address, 7, ctypes.c_size_t(1 << 27))
time.sleep(4 if "SUBLET_GPU_MEMORY_LIMIT" in os.environ else 0.2)  # a busy host reclaims late
cuda.cuMemcpyDtoH_v2(ctypes.byref(word := ctypes.c_uint()), address, ctypes.c_size_t(4))
print("read", word.value + (sys.argv[1] in os.environ), "as process", os.getpid())
"""


def test_it_tells_a_program_that_differs_from_one_whose_timings_do(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    lines = [f"{sys.executable} program.py {name}" for name in ("NO", "SUBLET_GPU_MEMORY_LIMIT")]
    (tmp_path / "list").write_text("\n".join(["# a comment", *lines, "false"]))
    command = [sys.executable, ROOT / "benchmarks/compatibility.py", "--simulate=1x16Gi", "list"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    _, same, differs, broken = result.stdout.splitlines()
    assert same.endswith("the same (spilled)")
    assert "DIFFERS (spilled): it printed 'read 8 as" in differs
    assert "it fails when bare" in broken
    assert result.returncode == 1
