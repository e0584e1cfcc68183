"""Release 8b330cf as a chart and a command, to upgrade from."""

import io
import runpy
import subprocess
import sys
import tarfile

import pytest

from support.chart import ROOT

RELEASE = "8b330cf"
# It runs on today's simulated driver, and with any build of Python.
_COMMAND = """#!{python}
import os, signal, sys
from sublet.system import pidfds
os.pidfd_open = lambda pid, flags=0: pidfds.open_process(pid)
signal.pidfd_send_signal = pidfds.send_signal
for name in [name for name in sys.modules if name.startswith("sublet")]:
    del sys.modules[name]
sys.path[:0] = ["{tree}/daemon", "{tree}/statemachine"]
from sublet.cli import main
main()
"""


def unpack_release(tree, python=sys.executable):
    """Its guards are built by its own hook. `tree/bin/sublet` runs it."""
    archive = subprocess.run(["git", "archive", RELEASE], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"needs commit {RELEASE} in this repository's history")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(tree, filter="data")
    hook = (tree / "hatch_build.py").read_text()
    functions = hook[: hook.index("class CompileHook")].replace("from hatchling", "# hatchling")
    (tree / "hatch_build.py").write_text(functions)
    built = runpy.run_path(str(tree / "hatch_build.py"))
    for output, folders in built["LIBRARIES"].items():
        if "guard" in folders:
            built["compile_library"](tree / output, folders)
    protocol = "daemon/sublet/nri/nri.binpb"
    (tree / protocol).write_bytes((ROOT / protocol).read_bytes())
    (tree / "bin").mkdir()
    (tree / "bin/sublet").write_text(_COMMAND.format(python=python, tree=tree))
    (tree / "bin/sublet").chmod(0o755)
    return tree
