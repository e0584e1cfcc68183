"""Dataclasses stored as JSON.

A record can gain a field that has a default, with no new version: older files lack it, and older
releases pass over it. Any other change needs a new VERSION, and a migration.
"""

import logging
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec

from sublet.system.errors import StartError
from sublet.system.files import write_atomically
from sublet_statemachine.fraction import RefusedError

log = logging.getLogger(__name__)

VERSION = 1


class DamagedError(Exception):
    """The file is there, and cannot be read as its record."""


@dataclass
class _Versioned:
    version: int


def write(path: Path, record: object, sync: bool = False, copy: bool = True) -> None:
    fields = {"version": VERSION, **msgspec.to_builtins(record)}
    content = msgspec.json.format(msgspec.json.encode(fields), indent=0)
    write_atomically(path, content, sync=sync)
    if copy:
        try:
            write_atomically(_copy_of(path), content, sync=sync)
        except OSError:  # no copy is better than an outdated one
            _copy_of(path).unlink(missing_ok=True)


def read[Record](path: Path, kind: type[Record]) -> Record | None:
    """None if there is none. A damaged one is read from its copy, or raises DamagedError."""
    try:
        return _decode(path, kind)
    except DamagedError as damage:
        with suppress(DamagedError):
            if (record := _decode(_copy_of(path), kind)) is not None:
                log.warning("%s; its copy was read instead", damage)
                return record
        raise


def remove(path: Path) -> None:
    _copy_of(path).unlink(missing_ok=True)
    path.unlink(missing_ok=True)


def _copy_of(path: Path) -> Path:
    return path.with_name(f"{path.name}.copy")


def _decode[Record](path: Path, kind: type[Record]) -> Record | None:
    try:
        content = path.read_bytes()
        if (version := msgspec.json.decode(content, type=_Versioned).version) != VERSION:
            raise StartError(
                f"{path} has format version {version} and this sublet reads {VERSION}; "
                "run the release that wrote it"
            )
        return msgspec.json.decode(content, type=kind)
    except FileNotFoundError:
        return None
    except (OSError, ValueError, RecursionError, msgspec.DecodeError, RefusedError) as error:
        raise DamagedError(f"{path} is damaged: {error}") from error
