"""Puts the doorkeeper among the runtime's own plugins, which it starts before any container.

The host may have no Python, so a shell script there runs a copy of ours. A runtime does not start
if one of its plugins cannot, so the script is written last, once the copy has been seen to work.
"""

import hashlib
import os
import shlex
import shutil
import sys
from importlib.metadata import version
from pathlib import Path

from sublet.nri import doorkeeping
from sublet.settings import HOST
from sublet.system import portable
from sublet.system.files import write_atomically

PLUGIN = f"{doorkeeping.INDEX}-{doorkeeping.NAME}"
START = f"from {doorkeeping.__name__} import main; main()"
_PACKAGE = Path(__file__).parent


def preinstall(plugins: Path, state: Path) -> None:
    """`plugins` is a path of the host. Raises OSError."""
    if not os.path.lexists(HOST / "bin/sh"):
        raise OSError("the host has no /bin/sh")
    copy = plugins / f"{PLUGIN}.d" / _edition()
    here = HOST / copy.relative_to("/")
    if not here.exists():
        draft = here.with_name("draft")
        shutil.rmtree(draft, ignore_errors=True)
        portable.copy_with_python(doorkeeping.__name__, [_PACKAGE / "nri.binpb"], draft)
        draft.rename(here)

    variables, command = portable.command_for(copy, START)
    exports = shlex.join(f"{name}={value}" for name, value in variables.items())
    text = f"#!/bin/sh\nexport {exports}\nexec {shlex.join([*command, str(state)])}\n"
    script = here.parents[1] / PLUGIN
    if not script.exists() or script.read_bytes() != os.fsencode(text):
        write_atomically(script, os.fsencode(text), sync=True)  # a draft must not be executable
    script.chmod(0o700)
    for earlier in set(here.parent.iterdir()) - {here}:
        shutil.rmtree(earlier)


def _edition() -> str:
    digest = hashlib.sha256(f"{sys.version} {version('protobuf')}".encode())
    for file in sorted(each for each in _PACKAGE.iterdir() if each.is_file()):
        digest.update(file.read_bytes())
    return digest.hexdigest()[:12]
