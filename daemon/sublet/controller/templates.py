"""The claim that a wish comes to."""

from collections.abc import Sequence

from sublet.kube.api import Json
from sublet.kube.devices import ATTRIBUTES, SIZE
from sublet_statemachine.offers import ANY_MODE, DRIVER
from sublet_statemachine.sizes import MIB
from sublet_statemachine.templates import FROM_ANNOTATIONS, Wish

MOST_ALTERNATIVES = 8  # Kubernetes' bound


def claim_of(wish: Wish, sizes: Sequence[int]) -> Json | None:
    """`sizes` are those of the cluster's GPUs in MiB. A portion has to wait until one is known."""
    if not wish.is_portion:
        request: Json = {"exactly": _request(wish, None)}
    elif len(sizes) == 1:
        request = {"exactly": _request(wish, sizes[0])}
    elif sizes:  # a claim can only ask for amounts, so it has one for each kind of GPU
        request = {"firstAvailable": [{"name": f"of-{n}mi", **_request(wish, n)} for n in sizes]}
    else:
        return None
    parameters = {"kind": FROM_ANNOTATIONS, "mode": wish.mode.value, "urgent": wish.urgent}
    devices = {
        "requests": [{"name": "gpu", **request}],
        "config": [{"opaque": {"driver": DRIVER, "parameters": parameters}}],
    }
    if wish.gpus > 1:
        devices["constraints"] = [{"distinctAttribute": f"{DRIVER}/uuid"}]
    return {"devices": devices}


def _request(wish: Wish, size: int | None) -> Json:
    expressions = [f'{ATTRIBUTES}.mode in ["{ANY_MODE}", "{wish.mode}"]']
    if size:
        expressions.append(f"{ATTRIBUTES}.{SIZE} == {size}")
    memory = wish.request_on((size or 0) * MIB) // MIB
    return {
        "deviceClassName": DRIVER,
        "count": wish.gpus,
        "selectors": [{"cel": {"expression": expression}} for expression in expressions],
        "capacity": {"requests": {"memory": f"{memory}Mi", "compute": str(wish.compute)}},
    }
