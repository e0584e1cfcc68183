"""The node's tenants, and the record of them."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from sublet.guard import access
from sublet.guard.pages import Flags
from sublet.node.gpus import Gpus
from sublet.node.grant import Grant
from sublet.node.membership import TenantIndex, is_in_use
from sublet.node.record import TenantRecord
from sublet.node.tenant import Member, Suspended, Tenant
from sublet.reporting.reports import Notice, Reporter, announce
from sublet.reporting.subjects import Container, Subject
from sublet.settings import Settings
from sublet.system import records
from sublet.system.procfs import Identity
from sublet_statemachine.fraction import Mode, OnReclaim

log = logging.getLogger(__name__)

RETRY_SECONDS = 1


class Tenants(dict[str, Tenant]):
    """By ID."""

    def __init__(self, settings: Settings, gpus: Gpus, reporter: Reporter) -> None:
        self._settings = settings
        self._gpus = gpus
        self._reporter = reporter
        self._unsaved: set[str] = set()
        self._by_pod: dict[str, tuple[Tenant, ...]] = {}
        self.by_container: dict[str, Tenant] = {}
        self.by_resource_claim: dict[str, Tenant] = {}
        self.with_suspensions: set[Tenant] = set()
        self.index = TenantIndex()
        self.unrecorded: set[Path] = set()  # folders that are in use, and have no good record
        self.on_arrival: list[Callable[[Tenant], None]] = []
        self.on_change: list[Callable[[Tenant], None]] = []  # of its limits
        self.on_departure: list[Callable[[Tenant], None]] = []
        self.on_leaving: list[Callable[[Tenant, Member], None]] = []  # of one of its containers
        self.on_succession: list[Callable[[Tenant], None]] = []  # another container is now first

    def of_pod(self, uid: str) -> tuple[Tenant, ...]:
        return self._by_pod.get(uid, ())

    def restore(self) -> None:
        """Takes the tenants of an earlier daemon back. Those that have ended leave soon after."""
        access.mend_links(self._settings.state.tenants)
        for folder in [path for path in self._settings.state.tenants.iterdir() if path.is_dir()]:
            try:
                if record := records.read(_record_of(folder), TenantRecord):
                    if record.subject.container:
                        with suppress(OSError):  # as on a full disk; the next start tries again
                            access.close_off_container(folder)
                    self.enter(record.bind(folder))
                else:
                    self._set_aside(folder, None)
            except (records.DamagedError, OSError, ValueError) as error:
                self._set_aside(folder, error)

    def _set_aside(self, folder: Path, error: Exception | None) -> None:
        """Its guard needs no daemon to cap it, as long as the folder stays."""
        cause = f"tenant {folder.name} cannot be taken back: {error or 'it has no record'}"
        if is_in_use(folder):
            self.unrecorded.add(folder)
            fate = "It keeps its cap, but cannot claim and is never a victim: restart it"
        else:
            erase(folder)
            fate = "None of its processes is running, so its files were removed"
        if error or folder in self.unrecorded:  # or else a crash cut its admission short
            self._reporter.notice(Notice("DamagedRecord", f"{cause}. {fate}"))

    def enter(self, tenant: Tenant) -> None:
        pages = tenant.binding.pages
        pages.assign(list(tenant.shares), self._settings.claim_timeout)
        if tenant.fraction.mode is Mode.SM_SHARING:
            pages.set_flag(Flags.NEEDS_MPS)
        _let_move(tenant)
        self[tenant.id] = tenant
        if tenant.binding.suspended:
            self.with_suspensions.add(tenant)
        if tenant.grant.resource_claim:
            self.by_resource_claim[tenant.grant.resource_claim] = tenant
        for container in tenant.containers:
            self._list(tenant, container)
        self.index.add(tenant.binding.folder, tenant.container, tenant.binding.anchor)
        for gpu in self._gpus.of(tenant):
            gpu.add(tenant)
        announce(self.on_arrival, tenant)

    def join(self, tenant: Tenant, container: Container) -> None:
        tenant.binding.members[container.id] = Member(container)
        tenant.binding.is_deleted = False
        self._list(tenant, container)
        self.save(tenant)

    def leave(self, tenant: Tenant, container_id: str | None = None) -> None:
        """One of its containers has ended, by default the first. The last one ends the tenant."""
        binding, first = tenant.binding, tenant.container
        if not first or not binding.members or tenant.id not in self:
            self.release(tenant)
            return
        if not (left := binding.members.pop(container_id or "", None)):
            left = Member(first, binding.anchor, binding.cgroup)
            heir = binding.members.pop(next(iter(binding.members)))
            tenant.grant = replace(tenant.grant, subject=Subject.of(heir.container))
            binding.anchor, binding.cgroup, binding.termination_log = heir.anchor, heir.cgroup, None
        self._unlist(tenant, left.container)
        for container in tenant.containers:  # some may be of the same Pod
            self._list(tenant, container)
        self.save(tenant)
        announce(self.on_leaving, tenant, left)
        if left.container is first:
            announce(self.on_succession, tenant)

    def _list(self, tenant: Tenant, container: Container) -> None:
        if tenant not in (siblings := self.of_pod(container.pod_uid)):
            self._by_pod[container.pod_uid] = (*siblings, tenant)
        self.by_container[container.id] = tenant
        if tenant.binding.members:
            self.index.add(tenant.binding.folder, container, None)

    def _unlist(self, tenant: Tenant, container: Container) -> None:
        siblings = self._by_pod.pop(container.pod_uid, ())
        if others := tuple(each for each in siblings if each is not tenant):
            self._by_pod[container.pod_uid] = others
        self.by_container.pop(container.id, None)
        self.index.remove(tenant.binding.folder, container, None)

    def regrant(self, tenant: Tenant, grant: Grant) -> None:
        before, tenant.grant = tenant.grant, grant
        self.save(tenant)
        _let_move(tenant)
        for gpu in self._gpus.of(tenant):
            gpu.publish_share(tenant)
        if (grant.shares, grant.fraction.compute) != (before.shares, before.fraction.compute):
            announce(self.on_change, tenant)

    def anchor(self, tenant: Tenant, process: Identity) -> None:
        if (binding := tenant.binding).anchor != process:
            self.index.remove(binding.folder, tenant.container, binding.anchor)
            binding.anchor = process
            self.index.add(binding.folder, tenant.container, process)
            self.save(tenant)

    def note_suspension(self, tenant: Tenant, entry: Suspended) -> None:
        tenant.binding.suspended[entry.process.pid] = entry
        if tenant.id in self:
            self.with_suspensions.add(tenant)
        self.save(tenant)

    def forget_suspension(self, tenant: Tenant, pid: int) -> None:
        if tenant.binding.suspended.pop(pid, None):
            if not tenant.binding.suspended:
                self.with_suspensions.discard(tenant)
            self.save(tenant)
            with suppress(OSError):
                tenant.binding.checkpoint_lock(pid).unlink()

    def store(self, tenant: Tenant) -> None:
        records.write(_record_of(tenant.binding.folder), TenantRecord.of(tenant))

    def save(self, tenant: Tenant) -> None:
        """Never fails: a full disk must stop nothing, so the record is written when it can be."""
        if tenant.id not in self:
            return
        for gpu in self._gpus.of(tenant):
            gpu.changed.add(tenant.id)
        if (error := self._try_to_store(tenant)) and tenant.id not in self._unsaved:
            log.warning("the record of %s is out of date for now: %s", tenant.name, error)
            self._unsaved.add(tenant.id)
            self._save_later(tenant)

    def _try_to_store(self, tenant: Tenant) -> OSError | None:
        try:
            self.store(tenant)
        except OSError as error:
            return error
        return None

    def _save_later(self, tenant: Tenant) -> None:
        def retry() -> None:
            if tenant.id in self and self._try_to_store(tenant):
                self._save_later(tenant)
            else:
                self._unsaved.remove(tenant.id)

        asyncio.get_running_loop().call_later(RETRY_SECONDS, retry)

    def release(self, tenant: Tenant) -> None:
        if not self.pop(tenant.id, None):
            return
        binding = tenant.binding
        announce(self.on_departure, tenant)
        self.by_resource_claim.pop(tenant.grant.resource_claim or "", None)
        for container in tenant.containers:
            self._unlist(tenant, container)
        self.index.remove(binding.folder, tenant.container, binding.anchor)
        self.with_suspensions.discard(tenant)
        binding.pages.close()
        for gpu in self._gpus.of(tenant):
            gpu.remove(tenant)
        log.info("left", extra={"fields": {"tenant": tenant.name}})
        erase(binding.folder)


def _let_move(tenant: Tenant) -> None:
    """A process reads the flag once, when it loads the driver."""
    can_borrow = any(share.limit > share.request for share in tenant.shares.values())
    if can_borrow and tenant.fraction.on_reclaim is not OnReclaim.TERMINATE:
        tenant.binding.pages.set_flag(Flags.MAY_SPILL)


def erase(folder: Path) -> None:
    with suppress(OSError):  # the next daemon will find that it has ended
        records.remove(_record_of(folder))
    access.remove_folder(folder)


def _record_of(folder: Path) -> Path:
    return folder.with_suffix(".json")
