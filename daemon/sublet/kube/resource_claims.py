"""What the scheduler has allocated to a ResourceClaim."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass

from sublet.kube.api import Api, ApiError, Json
from sublet.kube.devices import RESOURCES
from sublet.kube.pods import Pod, PodWatch
from sublet.system.tasks import spawn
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


class Allocations:
    """A claim that was made for one Pod never changes once that is bound, so it is read ahead."""

    def __init__(self, api: Api, pods: PodWatch) -> None:
        self._api = api
        self._ahead: dict[tuple[str, str], asyncio.Task[Json | None]] = {}
        pods.on_change.append(self._read_ahead)

    async def of(self, namespace: str, name: str, uid: str) -> Allocation:
        """Raises RefusedError."""
        ahead = self._ahead.pop((namespace, name), None)
        try:
            claim = (await ahead if ahead else None) or await self._read(namespace, name)
        except ApiError as error:
            raise RefusedError(f"the ResourceClaim could not be read: {error}") from error
        return _allocation_of(claim, uid)

    def _read_ahead(self, before: Pod | None, after: Pod | None) -> None:
        old, new = (
            {(pod.namespace, name) for name in pod.awaited_claims} if pod else set()
            for pod in (before, after)
        )
        for place in old - new:
            self._ahead.pop(place, None)
        for place in new - old:
            self._ahead[place] = spawn(self._try_to_read(*place))

    async def _try_to_read(self, namespace: str, name: str) -> Json | None:
        with suppress(ApiError):
            return await self._read(namespace, name)
        return None

    async def _read(self, namespace: str, name: str) -> Json:
        path = f"{RESOURCES}/namespaces/{namespace}/resourceclaims/{name}"
        return await self._api.request("GET", path)


def _allocation_of(claim: Json, uid: str) -> Allocation:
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
