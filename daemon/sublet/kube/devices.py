"""A node's offers as the devices of a ResourceSlice."""

from sublet.kube.api import Json
from sublet_statemachine.offers import CLOSED, DRIVER, MANY_SEATS, Offer
from sublet_statemachine.sizes import MIB

RESOURCES = "/apis/resource.k8s.io/v1"
SLICES = f"{RESOURCES}/resourceslices"
ATTRIBUTES = f'device.attributes["{DRIVER}"]'
SIZE = "sizeMiB"  # the capacity of the whole GPU, from which a portion is worked out


def name_of(uuid: str) -> str:
    """Unlike its index, this means the same GPU after a reboot."""
    return uuid.lower()


def device_of(offer: Offer) -> Json:
    gpu = offer.gpu
    attributes = {
        "uuid": {"string": gpu.uuid},
        "index": {"int": gpu.index},
        "model": {"string": gpu.model[:64]},
        "mode": {"string": offer.mode},
        SIZE: {"int": gpu.capacity // MIB},
    }
    return _device(name_of(gpu.uuid), attributes, offer.memory // MIB, offer.compute, offer.seats)


def padding_for_1_34(offers: list[Offer]) -> list[Json]:
    """Closed devices to go first. Needless once Kubernetes 1.34 is gone.

    Its scheduler checks for room a second time, on the device whose place in the slice is the
    number allocated so far: https://github.com/kubernetes/kubernetes/issues/133705
    """
    largest = max((offer.memory // MIB for offer in offers), default=0)
    closed = {"mode": {"string": CLOSED}}
    return [_device(f"padding-{n}", closed, largest, 100, MANY_SEATS) for n in range(len(offers))]


def probe() -> Json:
    return _device("probe", {"mode": {"string": CLOSED}}, 1024, 100, 1)


def _device(name: str, attributes: Json, mebibytes: int, compute: int, seats: int) -> Json:
    """A capacity that a claim leaves out is charged at its default."""
    one_seat = {"default": "1", "validValues": ["1"]}
    return {
        "name": name,
        "allowMultipleAllocations": True,
        "attributes": attributes,
        "capacity": {
            "memory": _in_steps(mebibytes, "Mi", lowest=1, default=mebibytes),
            "compute": _in_steps(compute, "", lowest=0, default=0),
            "seats": {"value": str(seats), "requestPolicy": one_seat},
        },
    }


def _in_steps(value: int, unit: str, lowest: int, default: int) -> Json:
    # The API server refuses a step that leads past the value.
    steps = {"min": f"{lowest}{unit}"} | ({"step": f"1{unit}"} if value > lowest else {})
    policy = {"default": f"{default}{unit}", "validRange": steps}
    return {"value": f"{value}{unit}", "requestPolicy": policy}
