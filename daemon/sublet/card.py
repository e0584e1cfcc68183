"""One GPU as the daemon follows it."""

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
    holds: set[Hold] = field(default_factory=set)
    mode: GpuMode = field(default_factory=GpuMode)
    ledger: Ledger | None = None  # from the last look; None while the GPU is lost
    residue: bool = False  # former tenants may still hold memory
    outdated: bool = True  # the tenants or their terms have changed since that look

    @property
    def attributes(self) -> Attributes:
        return {"gpu.uuid": self.gpu.uuid, "gpu.index": self.gpu.index}

    @property
    def tenants_mode(self) -> Mode | None:
        return next((tenant.fraction.mode for tenant in self.tenants.values()), None)

    @property
    def standing(self) -> Standing:
        requested = sum(tenant.shares[self.gpu.uuid].request for tenant in self.tenants.values())
        return Standing(self.gpu, self.mode.state, requested, frozenset(self.holds))

    @property
    def is_emptying(self) -> bool:
        return self.mode.state is State.DRAINING and not self.holds

    def hold(self, hold: Hold, held: bool) -> None:
        if held != (hold in self.holds):
            self.holds ^= {hold}
            self.follow()

    def follow(self) -> None:
        for change in self.mode.follow(self.tenants_mode, self.residue, self.holds):
            text = f"{self.gpu} went from {change.before} to {change.after}: {change.cause}"
            story = Story(Kind.MODE_CHANGE, attributes=self.attributes)
            story.attributes |= {"before": change.before, "cause": change.cause}
            self.reporter.finish(story, change.after, text)
            is_fault = change.cause in (Hold.GPU_LOST, Hold.MPS_FAULT)
            self.reporter.notice(Notice("ModeChanged", text, story=story.id, warning=is_fault))
