"""What always holds, over random histories of a node. The core decides; this file plays the rest.

The numbers in comments are those of the invariants:
1. a tenant never keeps more than its limit; 2. a claim succeeds if borrowers hold enough;
3. only borrowers are victims; 4. borrowing causes no reclaim; 5. freed memory goes to its claim;
6. one mode at a time; 7. no harm on stale data, and no wait without a deadline.
"""

import itertools
from dataclasses import dataclass, field, replace

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from sublet_statemachine.admission import Standing, admit
from sublet_statemachine.claims import Claim, Deny, Reclaim, Retry, decide
from sublet_statemachine.fraction import Fraction, Mode, RefusedError
from sublet_statemachine.ledger import Holding, Ledger, Life, Process
from sublet_statemachine.modes import GpuMode, Hold, State
from sublet_statemachine.watchdog import overstep
from support import GIB
from support.ledgers import gpu

CLAIM_SECONDS = 30


@dataclass
class Card:
    index: int
    mode: GpuMode = field(default_factory=GpuMode)
    holds: set = field(default_factory=set)
    tenants: dict = field(default_factory=dict)  # name: (fraction, priority)
    owners: dict = field(default_factory=dict)  # PID: a name, or None for an outsider
    processes: dict = field(default_factory=dict)
    claims: list = field(default_factory=list)

    def __post_init__(self):
        self.gpu = gpu(self.index, 32 * GIB)

    @property
    def free(self):
        return self.gpu.capacity - sum(each.used for each in self.processes.values())

    @property
    def coming(self):
        return sum(each.used for each in self.processes.values() if each.life is Life.LEAVING)

    def processes_of(self, name):
        return tuple(each for pid, each in self.processes.items() if self.owners[pid] == name)

    def kept(self, name):
        return sum(each.used for each in self.processes_of(name) if each.life is Life.RUNNING)

    def unused(self, name):
        return self.tenants[name][0].request - self.kept(name)

    def borrowed(self, name):
        fraction = self.tenants[name][0]
        return max(0, min(self.kept(name), fraction.limit) - fraction.request)

    def ledger(self, at):
        holdings = tuple(
            Holding(name, name, f.request, f.limit, f.limit, priority, self.processes_of(name))
            for name, (f, priority) in self.tenants.items()
        )
        listed = Ledger(self.gpu, at, self.free, holdings)
        return replace(listed, returning=self.coming - listed.coming)

    def end(self, processes):
        for each in processes:
            self.processes[each.pid] = replace(each, life=Life.LEAVING)

    def follow(self):
        mode = next((fraction.mode for fraction, _ in self.tenants.values()), None)
        residue = any(self.owners[pid] not in (None, *self.tenants) for pid in self.processes)
        list(self.mode.follow(mode, residue, self.holds))


