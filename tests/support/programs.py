"""Programs for tenants to run, beyond the worker."""

import platform
import shutil
import subprocess
import sys
from importlib.resources import files
from pathlib import Path

ROOT = Path(__file__).parents[2]
GUARD = Path(str(files("sublet.guard") / "libsublet.so"))
DRIVER = Path(str(files("sublet_simulator") / "libcuda.so.1"))

# The guard hands itself down through every exec but libc's own, which this prefix calls.
WITHOUT_GUARD = [
    sys.executable,
    "-ISc",
    """
import ctypes, os, sys
guard, _, os.environ["LD_PRELOAD"] = os.environ["LD_PRELOAD"].partition(" ")
os.chdir(os.path.dirname(guard))
arguments = (ctypes.c_char_p * len(sys.argv))(*map(os.fsencode, sys.argv[1:]))
ctypes.CDLL("libc.so.6").execvp(arguments[0], arguments)
""",
]


def compile_c(output, *arguments, libc="gnu.2.17", include=ROOT / "guard"):
    compiler = [
        sys.executable,
        "-m",
        "ziglang",
        "cc",
        f"--target={platform.machine()}-linux-{libc}",
    ]
    flags = ["-D_GNU_SOURCE", "-O1", "-s", f"-I{include}"]
    subprocess.run([*compiler, *flags, "-o", output, *arguments], check=True)
    return output


def compile_guard(output, tree=ROOT, *flags):
    """The guard of a tree of sources."""
    sources = [*tree.glob("guard/*.c"), *tree.glob("guard/*/*.c")]
    shared = ["-shared", "-fPIC", "-fvisibility=hidden", "-Wl,-Bsymbolic"]
    return compile_c(output, *shared, *flags, *sources, include=tree / "guard")


def replace_guard(daemon, library):
    """For the tenants that the daemon admits from now on."""
    [installed] = (daemon.state / "lib").iterdir()
    installed.unlink()
    shutil.copy(library, installed)


def folder_of(worker):
    """The folder that the worker's tenant shares with the daemon."""
    return Path(worker.evaluate("os.environ['LD_PRELOAD']").split()[0]).parent
