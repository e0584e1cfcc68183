"""Puts on record the claims that guards gave up on while no daemon was there to hear them."""

from sublet.node.tenant import Tenant
from sublet.reporting.reports import Kind, Notice, Reporter, Story
from sublet_statemachine.sizes import format_size


def report_unheard_claims(reporter: Reporter, tenant: Tenant) -> None:
    for uuid, share in tenant.shares.items():
        count, size = tenant.binding.pages.take_unheard_claims(uuid)
        if not count:
            continue
        text = (
            f"{tenant.name} did not get {format_size(size)} within its request of "
            f"{format_size(share.request)}, since the daemon was away for longer than a claim waits"
        )
        if count > 1:
            text += f"; it says that this happened {count} times"
        story = Story(Kind.RECLAIM, tenant.subject)
        story.attributes |= {"gpu.uuid": uuid, "bytes": size, "guarantee_broken": True}
        story.step("blocked allocation", "the guard left word of a claim that nobody answered")
        reporter.finish(story, "denied", text)
        reporter.notice(Notice("ClaimDenied", text, tenant.subject, story.id))
