"""What a guard may say on its tenant's socket."""

import re

MAX_LINE = 64
RETRY = "retry"

_MESSAGE = re.compile(rb"(measure|mps|orders|allocated|refused \d{1,2}|claim \d{1,2} \d{1,16})\n")


def parse(line: bytes, gpu_count: int) -> tuple[str, int, int]:
    """A message as (verb, GPU, size). Raises ValueError."""
    if not _MESSAGE.fullmatch(line):
        raise ValueError("malformed message")
    verb, gpu, size, *_ = *line.split(), b"0", b"0"
    if int(gpu) >= gpu_count:
        raise ValueError("no such GPU")
    return verb.decode(), int(gpu), int(size)
