"""Reads manifest files as kubectl does, and says what a node would make of the Pods in them."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import IO, Any

import yaml

from sublet_statemachine.annotations import (
    KAI_MEMORY,
    KAI_PORTION,
    POD_PREFIX,
    REQUEST,
    Contract,
    Reading,
    read_container,
    resembles_our_key,
    suspicious_keys,
)
from sublet_statemachine.fraction import Fraction
from sublet_statemachine.sizes import MIB, quote

LARGEST_FILE = 32 * MIB
LARGEST_ALIAS_GROWTH = 4 * MIB
DEEPEST_NESTING = 100
MOST_CONTAINERS = 256  # in one Pod, as each is held against all the annotations

# Kubernetes' own limits
_LARGEST_ANNOTATIONS = 256 * 1024
_LONGEST_KEY_NAME = 63
_LONGEST_NAME = 253

# Writing one of these twice drops a Pod, a container or its annotations.
_STRUCTURE_KEYS = frozenset(
    ("items", "jobTemplate", "template", "metadata", "annotations", "spec", "containers",
     "initContainers", "name")
)  # fmt: skip
# kubectl's numbers and booleans. PyYAML's differ: it takes 5e9 for a string and 1:30 for a number.
_NUMBER_OR_BOOLEAN = re.compile(
    r"[-+]?(?:(?:[0-9][0-9_]*(?:\.[0-9_]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
    r"|0x[0-9a-fA-F_]+|0o[0-7_]+|0b[01_]+)"
    r"|[yYnN]|[yY]es|YES|[nN]o|NO|[tT]rue|TRUE|[fF]alse|FALSE|[oO]n|ON|[oO]ff|OFF"
)
_NULLS = frozenset(("", "~", "null", "Null", "NULL"))
_JSON_SPACE = re.compile(r"[ \t\r\n]*")
_TOO_DEEP = f"nested more than {DEEPEST_NESTING} levels deep"

Path = tuple[str, ...]


@dataclass(frozen=True)
class FractionalContainer:
    owner: str
    name: str
    fraction: Fraction


@dataclass(frozen=True)
class Problem:
    owner: str  # empty when it concerns the whole file
    message: str
    is_error: bool = True


Finding = FractionalContainer | Problem


class _UnreadableError(Exception):
    """The rest of the file cannot be read."""


class _Unquoted(str):
    """A number or a boolean, as it was written."""


class _Fields(dict[str, Any]):
    """A mapping that remembers which keys were written more than once."""

    repeated: tuple[str, ...] = ()


def check_file(file: IO[bytes], contract: Contract) -> Iterator[Finding]:
    is_empty = True
    try:
        for number, document in enumerate(_read_documents(file), 1):
            is_empty &= document is None
            yield from _check_document(document, f"document {number}", contract)
        if is_empty:
            yield Problem("", "it holds no objects", is_error=False)
    except _UnreadableError as error:
        yield Problem("", str(error))


def _read_documents(file: IO[bytes]) -> Iterable[object]:
    data = file.read(LARGEST_FILE + 1)
    if len(data) > LARGEST_FILE:
        raise _UnreadableError(f"larger than {LARGEST_FILE // MIB} MiB; split it")
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        raise _UnreadableError(f"byte {error.start} is not text; save the file as UTF-8") from None
    text = text.replace("\n\ufeff", "\n")  # files joined by `cat` keep their byte-order marks
    try:
        return _parse_json(text)
    except json.JSONDecodeError:
        return _parse_yaml(text)


def _parse_json(text: str) -> list[object]:
    """Several values may follow one another, as jq writes them."""
    decoder = json.JSONDecoder(
        object_pairs_hook=_make_fields, parse_int=_Unquoted, parse_float=_Unquoted
    )
    documents, position = [], 0
    while (space := _JSON_SPACE.match(text, position)) and space.end() < len(text):
        try:
            document, position = decoder.raw_decode(text, space.end())
        except RecursionError:
            raise _UnreadableError(_TOO_DEEP) from None
        documents.append(document)
    return documents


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
        raise _UnreadableError(f"byte {error.position} is not text: {error.reason}") from None
    except UnicodeDecodeError:
        raise _UnreadableError("not YAML or JSON: a tag has a bad % escape") from None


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

    def build_document(self) -> object:
        self._anchors.clear()
        return self._build(next(self._events), depth=1)

    def _build(self, start: Any, depth: int) -> object:
        if isinstance(start, yaml.AliasEvent):
            return self._follow_alias(start)
        growth_before, end = self._growth, start
        if isinstance(start, yaml.ScalarEvent):
            value = _read_plain_scalar(start.value) if start.implicit[0] else start.value
        elif depth > DEEPEST_NESTING:
            raise _unreadable_at(start.start_mark, _TOO_DEEP)
        else:
            value = items = []
            while not isinstance(end := next(self._events), yaml.CollectionEndEvent):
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
    return _Unquoted(text) if _NUMBER_OR_BOOLEAN.fullmatch(text) else text


def _make_yaml_fields(items: list[Any], mark: Any) -> _Fields:
    keys = items[::2]
    pairs = list(zip(keys, items[1::2], strict=True))
    if not {str, _Unquoted}.issuperset(map(type, keys)):
        raise _unreadable_at(mark, "a key is not text; if this is a template, render it first")
    fields = _make_fields(pairs)
    if "<<" in fields:
        del fields["<<"]
        for sources in (value for key, value in pairs if key == "<<"):
            for source in sources if isinstance(sources, list) else [sources]:
                if not isinstance(source, _Fields):
                    raise _unreadable_at(mark, "'<<' can only merge mappings")
                fields.update({key: value for key, value in source.items() if key not in fields})
                fields.repeated += source.repeated
    return fields


def _make_fields(pairs: list[tuple[str, Any]]) -> _Fields:
    fields = _Fields(pairs)
    if len(fields) < len(pairs):
        fields.repeated = _find_repeats(key for key, _ in pairs)
    return fields


def _find_repeats(texts: Iterable[str]) -> tuple[str, ...]:
    return tuple(text for text, count in Counter(texts).items() if count > 1)


def _unreadable_at(mark: Any, cause: str) -> _UnreadableError:
    return _UnreadableError(f"line {mark.line + 1}, column {mark.column + 1}: {cause}")


def _check_document(
    document: object, place: str, contract: Contract, kind: str = "", depth: int = 1
) -> Iterator[Finding]:
    if depth > DEEPEST_NESTING:
        raise _UnreadableError(_TOO_DEEP)
    if isinstance(document, list):
        for number, item in enumerate(document, 1):
            yield from _check_document(item, f"{place}, item {number}", contract, kind, depth + 1)
    elif isinstance(document, _Fields):
        kind = _text(document, "kind") or kind
        if kind.endswith("List") and isinstance(items := document.get("items"), list):
            yield from (Problem(place, message) for message in _repeated_structure(document, ()))
            yield from _check_document(items, place, contract, kind.removesuffix("List"), depth + 1)
        else:
            yield from _check_object(document, _name_object(document, kind, place), contract)
    elif document is not None:
        yield Problem(place, "not a Kubernetes object: expected keys such as 'kind' and 'spec'")


def _name_object(fields: _Fields, kind: str, place: str) -> str:
    metadata = _child(fields, "metadata")
    name = _text(metadata, "name") or _text(metadata, "generateName")
    if not name:
        return f"{kind} in {place}" if kind else place
    namespace = _text(metadata, "namespace")
    return f"{kind} {namespace}/{name}".strip() if namespace else f"{kind} {name}".strip()


def _check_object(root: _Fields, owner: str, contract: Contract) -> Iterator[Finding]:
    mappings = list(_walk(root, ()))
    # Known by shape and not by kind, which also finds the templates in custom resources.
    pods = [
        (path, fields)
        for path, fields in mappings
        if "spec" in fields and isinstance(_child(fields, "spec").get("containers"), list)
    ]
    for path, pod in pods:
        pod_owner = f"{owner} ({_dotted(path)})" if len(pods) > 1 else owner
        yield from _check_pod(pod, pod_owner, contract)

    # Charts often copy a template's annotations to its Deployment, which does no harm.
    in_effect = {key for _, pod in pods for key in _child(_child(pod, "metadata"), "annotations")}
    prefixes = (contract.prefix, POD_PREFIX, KAI_PORTION)
    for path, fields in mappings:
        yield from (Problem(owner, message) for message in _repeated_structure(fields, path))
        for key in fields:
            is_ours = key.startswith(prefixes) or key == KAI_MEMORY
            if is_ours and key not in in_effect and _may_hold_strays(path):
                yield Problem(owner, _explain_stray(key, path, pods), is_error=False)


def _walk(value: object, path: Path) -> Iterator[tuple[Path, _Fields]]:
    if len(path) >= DEEPEST_NESTING:
        raise _UnreadableError(_TOO_DEEP)
    children: Iterable[tuple[object, object]] = ()
    if isinstance(value, _Fields):
        yield path, value
        children = value.items()
    elif isinstance(value, list):
        children = enumerate(value)
    for key, child in children:
        if isinstance(child, (_Fields, list)):
            yield from _walk(child, (*path, str(key)))


def _may_hold_strays(path: Path) -> bool:
    return "metadata" in path or "annotations" in path


def _explain_stray(key: str, path: Path, pods: list[tuple[Path, _Fields]]) -> str:
    if pods:
        fix = f"move it to {_dotted((*pods[0][0], 'metadata', 'annotations'))}"
    else:
        fix = "it belongs on a Pod or Pod template, and nothing here has spec.containers"
    return f"{quote(key)} has no effect in {_dotted(path)}; {fix}"


def _repeated_structure(fields: _Fields, path: Path) -> list[str]:
    fix = "keep one" if path else "keep one, or put '---' between objects"
    return [
        f"duplicate key {_dotted((*path, key))}; {fix}"
        for key in fields.repeated
        if key in _STRUCTURE_KEYS
    ]


def _check_pod(pod: _Fields, owner: str, contract: Contract) -> Iterator[Finding]:
    annotations, errors = _read_annotations(_child(pod, "metadata").get("annotations"), contract)
    names = _container_names(_child(pod, "spec"))
    if len(names) > MOST_CONTAINERS:
        yield Problem(owner, f"more than {MOST_CONTAINERS} containers are too many to check")
        return
    errors += [f"two containers are named {quote(name)}" for name in _find_repeats(names)]
    readings = {name: read_container(annotations, name, contract) for name in names}
    warnings = suspicious_keys(annotations, readings, contract)
    for reading in readings.values():
        errors += reading.refusals
        warnings += [f"{fault} (passed over under --fail-open)" for fault in reading.forgiven]
    if not warnings and all(reading == Reading() for reading in readings.values()):
        warnings += _explain_no_fraction(annotations, contract)

    # A bad Pod-level key is found once for each container.
    yield from (Problem(owner, message) for message in dict.fromkeys(errors))
    yield from (Problem(owner, message, is_error=False) for message in dict.fromkeys(warnings))
    for name, reading in readings.items():
        if reading.fraction and not errors:
            yield FractionalContainer(owner, name, reading.fraction)


def _container_names(spec: _Fields) -> list[str]:
    groups = [spec.get("initContainers"), spec.get("containers")]
    containers = [container for group in groups if isinstance(group, list) for container in group]
    names = [_text(container, "name") for container in containers if isinstance(container, _Fields)]
    return [name for name in names if name]


def _read_annotations(written: object, contract: Contract) -> tuple[dict[str, str], list[str]]:
    """The annotations as text, and the reasons why the API server would refuse them."""
    if written is None:
        return {}, []
    if not isinstance(written, _Fields):
        return {}, ["metadata.annotations must be a mapping: write 'key: value' lines, with no '-'"]
    annotations, errors = {}, []
    for key, value in written.items():
        if isinstance(value, _Fields | list):
            errors.append(f"{quote(key)}: Kubernetes allows only strings, not lists or mappings")
            continue
        annotations[key] = text = str(value).lower() if isinstance(value, bool) else value or ""
        if isinstance(value, _Unquoted | bool):
            errors.append(
                f"{quote(key)}: Kubernetes allows only strings as annotation values; "
                f"quote it: {quote(text)}"
            )
        if len(key.split("/", 1)[-1]) > _LONGEST_KEY_NAME and key.startswith(contract.prefix):
            errors.append(
                f"{quote(key)}: Kubernetes allows {_LONGEST_KEY_NAME} characters after the slash; "
                "shorten the container's name"
            )
    errors += [
        f"duplicate annotation {quote(key)}; keep one"
        for key in written.repeated
        if resembles_our_key(key, contract) or key.startswith("gpu-")
    ]
    if sum(len(key) + len(text) for key, text in annotations.items()) > _LARGEST_ANNOTATIONS:
        return {}, [f"Kubernetes allows {_LARGEST_ANNOTATIONS // 1024} KiB of annotations on a Pod"]
    return annotations, errors


def _explain_no_fraction(annotations: dict[str, str], contract: Contract) -> list[str]:
    for key in (KAI_PORTION, KAI_MEMORY):
        if key in annotations:
            return [
                f"{key} is KAI Scheduler's key: the scheduler turns it into a size later, "
                "so there is no fraction to check yet"
            ]
    request_key = contract.key("<container>", REQUEST)
    return [
        f"{quote(key)} has no effect, as no container has a size; add {request_key}"
        for key in annotations
        if resembles_our_key(key, contract)
    ]


def _child(fields: _Fields, key: str) -> _Fields:
    value = fields.get(key)
    return value if isinstance(value, _Fields) else _Fields()


def _text(fields: _Fields, key: str) -> str:
    value = fields.get(key)
    return value[:_LONGEST_NAME] if isinstance(value, str) else ""


def _dotted(path: Path) -> str:
    return ".".join(key[:_LONGEST_KEY_NAME] for key in path)
