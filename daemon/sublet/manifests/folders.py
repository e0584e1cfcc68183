"""Finds the manifests in a folder."""

import os
from collections.abc import Iterator
from pathlib import Path

SUFFIXES = (".yaml", ".yml", ".json")


def search(folder: Path) -> Iterator[tuple[Path, str | None]]:
    """Each file to check, or a folder with the reason why it was left out. OSError if one is shut.

    Hidden files and links to folders are passed over.
    """

    def fail(error: OSError) -> None:
        raise error

    for root, folders, files in folder.walk(on_error=fail):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        if "Chart.yaml" in files:
            folders.clear()
            yield root, "a Helm chart must be rendered first: helm template . | sublet check -"
            continue
        for path in (root / name for name in sorted(files) if not name.startswith(".")):
            # A pipe would never end, and a dead link is worth its error.
            if path.suffix.lower() in SUFFIXES and (path.is_file() or not os.access(path, os.F_OK)):
                yield path, None
