"""What always holds, over random histories of a node of three GPUs.

`decide` is driven as the daemon drives it. Its deeds finish late or fail, readings are missed, and
the daemon restarts. The numbers in comments are those of the invariants in docs/architecture.md.
"""

import os
import random
from collections import Counter
from contextlib import suppress
from copy import deepcopy

import pytest

from sublet_statemachine.actions import (
    Deed,
    Deny,
    ForClaim,
    OverLimit,
    Reclaim,
    Resume,
    Retry,
    Return,
    Settle,
    Skip,
    Spill,
    Suspend,
    Swap,
    Terminate,
    Trim,
    Withhold,
)
from sublet_statemachine.decide import decide
from sublet_statemachine.fraction import Fraction, Mode, OnReclaim, RefusedError
from sublet_statemachine.host_budget import HostBudget
from sublet_statemachine.lives import TRANSITIONS, Life
from sublet_statemachine.modes import State
from sublet_statemachine.plan import Plan
from sublet_statemachine.usage import FRESH_SECONDS
from support import GIB, MIB
from support.world import HOST, World

HISTORIES = int(os.environ.get("HISTORIES", "48"))
STEPS = 400
MOVES = {(before, after) for (before, _), after in TRANSITIONS.items()}


class History:
    def __init__(self, seed):
        self.chance, self.world = random.Random(seed), World(gpu_count=3)
        self.seen, self.lives, self.hangs_until = Counter(), {}, Counter()
        for _ in range(25):
            self.arrive()

    def play(self):
        weights = {self.turn: 30, self.allocate: 22, self.finish_deed: 16, self.finish_retry: 10}
        weights |= {self.finish_exit: 8, self.wait: 4, self.free: 3, self.arrive: 3, self.exit: 1}
        weights |= {self.leave: 1, self.claim_without_right: 1, self.go_past_the_guard: 0.5}
        weights |= {self.restart: 0.5, self.lose_gpu: 0.5, self.pause: 0.3, self.hang: 1}
        for step in self.chance.choices(list(weights), weights.values(), k=STEPS):
            self.world.tick()
            step()
            self.check_modes()
        self.come_to_rest()
        return self.seen

    def pick(self, candidates):
        candidates = list(candidates)
        return [self.chance.choice(candidates)] if candidates else []

    def running(self):
        programs = self.world.programs.values()
        return self.pick(each for each in programs if each.tenant and each.can_run)

    def arrive(self):
        world, chance = self.world, self.chance
        uuids = tuple(chance.sample(list(world.gpus), chance.choice([1, 1, 2])))
        request = chance.choice([1, 2, 3, 10]) * GIB
        limit = request if request == 10 * GIB else chance.choice([4 * request, 32 * GIB])
        mode = chance.choices(list(Mode), [5, 1])[0]
        fraction = Fraction(request, limit, mode, uuids, on_reclaim=chance.choice(list(OnReclaim)))
        with suppress(RefusedError):
            tenant = world.admit(fraction, chance.choice([None, 0, 1]))
            for _ in range(chance.randint(1, 3)):
                program = world.start(tenant)
                for uuid in uuids:
                    world.allocate(
                        program, uuid, chance.randint(1, 6) * GIB * (limit > request) or MIB
                    )

    def leave(self):
        for name in self.pick(self.world.tenants):
            for program in self.world.programs_of(self.world.tenants.pop(name)):
                self.world.end(program)

    def exit(self):
        for program in self.pick(self.world.programs.values()):
            self.world.end(program)

    def finish_exit(self):
        for program in self.pick(each for each in self.world.programs.values() if each.is_ending):
            del self.world.programs[program.pid]

    def allocate(self):
        for program in self.running():
            size = self.chance.randint(1, 24) * GIB // 4
            self.world.allocate(program, self.chance.choice(program.tenant.fraction.uuids), size)

    def free(self):
        for program in self.running():
            for uuid in +program.used:
                if self.chance.random() < 0.5:
                    program.idle[uuid] = program.movable(uuid)
                else:
                    program.used[uuid] = min(program.used[uuid], GIB // 2)

    def claim_without_right(self):
        for program in self.running():
            uuid = program.tenant.fraction.uuids[0]
            if (
                self.world.free(uuid)
                < program.tenant.fraction.request
                <= self.world.kept(program.tenant, uuid)
            ):
                self.world.open_claim(program, uuid, program.tenant.fraction.request)

    def go_past_the_guard(self):
        """Not under a resume, which nothing can protect from that."""
        world = self.world
        for tenant in self.pick([None, *world.tenants.values()]):
            uuid = self.chance.choice(tenant.fraction.uuids if tenant else list(world.gpus))
            if world.now >= world.frozen_until.get(uuid, 0) and uuid not in world.unlent:
                world.start(tenant, is_guarded=False).used[uuid] = min(12 * GIB, world.free(uuid))

    def wait(self):
        """A deed is over by its deadline, and the daemon turns at least twice a second."""
        for _ in range(self.chance.choice([1, 1, 4, 30])):
            self.world.tick(0.4)
            for work in self.world.agenda.work:
                if not work.outcome and getattr(work.deed, "deadline", 0) < self.world.now + 0.5:
                    self.finish(work.deed)
            self.turn()

    def pause(self):
        self.world.paused = not self.world.paused

    def lose_gpu(self):
        for uuid in self.pick(self.world.readings):
            del self.world.readings[uuid]

    def hang(self):
        self.hangs_until[self.chance.choice(list(self.world.gpus))] = self.world.now + 4

    def restart(self):
        for work in self.world.agenda.work:
            if not work.outcome and self.chance.random() < 0.5:
                records = {p: p.suspension for p in self.world.programs.values() if p.suspension}
                self.world.take_effect(work.deed)
                for program, record in records.items():
                    program.suspension = None if program.is_ending else record
        self.world.restart()
        self.lives.clear()
        self.seen["restart"] += 1

    def finish_deed(self):
        for work in self.pick(each for each in self.world.agenda.work if not each.outcome):
            self.finish(work.deed, self.chance.choices([None, "refused", "stranded"], [8, 1, 1])[0])

    def finish(self, deed, fault=None):
        fault = None if isinstance(deed, Terminate) else fault
        self.world.agenda.finish(deed, self.world.take_effect(deed, fault))
        self.seen["failure"] += bool(fault)

    def finish_retry(self):
        world = self.world
        for key in self.pick(key for key in world.claimants if world.agenda.claims[key].retrying):
            claim, program = world.agenda.claims[key], world.claimants[key]
            held = world.kept(program.tenant, claim.gpu) + claim.size
            is_rightful = held <= program.tenant.fraction.request
            if is_rightful and program.can_run:
                if claim.size > world.free(claim.gpu):
                    return world.agenda.ask_again(key, world.now)
                program.used[claim.gpu] += claim.size
            world.hang_up(key)
        return None

    def turn(self, reads=0.85):
        world = self.world
        for uuid in world.gpus:
            if self.chance.random() < reads and world.now > self.hangs_until[uuid]:
                world.read(uuid)
        snapshot = world.snapshot()
        before = deepcopy(world.agenda.pasts), dict(world.agenda.claims), list(world.agenda.work)
        decision = decide(snapshot, world.now)
        assert before == (world.agenda.pasts, world.agenda.claims, world.agenda.work)
        self.check_lives(snapshot)
        ahead = Counter()
        for index, action in enumerate(decision.actions):
            self.check(action, snapshot, decision.actions[:index], ahead)
            self.seen[type(action)] += 1
            world.agenda.take(action, world.now)
            if isinstance(action, Deed):
                world.begin(action)
            elif isinstance(action, Deny) and action.claim.id in world.claimants:
                world.hang_up(action.claim.id)
        world.frozen_until, world.unlent = decision.frozen_until, decision.unlent
        self.check_lives(snapshot)
        self.check_claims(snapshot)

    def check(self, action, snapshot, earlier, ahead):
        """The agenda has the actions before this one, so `plan` is what this one was decided on."""
        world, plan = self.world, Plan(snapshot, self.world.now)
        match action:
            case Deed():
                self.check_deed(action, plan, earlier)
            case Reclaim(claim):
                usage = plan.usages[claim.gpu]
                unused = usage.holdings[claim.tenant].unused
                assert unused > 0 and claim.is_entitled  # 4
                assert world.paused or not [
                    d for d in plan.deeds if isinstance(d, Trim) and d.gpu == claim.gpu
                ]  # 10
                assert usage.measured_at >= max(claim.asked_at, world.now - FRESH_SECONDS)  # 7
                extra = usage.gpu.headroom if claim.size <= unused else unused - claim.size
                needed = self.wanted(claim.gpu) + extra
                assert usage.free + usage.coming < needed  # slow deeds cost no further victim
            case Retry(claim) if plan.fresh(claim.gpu) and world.now < claim.deadline:
                usage = plan.usages[claim.gpu]
                promised = ahead[claim.gpu] + plan.arriving()[claim.gpu]
                assert claim.size + promised <= usage.free  # 5
                is_rightful = (
                    claim.size <= usage.holdings[claim.tenant].unused - ahead[claim.tenant]
                )
                ahead.update(dict.fromkeys((claim.gpu, claim.tenant), claim.size * is_rightful))
            case Deny(claim, choice=choice) if choice:
                usage = plan.usages[claim.gpu]
                to_be_had = usage.free + usage.coming + usage.borrowed
                assert to_be_had < self.wanted(claim.gpu)  # 2

    def wanted(self, uuid):
        claims = [each for each in self.world.agenda.claims.values() if each.gpu == uuid]
        return sum(each.size + each.margin + each.retries * 16 * MIB for each in claims)

    def check_deed(self, deed, plan, earlier):
        cause, holdings = getattr(deed, "cause", None), plan.holdings_of(deed.tenant)
        for other in (each for each in plan.deeds if set(each.pids) & set(deed.pids)):
            assert isinstance(deed, Terminate) and not isinstance(other, Terminate)  # never twice
        if isinstance(deed, Spill | Suspend):
            budget = HostBudget(plan)
            needs = sum(budget.needs_of(deed).values())
            assert not needs or budget.used + needs <= HOST.budget
        if isinstance(deed, Trim):
            assert holdings[deed.gpu].borrowed  # 3
        if isinstance(cause, OverLimit):
            assert holdings[cause.gpu.uuid].kept > holdings[cause.gpu.uuid].limit
            assert plan.fresh(cause.gpu.uuid) and not self.world.paused  # 7
        reclaims = [each for each in earlier if isinstance(each, Reclaim)]
        if isinstance(cause, ForClaim) and reclaims:  # or else a suspension has left it stranded
            holding = holdings[reclaims[-1].claim.gpu]
            last = cause.victim.processes[-1].kept if cause.victim.processes else 1
            if cause.victim.spill > holding.borrowed > 0:  # in place of a whole process
                assert reclaims[-1].shortfall > sum(
                    min(each.frees, each.holding.borrowed) for each in reclaims[-1].choice.victims
                )
                last = cause.victim.spill
            assert holding.kept - cause.victim.frees + last > holding.request  # 3
            assert not self.world.paused
            # 10: it is ended only if it asked for that, or was told why nothing else would do.
            skips = (each for each in earlier if isinstance(each, Skip) and each.cause is cause)
            ladder = [OnReclaim.SPILL, OnReclaim.SUSPEND, OnReclaim.TERMINATE]
            steps = ladder[
                ladder.index(holding.on_reclaim) : (Spill, Suspend, Terminate).index(type(deed))
            ]
            assert [each.step for each in skips] == steps

    def check_lives(self, snapshot):
        """Where every GPU has just been read, each process has moved along the table."""
        plan, lives = Plan(snapshot, self.world.now), {}
        for program in self.world.programs.values():
            at_rest = Life.PARKED if +program.spilled or program.suspension else Life.RUNNING
            if program.suspension and program.checkpointed is None:
                at_rest = Life.RUNNING if self.lives.get(program.pid) is Life.RUNNING else at_rest
            life = Life.ENDING if program.is_ending else plan.life(program.pid, at_rest)
            before = self.lives.get(program.pid, life)
            if any(work.outcome and program.pid in work.deed.pids for work in plan.agenda.work):
                life = before  # until the figures show what the deed did
            assert before is life or (before, life) in MOVES
            lives[program.pid] = life
        self.lives = lives

    def check_claims(self, snapshot):
        world = self.world
        for resume in (work.deed for work in world.agenda.work if isinstance(work.deed, Resume)):
            assert all(world.frozen_until[uuid] >= resume.deadline for uuid in resume.sizes)
        for claim in (each for each in world.agenda.claims.values() if not each.retrying):
            assert world.now < max(claim.deadline, claim.asked_at) + 2 * FRESH_SECONDS  # 7
            usage = snapshot.usages.get(claim.gpu)
            if claim.waiting_since and usage and usage.is_fresh(world.now):
                assert world.frozen_until[claim.gpu] > world.now  # 5

    def check_modes(self):
        world = self.world
        world.follow_modes()
        for uuid, mode in world.modes.items():
            holders = (p.tenant for p in world.programs.values() if p.tenant and p.used[uuid])
            modes = {State(tenant.fraction.mode) for tenant in (*world.on(uuid), *holders)}
            assert len(modes) <= 1 and mode.state in (State.DRAINING, *(modes or [State.IDLE]))  # 6
            assert sum(t.fraction.request for t in world.on(uuid)) <= world.gpus[uuid].total

    def come_to_rest(self):
        """With the faults over, every claim ends and every limit holds. With room, all returns."""
        world = self.world
        world.paused, self.hangs_until = False, Counter()
        self.settle(rounds=12, seconds=0.1)
        for tenant in world.tenants.values():
            for uuid in tenant.fraction.uuids:
                assert world.kept(tenant, uuid) <= tenant.fraction.limit + 256 * MIB  # 1
        parked = [p for p in world.programs.values() if p.suspension or +p.spilled]
        for spared in self.pick(parked) or [None]:
            for program in world.programs.values():
                if program is not spared:
                    world.end(program)
        self.settle(rounds=12, seconds=20)
        assert not world.agenda.claims and not world.agenda.work and not world.frozen_until
        if (
            spared
            and (spared.used + spared.spilled + Counter(spared.checkpointed)).total() < 31 * GIB
        ):
            assert not spared.suspension and not (+spared.spilled).keys() & +spared.used

    def settle(self, rounds, seconds):
        world = self.world
        for _ in range(rounds):
            world.tick(seconds)
            for _ in range(3):
                world.tick()
                self.turn(reads=1)
                for work in [each for each in world.agenda.work if not each.outcome]:
                    self.finish(work.deed)
                for _ in list(world.claimants):
                    self.finish_retry()
                world.programs = {pid: p for pid, p in world.programs.items() if not p.is_ending}


@pytest.mark.timeout(600)  # it takes most of a minute with a core to itself
def test_the_invariants_hold_through_whole_histories():
    seeds = (f"{batch}-{number}" for batch in range(4) for number in range(HISTORIES // 4))
    seen = sum((History(seed).play() for seed in seeds), Counter())
    everything = Spill, Suspend, Terminate, Return, Resume, Settle, Trim, Swap, Skip, Withhold, Deny
    assert all(seen[each] for each in (*everything, Retry, "failure", "restart")), seen
