import pytest

from sublet_statemachine.fraction import RefusedError
from sublet_statemachine.routes import Route, Toolkit, route_to


@pytest.mark.parametrize(
    "runtime", ["containerd 1.7.29", "containerd v2.0.11", "containerd 1.6.33", "cri-o 1.33.13"]
)
def test_a_runtime_that_drops_cdi_devices_is_refused_only_if_they_are_needed(runtime):
    assert route_to("GPU-0", Toolkit(), runtime, inject=False) == Route("GPU-0", False)
    for toolkit, inject in ((Toolkit(), True), (Toolkit(accepts_variable=False), False)):
        with pytest.raises(RefusedError, match="drops CDI devices"):
            route_to("GPU-0", toolkit, runtime, inject)


@pytest.mark.parametrize(
    "runtime", ["containerd 1.7.30", "containerd v2.1.0-k3s1", "containerd 3.0.0", "cri-o 1.34.0"]
)
def test_a_newer_runtime_is_given_the_name_that_the_node_defines(runtime):
    toolkit = Toolkit(cdi_devices=frozenset({"nvidia.com/gpu=GPU-0"}))
    assert route_to("GPU-0", toolkit, runtime, inject=True) == Route("nvidia.com/gpu=GPU-0", True)
    with pytest.raises(RefusedError, match="no specification names GPU-1"):
        route_to("GPU-1", toolkit, runtime, inject=True)
