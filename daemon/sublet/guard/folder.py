"""A tenant's folder: the guard, and beside it all that the guard needs."""

import hashlib
import os
from collections.abc import Iterable, Mapping
from importlib.resources import files
from pathlib import Path

from sublet.guard.access import KEY_VARIABLE
from sublet.system.files import write_atomically

LIBRARY = "libsublet.so"


def install_library(folder: Path) -> Path:
    """Named by its content, since a file that tenants have mapped must never change."""
    content = files(__package__).joinpath(LIBRARY).read_bytes()
    path = folder / f"{hashlib.sha256(content).hexdigest()[:16]}.so"
    if not path.exists() or path.read_bytes() != content:
        write_atomically(path, content, 0o555)
    for other in set(folder.iterdir()) - {path}:
        other.unlink()  # tenants have links of their own
    return path


def furnish(
    folder: Path,
    library: Path,
    gpu_pages: Iterable[Path],
    preloads: Iterable[str],
    environment: Mapping[str, str],
) -> None:
    (folder / LIBRARY).hardlink_to(library)
    for index, page in enumerate(gpu_pages):
        (folder / f"gpu{index}").hardlink_to(page)
    public = {key: value for key, value in environment.items() if key != KEY_VARIABLE}
    texts = {
        "preload": " ".join(preloads),
        "environ": "".join(f"{key}={value}\n" for key, value in public.items()),
    }
    for name, text in texts.items():
        (folder / name).write_bytes(os.fsencode(text))
