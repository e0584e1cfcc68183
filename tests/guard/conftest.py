import functools
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from support import GIB
from support.programs import GUARD, compile_c, folder_of

PROGRAMS = Path(__file__).with_name("programs")


@pytest.fixture(scope="session")
def needs():
    """Skips a test that lacks something, unless .ci/guard has promised it."""

    def needs(present, what):
        if not present and os.environ.get("GUARD_CHECKS_MUST_RUN"):
            pytest.fail(f"needs {what}")
        if not present:
            pytest.skip(f"needs {what}")
        return present

    return needs


@pytest.fixture(scope="session")
def build(needs):
    """Compiles a file of programs/, once, to where any user can run it."""
    with tempfile.TemporaryDirectory(prefix="sublet-programs-") as folder:
        Path(folder).chmod(0o755)

        @functools.cache
        def build(name, *flags, by=None, **options):
            output = Path(folder) / f"{name}-{build.cache_info().misses}"
            source = PROGRAMS / f"{name}.c"
            if not by:
                return str(compile_c(output, source, *flags, **options))
            include = f"-I{PROGRAMS.parents[2] / 'guard'}"
            compiler = [needs(shutil.which(by), by), "-D_GNU_SOURCE", include, "-pthread"]
            subprocess.run([*compiler, "-o", output, source, *flags, "-ldl"], check=True)
            return str(output)

        yield build


@pytest.fixture
def lone_guard(tmp_path):
    """The guard with no tenant's files beside it."""
    return shutil.copy(GUARD, tmp_path)


@pytest.fixture(params=["terminate", "spill"])
def tenant_guard(simulated, request):
    """The guard of a running tenant with a limit of 2Gi, without the gate and with it."""
    worker = simulated.tenant("a", GIB, 2 * GIB, f"--on-reclaim={request.param}")
    return str(folder_of(worker) / "libsublet.so")


@pytest.fixture
def guarded(simulated, tenant_guard, tmp_path):
    """Runs a command under that guard. As on a real node, it must find the driver by itself."""

    def run(*command, preloads=(), **variables):
        given = {"PATH": os.defpath, "LD_LIBRARY_PATH": str(simulated.simulator)}
        given["LD_PRELOAD"] = " ".join(preloads or [tenant_guard])
        options = {"capture_output": True, "text": True, "timeout": 120, "cwd": tmp_path}
        result = subprocess.run(command, env=given | variables, **options)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    return run


@pytest.fixture(scope="session")
def nvidia_files(needs):
    folder = os.environ.get("NVIDIA_FILES")
    return Path(needs(folder, "NVIDIA's files in $NVIDIA_FILES, which .ci/guard fetches"))
