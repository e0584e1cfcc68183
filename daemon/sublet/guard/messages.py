"""What a guard may say on its tenant's socket."""

import re

MAX_LINE = 64
RETRY = "retry"

# A newer guard may add fields of the form NAME=VALUE, and those that are not known are passed over.
_MESSAGE = re.compile(
    rb"(measure|mps|orders|allocated|(?:refused|beacons?) \d{1,2}"
    rb"|(?:claim|overflow|regrow|capped|crowded) \d{1,2} \d{1,16})"
    rb"( [a-z_]+=[!-~]+)*\n"
)


def parse(line: bytes, gpu_count: int) -> tuple[str, int, int]:
    """A message as (verb, GPU, size). Raises ValueError."""
    if not (message := _MESSAGE.fullmatch(line)):
        raise ValueError("malformed message")
    verb, gpu, size, *_ = *bytes(message[1]).split(), b"0", b"0"
    if int(gpu) >= gpu_count:
        raise ValueError("no such GPU")
    return verb.decode(), int(gpu), int(size)
