"""Publishes each round's turns, on the GPUs where a tenant has compute terms.

It has a loop of its own, since it needs nothing of NVML and must not wait for it.
"""

import asyncio
import time
from collections import defaultdict
from collections.abc import Mapping

from sublet.enforce.seating import Seating
from sublet.enforce.unheld import UnheldProcesses
from sublet.node.node import Node
from sublet.node.tenant import Tenant
from sublet_statemachine.fraction import Compute
from sublet_statemachine.turns import ROUND_SECONDS, Contender, Debts, plan_round

# A guard reads the turns as a round begins, so they are planned shortly before.
LEAD_SECONDS = 0.03


class Turns:
    def __init__(self, node: Node, unheld: UnheldProcesses) -> None:
        self._node = node
        self._unheld = unheld
        self._with_terms: dict[str, Tenant] = {}
        self._debts: Debts = {}
        self._has_terms = asyncio.Event()
        self._is_following = False
        self.seatings: dict[str, Seating] = {}  # by UUID
        node.tenants.on_arrival.append(self._follow)
        node.tenants.on_change.append(self._follow)
        node.tenants.on_departure.append(self._depart)

    def _follow(self, tenant: Tenant) -> None:
        """At once, so that a limit holds from the tenant's first kernel."""
        had_terms = self._with_terms.pop(tenant.id, None)
        if tenant.fraction.compute:
            self._with_terms[tenant.id] = tenant
        for uuid in self.seatings.keys() & tenant.shares.keys():
            self.seatings[uuid].seat(tenant)
        if self._is_following and (had_terms or tenant.fraction.compute):
            self._publish()

    def _depart(self, tenant: Tenant) -> None:
        self._with_terms.pop(tenant.id, None)
        for uuid in self.seatings.keys() & tenant.shares.keys():
            self.seatings[uuid].unseat(tenant)

    async def run(self) -> None:
        await self._node.gpus.driver_known.wait()
        self._is_following = True
        self._publish()
        self._release_the_unseated()
        while True:
            await self._has_terms.wait()
            await asyncio.sleep(ROUND_SECONDS - (time.monotonic() + LEAD_SECONDS) % ROUND_SECONDS)
            now = time.monotonic()
            self._debts = {
                uuid: _sum(self._debts.get(uuid, {}), seating.read_timesheets(now))
                for uuid, seating in self.seatings.items()
            }
            self._debts = self._publish()
            self._unheld.look([seating.gpu for seating in self.seatings.values()], now)

    def _release_the_unseated(self) -> None:
        """The tenants with terms may have left while no daemon ran."""
        for uuid, gpu in self._node.gpus.items():
            if uuid not in self.seatings:
                gpu.page.publish_turns([], {}, 0)
                for tenant in gpu.tenants.values():
                    tenant.binding.pages.set_time_share(uuid, 0, Compute())

    def _publish(self) -> Debts:
        now, gpus = time.monotonic(), self._node.gpus
        wanted = {uuid for each in self._with_terms.values() for uuid in each.shares}
        for uuid in self.seatings.keys() - wanted:
            self.seatings.pop(uuid).dissolve()
        for uuid in (wanted & gpus.keys()) - self.seatings.keys():
            self.seatings[uuid] = Seating(gpus[uuid], now)
        (self._has_terms.set if wanted else self._has_terms.clear)()
        present = {t.id: t for each in self.seatings.values() for t in each.gpu.tenants.values()}
        contenders = [
            Contender(tenant.id, tenant.fraction.compute, tuple(tenant.shares))
            for _, tenant in sorted(present.items())
        ]
        turns, debts = plan_round(contenders, self._debts)
        for uuid, seating in self.seatings.items():
            seating.publish(turns[uuid], now)
        return debts


def _sum[Key](*debts: Mapping[Key, float]) -> dict[Key, float]:
    total: defaultdict[Key, float] = defaultdict(float)
    for each in debts:
        for key, debt in each.items():
            total[key] += debt
    return total
