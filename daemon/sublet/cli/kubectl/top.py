"""Who holds what, for one namespace or by node and GPU."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from itertools import groupby

from sublet.cli import terminal
from sublet.cli.kubectl.cluster import Json, shares_of
from sublet.cli.options import printable
from sublet.reporting.pod_shares import PodShare

_SIZES = ("request", "limit", "used", "borrowed", "parked")


@dataclass(frozen=True)
class Row:
    node: str
    namespace: str
    pod: str
    share: PodShare

    def as_json(self) -> Json:
        sizes = (*_SIZES, "capacity", "peak")
        share = {key + "_bytes" * (key in sizes): n for key, n in asdict(self.share).items()}
        return {"node": self.node, "namespace": self.namespace, "pod": self.pod, **share}


def rows_of(pods: list[Json]) -> list[Row]:
    return [
        Row(pod["spec"].get("nodeName", ""), about["namespace"], about["name"], share)
        for pod, about in ((pod, pod["metadata"]) for pod in pods)
        for share in shares_of(pod)
    ]


def of_namespace(rows: list[Row]) -> Iterator[str]:
    yield f"{_heading()}  GPU  CONTAINER"
    for row in rows:
        name = printable(f"{row.pod}/{row.share.container}")
        yield f"{_figures(row.share)}{row.share.gpu:>5}  {name}"


def by_gpu(rows: list[Row]) -> Iterator[str]:
    def gpu_of(row: Row) -> tuple[str, int]:
        return row.node, row.share.gpu

    for number, ((node, gpu), group) in enumerate(groupby(sorted(rows, key=gpu_of), gpu_of)):
        tenants = list(group)
        requested = terminal.size(sum(row.share.request for row in tenants))
        used = terminal.size(sum(row.share.used or 0 for row in tenants))
        capacity = terminal.size(tenants[0].share.capacity)
        yield from [""] * bool(number)
        title = f"{node}, GPU {gpu}: Pods request {requested} and use {used} of {capacity}"
        yield from terminal.styled([printable(title)], bold=True)
        yield f"{_heading()}  CONTAINER"
        for row in tenants:
            name = printable(f"{row.namespace}/{row.pod}/{row.share.container}")
            yield f"{_figures(row.share)}  {name}"


def _heading() -> str:
    return "".join(f"{each.upper():>9}" for each in _SIZES) + "  TIME  GIVES WAY"


def _figures(share: PodShare) -> str:
    sizes = "".join(f"{terminal.size(getattr(share, each)):>9}" for each in _SIZES)
    time = "-" if share.compute_used is None else f"{share.compute_used}%"
    place = {None: "-", 1: "next"}.get(share.place, f"as no. {share.place}")
    return f"{sizes}{time:>6}{place:>11}"
