"""What the daemon writes into a Pod's conditions, and `kubectl sublet` reads from them.

They are all that a namespace's rights can reach, and name nothing from beyond the Pod.
"""

from contextlib import suppress
from dataclasses import dataclass, fields
from typing import Self

from sublet_statemachine.sizes import format_size, parse_size

BORROWING = "sublet/Borrowing"  # its message has a line for each container and GPU
PARKED = "sublet/Parked"
ON_GPU = "sublet/OnGpu"  # the opposite, since a readiness gate wants True

_SIZES = ("capacity", "request", "limit", "used", "borrowed", "parked", "peak")


@dataclass(frozen=True)
class PodShare:
    """One container on one GPU. What is None is not known, or does not apply."""

    container: str
    gpu: int
    capacity: int
    request: int
    limit: int
    used: int | None = None
    borrowed: int | None = None
    parked: int | None = None
    peak: int | None = None
    place: int | None = None  # among the GPU's borrowers; the first gives way next
    compute_request: int | None = None
    compute_limit: int | None = None
    compute_used: int | None = None

    def __str__(self) -> str:
        def word(name: str, value: int | str) -> str:
            is_size = name in _SIZES and isinstance(value, int) and value
            return f"{name.replace('_', '-')}={format_size(int(value)) if is_size else value}"

        return " ".join(word(*each) for each in vars(self).items() if each[1] is not None)

    @classmethod
    def parse_all(cls, message: str) -> list[Self]:
        """Passes over words of a later release, and lines that no daemon wrote."""
        known, shares = {each.name for each in fields(cls)} - {"container"}, []
        for line in message.splitlines():
            with suppress(ValueError, TypeError, KeyError):
                words = dict(word.split("=", 1) for word in line.split())
                texts = {key.replace("-", "_"): text for key, text in words.items()}
                numbers = {key: _number(key, texts[key]) for key in known & texts.keys()}
                shares.append(cls(words["container"], **numbers))
        return shares


def _number(name: str, text: str) -> int:
    return parse_size(text) if name in _SIZES and text != "0" else int(text)
