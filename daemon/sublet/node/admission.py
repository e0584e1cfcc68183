"""The one admission, by whichever way a tenant arrives, and later changes to its terms."""

import asyncio
import secrets

from sublet.guard.folder import furnish, install_library
from sublet.guard.opening import Opener
from sublet.node.grant import Grant
from sublet.node.injection import Injection, injection_for, preload_file_of
from sublet.node.node import Node
from sublet.node.tenant import Binding, Tenant
from sublet.node.tenants import erase
from sublet.reporting.reports import Kind, Notice, Story
from sublet.reporting.subjects import Container, Subject
from sublet.settings import Engine
from sublet_statemachine import admission
from sublet_statemachine.fraction import Fraction, Mode, RefusedError
from sublet_statemachine.sizes import format_size


class Admission:
    def __init__(self, node: Node) -> None:
        self._node = node
        self._opener = Opener(node.settings.state.spare)
        self._opener.restock()
        self.library = install_library(node.settings.state.libraries)

    def admit(
        self,
        subject: Subject,
        fraction: Fraction,
        priority: int | None,
        resource_claim: str | None = None,
        was_placed: bool = False,
    ) -> tuple[Tenant, Injection, tuple[str, ...]]:
        """The tenant, what to give it, and warnings. It waits on nothing, as the runtime waits."""
        node, story = self._node, Story(Kind.ADMISSION, subject)
        if fraction.compute and node.settings.engine is Engine.NATIVE:
            raise RefusedError("compute terms need the guard; run the daemon with --engine guard")
        if fraction.mode is Mode.SM_SHARING and (fault := node.gpus.sm_sharing_fault):
            raise RefusedError(fault)
        granted = admission.admit(fraction, node.gpus.standings(was_placed))
        if subject.container:
            node.handover.routes_to(fraction.devices)  # refuses before anything is stored
        terms = (subject, fraction, granted.shares, node.settings.engine, priority)
        grant = Grant(*terms, resource_claim=resource_claim)
        folder = node.settings.state.tenants / secrets.token_hex(12)
        try:
            opened = self._opener.create(folder, len(grant.shares), bool(subject.container))
            tenant = Tenant(folder.name, grant, Binding(folder, opened.pages, opened.listener))
            given = injection_for(tenant, node)
            pages = [gpu.page.path for gpu in node.gpus.of(tenant)]
            furnish(folder, self.library, pages, given.preloads, given.environment)
            node.tenants.store(tenant)
        except OSError as error:
            erase(folder)
            raise RefusedError(f"cannot store the tenant's files: {error}") from error
        node.tenants.enter(tenant)
        # The reply goes first.
        asyncio.get_running_loop().call_soon(self._report, tenant, story, granted.warnings)
        return tenant, given, granted.warnings

    def join(self, tenant: Tenant, container: Container) -> Injection:
        """Another container of a tenant's ResourceClaim. They have one ledger, and so one cap."""
        if tenant.grant.engine is Engine.NATIVE:
            raise RefusedError("containers can share a ResourceClaim only under --engine guard")
        preload = preload_file_of(tenant, container.id)
        given = injection_for(tenant, self._node, preload)
        try:
            preload.write_text(" ".join(given.preloads))
        except OSError as error:
            raise RefusedError(f"cannot store the tenant's files: {error}") from error
        self._node.tenants.join(tenant, container)
        text = f"shares its ResourceClaim, and so its limit, with {tenant.name}"
        self._node.reporter.notice(Notice("Admitted", text, Subject.of(container), warning=False))
        return given

    def refuse(self, subject: Subject, refusal: RefusedError) -> None:
        story = Story(Kind.ADMISSION, subject)
        self._node.reporter.finish(story, "refused", str(refusal))
        self._node.reporter.notice(Notice("Refused", str(refusal), subject, story.id))

    def change_limits(self, tenant: Tenant, wanted: Fraction | None, compute_limit: int) -> None:
        gpus = {gpu.uuid: gpu.spec for gpu in self._node.gpus.of(tenant)}
        if len(gpus) < len(tenant.shares):
            return
        grant = tenant.grant.with_limit(wanted, gpus)
        if grant.engine is Engine.GUARD:
            grant = grant.with_compute_limit(compute_limit)
        if grant != tenant.grant:
            self._node.tenants.regrant(tenant, grant)
            text = f"the terms are now {self._describe_terms(tenant)}"
            self._node.reporter.notice(Notice("LimitChanged", text, tenant.subject, warning=False))

    def _report(self, tenant: Tenant, story: Story, warnings: tuple[str, ...]) -> None:
        reporter = self._node.reporter
        text = f"admitted to {self._describe_terms(tenant)}, {tenant.fraction.mode}"
        reporter.finish(story, "admitted", text)
        reporter.notice(Notice("Admitted", text, tenant.subject, story.id, warning=False))
        for warning in warnings:
            reporter.notice(Notice("OverCapacity", warning, tenant.subject, story.id))

    def _describe_terms(self, tenant: Tenant) -> str:
        memory = "; ".join(
            f"{self._node.gpus[uuid].spec}, request {format_size(share.request)}, "
            f"limit {format_size(share.limit)}"
            for uuid, share in tenant.shares.items()
        )
        return f"{memory}, {tenant.fraction.compute}" if tenant.fraction.compute else memory
