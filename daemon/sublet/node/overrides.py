"""The operator's drains and pause. They last until taken back, across restarts too."""

from dataclasses import dataclass, field, replace

from sublet.reporting.reports import Notice, Reporter
from sublet.settings import Settings
from sublet.system import records


@dataclass(frozen=True)
class OverridesRecord:
    drained: list[str] = field(default_factory=list)  # UUIDs
    paused: bool = False


class Overrides:
    def __init__(self, settings: Settings) -> None:
        self._path = settings.state.overrides
        self._record = OverridesRecord()
        self.observe_only = settings.observe_only

    def restore(self, reporter: Reporter) -> None:
        try:
            self._record = records.read(self._path, OverridesRecord) or self._record
        except records.DamagedError as damage:
            text = f"{damage}. Any drain or pause is lifted: run those commands again"
            reporter.notice(Notice("DamagedRecord", text))

    @property
    def drained(self) -> list[str]:
        return self._record.drained

    @property
    def paused(self) -> bool:
        return self._record.paused

    @property
    def harmless(self) -> bool:
        """Decisions are reported, and not carried out."""
        return self.paused or self.observe_only

    def drain(self, uuid: str, drained: bool) -> None:
        uuids = {*self.drained, uuid} if drained else {*self.drained} - {uuid}
        self._store(replace(self._record, drained=sorted(uuids)))

    def pause(self, paused: bool) -> None:
        self._store(replace(self._record, paused=paused))

    def _store(self, record: OverridesRecord) -> None:
        records.write(self._path, record, sync=True)  # unlike a tenant, it outlives the boot
        self._record = record
