import math
from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sublet_statemachine.sizes import GIB, LARGEST_SIZE, MIB, format_size, parse_size

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=500)

UNITS = {
    **{f"{letter}i": 1024**power for power, letter in enumerate("KMGTPE", 1)},
    **{letter: 1000**power for power, letter in enumerate("kMGTPE", 1)},
    **{letter: Fraction(1, 1000**power) for power, letter in enumerate("mun", 1)},
    **{f"e{power}": Fraction(10) ** power for power in (-3, 0, 7, 12)},
    "": 1,
}


@pytest.mark.parametrize(
    ("text", "mib"),
    [
        ("+6Gi", 6144),
        (".5Gi", 512),
        ("6.Gi", 6144),
        ("5E9", 4769),
        ("5e+9", 4769),
        ("1E", 953674316407),
        ("1048575.1", 1),  # up to whole bytes first, and only then held against 1 MiB
        ("1048576001m", 2),
        ("1.000000000000000000000000001Gi", 1025),  # a float would lose the last digit
        (str(2**63 - MIB), 2**43 - 1),
    ],
)
def test_quantities_round_up_to_whole_mib(text, mib):
    assert parse_size(text) == mib * MIB


@pytest.mark.parametrize(
    ("text", "cause", "fix"),
    [
        ("6GB", "invalid quantity", "did you mean '6G' or '6Gi'?"),
        ("6 gb", "invalid quantity", "did you mean '6G' or '6Gi'?"),
        ("4096K", "invalid quantity", "did you mean '4096k' or '4096Ki'?"),
        ("6gi", "invalid quantity", "did you mean '6Gi'?"),
        ("1.5GiB", "invalid quantity", "did you mean '1.5Gi'?"),
        ("6 Gi", "spaces", "did you mean '6Gi'?"),
        ("6Gi\n", "line breaks", "did you mean '6Gi'?"),
        ("1,5Gi", "commas", "point"),
        ("1_000Mi", "invalid quantity", "such as"),
        ("\N{FULLWIDTH DIGIT SIX}Gi", "ASCII", "such as"),
        ("\N{ARABIC-INDIC DIGIT SIX}Gi", "ASCII", "such as"),
        ("4096", "means bytes", "did you mean '4096Mi'?"),
        ("8", "means bytes", "did you mean '8Gi'?"),
        ("0.5", "below 1 MiB", "gpu-fraction"),
        ("500m", "thousandths", "did you mean '500M' or '500Mi'?"),
        ("1M", "below 1 MiB", "'1Mi'"),
        ("-2Gi", "negative", "minus sign"),
        ("8Ei", "too large", "below 8Ei"),
        (str(2**63 - MIB + 1), "too large", "below 8Ei"),
        ("1e999999999", "too large", "below 8Ei"),
        ("1e-999999999", "below 1 MiB", "such as"),
        ("0e999999999", "below 1 MiB", "such as"),
    ],
)
def test_a_refusal_names_the_value_the_cause_and_the_fix(text, cause, fix):
    with pytest.raises(ValueError) as refusal:
        parse_size(text)
    for part in (repr(text), cause, fix):
        assert part in str(refusal.value)


def test_huge_text_is_refused_in_a_short_message():
    with pytest.raises(ValueError, match="too long") as refusal:
        parse_size("9" * 10_000_000)
    assert len(str(refusal.value)) < 250


@pytest.mark.parametrize(
    ("size", "text"),
    [(0, "0Mi"), (1, "1Mi"), (750 * MIB, "750Mi"), (10 * GIB, "10Gi"), (1536 * MIB, "1.5Gi")],
)
def test_format_size(size, text):
    assert format_size(size) == text


@seeded
@given(st.text() | st.text("0123456789.+-eEKMGTikmnB ,\n", max_size=12))
def test_any_text_gives_a_size_or_a_printable_refusal(text):
    try:
        size = parse_size(text)
    except ValueError as refusal:
        assert str(refusal).isprintable()
        assert repr(text[:100]) in str(refusal)  # ours, not one that leaked from int()
    else:
        assert MIB <= size < 2**63
        assert parse_size(f"{size // MIB}Mi") == parse_size(str(size)) == size


@seeded
@given(st.integers(0, 10**9), st.text("0123456789", max_size=12), st.sampled_from(sorted(UNITS)))
def test_agrees_with_exact_arithmetic(whole, decimals, unit):
    size = math.ceil(Fraction(f"{whole}.{decimals}0") * UNITS[unit])
    text = f"{whole}.{decimals}{unit}"
    if MIB <= size <= LARGEST_SIZE:
        assert parse_size(text) == math.ceil(Fraction(size, MIB)) * MIB
    else:
        with pytest.raises(ValueError, match="below 1 MiB" if size < MIB else "too large"):
            parse_size(text)


@seeded
@given(st.integers(1, 1 << 20))
def test_a_formatted_size_reads_back_to_its_two_decimals(mib):
    error = abs(parse_size(format_size(mib * MIB)) - mib * MIB)
    assert error <= (0 if mib <= 1024 else GIB / 200 + MIB)
