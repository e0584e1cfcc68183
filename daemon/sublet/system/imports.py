"""Imports a library without the parts of it that are never used."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def lazily(*importers: str) -> Iterator[None]:
    """What those modules import meanwhile is loaded at its first use, from Python 3.15 on."""
    if sys.version_info < (3, 15):
        yield
        return
    sys.set_lazy_imports_filter(lambda importer, *_: importer in importers)
    sys.set_lazy_imports("all")
    try:
        yield
    finally:
        sys.set_lazy_imports("normal")
        sys.set_lazy_imports_filter(None)
