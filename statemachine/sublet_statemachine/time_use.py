"""What a tenant has had of one GPU's time."""

from dataclasses import dataclass


@dataclass(frozen=True)
class TimeUse:
    used_seconds: float = 0  # since this daemon began to count
    held_seconds: float = 0
    used_percent: float = 0  # of the last two seconds
    held_percent: float = 0
    is_request_met: bool = True
