"""The node's GPUs and tenants: who is admitted, on what terms, and the record of it."""

import asyncio
import logging
import secrets
import shutil
import socket
from collections.abc import Callable
from dataclasses import replace

from sublet.card import Card
from sublet.driver_files import DriverFiles
from sublet.guard.folder import furnish, install_libraries
from sublet.guard.opening import Opener, OpenFolder
from sublet.guard.pages import Flags, GpuPage, TenantPages
from sublet.injection import Injection, injection_for
from sublet.nvml import Driver
from sublet.orders import Orders
from sublet.reports import Kind, Notice, Reporter, Story
from sublet.settings import Settings
from sublet.state_dir import read_record, write_record
from sublet.tenant import Subject, Tenant
from sublet_statemachine import admission
from sublet_statemachine.admission import Share, Standing
from sublet_statemachine.fraction import Fraction, Mode, OnReclaim, RefusedError
from sublet_statemachine.modes import Hold
from sublet_statemachine.sizes import format_size

log = logging.getLogger(__name__)


class Node:
    def __init__(self, settings: Settings, files: DriverFiles, reporter: Reporter) -> None:
        self.settings = settings
        self.files = files
        self.reporter = reporter
        self.orders = Orders(settings)
        self.library, self._spill_library = install_libraries(settings.state.libraries)
        self.driver: Driver | None = None
        self.driver_known = asyncio.Event()
        self.cards: dict[str, Card] = {}
        self.tenants: dict[str, Tenant] = {}
        self.pages: dict[str, TenantPages] = {}
        self.listeners: dict[str, socket.socket] = {}  # until they are served
        self._opener = Opener(settings.state.spare)
        self.wake = asyncio.Event()  # asks for a fresh look
        self.on_arrival: list[Callable[[Tenant], None]] = []
        self.on_change: list[Callable[[Tenant], None]] = []  # of its limit
        self.on_deletion: list[Callable[[Tenant], None]] = []  # of its Pod
        self.on_departure: list[Callable[[Tenant], None]] = []

    def restore(self) -> None:
        """Takes the tenants of an earlier daemon back. Those that have ended leave soon after."""
        tenants = self.settings.state.tenants
        for folder in [path for path in tenants.iterdir() if path.is_dir()]:
            if record := read_record(folder.with_suffix(".json")):
                tenant = Tenant.from_record(folder, record)
                self._enter(tenant, OpenFolder(folder, len(tenant.shares)))
            else:
                self._erase(folder.name)
        self._opener.restock()

    def learn(self, driver: Driver) -> None:
        self.driver = driver
        for uuid, gpu in driver.gpus.items():
            if uuid not in self.cards:
                page = GpuPage(self.settings.state.gpus / uuid, gpu.headroom)
                self.cards[uuid] = card = Card(gpu, page, self.reporter)
                for tenant in self.tenants.values():
                    if uuid in tenant.shares:
                        card.add(tenant)
                card.hold(Hold.OPERATOR, uuid in self.orders.drained)
            self.cards[uuid].gpu = gpu
        self.driver_known.set()

    def cards_of(self, tenant: Tenant) -> list[Card]:
        return [self.cards[uuid] for uuid in tenant.shares if uuid in self.cards]

    def card_named(self, name: str) -> Card:
        for card in self.cards.values():
            if name in (card.gpu.uuid, str(card.gpu.index)):
                return card
        known = ", ".join(f"{card.gpu.index} ({uuid})" for uuid, card in self.cards.items())
        raise RefusedError(f"unknown GPU {name[:64]!r}; this node has {known or 'none'}")

    def standings(self) -> dict[str, Standing]:
        if not self.driver:
            raise RefusedError("the NVIDIA driver is not ready on this node yet")
        return {uuid: card.standing for uuid, card in self.cards.items()}

    def admit(self, subject: Subject, fraction: Fraction, priority: int | None) -> Tenant:
        """Waits on nothing, since the container runtime waits on this."""
        story = Story(Kind.ADMISSION, subject)
        granted = admission.admit(fraction, self.standings())
        # Unguessable, as a tenant of `sublet exec` has only its folder's name to keep others out.
        folder = self.settings.state.tenants / secrets.token_hex(12)
        engine = self.settings.engine
        tenant = Tenant(folder.name, folder, subject, fraction, granted.shares, engine, priority)
        tenant.warnings = granted.warnings
        try:
            opened = self._opener.create(folder, len(tenant.shares))
            given = self.injection(tenant)
            pages = [card.page.path for card in self.cards_of(tenant)]
            library = (
                self._spill_library if fraction.on_reclaim is OnReclaim.SPILL else self.library
            )
            furnish(folder, library, pages, given.preloads, given.environment)
            self._store(tenant)  # no look until it starts: that would compete with the runtime
            self._enter(tenant, opened)
        except OSError as error:
            self.release(tenant)
            raise RefusedError(f"cannot store the tenant's files: {error}") from error
        # The reply goes first.
        asyncio.get_running_loop().call_soon(self._report_admission, tenant, story)
        return tenant

    def _report_admission(self, tenant: Tenant, story: Story) -> None:
        text = f"admitted to {self._describe_terms(tenant)}, {tenant.fraction.mode}"
        self.reporter.finish(story, "admitted", text)
        self.reporter.notice(Notice("Admitted", text, tenant.subject, story.id, warning=False))
        for warning in tenant.warnings:
            self.reporter.notice(Notice("OverCapacity", warning, tenant.subject, story.id))

    def refuse(self, subject: Subject, refusal: RefusedError) -> None:
        story = Story(Kind.ADMISSION, subject)
        self.reporter.finish(story, "refused", str(refusal))
        self.reporter.notice(Notice("Refused", str(refusal), subject, story.id))

    def injection(self, tenant: Tenant) -> Injection:
        return injection_for(tenant, self.settings.state, self.files)

    def change_limit(self, tenant: Tenant, wanted: Fraction | None) -> None:
        """The request stays what the scheduler placed. With no limit wanted, it is the limit."""
        old_terms = tenant.fraction
        fraction = replace(
            old_terms,
            limit=max(wanted.limit if wanted else 0, old_terms.request),
            limit_is_portion=wanted.limit_is_portion if wanted else old_terms.request_is_portion,
        )
        cards = self.cards_of(tenant)
        if fraction == old_terms or len(cards) < len(tenant.shares):
            return
        for card in cards:
            uuid = card.gpu.uuid
            old, limit = tenant.shares[uuid], admission.share_of(fraction, card.gpu).limit
            tenant.ceilings[uuid] = max(limit, tenant.ceilings.get(uuid, old.limit))
            tenant.shares[uuid] = Share(old.request, max(limit, old.request))
        tenant.fraction = fraction
        self.save(tenant)
        self._publish_shares(tenant)
        text = f"the terms are now {self._describe_terms(tenant)}"
        self.reporter.notice(Notice("LimitChanged", text, tenant.subject, warning=False))
        for listener in self.on_change:
            listener(tenant)

    def save(self, tenant: Tenant) -> None:
        self._store(tenant)
        self.outdate(tenant)

    def _store(self, tenant: Tenant) -> None:
        write_record(tenant.folder.with_suffix(".json"), tenant.to_record())

    def release(self, tenant: Tenant) -> None:
        if self.tenants.pop(tenant.id, None):
            for listener in self.on_departure:
                listener(tenant)
            self.pages.pop(tenant.id).close()
            for card in self.cards_of(tenant):
                card.remove(tenant)
            self.outdate(tenant)
            log.info("left", extra={"fields": {"tenant": tenant.name}})
        self._erase(tenant.id)

    def _enter(self, tenant: Tenant, opened: OpenFolder) -> None:
        pages, self.listeners[tenant.id] = opened.pages, opened.listener
        pages.assign(list(tenant.shares), self.settings.claim_timeout)
        self.pages[tenant.id], self.tenants[tenant.id] = pages, tenant
        if tenant.fraction.mode is Mode.SM_SHARING:
            pages.set_flag(Flags.NEEDS_MPS)
        if tenant.fraction.on_reclaim is OnReclaim.SPILL:
            pages.set_flag(Flags.MAY_SPILL)
        self._publish_shares(tenant)
        for card in self.cards_of(tenant):
            card.add(tenant)
        for listener in self.on_arrival:
            listener(tenant)

    def _publish_shares(self, tenant: Tenant) -> None:
        for card in self.cards_of(tenant):
            share = tenant.shares[card.gpu.uuid]
            limit = min(share.limit, card.gpu.capacity)  # no GPU should seem larger than it is
            self.pages[tenant.id].set_share(card.gpu.uuid, share.request, limit)

    def outdate(self, tenant: Tenant) -> None:
        for card in self.cards_of(tenant):
            card.outdated = True
        self.wake.set()

    def _erase(self, tenant_id: str) -> None:
        folder = self.settings.state.tenants / tenant_id
        folder.with_suffix(".json").unlink(missing_ok=True)
        shutil.rmtree(folder, ignore_errors=True)

    def _describe_terms(self, tenant: Tenant) -> str:
        return "; ".join(
            f"{self.cards[uuid].gpu}, request {format_size(share.request)}, "
            f"limit {format_size(share.limit)}"
            for uuid, share in tenant.shares.items()
        )
