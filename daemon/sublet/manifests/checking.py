"""Says what a node would make of the Pods in a manifest."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import IO, Literal

from sublet.manifests import hami, scheduling
from sublet.manifests.reading import (
    DEEPEST_NESTING,
    TOO_DEEP,
    Fields,
    Unquoted,
    UnreadableError,
    find_repeats,
    read_documents,
)
from sublet.manifests.scheduling import Placement, PodSpec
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

_SIZED_LATER = (
    "is KAI Scheduler's key: the scheduler turns it into a size later, so it is not listed"
)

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
    level: Literal["error", "warning", "note"] = "error"


@dataclass(frozen=True)
class Rules:
    contract: Contract
    placement: Placement = Placement.ANNOTATIONS
    is_manifest: bool = True  # or else it was found in a folder, and may be any YAML or JSON


Finding = FractionalContainer | Problem


def check_file(file: IO[bytes], rules: Rules) -> Iterator[Finding]:
    is_empty = True
    try:
        for number, document in enumerate(read_documents(file), 1):
            is_empty &= document is None
            yield from _check_document(document, f"document {number}", rules)
        if is_empty and rules.is_manifest:
            yield Problem("", "it holds no objects", "warning")
    except UnreadableError as error:
        yield Problem("", str(error))


def _check_document(
    document: object, place: str, rules: Rules, kind: str = "", depth: int = 1
) -> Iterator[Finding]:
    if depth > DEEPEST_NESTING:
        raise UnreadableError(TOO_DEEP)
    if isinstance(document, list):
        for number, item in enumerate(document, 1):
            yield from _check_document(item, f"{place}, item {number}", rules, kind, depth + 1)
    elif isinstance(document, Fields):
        kind = _text(document, "kind") or kind
        if kind.endswith("List") and isinstance(items := document.get("items"), list):
            yield from (Problem(place, message) for message in _repeated_structure(document, ()))
            yield from _check_document(items, place, rules, kind.removesuffix("List"), depth + 1)
        else:
            yield from _check_object(document, _name_object(document, kind, place), rules)
    elif document is not None and rules.is_manifest:
        yield Problem(place, "not a Kubernetes object: expected keys such as 'kind' and 'spec'")


def _name_object(fields: Fields, kind: str, place: str) -> str:
    metadata = _child(fields, "metadata")
    name = _text(metadata, "name") or _text(metadata, "generateName")
    if not name:
        return f"{kind} in {place}" if kind else place
    namespace = _text(metadata, "namespace")
    return f"{kind} {namespace}/{name}".strip() if namespace else f"{kind} {name}".strip()


def _check_object(root: Fields, owner: str, rules: Rules) -> Iterator[Finding]:
    mappings = list(_walk(root, ()))
    # Known by shape and not by kind, which also finds the templates in custom resources.
    pods = [
        (path, fields)
        for path, fields in mappings
        if "spec" in fields and isinstance(_child(fields, "spec").get("containers"), list)
    ]
    for path, pod in pods:
        pod_owner = f"{owner} ({_dotted(path)})" if len(pods) > 1 else owner
        yield from _check_pod(pod, pod_owner, rules)

    # Charts often copy a template's annotations to its Deployment, which does no harm.
    in_effect = {key for _, pod in pods for key in _child(_child(pod, "metadata"), "annotations")}
    prefixes = (rules.contract.prefix, POD_PREFIX, KAI_PORTION)
    for path, fields in mappings:
        yield from (Problem(owner, message) for message in _repeated_structure(fields, path))
        for key in fields:
            is_ours = key.startswith(prefixes) or key == KAI_MEMORY
            if is_ours and key not in in_effect and _may_hold_strays(path):
                yield Problem(owner, _explain_stray(key, path, pods), "warning")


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


def _check_pod(pod: Fields, owner: str, rules: Rules) -> Iterator[Finding]:
    contract, spec = rules.contract, _child(pod, "spec")
    annotations, errors = _read_annotations(_child(pod, "metadata").get("annotations"), contract)
    containers = _containers(spec, "initContainers", "containers")
    names = [_text(container, "name") for container in containers]
    if len(names) > MOST_CONTAINERS:
        yield Problem(owner, f"more than {MOST_CONTAINERS} containers are too many to check")
        return
    errors += [f"two containers are named {quote(name)}" for name in find_repeats(names)]
    readings = {name: read_container(annotations, name, contract) for name in names}
    warnings = suspicious_keys(annotations, readings, contract)
    for reading in readings.values():
        errors += reading.refusals
        warnings += [f"{fault} (passed over under --fail-open)" for fault in reading.forgiven]
    errors += scheduling.bad_values(annotations, names, rules.placement)
    kai_key = next((key for key in (KAI_PORTION, KAI_MEMORY) if key in annotations), None)
    has_no_size = all(reading == Reading() for reading in readings.values())
    if has_no_size and not warnings and not kai_key:
        warnings += _explain_no_fraction(annotations, contract)
    fractions = {name: each.fraction for name, each in readings.items() if each.fraction}
    warnings += _check_scheduling(spec, annotations, fractions, rules)

    # A bad Pod-level key is found once for each container.
    yield from (Problem(owner, message) for message in dict.fromkeys(errors))
    yield from (Problem(owner, message, "warning") for message in dict.fromkeys(warnings))
    if errors:
        return
    if has_no_size and kai_key:
        yield Problem(owner, f"{kai_key} {_SIZED_LATER}", "note")
    yield from (FractionalContainer(owner, *each) for each in fractions.items())


def _check_scheduling(
    spec: Fields, annotations: dict[str, str], fractions: dict[str, Fraction], rules: Rules
) -> Iterator[str]:
    containers = _containers(spec, "containers", "initContainers")
    resources = [_resources_of(container) for container in containers]
    for at, container in enumerate(containers):
        yield from hami.explain(_text(container, "name"), not at, resources[at], rules.contract)
    is_whole = any(each.get(hami.WHOLE_GPUS, "0") != "0" for each in resources)
    scheduler, node = _text(spec, "schedulerName"), _text(spec, "nodeName")
    pod = PodSpec(annotations, fractions, scheduler, node, is_whole)
    yield from scheduling.too_small(pod)
    yield from scheduling.why_unplaced(pod, rules.placement)


def _resources_of(container: Fields) -> dict[str, str]:
    groups = [_child(_child(container, "resources"), name) for name in ("requests", "limits")]
    return {name: _text(group, name) for group in groups for name in group}


def _containers(spec: Fields, *kinds: str) -> list[Fields]:
    groups = map(spec.get, kinds)
    containers = [container for group in groups if isinstance(group, list) for container in group]
    return [each for each in containers if isinstance(each, Fields) and _text(each, "name")]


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
