"""How a container shows which claims it has: each is a CDI device that is only a mount.

The runtime applies CDI before it calls NRI, where all else is added. The mount's source lies in
the state folder, so a Pod cannot name another's claim unless it may mount the host's files.
"""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from sublet.system.files import write_atomically

KIND = "sublet/claim"
MARKERS = Path("/.sublet-claims")  # the doorkeeper knows this too


def device_of(uid: str) -> str:
    return f"{KIND}={uid}"


def write(folder: Path, uid: str, source: Path) -> None:
    options = ["bind", "ro", "nosuid", "nodev"]
    edits = {
        # Whatever the image says, it gets no GPU but through the daemon.
        "env": ["NVIDIA_VISIBLE_DEVICES=void"],
        "mounts": [
            {"hostPath": str(source), "containerPath": str(MARKERS / uid), "options": options}
        ],
    }
    spec = {
        "cdiVersion": "0.5.0",
        "kind": KIND,
        "devices": [{"name": uid, "containerEdits": edits}],
    }
    folder.mkdir(parents=True, exist_ok=True)
    write_atomically(_path(folder, uid), json.dumps(spec).encode(), 0o644)


def remove(folder: Path, uid: str) -> None:
    _path(folder, uid).unlink(missing_ok=True)


def claims_among(mounts: Iterable[Any], sources: Path) -> list[str]:
    """The UIDs, from a container's mounts as NRI shows them."""
    ours = (each for each in mounts if each.destination.startswith(f"{MARKERS}/"))
    return [source.name for each in ours if (source := Path(each.source)).parent == sources]


def _path(folder: Path, uid: str) -> Path:
    return folder / f"sublet-claim-{uid}.json"
