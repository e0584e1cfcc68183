"""One GPU as the daemon follows it."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from sublet.guard.pages import GpuPage
from sublet.reports import Attributes, Kind, Notice, Reporter, Story
from sublet.tenant import Tenant
from sublet_statemachine.admission import Standing
from sublet_statemachine.fraction import Mode
from sublet_statemachine.ledger import Gpu, Ledger
from sublet_statemachine.modes import GpuMode, Hold, State


@dataclass(eq=False)
class Card:
    gpu: Gpu
    page: GpuPage
    reporter: Reporter
    tenants: dict[str, Tenant] = field(default_factory=dict)
    requested: int = 0  # by those tenants
    holds: set[Hold] = field(default_factory=set)
    mode: GpuMode = field(default_factory=GpuMode)
    ledger: Ledger | None = None  # from the last look; None while the GPU is lost
    residue: bool = False  # former tenants may still hold memory
    outdated: bool = True  # the tenants or their terms have changed since that look
    claimed_at: float = 0  # when a claim last had to wait
    restoring: int = 0  # kept for suspended processes on their way back

    @property
    def attributes(self) -> Attributes:
        return {"gpu.uuid": self.gpu.uuid, "gpu.index": self.gpu.index}

    @property
    def tenants_mode(self) -> Mode | None:
        return next((tenant.fraction.mode for tenant in self.tenants.values()), None)

    @property
    def standing(self) -> Standing:
        return Standing(self.gpu, self.mode.state, self.requested, frozenset(self.holds))

    @property
    def is_emptying(self) -> bool:
        return self.mode.state is State.DRAINING and not self.holds

    def add(self, tenant: Tenant) -> None:
        self.tenants[tenant.id] = tenant
        self.requested += tenant.shares[self.gpu.uuid].request
        self.follow()

    def remove(self, tenant: Tenant) -> None:
        del self.tenants[tenant.id]
        self.requested -= tenant.shares[self.gpu.uuid].request
        self.residue = True
        self.follow()

    def hold(self, hold: Hold, held: bool) -> None:
        if held != (hold in self.holds):
            self.holds ^= {hold}
            self.follow()

    @contextmanager
    def reserving(self, size: int, seconds: float) -> Iterator[None]:
        """Holds every tenant off. If the daemon stops meanwhile, that lasts for those seconds."""
        self.restoring += size
        self.page.reserved_until = max(self.page.reserved_until, time.monotonic() + seconds)
        self.page.hold(True)
        stopping = False
        try:
            yield
        except asyncio.CancelledError:
            stopping = True
            raise
        finally:
            self.restoring -= size
            if not self.restoring and not stopping:
                self.page.reserved_until = 0
                self.page.hold(False)  # the next look renews it for any claim that waits

    def follow(self) -> None:
        for change in self.mode.follow(self.tenants_mode, self.residue, self.holds):
            text = f"{self.gpu} went from {change.before} to {change.after}: {change.cause}"
            story = Story(Kind.MODE_CHANGE, attributes=self.attributes)
            story.attributes |= {"before": change.before, "cause": change.cause}
            self.reporter.finish(story, change.after, text)
            is_fault = change.cause in (Hold.GPU_LOST, Hold.MPS_FAULT)
            self.reporter.notice(Notice("ModeChanged", text, story=story.id, warning=is_fault))
