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
