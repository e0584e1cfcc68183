"""A fresh look at the node: turns NVML's figures into ledgers, and passes them on to the guards."""

import asyncio
import logging
import threading
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace

from sublet.card import Card
from sublet.membership import Roster
from sublet.node import Node
from sublet.nvml import DriverError, Nvml, NvmlError
from sublet.sampler import Member, Reading, Sampler
from sublet.settings import Engine
from sublet.state_dir import StartError
from sublet.tenant import Tenant
from sublet_statemachine.fraction import OnReclaim
from sublet_statemachine.ledger import FRESH_SECONDS, Ledger, Life, Process, Unlisted
from sublet_statemachine.modes import Hold
from sublet_statemachine.watchdog import Account

log = logging.getLogger(__name__)

# A killed process takes the driver some 150 ms to clear, and the watchdog has 250 ms in all.
GLANCE_SECONDS = 0.07
LIST_SECONDS = 0.5  # every GPU is listed this often, whether or not it seems to have changed
REOPEN_SECONDS = 2
OPEN_SECONDS = 60  # NVML takes seconds a GPU to start where persistence mode is off


@dataclass
class _Seen:
    """What the last look at a GPU leaves for the next."""

    at: float = float("-inf")
    members: dict[Member, int] = field(default_factory=dict)
    unlisted: Unlisted = field(default_factory=lambda: Unlisted(since=time.monotonic()))
    activity: dict[str, bytes] = field(default_factory=dict)
    is_quiet: bool = False  # no guard had done anything since the look before
    published: dict[str, tuple[bytes, dict[int, int]]] = field(default_factory=dict)


