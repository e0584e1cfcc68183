"""The newer kinds of allocation are counted and can claim. tests/scenarios has the older ones."""

import pytest

from support import GIB, MIB, OK, OUT_OF_MEMORY

GETTERS = [None, "cuMemGetDefaultMemPool", "cuMemGetMemPool"]
ON_THE_GPU = [
    "virtual({}, IN_DOMAIN)",
    "child_graph({})",
    *(f"pool({{}}, PINNED, {at}, {by!r})" for at in ("ON_DEVICE", "IN_DOMAIN") for by in GETTERS),
]
MANAGED = [
    f"pool({{}}, MANAGED, {at}, {by!r})" for at in ("ON_DEVICE", "NOWHERE") for by in GETTERS
]


@pytest.mark.parametrize("kind", ON_THE_GPU + MANAGED)
def test_each_is_capped_and_given_back(simulated, kind):
    worker = simulated.tenant("a", 4 * GIB, gpu=1).holding(0)
    results = [worker.evaluate(kind.format(size * GIB)) for size in (2, 2, 1)]
    assert results == [OK, OUT_OF_MEMORY, OK]
    assert worker.plain(GIB) == OUT_OF_MEMORY
    worker.free_all()
    assert worker.plain(3 * GIB) == OK


@pytest.mark.parametrize("kind", ON_THE_GPU)
def test_each_claims(simulated, kind):
    owner = simulated.tenant("owner", 8 * GIB).holding(0)
    victim = simulated.tenant("victim", GIB, 16 * GIB).holding(14 * GIB)
    assert owner.evaluate(kind.format(6 * GIB)) == OK
    assert victim.exits()


def test_a_graph_on_two_gpus_is_charged_to_each(simulated):
    worker = simulated.tenant("a", 4 * GIB, None, "--gpu=1").holding(2 * GIB, 1).holding(0, 0)
    assert worker.child_graph(2 * GIB, 0, [0, 1]) == OUT_OF_MEMORY
    assert worker.child_graph(3 * GIB // 2, 0, [0, 1]) == OK
    assert [simulated.tenants(gpu)["a"]["used_bytes"] // GIB for gpu in (0, 1)] == [1, 3]


@pytest.mark.parametrize(
    ("create", "destroy"),
    [
        ("cuCtxCreate_v2(byref(context), 0, 0)", "cuCtxDetach(context)"),
        ("cuGreenCtxCreate(byref(context), None, 0, 0)", "cuGreenCtxDestroy(context)"),
    ],
)
def test_the_rarer_contexts_are_capped_and_take_their_memory_with_them(simulated, create, destroy):
    opening = f"cuda.cuInit(0) or cuda.{create} or cuda.cuCtxSetCurrent(context)"
    assert simulated.tenant("tiny", 32 * MIB).evaluate(opening) == OUT_OF_MEMORY
    worker = simulated.tenant("a", 4 * GIB)
    for _ in range(2):
        assert worker.evaluate(opening) == worker.plain(3 * GIB) == OK
        assert worker.evaluate(f"cuda.{destroy}") == OK
