"""A driver call that waits holds up no other thread, and one that fails is undone or reported."""

import re
import shutil
from pathlib import Path

import pytest

import sublet_simulator
from support import GIB, MIB, OK, eventually
from support.parking import UNIT, with_contents
from support.programs import ROOT, compile_c

PROGRAMS = Path(__file__).with_name("programs")
UNKNOWN_ERROR = 999


@pytest.fixture(scope="module")
def moody_library(tmp_path_factory):
    wrapper, driver = PROGRAMS / "moody_driver.c", ROOT / "simulator/driver"
    names = re.findall(r"^MOODY\((\w+)\)", wrapper.read_text(), re.MULTILINE)
    flags = [f"-D{name}=steady_{name}" for name in names]
    flags += ["-shared", "-fPIC", "-fvisibility=hidden", "-Wl,-Bsymbolic,-soname,libcuda.so.1"]
    sources = [wrapper, *driver.glob("*.c"), *driver.glob("cuda/*.c")]
    return compile_c(tmp_path_factory.mktemp("moody") / "driver", *flags, *sources, include=driver)


@pytest.fixture
def start_tenant(start_daemon, moody_library):
    daemon = start_daemon("--return-delay=0.1", spec="1x2Gi")
    (daemon.simulator / "libcuda.so.1").unlink()
    shutil.copy(moody_library, daemon.simulator / "libcuda.so.1")

    def start(*terms):
        worker = daemon.tenant(*terms).holding(0)
        worker.load(str(PROGRAMS / "moods.py"))
        return worker

    start.daemon = daemon
    return start


@pytest.mark.parametrize(
    ("call", "expression"),
    [
        ("cuMemCreate", "plain(8 * MIB)"),
        ("cuMemMap", "plain(8 * MIB)"),
        ("cuMemMap", "virtual(8 * MIB)"),
        ("cuMemUnmap", "plain(8 * MIB) or free_latest()"),
        ("cuMemUnmap", "virtual(8 * MIB) or free_latest()"),
        ("cuMemRelease", "release_alone()"),
        ("cuMemPoolDestroy", "destroy_a_pool()"),
        ("cuMemCreate", "stream_ordered(MIB)"),
        ("cuMemPoolGetAttribute", "stream_ordered(MIB) or memory_info()"),
        ("cuMemPoolTrimTo", "stream_ordered(MIB) or plain(1 << 40)"),
    ],
)
def test_a_call_that_waits_holds_up_no_other_thread(start_tenant, call, expression):
    worker = start_tenant("a", UNIT, GIB, "--on-reclaim=spill")
    worker.get_stuck(call, expression)
    eventually(lambda: worker.is_stuck(call))
    for kind in ("plain", "virtual", "stream_ordered", "pool", "managed", "graph"):
        worker.send(f"{kind}({8 * MIB}) or free_latest() or memory_info()['total']")
        assert worker.has_answered(20) and worker.receive() == GIB, kind
    worker.go_on(call)


@pytest.mark.parametrize("call", ["cuMemUnmap", "cuMemRelease", "cuMemMap"])
def test_a_call_that_fails_leaves_the_count_right(start_tenant, call):
    worker = start_tenant("a", GIB)
    start_tenant.daemon.stop()  # or NVML's figures would correct the count
    before = worker.memory_info()["free"]
    steps = {
        "cuMemMap": "cuda.cuMemMap(address, size, zero, handle, zero)",
        "cuMemRelease": "cuda.cuMemRelease(handle)",
        "cuMemUnmap": "cuda.cuMemUnmap(address, size)",
    }
    worker.evaluate(
        "[handle := c_uint64(), address := c_uint64(), zero := c_uint64(),"
        f" size := c_size_t({UNIT}),"
        " check(cuda.cuMemCreate(byref(handle), size, placement(), zero)),"
        " check(cuda.cuMemAddressReserve(byref(address), size, zero, zero, zero))] and 0"
    )
    worker.fail(call, 1)
    for name, step in steps.items():
        assert name != call or worker.evaluate(step) == UNKNOWN_ERROR
        assert worker.memory_info()["free"] == before - UNIT
        assert worker.evaluate(step) == OK
    assert worker.memory_info()["free"] == before


