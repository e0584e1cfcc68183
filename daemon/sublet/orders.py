"""What the operator has ordered. It holds until taken back, across restarts too."""

from sublet.settings import Settings
from sublet.state_dir import read_record, write_record


class Orders:
    def __init__(self, settings: Settings) -> None:
        self._path = settings.state.orders
        self.observe_only = settings.observe_only
        record = read_record(self._path) or {}
        self.drained: frozenset[str] = frozenset(record.get("drained", ()))
        self.paused: bool = record.get("paused", False)

    @property
    def harmless(self) -> bool:
        """Decisions are reported, and not carried out."""
        return self.paused or self.observe_only

    def drain(self, uuid: str, drained: bool) -> None:
        self._store(self.drained | {uuid} if drained else self.drained - {uuid}, self.paused)

    def pause(self, paused: bool) -> None:
        self._store(self.drained, paused)

    def _store(self, drained: frozenset[str], paused: bool) -> None:
        write_record(self._path, {"drained": sorted(drained), "paused": paused})
        self.drained, self.paused = drained, paused
