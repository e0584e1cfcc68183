from pathlib import Path

import pytest

from sublet_simulator import faults

MIB = 1 << 20
GIB = 1 << 30
UNLIMITED = 2**64 - 1


def test_an_old_driver_lacks_the_calls(node, fails):
    with fails(13):
        node.program().get_limits("/sys/fs/cgroup/any")


@pytest.mark.parametrize("driver", ["615", "615-dmem"])
def test_the_hard_limit_holds_a_whole_subtree(node, cgroup, fails, driver):
    node.install(f"1x16Gi@{driver}")
    admin = node.program()
    admin.set_limits(cgroup(""), GIB, 2 * GIB)
    first, second = (node.program(cgroup=cgroup(name)).open_context() for name in ("", "below"))
    first.allocate(1000)
    with fails(2):
        second.allocate(1000)
    assert second.cuMemGetInfo_v2(..., ...) == [(2048 - 1204) * MIB, 2 * GIB]
    assert second.memory(0)["total"] == 2 * GIB
    assert admin.memory(0)["total"] == 16 * GIB
    assert admin.get_limits(cgroup("")) == [GIB, 2 * GIB, 1204 * MIB]


def test_the_setter_gives_the_documented_errors(node, cgroup, fails):
    node.install("1x16Gi@615")
    admin = node.program()
    for code, *arguments in [
        (2, cgroup(""), 2 * GIB, GIB),
        (2, cgroup(""), 0, 17 * GIB),
        (17, cgroup("") + "/missing", 0, GIB),
    ]:
        with fails(code):
            admin.set_limits(*arguments)
    faults.fail_setting_limits(node.directory)
    with fails(17):
        admin.set_limits(cgroup(""), 0, GIB)
    admin.evaluate("os.setuid(1234)")
    with fails(4):
        admin.set_limits(cgroup(""), 0, GIB)


def test_the_traps_of_misc(node, cgroup, fails):
    node.install("1x16Gi@615")
    early = node.program(cgroup=cgroup("")).open_context()
    with fails(3):
        early.get_limits(cgroup(""))
    early.set_limits(cgroup(""), 0, GIB)
    early.allocate(1024)
    assert early.get_limits(cgroup("below")) == [0, GIB, GIB]
    with fails(2):
        early.set_limits(cgroup(""), 0, GIB // 2)

    below = Path(cgroup("below"))
    early.set_limits(str(below), 0, GIB)
    early.set_limits(cgroup(""), 0, UNLIMITED)
    below.rmdir()
    assert faults.leaked_limits(node.directory) == [faults.Limit(below, 0, 0, GIB)]


def test_dmem_leaks_a_soft_limit_unless_it_is_zeroed_first(node, cgroup, fails):
    node.install("1x16Gi@615-dmem")
    admin = node.program()
    with fails(6):
        admin.get_limits(cgroup(""))
    tidy, careless = cgroup("tidy"), cgroup("careless")
    for leaf in (tidy, careless):
        admin.set_limits(leaf, GIB, 2 * GIB)
    admin.set_limits(tidy, 0, 2 * GIB)
    for leaf in (tidy, careless):
        Path(leaf).rmdir()
    assert admin.get_limits(cgroup("")) == [GIB, UNLIMITED, 0]
    assert [str(limit.cgroup) for limit in faults.leaked_limits(node.directory)] == [careless]


def test_mps_evicts_one_borrower_and_only_for_a_client_within_its_soft_limit(node, cgroup, fails):
    node.install("1x16Gi@615")
    node.start_mps("-p", "3")
    tenants = []
    for name, soft in [("first", 1), ("second", 1), ("owner", 8)]:
        tenant = node.program(cgroup=cgroup(name))
        tenant.set_limits(cgroup(name), soft * GIB, 16 * GIB)
        tenants.append(tenant.open_context())
    first, second, owner = tenants
    first.allocate(7000)
    second.allocate(7000)
    with fails(2):
        owner.allocate(9000)
    assert first.process.poll() is None
    owner.allocate(8000)
    assert first.process.wait() == -9
    assert owner.mib_by_pid(kind="MPSCompute") == {second.pid: 7102, owner.pid: 8102}
