from pathlib import Path

import pytest

from support.parking import Scene


@pytest.fixture
def small_gpu(start_daemon):
    return lambda *options: start_daemon("--return-delay=0.1", *options, spec="1x2Gi")


@pytest.fixture
def scene(small_gpu):
    return lambda action, *options, **how: Scene(small_gpu(*options), action, **how)


@pytest.fixture
def memory_cgroup():
    """Below the tests' own, with a limit of 1Gi."""
    lines = [line.split(":") for line in Path("/proc/self/cgroup").read_text().splitlines()]
    own = next((path for _, controllers, path in lines if controllers == "memory"), None)
    if own is None:
        pytest.skip("needs the memory controller of cgroup v1")
    cgroup = Path(f"/sys/fs/cgroup/memory/{own}/sublet-test")
    cgroup.mkdir(exist_ok=True)
    (cgroup / "memory.limit_in_bytes").write_text("1G")
    yield cgroup
    cgroup.rmdir()
