"""What an annotated container asks of the scheduler, spelt as the name of a claim template.

The chart's policy writes the name into the Pod, and the controller makes a template to match. A
template depends on nothing but its name, so Pods that ask for the same share one.
"""

import re
from dataclasses import dataclass
from typing import Self

from sublet_statemachine.fraction import Mode
from sublet_statemachine.sizes import MIB

# The `kind` of such a claim's parameters. Its limits are on the Pod, and are checked there.
FROM_ANNOTATIONS = "FromAnnotations"
_NAME = re.compile(
    r"sublet-(?P<amount>[1-9][0-9]{0,12})(?P<unit>mi|ppm)-x(?P<gpus>[1-9][0-9]?)"
    r"-c(?P<compute>[0-9]{1,3})-(?P<mode>time-slicing|sm-sharing)(?P<urgent>-urgent)?"
)


@dataclass(frozen=True)
class Wish:
    amount: int  # MiB, or millionths of a GPU's capacity
    is_portion: bool
    gpus: int
    compute: int
    mode: Mode
    urgent: bool

    @classmethod
    def from_name(cls, name: str) -> Self | None:
        if not (parts := _NAME.fullmatch(name)):
            return None
        return cls(
            amount=int(parts["amount"]),
            is_portion=parts["unit"] == "ppm",
            gpus=int(parts["gpus"]),
            compute=int(parts["compute"]),
            mode=Mode(parts["mode"]),
            urgent=bool(parts["urgent"]),
        )

    def request_on(self, capacity: int) -> int:
        return portion_of(self.amount, capacity) if self.is_portion else self.amount * MIB


def portion_of(millionths: int, capacity: int) -> int:
    return max(1, capacity // MIB * millionths // 1_000_000) * MIB
