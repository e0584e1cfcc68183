import os
import shutil
import signal
import subprocess
from functools import cache

import pytest
from hypothesis import HealthCheck, settings

pytest.register_assert_rewrite("support")

from support import eventually  # noqa: E402
from support.cluster import MARKER  # noqa: E402
from support.daemon import Daemon  # noqa: E402

settings.register_profile(
    "seeded", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
# A shell's background job ignores it, and so would every process that the tests start.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_addoption(parser):
    parser.addoption("--require-cluster", action="store_true", help="fail instead of skipping")


@cache
def has_idle_gpu():
    """The tests fill the first GPU, which must not be anybody's."""
    query = ["nvidia-smi", "--id=0", "--query-gpu=memory.used", "--format=csv,noheader,nounits"]
    used = shutil.which(query[0]) and subprocess.run(query, capture_output=True).stdout.strip()
    return bool(used) and used.isdigit() and int(used) < 100


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.config.getoption("--require-cluster"):
        report.outcome = "failed" if item.get_closest_marker("cluster") else report.outcome
    return report


def pytest_collection_modifyitems(config, items):
    if config.getoption("--require-cluster") and not MARKER.exists():
        raise pytest.UsageError("--require-cluster: not inside the test cluster")
    for item in items:
        if item.get_closest_marker("cluster") and not MARKER.exists():
            item.add_marker(pytest.mark.skip(reason="needs the test cluster of tests/lab"))
        if item.get_closest_marker("gpu") and not has_idle_gpu():
            item.add_marker(pytest.mark.skip(reason="needs an idle NVIDIA GPU"))
        if item.get_closest_marker("root") and os.geteuid() != 0:
            item.add_marker(pytest.mark.skip(reason="needs root"))


@pytest.fixture
def start_daemon():
    """Starts standalone daemons on the simulated driver, for tests that disturb one."""
    daemons = []

    def start(*options, spec="2x16Gi", ready=True, **settings):
        options = ("--standalone", f"--simulate={spec}", *options)
        daemons.append(Daemon(*options, **settings))
        daemons[-1].environment["SSL_CERT_FILE"] = os.devnull  # a sixth of its start, for nothing
        return daemons[-1].start(ready)

    yield start
    for daemon in daemons:
        daemon.close()


@pytest.fixture
def daemon(start_daemon):
    return start_daemon()


def _shared(*options):
    daemon = Daemon("--standalone", "--return-delay=0.1", *options)
    try:
        yield daemon.start()
    finally:
        daemon.close()


@pytest.fixture(scope="session")
def simulated_daemon():
    yield from _shared("--simulate=2x16Gi")


@pytest.fixture(scope="module")
def real_daemon():
    yield from _shared()


def _lend(daemon):
    log_start = len(daemon.log_text())
    yield daemon
    daemon.end_tenants()
    print(daemon.log_text()[log_start:])
    eventually(lambda: all(gpu["state"] == "idle" for gpu in daemon.status()["gpus"]))


@pytest.fixture
def simulated(simulated_daemon):
    """A daemon on the simulated driver that tests share, with no tenants at first."""
    yield from _lend(simulated_daemon)


@pytest.fixture
def real(real_daemon):
    yield from _lend(real_daemon)


@pytest.fixture(params=["simulated", pytest.param("real", marks=pytest.mark.gpu)])
def either(request):
    """One suite runs on both drivers, which keeps the simulation honest."""
    return request.getfixturevalue(request.param)
