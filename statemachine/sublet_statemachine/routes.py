"""How a container is handed a GPU, given how NVIDIA's container toolkit is set up on its node."""

import re
from dataclasses import dataclass

from sublet_statemachine.fraction import RefusedError

DEVICE_PLUGIN_KIND = "k8s.device-plugin.nvidia.com/gpu"
_KINDS = (DEVICE_PLUGIN_KIND, "nvidia.com/gpu")
# From which release each line of a runtime applies CDI devices that come through NRI.
_INJECTS_FROM = {"containerd": [(1, 7, 30), (2, 1, 0)], "cri-o": [(1, 34, 0)]}


@dataclass(frozen=True)
class Toolkit:
    accepts_variable: bool = True  # NVIDIA_VISIBLE_DEVICES, from an unprivileged container
    accepts_mounts: bool = False
    default_kind: str | None = None  # given to a bare UUID, where it resolves only CDI names
    cdi_devices: frozenset[str] = frozenset()  # that the node's specifications define


@dataclass(frozen=True)
class Route:
    name: str
    through_cdi: bool  # the runtime must add it, as the toolkit will not


def route_to(device: str, toolkit: Toolkit, runtime: str | None, inject: bool) -> Route:
    """`runtime` is its name and version. Raises RefusedError if the GPU would not arrive."""
    inject = inject or not (toolkit.accepts_variable or toolkit.accepts_mounts)
    if inject and runtime and _drops_cdi_devices(runtime):
        raise RefusedError(
            f"{runtime} drops CDI devices that come through NRI, so containers would have no GPU; "
            "use containerd 1.7.30 or 2.1 or CRI-O 1.34, or let the container toolkit accept "
            "devices as volume mounts and leave --inject-cdi-device off"
        )
    if "=" in device or not (inject or toolkit.default_kind):
        return Route(device, inject)
    for kind in (toolkit.default_kind, *_KINDS):
        if f"{kind}={device}" in toolkit.cdi_devices:
            return Route(f"{kind}={device}", inject)
    if inject and not toolkit.cdi_devices:  # the runtime reads its specifications elsewhere
        return Route(f"{DEVICE_PLUGIN_KIND}={device}", inject)
    raise RefusedError(
        f"this node hands out GPUs through CDI, and no specification names {device}; run NVIDIA's "
        "device plugin, or `nvidia-ctk cdi generate --output=/var/run/cdi/nvidia.yaml`"
    )


def _drops_cdi_devices(runtime: str) -> bool:
    name, _, text = runtime.lower().partition(" ")
    if name not in _INJECTS_FROM or not (numbers := re.search(r"(\d+)\.(\d+)\.(\d+)", text)):
        return False
    version, firsts = tuple(map(int, numbers.groups())), _INJECTS_FROM[name]
    return version < next((each for each in firsts if each[0] == version[0]), firsts[-1])
