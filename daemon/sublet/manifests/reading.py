"""Reads the documents of a manifest file as kubectl does."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import islice
from typing import IO, Any

import yaml

from sublet_statemachine.sizes import MIB, quote

LARGEST_FILE = 32 * MIB
LARGEST_ALIAS_GROWTH = 4 * MIB
DEEPEST_NESTING = 100
# Held at once. A value can be two bytes in the file, and a hundred or more in memory.
MOST_VALUES = 2_000_000

# kubectl's numbers and booleans. PyYAML's differ: it takes 5e9 for a string and 1:30 for a number.
_NUMBER_OR_BOOLEAN = re.compile(
    r"[-+]?(?:(?:[0-9][0-9_]*(?:\.[0-9_]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
    r"|0x[0-9a-fA-F_]+|0o[0-7_]+|0b[01_]+)"
    r"|[yYnN]|[yY]es|YES|[nN]o|NO|[tT]rue|TRUE|[fF]alse|FALSE|[oO]n|ON|[oO]ff|OFF"
)
_NULLS = frozenset(("", "~", "null", "Null", "NULL"))
_STRING_OR_MARK = re.compile(r'"(?:[^"\\]++|\\.)*+"?|([,\[{])')
_JSON_SPACE = re.compile(r"[ \t\r\n]*")
TOO_DEEP = f"nested more than {DEEPEST_NESTING} levels deep"
TOO_MANY = f"more than {MOST_VALUES:,} values in one piece; split it"


class UnreadableError(Exception):
    """The rest of the file cannot be read."""


class Unquoted(str):
    """A number or a boolean, as it was written."""


class Fields(dict[str, Any]):
    """A mapping that remembers which keys were written more than once."""

    repeated: tuple[str, ...] = ()


def read_documents(file: IO[bytes]) -> Iterable[object]:
    data = file.read(LARGEST_FILE + 1)
    if len(data) > LARGEST_FILE:
        raise UnreadableError(f"larger than {LARGEST_FILE // MIB} MiB; split it")
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        raise UnreadableError(f"byte {error.start} is not text; save the file as UTF-8") from None
    text = text.replace("\n\ufeff", "\n")  # files joined by `cat` keep their byte-order marks
    try:
        return _parse_json(text)
    except json.JSONDecodeError:
        return _parse_yaml(text)


def _parse_json(text: str) -> list[object]:
    """Several values may follow one another, as jq writes them."""
    decoder = json.JSONDecoder(
        object_pairs_hook=_make_fields, parse_int=Unquoted, parse_float=Unquoted
    )
    documents: list[object] = []
    position = 0
    if _has_too_many_values(text):
        raise UnreadableError(TOO_MANY)
    while (space := _JSON_SPACE.match(text, position)) and space.end() < len(text):
        try:
            document, position = decoder.raw_decode(text, space.end())
        except RecursionError:
            raise UnreadableError(TOO_DEEP) from None
        documents.append(document)
        if len(documents) > MOST_VALUES:
            raise UnreadableError(TOO_MANY)
    return documents


def _has_too_many_values(text: str) -> bool:
    """Before any is built. A value follows a comma or a bracket, and most files have few."""
    if sum(map(text.count, ",[{")) <= MOST_VALUES:
        return False
    marks = (match for match in _STRING_OR_MARK.finditer(text) if match.lastindex)
    return any(islice(marks, MOST_VALUES, None))


def _parse_yaml(text: str) -> Iterator[object]:
    events = iter(yaml.CSafeLoader(text).get_event, None)
    builder = _YamlBuilder(events)
    try:
        for event in events:
            if isinstance(event, yaml.DocumentStartEvent):
                yield builder.build_document()
    except yaml.MarkedYAMLError as error:
        raise _unreadable_at(error.problem_mark, _explain_syntax(error, text)) from None
    except yaml.reader.ReaderError as error:
        raise UnreadableError(f"byte {error.position} is not text: {error.reason}") from None
    except UnicodeDecodeError:
        raise UnreadableError("not YAML or JSON: a tag has a bad % escape") from None


def _explain_syntax(error: Any, text: str) -> str:
    lines = text.split("\n", error.problem_mark.line + 1)[: error.problem_mark.line + 1]
    cause = f"not YAML or JSON ({error.problem}): {quote(lines[-1])}"
    if lines[-1].lstrip(" ").startswith("\t"):
        return f"{cause}; indent with spaces, not tabs"
    # Pasted from a web page, it looks like a space and often upsets the line after its own.
    if any("\N{NO-BREAK SPACE}" in line for line in lines[-2:]):
        return f"{cause}; replace the no-break spaces on or above this line with plain ones"
    return cause


class _YamlBuilder:
    """Builds values from libyaml's events.

    `yaml.load` is several times slower, hides repeated keys, does not bound aliases, and overflows
    the C stack on deep nesting.
    """

    def __init__(self, events: Iterator[Any]) -> None:
        self._events = events
        self._anchors: dict[str, tuple[object, int]] = {}  # value, and its length written out
        self._growth = 0
        self._values = 0

    def build_document(self) -> object:
        self._anchors.clear()
        self._values = 0
        return self._build(next(self._events), depth=1)

    def _build(self, start: Any, depth: int) -> object:
        if isinstance(start, yaml.AliasEvent):
            return self._follow_alias(start)
        growth_before, end = self._growth, start
        if isinstance(start, yaml.ScalarEvent):
            value = _read_plain_scalar(start.value) if start.implicit[0] else start.value
        elif depth > DEEPEST_NESTING:
            raise _unreadable_at(start.start_mark, TOO_DEEP)
        else:
            items: list[Any] = []
            value = items
            while not isinstance(end := next(self._events), yaml.CollectionEndEvent):
                self._values += isinstance(start, yaml.SequenceStartEvent) or len(items) % 2
                if self._values > MOST_VALUES:
                    raise _unreadable_at(end.start_mark, TOO_MANY)
                items.append(self._build(end, depth + 1))
            if isinstance(start, yaml.MappingStartEvent):
                value = _make_yaml_fields(items, start.start_mark)
        if start.anchor:
            length = end.end_mark.index - start.start_mark.index + self._growth - growth_before
            self._anchors[start.anchor] = value, length
        return value

    def _follow_alias(self, alias: Any) -> object:
        if alias.anchor not in self._anchors:
            cause = f"alias {quote(alias.anchor)} has no finished anchor before it in its document"
            raise _unreadable_at(alias.start_mark, cause)
        value, length = self._anchors[alias.anchor]
        self._growth += length
        if self._growth > LARGEST_ALIAS_GROWTH:
            cause = f"aliases add more than {LARGEST_ALIAS_GROWTH // MIB} MiB to the file"
            raise _unreadable_at(alias.start_mark, cause)
        return value


@lru_cache(maxsize=4096)  # manifests repeat the same few words
def _read_plain_scalar(text: str) -> Any:
    if text in _NULLS:
        return None
    return Unquoted(text) if _NUMBER_OR_BOOLEAN.fullmatch(text) else text


def _make_yaml_fields(items: list[Any], mark: Any) -> Fields:
    keys = items[::2]
    pairs = list(zip(keys, items[1::2], strict=True))
    if not {str, Unquoted}.issuperset(map(type, keys)):
        raise _unreadable_at(mark, "a key is not text; if this is a template, render it first")
    fields = _make_fields(pairs)
    if "<<" in fields:
        del fields["<<"]
        for sources in (value for key, value in pairs if key == "<<"):
            for source in sources if isinstance(sources, list) else [sources]:
                if not isinstance(source, Fields):
                    raise _unreadable_at(mark, "'<<' can only merge mappings")
                fields.update({key: value for key, value in source.items() if key not in fields})
                fields.repeated += source.repeated
    return fields


def _make_fields(pairs: list[tuple[str, Any]]) -> Fields:
    fields = Fields(pairs)
    if len(fields) < len(pairs):
        fields.repeated = find_repeats(key for key, _ in pairs)
    return fields


def find_repeats(texts: Iterable[str]) -> tuple[str, ...]:
    return tuple(text for text, count in Counter(texts).items() if count > 1)


def _unreadable_at(mark: Any, cause: str) -> UnreadableError:
    return UnreadableError(f"line {mark.line + 1}, column {mark.column + 1}: {cause}")
