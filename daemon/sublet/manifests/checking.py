"""Says what a node would make of the Pods in a manifest."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import IO

from sublet.manifests.reading import (
    DEEPEST_NESTING,
    TOO_DEEP,
    Fields,
    Unquoted,
    UnreadableError,
    find_repeats,
    read_documents,
)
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
from sublet_statemachine.sizes import quote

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


def check_file(file: IO[bytes], contract: Contract) -> Iterator[Finding]:
    is_empty = True
    try:
        for number, document in enumerate(read_documents(file), 1):
            is_empty &= document is None
            yield from _check_document(document, f"document {number}", contract)
        if is_empty:
            yield Problem("", "it holds no objects", is_error=False)
    except UnreadableError as error:
        yield Problem("", str(error))


def _check_document(
    document: object, place: str, contract: Contract, kind: str = "", depth: int = 1
) -> Iterator[Finding]:
    if depth > DEEPEST_NESTING:
        raise UnreadableError(TOO_DEEP)
    if isinstance(document, list):
        for number, item in enumerate(document, 1):
            yield from _check_document(item, f"{place}, item {number}", contract, kind, depth + 1)
    elif isinstance(document, Fields):
        kind = _text(document, "kind") or kind
        if kind.endswith("List") and isinstance(items := document.get("items"), list):
            yield from (Problem(place, message) for message in _repeated_structure(document, ()))
            yield from _check_document(items, place, contract, kind.removesuffix("List"), depth + 1)
        else:
            yield from _check_object(document, _name_object(document, kind, place), contract)
    elif document is not None:
        yield Problem(place, "not a Kubernetes object: expected keys such as 'kind' and 'spec'")


def _name_object(fields: Fields, kind: str, place: str) -> str:
    metadata = _child(fields, "metadata")
    name = _text(metadata, "name") or _text(metadata, "generateName")
    if not name:
        return f"{kind} in {place}" if kind else place
    namespace = _text(metadata, "namespace")
    return f"{kind} {namespace}/{name}".strip() if namespace else f"{kind} {name}".strip()


def _check_object(root: Fields, owner: str, contract: Contract) -> Iterator[Finding]:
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


def _walk(value: object, path: Path) -> Iterator[tuple[Path, Fields]]:
    if len(path) >= DEEPEST_NESTING:
        raise UnreadableError(TOO_DEEP)
    children: Iterable[tuple[object, object]] = ()
    if isinstance(value, Fields):
        yield path, value
        children = value.items()
    elif isinstance(value, list):
        children = enumerate(value)
    for key, child in children:
        if isinstance(child, (Fields, list)):
            yield from _walk(child, (*path, str(key)))


def _may_hold_strays(path: Path) -> bool:
    return "metadata" in path or "annotations" in path


def _explain_stray(key: str, path: Path, pods: list[tuple[Path, Fields]]) -> str:
    if pods:
        fix = f"move it to {_dotted((*pods[0][0], 'metadata', 'annotations'))}"
    else:
        fix = "it belongs on a Pod or Pod template, and nothing here has spec.containers"
    return f"{quote(key)} has no effect in {_dotted(path)}; {fix}"


def _repeated_structure(fields: Fields, path: Path) -> list[str]:
    fix = "keep one" if path else "keep one, or put '---' between objects"
    return [
        f"duplicate key {_dotted((*path, key))}; {fix}"
        for key in fields.repeated
        if key in _STRUCTURE_KEYS
    ]


def _check_pod(pod: Fields, owner: str, contract: Contract) -> Iterator[Finding]:
    annotations, errors = _read_annotations(_child(pod, "metadata").get("annotations"), contract)
    names = _container_names(_child(pod, "spec"))
    if len(names) > MOST_CONTAINERS:
        yield Problem(owner, f"more than {MOST_CONTAINERS} containers are too many to check")
        return
    errors += [f"two containers are named {quote(name)}" for name in find_repeats(names)]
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


def _container_names(spec: Fields) -> list[str]:
    groups = [spec.get("initContainers"), spec.get("containers")]
    containers = [container for group in groups if isinstance(group, list) for container in group]
    names = [_text(container, "name") for container in containers if isinstance(container, Fields)]
    return [name for name in names if name]


def _read_annotations(written: object, contract: Contract) -> tuple[dict[str, str], list[str]]:
    """The annotations as text, and the reasons why the API server would refuse them."""
    if written is None:
        return {}, []
    if not isinstance(written, Fields):
        return {}, ["metadata.annotations must be a mapping: write 'key: value' lines, with no '-'"]
    annotations, errors = {}, []
    for key, value in written.items():
        if isinstance(value, Fields | list):
            errors.append(f"{quote(key)}: Kubernetes allows only strings, not lists or mappings")
            continue
        annotations[key] = text = str(value).lower() if isinstance(value, bool) else value or ""
        if isinstance(value, Unquoted | bool):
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


def _child(fields: Fields, key: str) -> Fields:
    value = fields.get(key)
    return value if isinstance(value, Fields) else Fields()


def _text(fields: Fields, key: str) -> str:
    value = fields.get(key)
    return value[:_LONGEST_NAME] if isinstance(value, str) else ""


def _dotted(path: Path) -> str:
    return ".".join(key[:_LONGEST_KEY_NAME] for key in path)
