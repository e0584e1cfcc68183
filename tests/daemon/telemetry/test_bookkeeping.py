import asyncio
from datetime import timedelta
from types import SimpleNamespace

import pytest

from sublet.node.grant import Grant
from sublet.node.tenant import Binding, Tenant
from sublet.reporting import days
from sublet.reporting.subjects import Subject
from sublet.settings import Engine, StateDir
from sublet.telemetry import bookkeeping
from sublet.telemetry.metering import Metering
from sublet_statemachine.admission import Share
from sublet_statemachine.fraction import Compute, Fraction
from sublet_statemachine.time_use import TimeUse
from support import GIB


async def test_a_tenant_that_runs_past_midnight_is_charged_to_both_days(tmp_path, monkeypatch):
    monkeypatch.setattr(bookkeeping, "today", lambda: days.today() - timedelta(1))
    monkeypatch.setattr(bookkeeping, "COLLECT_SECONDS", 0.01)
    settings, metering = SimpleNamespace(state=StateDir(tmp_path), simulate=None), Metering()
    tenants = SimpleNamespace(on_arrival=[metering.arrive])
    node = SimpleNamespace(settings=settings, tenants=tenants, gpus={})
    books = bookkeeping.Bookkeeping(node, metering)
    fraction = Fraction(GIB, GIB, compute=Compute(50))
    grant = Grant(Subject("job"), fraction, {"GPU-0": Share(GIB, GIB)}, Engine.GUARD, 0)
    tenant = Tenant("id", grant, Binding(tmp_path, None, None, time={"GPU-0": TimeUse(3)}))
    for arrive in tenants.on_arrival:
        arrive(tenant)

    monkeypatch.setattr(bookkeeping, "today", days.today)
    running = asyncio.create_task(books.run())
    while not list(days.read(tmp_path / "usage", 2, pytest.fail)):
        await asyncio.sleep(0.01)
    tenant.binding.time["GPU-0"] = TimeUse(10)
    await books.save()
    running.cancel()
    spent = [day.accounts[-1][1] for _, day in days.read(tmp_path / "usage", 2, pytest.fail)]
    assert [each.compute_used for each in spent] == [3, 7]
    assert all(each.compute_guaranteed == pytest.approx(each.seconds / 2) for each in spent)
