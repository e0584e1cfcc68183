import pytest

from sublet_simulator import faults


@pytest.fixture
def target(node):
    target = node.program().open_context()
    target.allocate(10000)
    return target


@pytest.fixture
def agent(node):
    agent = node.program()
    agent.cuInit(0)
    return agent


def test_a_checkpointed_process_waits_and_holds_nothing(target, agent, fails):
    with fails(401):
        agent.cuCheckpointProcessCheckpoint(target.pid, None)
    agent.cuCheckpointProcessLock(target.pid, None)
    agent.cuCheckpointProcessCheckpoint(target.pid, None)
    target.send("call('cuCtxSynchronize')")
    assert agent.cuCheckpointProcessGetState(target.pid, ...) == 2
    assert agent.mib_by_pid() == {}
    agent.cuCheckpointProcessRestore(target.pid, None)
    assert agent.mib_by_pid() == {target.pid: 10102}
    assert target.is_blocked()
    agent.cuCheckpointProcessUnlock(target.pid, None)
    assert target.receive() == [0]


def test_a_restore_without_room_is_permanent(target, agent, fails):
    agent.cuCheckpointProcessLock(target.pid, None)
    agent.cuCheckpointProcessCheckpoint(target.pid, None)
    obstacle = agent.open_context().allocate(10000)
    with fails(2):
        agent.cuCheckpointProcessRestore(target.pid, None)
    agent.cuMemFree_v2(obstacle)
    with fails(304):
        agent.cuCheckpointProcessRestore(target.pid, None)
    with fails(401):
        agent.cuCheckpointProcessUnlock(target.pid, None)


def test_managed_memory_cannot_be_checkpointed(target, agent, fails):
    target.cuMemAllocManaged(..., 1, 1)
    agent.cuCheckpointProcessLock(target.pid, None)
    with fails(801):
        agent.cuCheckpointProcessCheckpoint(target.pid, None)


def test_a_disturbed_step_leaves_the_state_alone(node, target, agent, fails):
    faults.disturb_checkpoint(node.directory, "lock", error=304)
    with fails(304):
        agent.cuCheckpointProcessLock(target.pid, None)
    faults.disturb_checkpoint(node.directory, "lock", hang=True)
    with fails(600):
        agent.cuCheckpointProcessLock(target.pid, [10])
    assert agent.cuCheckpointProcessGetState(target.pid, ...) == 0