@pytest.mark.parametrize(
    ("call", "times", "after"),
    [("cuMemUnmap", 1, 1), ("cuMemMap", 3, 1), ("cuMemSetAccess", 3, 1), ("cuMemCreate", 4, 2)],
)
@pytest.mark.parametrize("on_return", [False, True])
def test_a_move_that_fails_is_rolled_back_even_if_that_fails_at_first(
    start_tenant, call, times, after, on_return
):
    daemon = start_tenant.daemon
    owner = daemon.tenant("owner", 10 * UNIT).holding(0)
    borrower = start_tenant("borrower", UNIT, 12 * UNIT, "--on-reclaim=spill")
    borrower.load(str(ROOT / "tests/scenarios/programs/contents.py"))
    borrower.write_stripes(10 * UNIT, sublet_simulator.ADD_SLOWLY.read_text())
    if not on_return:
        borrower.fail(call, times, after)
    assert owner.plain(8 * UNIT) == OK
    assert borrower.is_alive() and eventually(lambda: daemon.tenants()["borrower"]["parked_bytes"])
    if on_return:
        borrower.memory_info()  # which waits for the pause to end
        borrower.fail(call, times, after)
    owner.kill()
    eventually(lambda: not daemon.tenants()["borrower"]["parked_bytes"])
    assert borrower.evaluate(f"mood('{call}')[FAILURES]") == 0
    borrower.add_one(0)
    assert borrower.wrong_stripes() == []


def test_memory_that_the_driver_will_not_take_back_is_reported_and_stays_counted(start_tenant):
    worker = start_tenant("a", UNIT, GIB, "--on-reclaim=spill")
    before = worker.memory_info()["free"]
    assert worker.plain(32 * MIB) == OK
    worker.fail("cuMemRelease", 1)
    worker.free_all()
    assert "could not release memory: CUDA error 999" in start_tenant.daemon.stderr_of("a")
    eventually(lambda: worker.memory_info()["free"] == before - 32 * MIB)


# A call in which the borrower's guard is caught, and what it is doing then.
STEPS = {
    "copying out": ("cuMemUnmap", False),
    "freeing the GPU": ("cuMemRelease", False),
    "landing": ("cuMemMap", False),
    "making room to return": ("cuMemCreate", True),
    "returning": ("cuMemUnmap", True),
}


@pytest.mark.parametrize("killed", ["daemon", "owner", "borrower"])
@pytest.mark.parametrize(
    ("action", "step"),
    [
        *(("spill", step) for step in STEPS),
        ("suspend", "copying out"),
        ("suspend", "making room to return"),
    ],
)
def test_a_kill_at_any_step_of_a_move_costs_no_survivor_its_data(
    start_tenant, action, step, killed
):
    daemon, (call, on_return) = start_tenant.daemon, STEPS[step]
    owner = start_tenant("owner", 14 * UNIT)
    borrower = start_tenant("borrower", UNIT, 12 * UNIT, f"--on-reclaim={action}")
    for worker, size in ((owner, UNIT // 4), (borrower, 3 * UNIT)):
        worker.write_stripes(size, with_contents(worker)[1])
    if not on_return:
        borrower.catch(call)
    owner.send(f"plain({13 * UNIT})")
    if on_return:
        assert owner.receive() == OK
        action == "spill" and borrower.memory_info()  # which waits for the landing
        borrower.catch(call)
        owner.send("free_latest()")
    eventually(lambda: borrower.is_stuck(call))
    {"daemon": daemon.restart, "owner": owner.kill, "borrower": borrower.kill}[killed]()

    if killed != "borrower":
        borrower.let_go(call)
    if killed != "owner":
        assert not owner.receive()
        assert owner.wrong_stripes() == []
        owner.free_all()
    if killed != "borrower":
        borrower.add_one(0)
        assert borrower.wrong_stripes() == []
    eventually(lambda: not daemon.status()["host_memory"]["used_bytes"])


@pytest.mark.parametrize(
    ("action", "claims", "worse"), [("spill", [10, 3], "Suspended"), ("suspend", [13], "Reclaimed")]
)
def test_a_process_that_dies_in_a_move_costs_its_sibling_nothing(
    start_tenant, action, claims, worse
):
    daemon, call = start_tenant.daemon, "cuMemUnmap"
    owner = start_tenant("owner", 14 * UNIT)
    doomed = start_tenant("borrower", UNIT, 12 * UNIT, f"--on-reclaim={action}")
    sibling = doomed.sibling().holding(0)
    for worker, size in ((doomed, 4 * UNIT), (sibling, 3 * UNIT)):
        worker.write_stripes(size, with_contents(worker)[1])
    doomed.catch(call)
    owner.send(" or ".join(f"plain({size * UNIT})" for size in claims))
    eventually(lambda: doomed.is_stuck(call))
    doomed.kill()

    assert owner.receive() == OK
    owner.free_all()
    assert sibling.wrong_stripes() == []
    daemon.stop()
    assert not daemon.notices(worse)
