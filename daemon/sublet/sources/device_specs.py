"""The CDI files by which Docker and Podman learn of a device."""

import json
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path

from sublet.node.injection import Mount
from sublet.system.files import write_atomically

FOLDER = Path("/run/cdi")
KIND = "sublet.local/share"
HOOK_SECONDS = 60


def write(name: str, state: Path, variables: Mapping[str, str], mounts: Iterable[Mount]) -> None:
    # The runtime gives up on a container whose hook fails, so none runs without its cap.
    hook = [sys.executable, "-I", "-m", "sublet", "device-hook", f"--state-dir={state}", name]
    edits = {
        "env": [f"{key}={value}" for key, value in variables.items()],
        "mounts": [
            {
                "hostPath": str(each.source),
                "containerPath": str(each.destination),
                "options": ["bind", "nosuid", "nodev", "rw" if each.writable else "ro"],
            }
            for each in mounts
        ],
        "hooks": [
            {"hookName": "createRuntime", "path": hook[0], "args": hook, "timeout": HOOK_SECONDS}
        ],
    }
    devices = [{"name": name, "containerEdits": edits}]
    spec = {"cdiVersion": "0.5.0", "kind": KIND, "devices": devices}
    FOLDER.mkdir(exist_ok=True)
    write_atomically(_path_of(name), json.dumps(spec).encode(), 0o644)


def remove(name: str) -> None:
    _path_of(name).unlink(missing_ok=True)


def _path_of(name: str) -> Path:
    return FOLDER / f"sublet.local-share-{name}.json"
