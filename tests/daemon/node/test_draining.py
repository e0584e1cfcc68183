"""GPUs that admit nobody: drained, lost, or without a driver."""

import signal

import sublet_simulator
from sublet_simulator import faults
from support import GIB, OK, OUT_OF_MEMORY, eventually


def refusal(daemon, *options):
    result = daemon.sublet("exec", "--request=1Gi", *options, "true")
    assert result.returncode == 1
    return result.stderr


def test_a_drain_keeps_its_tenants_admits_nobody_and_outlives_a_restart(daemon):
    worker = daemon.tenant("a", 4 * GIB).holding(GIB)
    assert "Tenants still on it: 1" in daemon.sublet("drain", 0).stdout
    daemon.restart(signal.SIGKILL)
    assert [gpu["state"] for gpu in daemon.status()["gpus"]] == ["draining", "idle"]
    assert "sublet undrain 0" in refusal(daemon, "--gpu=0")
    assert worker.plain(GIB) == OK
    assert "time-slicing" in daemon.sublet("undrain", sublet_simulator.uuid(0)).stdout
    daemon.restart()
    assert daemon.gpu()["state"] == "time-slicing"


def test_a_gpu_is_idle_only_once_nvml_shows_nothing_of_its_tenants(daemon):
    worker = daemon.tenant("a", 4 * GIB).holding(GIB)
    faults.delay_exits(daemon.simulator, 1)
    worker.kill()
    eventually(lambda: daemon.gpu()["state"] == "idle")
    gpu = daemon.gpu()
    assert gpu["free_bytes"] == gpu["capacity_bytes"]
    assert daemon.await_log("to draining: last tenant left")


def test_a_lost_gpu_drains_spares_the_other_and_recovers(daemon):
    stranded = daemon.tenant("stranded", 4 * GIB).holding(GIB)
    victim = daemon.tenant("victim", GIB, 16 * GIB, gpu=1).holding(14 * GIB)
    faults.lose_gpu(daemon.simulator, 0)
    eventually(lambda: daemon.gpu()["draining_for"] == ["GPU lost"])
    assert daemon.tenants()["stranded"]["used_bytes"] is None
    assert daemon.get("/readyz")[0] == 503
    assert "GPU lost" in refusal(daemon, "--gpu=0")
    assert stranded.plain(3 * GIB) == OUT_OF_MEMORY
    daemon.tenant("owner", 8 * GIB, gpu=1).holding(7 * GIB)
    assert victim.exits()

    faults.clear(daemon.simulator)
    eventually(lambda: daemon.gpu()["state"] == "time-slicing")
    assert daemon.tenants()["stranded"]["pids"] == [stranded.pid]
    assert daemon.get("/readyz")[0] == 200


def test_with_no_driver_the_daemon_waits_unready_and_keeps_its_tenants(daemon):
    worker = daemon.tenant("a", 4 * GIB).holding(GIB)
    daemon.stop()
    faults.unload_driver(daemon.simulator)
    daemon.start(ready=False)
    eventually(lambda: "Driver Not Loaded" in daemon.get("/readyz")[1])
    assert daemon.get("/readyz")[0] == 503
    faults.clear(daemon.simulator)
    eventually(lambda: daemon.get("/readyz")[0] == 200)
    assert daemon.tenants()["a"]["pids"] == [worker.pid]


def test_a_tenant_of_the_same_mode_need_not_wait_for_its_predecessors_memory(daemon):
    faults.delay_exits(daemon.simulator, 600)
    daemon.tenant("first", 4 * GIB).holding(3 * GIB).kill()
    daemon.tenant("second", 4 * GIB).holding(3 * GIB)
    assert daemon.gpu()["unattributed_bytes"] > 3 * GIB
