"""Sizes are integer bytes. This module reads and writes them as people do."""

import re

MIB = 1 << 20
GIB = 1 << 30
LARGEST_SIZE = (1 << 63) - MIB  # the last whole MiB that fits an int64

_LONGEST_TEXT = 100
_BINARY_UNITS = {"Ki": 10, "Mi": 20, "Gi": 30, "Ti": 40, "Pi": 50, "Ei": 60}
_DECIMAL_UNITS = {
    "n": -9, "u": -6, "m": -3, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18,
}  # fmt: skip
# Kubernetes lets the digits be absent, so "Gi" is zero and not a syntax error.
_QUANTITY = re.compile(
    r"(?P<sign>[+-]?)(?P<whole>[0-9]*)(?:\.(?P<decimals>[0-9]*))?"
    r"(?:(?P<unit>[KMGTPE]i|[numkMGTPE])|[eE](?P<exponent>[+-]?[0-9]+))?"
)
_ADVICE = "write a number and a unit, such as '512Mi' or '6Gi'"


def quote(text: str) -> str:
    """A user's text, made fit for a message: no control characters, and not too long."""
    return repr(text[:_LONGEST_TEXT]) + ("..." if len(text) > _LONGEST_TEXT else "")


def format_size(size: int) -> str:
    if size >= GIB:
        return f"{size / GIB:.2f}".rstrip("0").rstrip(".") + "Gi"
    return f"{-(-size // MIB)}Mi"


def parse_size(text: str) -> int:
    """A Kubernetes quantity in bytes, rounded up to whole MiB. Raises ValueError with a fix."""
    if len(text) > _LONGEST_TEXT:
        raise ValueError(f"invalid quantity {quote(text)}: too long; {_ADVICE}")
    quantity = _QUANTITY.fullmatch(text)
    if not text or not quantity:
        raise ValueError(f"invalid quantity {quote(text)}: {_fix_spelling(text)}")
    size = _count_bytes(quantity)
    if size and quantity["sign"] == "-":
        raise ValueError(f"negative quantity {quote(text)}: remove the minus sign")
    if size < MIB:
        raise ValueError(f"{quote(text)} is below 1 MiB: {_fix_smallness(quantity)}")
    if size > LARGEST_SIZE:
        raise ValueError(f"{quote(text)} is too large: a size must be below 8Ei; {_ADVICE}")
    return -(-size // MIB) * MIB


def _count_bytes(quantity: re.Match[str]) -> int:
    decimals = quantity["decimals"] or ""
    digits = int(quantity["whole"] + decimals or "0") << _BINARY_UNITS.get(quantity["unit"], 0)
    exponent = int(quantity["exponent"] or _DECIMAL_UNITS.get(quantity["unit"], 0)) - len(decimals)
    # Past this bound the verdict cannot change, and 10**999999999 would take hours.
    scale: int = 10 ** min(abs(exponent), 2 * _LONGEST_TEXT)
    return digits * scale if exponent >= 0 else -(-digits // scale)


def _fix_spelling(text: str) -> str:
    if not text.isascii():
        return f"only ASCII digits and letters are allowed; {_ADVICE}"
    compact = "".join(text.split())
    if compact != text and re.fullmatch(r"[0-9]+(\.[0-9]+)?[MGT]i?", compact):
        return f"spaces and line breaks are not allowed; did you mean {compact!r}?"
    if near := re.fullmatch(r"([0-9]+(?:\.[0-9]+)?)([KMGT])(I?)B?", compact.upper()):
        number, letter, is_binary = near.groups()
        decimal, binary = number + letter.replace("K", "k"), f"{number}{letter}i"
        return f"did you mean {binary!r}?" if is_binary else _either(decimal, binary)
    if "," in text:
        return f"commas are not allowed, and the decimal mark is a point; {_ADVICE}"
    return _ADVICE


def _fix_smallness(quantity: re.Match[str]) -> str:
    whole, decimals, unit = quantity["whole"], quantity["decimals"], quantity["unit"]
    number = f"{whole}.{decimals}" if decimals else whole
    if not number.strip("0.") or quantity["exponent"]:
        return _ADVICE
    if unit == "m":
        return f"'m' means thousandths of a byte; {_either(f'{number}M', f'{number}Mi')}"
    if unit:
        return "the smallest size is '1Mi'"
    if not whole.strip("0"):
        return f"this is a size, not a portion of a GPU (that is KAI's gpu-fraction); {_ADVICE}"
    likely_unit = "Gi" if int(whole) < 256 else "Mi"
    return f"a number with no unit means bytes; did you mean {number + likely_unit!r}?"


def _either(first: str, second: str) -> str:
    return f"did you mean {first!r} or {second!r}?"
