"""Opens a tenant's pages and socket. One set is made ahead, since the runtime waits on this."""

import asyncio
import shutil
from contextlib import suppress
from pathlib import Path

from sublet.guard import access
from sublet.guard.pages import TenantPages
from sublet.system.files import listen_at

RESTOCK_SECONDS = 0.01  # so as not to compete with the creation that took the last one


class OpenFolder:
    """Stays good when its folder is moved."""

    def __init__(self, folder: Path, gpu_count: int) -> None:
        folder.mkdir(exist_ok=True)
        self.pages = TenantPages(folder, gpu_count)
        self.listener = listen_at(access.followed(folder / "socket"), 0o666)


class Opener:
    def __init__(self, private: Path) -> None:
        self._path = private / "folder"  # or anybody could open the next tenant's ledger
        self._spare: OpenFolder | None = None

    def create(self, folder: Path, gpu_count: int, is_container: bool) -> OpenFolder:
        asyncio.get_running_loop().call_later(RESTOCK_SECONDS, self.restock)
        place = access.private_way(folder) if is_container else folder
        if self._spare and gpu_count == 1:
            opened, self._spare = self._spare, None
            self._path.rename(place)
        else:
            opened = OpenFolder(place, gpu_count)
        if is_container:
            access.link_to_private(folder)
        else:
            access.close_off_command(folder)  # before anybody has learnt its name
        return opened

    def restock(self) -> None:
        if not self._spare:
            shutil.rmtree(self._path, ignore_errors=True)
            with suppress(OSError):  # the next admission will say why
                self._spare = OpenFolder(self._path, 1)
