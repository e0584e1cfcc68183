"""Counts what happens. No label names a tenant, so these series never grow in number."""

from opentelemetry.metrics import Meter

from sublet.reporting.reports import Kind, Story
from sublet_statemachine.fraction import OnReclaim

SECONDS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)


class Counters:
    def __init__(self, meter: Meter) -> None:
        counter = meter.create_counter
        self._by_outcome = {
            Kind.RECLAIM: counter("sublet.claims", description="Claims, by outcome"),
            Kind.ADMISSION: counter("sublet.admissions", description="Admissions, by outcome"),
            Kind.MPS_RESTART: counter("sublet.mps.restarts", description="Restarts of MPS"),
        }
        self._victims = counter("sublet.victims", description="Tenants acted on, and why")
        self._refusals = counter("sublet.refused_allocations", description="Refused by the guard")
        self._broken = counter(
            "sublet.broken_guarantees", description="Claims within a request that were denied"
        )
        self._latency = meter.create_histogram(
            "sublet.reclaim.duration",
            "s",
            "From the blocked allocation until it succeeded, for claims that took victims",
            explicit_bucket_boundaries_advisory=SECONDS,
        )
        self._start_at_zero()

    def _start_at_zero(self) -> None:
        """Prometheus sees no increase in a series that first appears as 1."""
        for kind, outcomes in (
            (Kind.RECLAIM, ("served", "denied", "abandoned")),
            (Kind.ADMISSION, ("admitted", "refused")),
            (Kind.MPS_RESTART, ("recovered",)),
        ):
            for outcome in outcomes:
                self._by_outcome[kind].add(0, {"outcome": outcome})
        for cause, actions in ((Kind.RECLAIM, [*OnReclaim]), (Kind.WATCHDOG, ["terminate"])):
            for action in (*actions, "failed"):
                self._victims.add(0, {"cause": str(cause), "action": str(action)})
        self._refusals.add(0)
        self._broken.add(0)

    def count_story(self, story: Story) -> None:
        if story.kind in self._by_outcome:
            self._by_outcome[story.kind].add(1, {"outcome": str(story.outcome)})
        for action in story.actions:
            self._victims.add(1, {"cause": str(story.kind), "action": action})
        if story.attributes.get("guarantee_broken"):
            self._broken.add(1)
        if story.kind is Kind.RECLAIM and story.outcome == "served" and story.actions and story.end:
            self._latency.record(max(0, story.end - story.start))

    def count_refusal(self, _tenant: str, _uuid: str) -> None:
        self._refusals.add(1)
