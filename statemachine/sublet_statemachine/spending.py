"""What workloads were guaranteed and what they used, over time, and what to make of that."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from sublet_statemachine.sizes import MIB

SUGGESTION_MARGIN = 1.1  # the peak is sampled, and the next run will differ
SUGGESTION_STEP = 256 * MIB

# Kubernetes makes names from these characters: a ReplicaSet's hash, and each Pod's last five.
_RANDOM = "[bcdfghjklmnpqrstvwxz24-9]"
_GENERATED = re.compile(rf"(?:-{_RANDOM}{{8,10}}|-\d{{8}})?-{_RANDOM}{{5}}$")


def workload_of(pod: str, container: str) -> str:
    """The same for all Pods of a Deployment, DaemonSet, Job or CronJob."""
    return f"{_GENERATED.sub('', pod) or pod}/{container}"


@dataclass(frozen=True)
class Account:
    """A workload with one request, or with no workload the whole of a namespace or user."""

    namespace: str
    user: int | None = None
    workload: str | None = None
    request: int | None = None

    @property
    def owner(self) -> "Account":
        return Account(self.namespace, self.user)


@dataclass
class Spending:
    """Sizes are the most that one tenant had on one GPU, or for an owner all at one time."""

    request: int = 0
    peak: int | None = None  # on the GPU and parked
    capacity: int | None = None  # of the GPU; more cannot be requested
    refusals: int = 0
    seconds: float = 0  # for each tenant and GPU
    guaranteed: float = 0  # byte-seconds, as the next three
    used: float = 0
    borrowed: float = 0
    idle: float = 0  # guaranteed, and not used
    compute_guaranteed: float = 0  # seconds
    compute_used: float | None = None

    def add(self, other: "Spending") -> None:
        self.request = max(self.request, other.request)
        self.peak = _most(self.peak, other.peak)
        self.capacity = _most(self.capacity, other.capacity)
        self.refusals += other.refusals
        self.seconds += other.seconds
        self.guaranteed += other.guaranteed
        self.used += other.used
        self.borrowed += other.borrowed
        self.idle += other.idle
        self.compute_guaranteed += other.compute_guaranteed
        if other.compute_used is not None:
            self.compute_used = (self.compute_used or 0) + other.compute_used

    @property
    def suggestion(self) -> int | None:
        """A request that would have held the peak. None if it was never seen to use the GPU."""
        if not self.peak:
            return None
        enough = -(-int(self.peak * SUGGESTION_MARGIN) // SUGGESTION_STEP) * SUGGESTION_STEP
        if self.refusals:  # it wanted more than it got, so its peak is no reason to ask for less
            enough = max(enough, self.request)
        elif self.peak <= self.request:
            enough = min(enough, self.request)
        return min(enough, (self.capacity or enough) // MIB * MIB)


@dataclass
class Occupancy:
    """Without sharing, each share would have been a whole GPU."""

    most_shares: int = 0  # at one time
    most_gpus: int = 0
    share_seconds: float = 0
    gpu_seconds: float = 0

    def add(self, other: "Occupancy") -> None:
        self.most_shares = max(self.most_shares, other.most_shares)
        self.most_gpus = max(self.most_gpus, other.most_gpus)
        self.share_seconds += other.share_seconds
        self.gpu_seconds += other.gpu_seconds


@dataclass
class Day:
    accounts: list[tuple[Account, Spending]] = field(default_factory=list)
    occupancy: Occupancy = field(default_factory=Occupancy)
    simulated: bool = False


def total(days: Iterable[Day]) -> Day:
    """Each owner, and then its workloads; of both, those that left most idle come first."""
    whole, accounts = Day(), dict[Account, Spending]()
    for day in days:
        whole.occupancy.add(day.occupancy)
        whole.simulated |= day.simulated
        for account, spending in day.accounts:
            if known := accounts.get(account):
                known.add(spending)
            else:
                accounts[account] = replace(spending)

    def order(account: Account) -> tuple[object, ...]:
        owner = accounts.get(account.owner, Spending())
        is_workload = account.workload is not None
        return (
            -owner.idle,
            account.namespace,
            account.user or 0,
            is_workload,
            -accounts[account].idle,
        )

    whole.accounts = [(account, accounts[account]) for account in sorted(accounts, key=order)]
    return whole


def _most(first: int | None, second: int | None) -> int | None:
    return second if first is None else first if second is None else max(first, second)
