"""The ResourceClaims that the kubelet has had prepared. Each becomes one tenant when it is used."""

import asyncio
import logging
import re
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from sublet.dra import markers
from sublet.kube.api import Api
from sublet.kube.devices import name_of
from sublet.kube.pods import PodWatch
from sublet.kube.resource_claims import Allocations
from sublet.node.node import Node
from sublet.reporting.reports import Notice, announce
from sublet.system import records
from sublet_statemachine.fraction import Fraction, RefusedError
from sublet_statemachine.placed import read_claim
from sublet_statemachine.sizes import format_size
from sublet_statemachine.templates import FROM_ANNOTATIONS

log = logging.getLogger(__name__)

# The kubelet gives a call 45 s, and after a failure waits a minute or more.
PATIENCE_SECONDS = 30


@dataclass(frozen=True)
class Reservation:
    name: str
    fraction: Fraction
    pods: list[str]  # the UIDs of those that it was first prepared for
    needs_annotations: bool


class Reservations:
    def __init__(self, node: Node, api: Api, pods: PodWatch) -> None:
        self._node = node
        self._allocations = Allocations(api, pods)
        self._pods = pods.pods
        self._folder = node.settings.state.reservations
        self._by_uid: dict[str, Reservation] = {}
        self.on_change: list[Callable[[], None]] = []

    def restore(self) -> None:
        self._folder.mkdir(0o700, exist_ok=True)
        for path in self._folder.glob("*.json"):
            try:
                if reservation := records.read(path, Reservation):
                    self._by_uid[path.stem] = reservation
            except records.DamagedError as damage:
                text = f"{damage}. No container of that ResourceClaim can start: delete its Pod"
                self._node.reporter.notice(Notice("DamagedRecord", text))

    def of_container(self, container: Any) -> tuple[str, Reservation] | None:
        """Its claim's UID and terms. Raises RefusedError."""
        uids = markers.claims_among(container.mounts, self._folder)
        if len(uids) > 1:
            raise RefusedError(
                "this container has several claims of sublet; give it one, or annotations alone"
            )
        if uids and uids[0] not in self._by_uid:
            raise RefusedError("its ResourceClaim is not on record on this node; delete the Pod")
        return (uids[0], self._by_uid[uids[0]]) if uids else None

    def on(self, uuid: str, but: str = "") -> list[Fraction]:
        """The scheduler has already given away the room of a Pod that was deleted by force."""
        return [
            each.fraction
            for uid, each in self._by_uid.items()
            if uuid in each.fraction.devices and uid != but
            if any(pod in self._pods for pod in each.pods)
        ]

    async def prepare(self, namespace: str, name: str, uid: str) -> list[dict[str, Any]]:
        began = time.monotonic()
        _check_uid(uid)
        allocation = await self._allocations.of(namespace, name, uid)
        settings, terms = self._node.settings, (allocation.memory, allocation.compute)
        fraction = read_claim(*terms, allocation.parameters, settings.contract)
        while True:
            try:
                fraction = replace(fraction, devices=self._uuids(allocation.results))
                self._check_room(uid, fraction)
                break
            except RefusedError:
                if time.monotonic() - began > PATIENCE_SECONDS:
                    raise
            await asyncio.sleep(0.1)
        is_generated = allocation.parameters.get("kind") == FROM_ANNOTATIONS
        reservation = Reservation(f"{namespace}/{name}", fraction, allocation.pods, is_generated)
        record = self._folder / f"{uid}.json"
        records.write(record, reservation)
        (self._folder / uid).touch()
        markers.write(settings.cdi_dir, uid, self._folder / uid)
        self._by_uid[uid] = reservation
        announce(self.on_change)
        took = round((time.monotonic() - began) * 1000, 2)
        log.info("prepared", extra={"fields": {"resource_claim": reservation.name, "ms": took}})
        return [_device(result, uid) for result in allocation.results]

    def unprepare(self, uid: str) -> None:
        """A tenant that is still there keeps its cap, and leaves with its processes."""
        _check_uid(uid)
        markers.remove(self._node.settings.cdi_dir, uid)
        (self._folder / uid).unlink(missing_ok=True)
        records.remove(self._folder / f"{uid}.json")
        self._by_uid.pop(uid, None)
        announce(self.on_change)

    def _uuids(self, results: list[dict[str, Any]]) -> tuple[str, ...]:
        uuids = {name_of(uuid): uuid for uuid in self._node.gpus.standings()}
        if missing := [each["device"] for each in results if each["device"] not in uuids]:
            raise RefusedError(f"this node has no device {missing[0]}")
        return tuple(uuids[each["device"]] for each in results)

    def _check_room(self, uid: str, fraction: Fraction) -> None:
        """Schedulers have given one device away twice. The later claim must not displace a Pod."""
        for uuid in fraction.devices:
            gpu, together = self._node.gpus[uuid].spec, [fraction, *self.on(uuid, but=uid)]
            memory = sum(each.request for each in together)
            compute = sum(each.compute.request for each in together)
            if memory > gpu.total or compute > 100:
                raise RefusedError(
                    f"overcommitted: the claims on {gpu} would come to {format_size(memory)} and "
                    f"{compute}% of its time; delete this Pod, so that it is placed anew"
                )
            if len({each.mode for each in together}) > 1:
                raise RefusedError(
                    f"mixed modes: {gpu} cannot run {fraction.mode} beside its other claims; a "
                    "claim must select devices by their mode"
                )


def _device(result: dict[str, Any], uid: str) -> dict[str, Any]:
    return {
        "request_names": [result["request"].partition("/")[0]],  # as containers name it
        "pool_name": result["pool"],
        "device_name": result["device"],
        "cdi_device_ids": [markers.device_of(uid)],
        "share_id": result.get("shareID"),
    }


def _check_uid(uid: str) -> None:
    if not re.fullmatch(r"[0-9a-zA-Z-]{1,64}", uid):  # it names files
        raise RefusedError(f"{uid[:64]!r} is no UID")
