import functools
import shutil
import tempfile
from pathlib import Path

import pytest

from support.programs import GUARD, compile_c


@pytest.fixture(scope="session")
def build():
    """Compiles a file of programs/, once, to where any user can run it."""
    with tempfile.TemporaryDirectory(prefix="sublet-programs-") as folder:
        Path(folder).chmod(0o755)

        @functools.cache
        def build(name, *flags, **options):
            output = Path(folder) / f"{name}-{build.cache_info().misses}"
            source = Path(__file__).with_name("programs") / f"{name}.c"
            return str(compile_c(output, source, *flags, **options))

        yield build


@pytest.fixture
def lone_guard(tmp_path):
    """The guard with no tenant's files beside it."""
    return shutil.copy(GUARD, tmp_path)
