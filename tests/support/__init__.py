import time

MIB = 1 << 20
GIB = 1 << 30
OK, OUT_OF_MEMORY = 0, 2


def eventually(condition, seconds=30):
    """Waits for a true value and returns it. The limit only keeps a failing test from hanging."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still {value!r} after {seconds} s"
        time.sleep(0.02)
    return value
