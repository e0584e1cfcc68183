"""Copies a module with the Python and the libraries that it loads, to run on a host with none."""

import json
import os
import py_compile
import re
import shutil
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

_REPORT = """
import {module}, json, sys
files = {{name: getattr(each, "__file__", None) for name, each in sys.modules.items()}}
print(json.dumps(files))
"""
_LOADER = "ld.so"


def command_for(folder: Path, code: str) -> tuple[dict[str, str], list[str]]:
    """The variables and the words that run `code` from the copy."""
    variables = {"PYTHONHOME": str(folder), "PYTHONPATH": str(folder / "modules")}
    loader = [str(folder / _LOADER), "--inhibit-cache", "--library-path", str(folder / "lib")]
    return variables, [*loader, str(folder / "python"), "-BSP", "-Xutf8", "-c", code]


def copy_with_python(module: str, data: Iterable[Path], folder: Path) -> None:
    """`data` lies beside the module. Raises OSError unless the copy can import it."""
    (folder / "lib").mkdir(parents=True)
    files = json.loads(_output([sys.executable, "-Xutf8", "-c", _REPORT.format(module=module)]))
    sources = {name: Path(file) for name, file in files.items() if file}
    for name, source in sources.items():
        _copy_module(name, source, folder / "modules")
    for source in data:
        shutil.copy(source, folder.joinpath("modules", *module.split(".")[:-1]))
    shutil.copy(sys.executable, folder / "python")
    _copy_libraries([each for each in sources.values() if each.suffix == ".so"], folder)

    variables, command = command_for(folder, f"import {module}")
    _output(command, variables)
    for path in (*folder.rglob("*"), folder):
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _copy_module(name: str, source: Path, modules: Path) -> None:
    packages = name.split(".")[: None if source.stem == "__init__" else -1]
    target = modules.joinpath(*packages, source.name)
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.suffix == ".py":
        py_compile.compile(str(source), f"{target}c", doraise=True)
    else:
        shutil.copy(source, target)


def _copy_libraries(extensions: list[Path], folder: Path) -> None:
    listing = {**os.environ, "LD_TRACE_LOADED_OBJECTS": "1"}  # then no program is run
    listing["LD_PRELOAD"] = ":".join(map(str, extensions))
    for line in _output([os.path.realpath(sys.executable)], listing).splitlines():
        if library := re.fullmatch(r"\s*(\S+) => (/.*) \(0x\w+\)", line):
            shutil.copy(library[2], folder / "lib" / Path(library[1]).name)
        elif loader := re.fullmatch(r"\s*(/.*/ld[^/]*) \(0x\w+\)", line):
            shutil.copy(loader[1], folder / _LOADER)


def _output(command: list[str], variables: dict[str, str] | None = None) -> str:
    result = subprocess.run(command, env=variables, capture_output=True, text=True, cwd="/")
    if result.returncode:
        raise OSError(f"{command[0]} failed: {result.stderr.strip()[-300:]}")
    return result.stdout
