"""What the scheduler has allocated to a ResourceClaim."""

from dataclasses import dataclass

from sublet.kube.api import Api, ApiError, Json
from sublet.kube.devices import RESOURCES
from sublet_statemachine.fraction import RefusedError
from sublet_statemachine.offers import DRIVER
from sublet_statemachine.sizes import parse_size


@dataclass(frozen=True)
class Allocation:
    results: list[Json]  # one for each of our devices
    memory: int  # on each
    compute: int
    parameters: Json
    pods: list[str]  # UIDs


async def allocation_of(api: Api, namespace: str, name: str, uid: str) -> Allocation:
    """Raises RefusedError."""
    try:
        path = f"{RESOURCES}/namespaces/{namespace}/resourceclaims/{name}"
        claim = await api.request("GET", path)
    except ApiError as error:
        raise RefusedError(f"the ResourceClaim could not be read: {error}") from error
    status = claim.get("status", {})
    allocated = status.get("allocation", {}).get("devices", {})
    results = [each for each in allocated.get("results", ()) if each["driver"] == DRIVER]
    if claim["metadata"]["uid"] != uid or not results:
        raise RefusedError("the ResourceClaim has been replaced, or is no longer allocated")
    amounts = {_consumed(each) for each in results}
    if len(amounts) > 1 or len({each["device"] for each in results}) < len(results):
        raise RefusedError(
            "a ResourceClaim has the same share of each of its GPUs, and no GPU twice; write one "
            "request with a count, and name its memory"
        )
    parameters: Json = {}
    for config in allocated.get("config", ()):  # the class's come first, so the claim's win
        if (opaque := config.get("opaque", {})).get("driver") == DRIVER:
            parameters |= opaque["parameters"]
    pods = [each["uid"] for each in status.get("reservedFor", ())]
    return Allocation(results, *amounts.pop(), parameters, pods)


def _consumed(result: Json) -> tuple[int, int]:
    try:
        consumed = result["consumedCapacity"]
        return parse_size(consumed["memory"]), int(consumed["compute"])
    except (KeyError, ValueError):
        raise RefusedError(
            "the scheduler did not say how much of the GPU this is; it needs the feature gate "
            "DRAConsumableCapacity, and a request without adminAccess"
        ) from None
