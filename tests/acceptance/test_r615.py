"""Does sublet's use of the r615 memory limits hold on this machine?

Run as root, with GPU 0 idle: `uv run pytest tests/acceptance`. It needs no cluster: a scripted
runtime puts real processes into real cgroups, and tells the real daemon of them over NRI.
The cases named `real` are the verdict. The others run the same code on the simulated driver.
"""

import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from sublet_simulator import faults
from support import GIB, OK, OUT_OF_MEMORY, eventually
from support.cluster import fraction
from support.daemon import Daemon
from support.runtime import CallError, Runtime

pytestmark = pytest.mark.root

ENGINES = pytest.mark.parametrize("engine", ["guard", "native"])
CLIENT_TERMINATED = 810


class Machine:
    def __init__(self, engine, driver):
        self.driver, self.runtime = driver, Runtime()
        simulation = [] if driver == "real" else [f"--simulate=1x16Gi@{driver}"]
        nri = f"--nri-socket={self.runtime.socket}"
        self.daemon = Daemon("--standalone", f"--engine={engine}", nri, *simulation)

    def start(self, containers=()):
        self.daemon.start(ready=False)
        self.runtime.connect(containers)
        eventually(lambda: self.daemon.get("/readyz")[0] == 200, 90)
        eventually(lambda: self.daemon.status()["mps"] != "starting")

    def ask_driver(self, *arguments):
        command = [sys.executable, Path(__file__).with_name("ask_driver.py"), *map(str, arguments)]
        simulated = {"LD_LIBRARY_PATH": str(self.daemon.simulator)}
        environment = None if self.driver == "real" else simulated
        return subprocess.run(command, env=environment, capture_output=True, text=True)

    def limits(self, cgroup, *to_set):
        answer = self.ask_driver(cgroup, *to_set)
        assert answer.returncode == 0, answer.stderr
        return json.loads(answer.stdout)

    def create(self, name, request, limit=None):
        gpu = {"nvidia.com/container.main.gpus.devices": self.daemon.gpu()["uuid"]}
        container = self.runtime.create(name, fraction(request, limit) | gpu)
        return self.runtime.spawn(container, self.daemon.switchboard.command)

    def run(self, container):
        self.runtime.start(container)
        return self.daemon.switchboard.accept()

    def close(self):
        self.daemon.end_tenants()
        try:
            self.daemon.close()
        finally:
            self.runtime.close()


@pytest.fixture
def machine(engine, driver):
    machine = Machine(engine, driver)
    try:
        if driver == "real":
            if "needs r615" in (why := machine.ask_driver("/sys/fs/cgroup/").stderr):
                pytest.skip(why.strip())
            if not Path("/sys/fs/cgroup/cgroup.controllers").exists():
                pytest.skip("the driver's memory limits need cgroup v2")
        machine.start()
        yield machine
    finally:
        (machine.daemon.folder / "log").touch()
        machine.close()


@ENGINES
@pytest.mark.parametrize("driver", ["615", "615-dmem", pytest.param("real", marks=pytest.mark.gpu)])
def test_limits_are_set_in_time_hold_give_way_and_are_cleared(machine):
    eighth = machine.daemon.part(1 / 8)
    borrower = machine.create("borrower", eighth, 6 * eighth)
    machine.runtime.announce("StartContainer", borrower)
    assert machine.limits(borrower.cgroup) == [eighth, 6 * eighth], "before the entrypoint"
    borrower.run_entrypoint()
    borrowing = machine.daemon.switchboard.accept().holding(5 * eighth)
    assert borrowing.past_the_guard(2 * eighth) == OUT_OF_MEMORY, "the driver's own refusal"

    owner = machine.create("owner", 5 * eighth)
    machine.limits(owner.cgroup, 5 * eighth, 5 * eighth)  # as the container toolkit's hook does
    owning = machine.run(owner).holding(0)
    assert machine.limits(owner.cgroup) == [5 * eighth, 5 * eighth]
    assert owning.plain(4 * eighth) == OK, "a claim within the request"
    assert borrowing.exits(5) or borrowing.plain(eighth) == CLIENT_TERMINATED

    borrower.kill()
    eventually(lambda: machine.limits(borrower.cgroup) is None)

    # The owner ends, and loses its cgroup, while nobody is there to clear its limits.
    stayer = machine.create("stayer", eighth)
    machine.run(stayer)
    machine.daemon.stop(signal.SIGKILL)
    owner.kill()
    owner.remove_cgroup()
    machine.start([stayer])
    eventually(lambda: (machine.limits(machine.runtime.slice) or [eighth])[0] == eighth)
    assert machine.limits(stayer.cgroup) == [eighth, eighth]
    stayer.kill()
    eventually(lambda: machine.limits(machine.runtime.slice) is None)
    eventually(lambda: machine.limits(stayer.cgroup) is None)


