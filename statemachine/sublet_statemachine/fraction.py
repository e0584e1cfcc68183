"""What a tenant asks for, whether by Pod annotations or by the options of `sublet exec`."""

from dataclasses import dataclass
from enum import StrEnum

from sublet_statemachine.sizes import format_size


class RefusedError(Exception):
    """A tenant cannot have what it asks for. The message names the cause and the remedy."""


class Mode(StrEnum):
    TIME_SLICING = "time-slicing"
    SM_SHARING = "sm-sharing"


class OnReclaim(StrEnum):
    TERMINATE = "terminate"
    SUSPEND = "suspend"
    SPILL = "spill"


@dataclass(frozen=True)
class Compute:
    """In percent of the time of each of a tenant's GPUs."""

    request: int = 0
    limit: int = 100
    urgent: bool = False

    def __post_init__(self) -> None:
        if self.request > self.limit:
            raise RefusedError(
                f"compute request above limit: {self.request} is more than {self.limit}; "
                "raise the compute limit or lower the compute request"
            )
        if self.urgent and not self.request:
            raise RefusedError(
                "urgent needs a compute request, within which its work goes first; add one"
            )

    def __bool__(self) -> bool:
        return self.request > 0 or self.limit < 100

    def __str__(self) -> str:
        terms = [f"compute request {self.request}%"] if self.request else []
        terms += [f"compute limit {self.limit}%"] if self.limit < 100 else []
        return ", ".join([*terms, "urgent"] if self.urgent else terms)


@dataclass(frozen=True)
class Fraction:
    request: int
    limit: int
    mode: Mode = Mode.TIME_SLICING
    devices: tuple[str, ...] = ()  # as written: a UUID may follow a CDI `vendor/class=` prefix
    # A portion was worked out from the GPU's total, and is scaled down to its capacity.
    request_is_portion: bool = False
    limit_is_portion: bool = False
    on_reclaim: OnReclaim = OnReclaim.SPILL
    sm_limit: int | None = None  # percent
    compute: Compute = Compute()

    def __post_init__(self) -> None:
        if self.request > self.limit:
            raise RefusedError(
                f"request above limit: {format_size(self.request)} is more than "
                f"{format_size(self.limit)}; raise the limit or lower the request"
            )
        if self.sm_limit is not None and self.mode is not Mode.SM_SHARING:
            raise RefusedError(f"an SM limit needs the {Mode.SM_SHARING} mode")

    @property
    def uuids(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(device.rpartition("=")[2] for device in self.devices))
