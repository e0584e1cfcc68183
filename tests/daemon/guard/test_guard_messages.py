import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sublet.guard.messages import parse

GPUS = 2


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (b"measure\n", ("measure", 0, 0)),
        (b"mps\n", ("mps", 0, 0)),
        (b"orders\n", ("orders", 0, 0)),
        (b"allocated\n", ("allocated", 0, 0)),
        (b"refused 1\n", ("refused", 1, 0)),
        (b"claim 1 1125899906842624\n", ("claim", 1, 1 << 50)),
    ],
)
def test_what_a_guard_says(line, message):
    assert parse(line, GPUS) == message


@pytest.mark.parametrize(
    "line",
    [
        *(b"", b"\n", b"measure", b"measure\n\n", b"measure 0\n", b"mps\nmps\n", b"claim 0\n"),
        *(b"claim 2 1\n", b"claim -1 1\n", b"claim 0 -1\n", b"claim 0 1_0\n", b"claim 0 1e9\n"),
        *(b"claim 0 " + b"9" * 17 + b"\n", "claim 0 \N{ARABIC-INDIC DIGIT ONE}\n".encode()),
    ],
)
def test_what_no_guard_says(line):
    with pytest.raises(ValueError, match=r"malformed|no such GPU"):
        parse(line, GPUS)


valid = st.sampled_from([b"measure\n", b"allocated\n", b"refused 1\n", b"claim 1 4096\n"])
noise = st.binary(max_size=64) | st.text("0123456789 -\n\0", max_size=20).map(str.encode)


@settings(max_examples=1000)
@given(valid, st.integers(0, 14), st.integers(0, 14), noise)
def test_a_damaged_message_is_refused_or_harmless(line, start, length, noise):
    line = line[:start] + noise + line[start + length :]
    try:
        verb, gpu, size = parse(line, GPUS)
    except ValueError:
        return
    assert verb in ("measure", "mps", "orders", "allocated", "refused", "claim")
    assert 0 <= gpu < GPUS and 0 <= size < 1 << 63 and line.count(b"\n") == 1
