from hypothesis import given
from hypothesis import strategies as st

from sublet.reporting.pod_shares import PodShare
from support import GIB, MIB

SHARE = PodShare("main", 1, 16 * GIB, 2 * GIB, 8 * GIB, 2 * GIB + 512 * MIB, 512 * MIB, 0, place=1)


def test_a_line_reads_back_as_it_was_written():
    other = PodShare("side", 0, 16 * GIB, GIB, GIB, compute_request=30)
    assert PodShare.parse_all(f"{SHARE}\n{other}") == [SHARE, other]


def test_a_later_releases_words_and_a_strangers_lines_are_passed_over():
    assert PodShare.parse_all(f"hello\n{SHARE} heat=12\ncontainer=x gpu=y\n") == [SHARE]


@given(st.text(), st.integers(0, 120))
def test_whoever_can_write_the_condition_cannot_break_the_reader(noise, at):
    line = str(SHARE)
    assert PodShare.parse_all(f"{line[:at]}{noise}{line[at:]}\n{line}")[-1] == SHARE
