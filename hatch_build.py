"""Build hook: compiles the guard, the simulated driver and the protocols."""

import platform
import subprocess
import sys
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

ROOT = Path(__file__).parent
LIBRARIES = {
    "daemon/sublet/guard/libsublet.so": ["guard", "guard/*"],
    "simulator/sublet_simulator/libcuda.so.1": ["simulator/driver", "simulator/driver/cuda"],
    "simulator/sublet_simulator/libnvidia-ml.so.1": ["simulator/driver", "simulator/driver/nvml"],
}
C_FLAGS = [
    *("-target", f"{platform.machine()}-linux-gnu.2.17"),
    *("-std=gnu11", "-D_GNU_SOURCE", "-O2", "-flto", "-s", "-Wall", "-Wextra", "-Werror"),
    *("-shared", "-fPIC", "-fvisibility=hidden", "-Wl,-Bsymbolic"),
    "-Wl,-z,lazy",  # every process of a tenant loads the guard, and most call next to nothing
]


def compile_library(output: Path, folders: list[str]) -> None:
    sources = sorted(source for folder in folders for source in ROOT.glob(f"{folder}/*.c"))
    # Running processes may have the old file mapped, so it is replaced and never rewritten.
    fresh = output.with_name(f"new-{output.name}")
    compiler = [sys.executable, "-m", "ziglang", "cc", *C_FLAGS, f"-I{ROOT / folders[0]}"]
    subprocess.run([*compiler, f"-Wl,-soname,{output.name}", "-o", fresh, *sources], check=True)
    fresh.replace(output)


def compile_protocol(source: Path) -> None:
    output = f"--descriptor_set_out={source.with_suffix('.binpb')}"
    protoc = [sys.executable, "-m", "grpc_tools.protoc", f"-I{source.parent}"]
    subprocess.run([*protoc, output, source], check=True)


class CompileHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        for output, folders in LIBRARIES.items():
            compile_library(ROOT / output, folders)
        for protocol in ROOT.glob("daemon/sublet/*/*.proto"):
            compile_protocol(protocol)
        build_data["pure_python"] = False
        build_data["tag"] = f"py3-none-manylinux_2_17_{platform.machine()}"