@ENGINES
@pytest.mark.parametrize("driver", ["615"])
def test_limits_that_a_killed_daemon_did_not_clear_are_cleared_by_the_next(machine):
    daemon, leaver = machine.daemon, machine.create("leaver", GIB)
    machine.run(leaver)
    faults.fail_setting_limits(daemon.simulator)
    leaver.kill()
    eventually(lambda: not daemon.tenants())
    daemon.stop(signal.SIGKILL)
    assert faults.leaked_limits(daemon.simulator)
    faults.clear(daemon.simulator)
    daemon.start(ready=False)
    eventually(lambda: not faults.leaked_limits(daemon.simulator))
    eventually(lambda: not any((daemon.state / "uncleared").iterdir()))


@ENGINES
@pytest.mark.parametrize("driver", ["615"])
def test_a_driver_in_trouble_lets_no_container_start_unlimited(machine, engine):
    simulator = machine.daemon.simulator
    leaver = machine.create("leaver", GIB)
    machine.run(leaver)
    for fault, cause in [
        (faults.fail_setting_limits, "could not be set"),
        (faults.hang_nvml, "NVML does not answer"),
    ]:
        container = machine.create(fault.__name__, GIB)
        fault(simulator)
        with pytest.raises(CallError, match=cause):
            machine.runtime.announce("StartContainer", container)
        assert container.process.wait(30) == -signal.SIGKILL
        if fault is faults.hang_nvml:
            leaver.kill()
            eventually(lambda: not machine.daemon.tenants())
        faults.clear(simulator)
    eventually(lambda: not faults.leaked_limits(simulator))

    eventually(lambda: machine.daemon.gpu()["state"] == "idle")
    container = machine.create("unsupported", GIB)
    faults.enable_mig(simulator, 0)  # NOT_SUPPORTED, as from a driver with the feature off
    if engine == "native":
        with pytest.raises(CallError, match="Not Supported"):
            machine.runtime.start(container)
    else:
        machine.runtime.start(container)
        tenant = machine.daemon.tenants()[container.tenant_name]
        assert tenant["enforced_by"] == ["guard", "watchdog"]


@pytest.mark.parametrize(("engine", "driver"), [("native", "615")])
def test_no_native_container_starts_while_mps_is_down(machine):
    (machine.daemon.simulator / "bin/nvidia-cuda-mps-control").unlink()
    machine.daemon.mps_processes()[0].send(signal.SIGKILL)
    eventually(lambda: machine.daemon.status()["mps"] == "faulted")
    with pytest.raises(CallError, match="MPS"):
        machine.runtime.announce("StartContainer", machine.create("early", GIB))


def test_an_older_driver_is_named_by_the_native_engine_and_by_the_skip():
    machine = Machine("native", "580")
    try:
        with pytest.raises(AssertionError, match="needs the memory limits of driver r615"):
            machine.daemon.start()
        assert machine.daemon.process.returncode == 1
        assert not machine.daemon.mps_processes()
        assert "needs r615" in machine.ask_driver("/sys/fs/cgroup/").stderr
    finally:
        machine.close()


@pytest.mark.parametrize(("engine", "driver"), [("native", "615")])
def test_the_native_engine_is_ready_only_while_the_driver_is_seen_to_refuse(machine):
    assert not faults.leaked_limits(machine.daemon.simulator)
    faults.fail_setting_limits(machine.daemon.simulator)
    assert machine.daemon.sublet("doctor").returncode == 1
    status, checks = machine.daemon.get("/readyz")
    assert status == 503 and "no allocation was seen refused: NVML" in checks
