"""What a device's container mounts, and so how it reaches its tenant's files.

A CDI file is read before there is a tenant, so it names folders that stay, into which each start
links its tenant's files. Anybody can read those names, so only the device's user can pass them.
"""

import os
import shutil
import struct
from contextlib import suppress
from pathlib import Path

from sublet.guard import access
from sublet.guard.folder import LIBRARY
from sublet.guard.own_preloads import PRELOAD_FILE
from sublet.node.injection import TENANT_FOLDER, Mount
from sublet.node.tenant import Tenant

LEDGER_FOLDER = Path("/.sublet-ledger")

_ACL_VERSION = 2
_OWNER, _USER, _GROUP, _MASK, _OTHER = 0x01, 0x02, 0x04, 0x10, 0x20


class Doorway:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._guard, self._ledger = folder / "guard", folder / "ledger"
        self._preload = folder / "preload"

    @property
    def mounts(self) -> list[Mount]:
        return [
            Mount(self._guard, TENANT_FOLDER),
            Mount(self._ledger, LEDGER_FOLDER, writable=True),
            Mount(self._preload, PRELOAD_FILE),
        ]

    def make(self, user: int) -> None:
        self._folder.mkdir(0o700)
        if user != os.geteuid():
            _let_pass(self._folder, user)
        self._guard.mkdir()
        self._ledger.mkdir()
        self._preload.touch()

    def lead_to(self, tenant: Tenant, variables: dict[str, str], preloads: list[str]) -> None:
        """The guard's path has the tenant's ID, by which what `docker exec` starts is known."""
        self.close()
        source, inside = tenant.binding.folder, self._guard / tenant.id
        inside.mkdir()
        for name in (LIBRARY, "terms", *(f"gpu{n}" for n in range(len(tenant.shares)))):
            (inside / name).hardlink_to(source / name)
        (self._ledger / "ledger").hardlink_to(access.followed(source / "ledger"))
        (inside / "ledger").symlink_to(LEDGER_FOLDER / "ledger")
        (inside / "environ").write_text("".join(f"{k}={v}\n" for k, v in variables.items()))
        self.link_socket(tenant)
        guard = str(TENANT_FOLDER / tenant.id / LIBRARY)
        self._preload.write_text("\n".join([guard, *preloads, ""]))  # in place, as it is mounted

    def link_socket(self, tenant: Tenant) -> None:
        """Each daemon makes the socket anew."""
        if (inside := self._guard / tenant.id).exists():
            (inside / "socket").unlink(missing_ok=True)
            (inside / "socket").hardlink_to(access.followed(tenant.binding.folder / "socket"))

    def close(self) -> None:
        for folder in (self._guard, self._ledger):
            with suppress(FileNotFoundError):
                for path in folder.iterdir():
                    is_folder = path.is_dir() and not path.is_symlink()
                    shutil.rmtree(path) if is_folder else path.unlink()

    def remove(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)


def _let_pass(folder: Path, user: int) -> None:
    """By an access list. If the user owned the folder, they could steer what root writes there."""
    rights = ((_OWNER, 7, 0), (_USER, 1, user), (_GROUP, 0, 0), (_MASK, 1, 0), (_OTHER, 0, 0))
    entries = b"".join(struct.pack("<HHI", *entry) for entry in rights)
    os.setxattr(folder, "system.posix_acl_access", struct.pack("<I", _ACL_VERSION) + entries)