class Survey:
    def __init__(self, node: Node, nvml: Nvml) -> None:
        self._node = node
        self._nvml = nvml
        self._sampler = Sampler(nvml)
        self._seen: defaultdict[str, _Seen] = defaultdict(_Seen)
        self._opened_at = float("-inf")
        self._all_listed_at = float("-inf")
        self._next_look: list[asyncio.Future[None]] = []
        self.fault: str | None = "NVML has not answered yet"
        self.lost: dict[str, str] = {}

    def members(self, card: Card) -> Collection[Member]:
        return self._seen[card.gpu.uuid].members

    def members_with(self, card: Card, processes: Iterable[Process]) -> list[Member]:
        pids = {process.pid for process in processes}
        return [member for member in self.members(card) if member.handle.pid in pids]

    def members_of(self, tenant: Tenant) -> set[Member]:
        cards = self._node.cards_of(tenant)
        return {each for card in cards for each in self.members(card) if each.tenant == tenant.id}

    def sizes_of(self, member: Member) -> dict[str, int]:
        seen = self._seen.items()
        return {uuid: each.members[member] for uuid, each in seen if member in each.members}

    async def fresh_look(self, cards: list[Card], seconds: float) -> None:
        """Returns after a look that began later than this call, or when the time is over."""
        self._outdate(cards)
        self._next_look.append(looked := asyncio.get_running_loop().create_future())
        await asyncio.wait([looked], timeout=seconds)

    async def still_look(self, cards: list[Card]) -> None:
        """Under a hold: a fresh look, once the allocations that began before it have landed."""
        deadline = time.monotonic() + FRESH_SECONDS
        while time.monotonic() < deadline and any(map(self._has_call_under_way, cards)):
            await asyncio.sleep(0.005)
        await self.fresh_look(cards, FRESH_SECONDS)

    def _has_call_under_way(self, card: Card) -> bool:
        return any(
            account.in_call and pid not in tenant.suspended
            for tenant in card.tenants.values()
            for pid, account in self._node.pages[tenant.id].accounts(card.gpu.uuid).items()
        )

    def start_glancing(self) -> None:
        """Asks for a look whenever a GPU has changed.

        On a thread, as waking the event loop for each glance would cost more than the glance.
        """
        loop = asyncio.get_running_loop()

        def keep_glancing() -> None:
            while True:
                time.sleep(GLANCE_SECONDS)
                if changed := self._nvml.in_turn(self._changed_cards):
                    loop.call_soon_threadsafe(self._outdate, changed)

        threading.Thread(target=keep_glancing, name="glance", daemon=True).start()

    def _changed_cards(self) -> list[Card]:
        cards = list(self._node.cards.values())  # the copy is atomic
        return [card for card in cards if card.tenants and not self._is_as_seen(card)]

    def _is_as_seen(self, card: Card) -> bool:
        if not (ledger := card.ledger):
            return True  # lost, or not listed yet
        # A guard trusts only figures taken while it rested, so a busy GPU is looked at again.
        with suppress(NvmlError):
            uuid = card.gpu.uuid
            return self._seen[uuid].is_quiet and self._nvml.free(uuid) == ledger.free
        return False

    def _outdate(self, cards: list[Card]) -> None:
        for card in cards:
            card.outdated = True
        self._node.wake.set()

    @property
    def seconds_to_rest(self) -> float:
        """Until the next look, if nothing asks for one."""
        if self.fault or any(card.residue for card in self._node.cards.values()):
            return GLANCE_SECONDS
        return self._all_listed_at + LIST_SECONDS - time.monotonic()

    async def look(self, careful: Collection[Card], awaited: Mapping[Card, float]) -> list[Card]:
        """Returns the cards whose processes were listed anew.

        Listing takes the lock under which the driver frees memory. So a card that only awaits some
        amount of free memory is left alone while it is on its way there.
        """
        waiters, self._next_look = self._next_look, []
        listed = []
        try:
            await self._open_if_needed()
            if self._node.driver:
                listed, self.fault = await self._look(careful, {} if waiters else awaited), None
        except DriverError as error:
            if str(error) != self.fault:
                log.warning("%s; nobody is harmed until NVML works", error)
            self.fault = str(error)
        for waiter in waiters:
            waiter.set_result(None)
        return listed

    async def _open_if_needed(self) -> None:
        now = time.monotonic()
        healthy = self._node.cards and not self.lost and not self._misses_a_gpu()
        if healthy or now - self._opened_at < REOPEN_SECONDS:
            return
        self._opened_at = now
        driver = await self._nvml.call(self._nvml.open, seconds=OPEN_SECONDS)
        if self._node.settings.engine is Engine.NATIVE and not driver.has_memory_limits:
            raise StartError(
                f"--engine native needs the memory limits of driver r615 or newer, and driver "
                f"{driver.version} has none; use the default engine, guard"
            )
        if driver != self._node.driver:
            log.info("driver %s, %d GPUs", driver.version, len(driver.gpus))
        self._node.learn(driver)

    def _misses_a_gpu(self) -> bool:
        return self._node.driver is not None and self._node.driver.unreadable > 0

    async def _look(self, careful: Collection[Card], awaited: Mapping[Card, float]) -> list[Card]:
        node, now = self._node, time.monotonic()
        cards = list(node.cards.values())
        if self.fault or now - self._all_listed_at >= LIST_SECONDS:
            self._all_listed_at = now
        else:
            due = [card for card in cards if card in careful or card.outdated or card.residue]
            cards = [c for c in due if c not in awaited or not await self._is_below(c, awaited[c])]
            if not cards:
                return []
        for card in cards:
            card.outdated = False
        # Read first: a guard trusts a figure only if its process has done nothing since.
        activity = {each: node.pages[each].activity() for card in cards for each in card.tenants}
        wanted = {card.gpu.uuid: card in careful for card in cards}
        readings = await self._nvml.call(
            self._sampler.read, wanted, self._roster, seconds=FRESH_SECONDS
        )
        return [
            node.cards[uuid]
            for uuid, reading in readings.items()
            if self._take_in(node.cards[uuid], reading, activity)
        ]

    async def _is_below(self, card: Card, level: float) -> bool:
        """False too if memory has been taken since the last look, which may call for more."""

        def is_below() -> bool:
            with suppress(NvmlError):
                return ledger is not None and ledger.free <= self._nvml.free(card.gpu.uuid) < level
            return False

        ledger = card.ledger
        return await self._nvml.call(is_below, seconds=FRESH_SECONDS)

    def _roster(self) -> Roster:
        return Roster(list(self._node.tenants.values()))  # the copy is atomic

    def _take_in(self, card: Card, reading: Reading | str, activity: dict[str, bytes]) -> bool:
        uuid, seen = card.gpu.uuid, self._seen[card.gpu.uuid]
        card.hold(Hold.GPU_LOST, isinstance(reading, str))
        if isinstance(reading, str):
            self.lost[uuid], card.ledger = reading, None
            return False
        self.lost.pop(uuid, None)
        seen.at, seen.members = reading.at, reading.members
        latest = {each: activity.get(each, b"") for each in card.tenants}
        seen.is_quiet, seen.activity = latest == seen.activity, latest
        card.ledger = self._ledger(card, reading.free)
        card.page.publish(card.ledger)
        self._publish(card, card.ledger)
        if card.residue and not card.outdated:  # or one left while we were reading
            card.residue = any(m.tenant and m.tenant not in card.tenants for m in seen.members)
            card.follow()
        return True

    def _ledger(self, card: Card, free: int) -> Ledger:
        uuid, seen = card.gpu.uuid, self._seen[card.gpu.uuid]
        processes: defaultdict[str | None, list[Process]] = defaultdict(list)
        for member, used in seen.members.items():
            tenant = member.tenant if member.tenant in card.tenants else None
            processes[tenant].append(Process(member.handle.pid, used, member.life(seen.at)))
        unlisted = card.gpu.capacity - free - sum(seen.members.values())
        seen.unlisted = seen.unlisted.after(unlisted, seen.at)
        leaving = sum(each.used for each in processes[None] if each.life is Life.LEAVING)
        holdings = (
            tenant.holding(uuid, tuple(processes[tenant.id]), self._spill_accounts(tenant, uuid))
            for tenant in card.tenants.values()
        )
        returning = leaving + seen.unlisted.returning(unlisted)
        return Ledger(card.gpu, seen.at, free, tuple(holdings), returning)

    def _spill_accounts(self, tenant: Tenant, uuid: str) -> list[Account]:
        if tenant.fraction.on_reclaim is not OnReclaim.SPILL:
            return []
        accounts = self._node.pages[tenant.id].accounts(uuid).items()
        return [replace(a, spillable=0) if pid in tenant.suspended else a for pid, a in accounts]

    def _publish(self, card: Card, ledger: Ledger) -> None:
        seen, published = self._seen[card.gpu.uuid], {}
        for holding in ledger.holdings:
            pages = self._node.pages[holding.tenant]
            activity = seen.activity[holding.tenant]
            used = {process.pid: process.used for process in holding.running}
            published[holding.tenant] = (activity, used)
            if published[holding.tenant] != seen.published.get(holding.tenant):
                pages.publish(card.gpu.uuid, used, activity)
        seen.published = published