class Node(RuleBasedStateMachine):
    """Hypothesis picks the steps. Their details are drawn evenly, which fills the GPUs sooner."""

    @initialize(chance=st.randoms(use_true_random=True))
    def start(self, chance):
        self.chance, self.now, self.ids = chance, 0.0, itertools.count()
        self.cards = [Card(index) for index in range(2)]
        for _ in range(20):
            self.arrive()
        self.borrow()

    def size(self, most):
        return self.chance.randint(1, most) * GIB

    def somebody(self):
        places = [(card, name) for card in self.cards for name in card.tenants]
        return self.chance.choice(places) if places else (None, None)

    def take(self, card, name, size):
        assert size <= card.free  # 5: a retry finds its memory
        pid = next(self.ids)
        card.owners[pid], card.processes[pid] = name, Process(pid, size)

    def open_claim(self, card, name, size):
        card.claims.append(Claim(next(self.ids), name, size, self.now + CLAIM_SECONDS))

    @rule()
    def arrive(self):
        cards = self.chance.sample(self.cards, self.chance.randint(1, 2))
        request, mode = self.chance.choice([1, 2, 3, 12]) * GIB, self.chance.choice(list(Mode))
        devices = tuple(card.gpu.uuid for card in cards)
        fraction = Fraction(request, request * self.chance.choice([1, 4, 32]), mode, devices)
        standings = {
            card.gpu.uuid: Standing(
                card.gpu, card.mode.state, sum(f.request for f, _ in card.tenants.values())
            )
            for card in self.cards
        }
        try:
            assert tuple(admit(fraction, standings).shares) == devices
        except RefusedError:
            return
        name, priority = f"tenant-{next(self.ids)}", self.chance.choice([None, 0, 1])
        for card in cards:
            assert not card.holds
            if not card.tenants:  # 6: nothing is left of the last mode
                assert all(card.owners[pid] is None for pid in card.processes)
            card.tenants[name] = fraction, priority
            card.follow()

    @rule()
    def leave(self):
        _, name = self.somebody()
        for card in self.cards:
            if card.tenants.pop(name, None):
                card.end(card.processes_of(name))
                card.claims = [claim for claim in card.claims if claim.tenant != name]
                card.follow()

    @rule(drained=st.booleans())
    def drain(self, drained):
        card = self.chance.choice(self.cards)
        card.holds = {Hold.OPERATOR} if drained else set()
        card.follow()

    @rule()
    def borrow(self):
        for _ in range(60):
            (card, name), size = self.somebody(), self.size(3)
            if card and size <= card.free and not card.claims:
                fraction = card.tenants[name][0]
                if fraction.request < 12 * GIB and card.kept(name) + size <= fraction.limit:
                    self.take(card, name, size)

    @rule()
    def allocate(self):
        """As the guard does."""
        for _ in range(8):
            (card, name), size = self.somebody(), self.size(self.chance.choice([2, 12]))
            if not card or card.kept(name) + size > card.tenants[name][0].limit:
                continue
            if size <= card.free and not card.claims:
                self.take(card, name, size)
            elif size <= card.unused(name):
                self.open_claim(card, name, size)

    @rule()
    def claim_without_right(self):
        card, name = self.somebody()
        if card and card.unused(name) <= 0 and card.free + card.coming < GIB * 4:
            self.open_claim(card, name, 4 * GIB)
            self.look_at(card)

    @rule(outsider=st.booleans())
    def allocate_without_guard(self, outsider):
        (card, name), size = self.somebody(), self.size(4)
        if card and card.free and not card.claims:
            self.take(card, None if outsider else name, min(size, card.free))

    @rule()
    def begin_to_exit(self):
        card, name = self.somebody()
        if card:
            card.end(card.processes_of(name)[:1])

    @rule()
    def finish_exits(self):
        for card in self.cards:
            for pid, process in list(card.processes.items()):
                if process.life is Life.LEAVING and self.chance.random() < 0.6:
                    del card.processes[pid]
            card.follow()

    @rule()
    def finish_retries(self):
        for card in self.cards:
            for claim in [claim for claim in card.claims if claim.retrying]:
                card.claims.remove(claim)
                if claim.size <= card.unused(claim.tenant):
                    self.take(card, claim.tenant, claim.size)

    @rule(seconds=st.sampled_from([0.1, 5, 20]))
    def wait(self, seconds):
        self.now += seconds

    @rule(age=st.sampled_from([None, 1.5, 60]))
    def look_in_vain(self, age):
        for card in self.cards:
            for decision in decide(age and card.ledger(self.now - age), card.claims, self.now):
                assert not isinstance(decision, Reclaim)  # 7
                assert self.now >= decision.claim.deadline
                card.claims.remove(decision.claim)  # denied, or its one blind try has failed
            self.check_deadlines(card)

    @rule()
    def look(self):
        for card in self.cards:
            self.look_at(card)

    def look_at(self, card):
        for holding in card.ledger(self.now).holdings:
            culprits = overstep(holding, {}, 0)
            assert bool(culprits) == (card.kept(holding.name) > holding.limit)
            card.end(culprits)
            assert card.kept(holding.name) <= holding.limit  # 1
        decisions = {d.claim.id: d for d in decide(card.ledger(self.now), card.claims, self.now)}
        ahead = [claim for claim in card.claims if claim.retrying]
        for claim in [claim for claim in card.claims if not claim.retrying]:
            self.carry_out(card, claim, decisions.get(claim.id), ahead)
            ahead += [each for each in card.claims if each.id == claim.id]
        self.check_deadlines(card)

    def carry_out(self, card, claim, decision, ahead):
        needed = claim.size + sum(each.size for each in ahead)
        own = claim.size + sum(each.size for each in ahead if each.tenant == claim.tenant)
        match decision:
            case Retry():
                assert claim.size + self.owed(card, ahead) <= card.free  # 5
                card.claims[card.claims.index(claim)] = replace(claim, retrying=True)
            case Deny():
                if own <= card.unused(claim.tenant) and self.now < claim.deadline:
                    borrowed = sum(map(card.borrowed, card.tenants))
                    assert card.free + card.coming + borrowed < needed  # 2
                card.claims.remove(claim)
            case Reclaim():
                assert card.unused(claim.tenant) > 0  # 4
                assert card.free + card.coming < needed  # slow exits cost no further victim
                for victim in decision.choice.victims:
                    for process in victim.processes:
                        assert card.owners[process.pid] == victim.holding.name
                        assert card.borrowed(victim.holding.name)  # 3
                        card.end([process])
        if decision is None or isinstance(decision, Reclaim):  # 2: it does not wait for nothing
            waiting = [each for each in ahead if not each.retrying]
            assert claim.size + self.owed(card, waiting) <= card.free + card.coming

    def owed(self, card, claims):
        return sum(
            max(0, min(card.unused(name), sum(c.size for c in claims if c.tenant == name)))
            for name in card.tenants
        )

    def check_deadlines(self, card):
        assert all(claim.retrying or self.now < claim.deadline for claim in card.claims)  # 7

    @invariant()
    def one_mode_and_no_overcommitment(self):
        for card in self.cards:
            modes = {State(fraction.mode) for fraction, _ in card.tenants.values()}
            assert len(modes) <= 1  # 6
            assert card.mode.state in (State.DRAINING, *(modes or [State.IDLE]))
            assert sum(fraction.request for fraction, _ in card.tenants.values()) <= card.gpu.total


TestInvariants = Node.TestCase
TestInvariants.settings = settings(max_examples=200, stateful_step_count=60)
