"""Keeps everybody but a tenant away from its ledger and its socket.

Both must be open to any UID that the tenant's processes take, so it is the way to them that is
closed. `private/ID` leads to them, and only the daemon's user can pass `private`.

- A container's whole folder lies there, and reaches it as a mount. `tenants/ID` is a link.
- For `sublet exec` they lie in `tenants/ID/KEY`, and only its processes are told the key.
"""

import secrets
import shutil
from contextlib import suppress
from pathlib import Path

KEY_VARIABLE = "SUBLET_TENANT_KEY"
_WRITABLE = ("ledger", "socket")


def private_way(folder: Path) -> Path:
    return folder.parent.with_name("private") / folder.name


def close_off_container(folder: Path) -> None:
    """For one that release 8b330cf admitted. Its mount does not notice."""
    if not folder.is_symlink():
        folder.rename(private_way(folder))
        try:
            link_to_private(folder)
        except OSError:
            private_way(folder).rename(folder)
            raise


def close_off_command(folder: Path) -> None:
    key, private = secrets.token_hex(10), private_way(folder)
    folder.chmod(0o711)
    (folder / key).mkdir(0o711)
    private.symlink_to(Path("..", folder.parent.name, folder.name, key))
    for name in _WRITABLE:
        (folder / name).rename(folder / key / name)
        (folder / name).symlink_to(Path("../..", private.parent.name, folder.name, name))


def key_of(folder: Path) -> str:
    return private_way(folder).readlink().name


def followed(path: Path) -> Path:
    """Where a tenant's ledger or socket really lies."""
    return private_way(path.parent) / path.name if path.is_symlink() else path


def mend_links(tenants: Path) -> None:
    """After a daemon that was killed between two of the steps here."""
    for private in private_way(tenants / "any").parent.iterdir():
        folder = tenants / private.name
        if not private.exists():
            private.unlink()
        elif not folder.is_symlink() and not folder.exists():
            link_to_private(folder)
    for folder in tenants.iterdir():
        if folder.is_symlink() and not folder.exists():
            folder.unlink()


def remove_folder(folder: Path) -> None:
    for path in (private_way(folder), folder):
        with suppress(OSError):
            path.unlink() if path.is_symlink() else shutil.rmtree(path, ignore_errors=True)


def link_to_private(folder: Path) -> None:
    folder.symlink_to(Path("..", private_way(folder).parent.name, folder.name))
