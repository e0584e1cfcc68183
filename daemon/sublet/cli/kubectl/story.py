"""One Pod's share in words, and what has happened to it."""

from collections.abc import Iterator
from datetime import datetime

from sublet.cli import terminal
from sublet.cli.kubectl.cluster import Json, condition, shares_of
from sublet.reporting.pod_shares import PARKED, PodShare

size = terminal.size


def lines(pod: Json | None, events: list[Json]) -> Iterator[str]:
    for sentence in _now(pod) if pod else ["The Pod is gone."]:
        yield from terminal.wrap(sentence)
    yield ""
    if not events:
        yield "sublet has sent no Event about it lately."
    for event in sorted(events, key=lambda each: each["metadata"]["creationTimestamp"]):
        when = datetime.fromisoformat(event["metadata"]["creationTimestamp"]).astimezone()
        yield from terminal.wrap(f"{event['reason']}: {event['message']}", f"{when:%m-%d %X}  ")


def _now(pod: Json) -> Iterator[str]:
    shares = shares_of(pod)
    for share in shares:
        yield " ".join(_about(share))
    if shares and (parked := condition(pod, PARKED)).get("status") == "True":
        yield f"Parked: {parked.get('message')}"
    if (ended := condition(pod, "DisruptionTarget")).get("status") == "True":
        yield f"It was disrupted: {ended.get('message')}"
    if (placed := condition(pod, "PodScheduled")).get("status") == "False":
        yield f"It is not placed yet: {placed.get('message')}"
    elif not shares:
        yield "No container of it holds a fraction of a GPU now."


def _about(share: PodShare) -> Iterator[str]:
    yield (
        f"{share.container} uses {size(share.used)} of GPU {share.gpu}, with a request of "
        f"{size(share.request)} and a limit of {size(share.limit)}."
    )
    if share.borrowed:
        turn = "is the next to give it back"
        if share.place != 1:
            turn = f"is number {share.place} among those that would give it back"
        yield f"It borrows {size(share.borrowed)}, and {turn}."
    elif share.used is not None:
        yield "It borrows nothing, so nothing can be taken from it."
    if share.peak and share.peak > share.request:
        yield f"Its peak was {size(share.peak)}: request that much, and it never has to give way."
    if share.compute_used is not None:
        asked = f", and is guaranteed {share.compute_request}%" if share.compute_request else ""
        yield f"It has had {share.compute_used}% of the GPU's time lately{asked}."
