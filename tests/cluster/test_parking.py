"""Borrowers that survive a reclaim, as Pods."""

import pytest

from support import OK, eventually
from support.cluster import fraction, kubectl
from support.parking import UNIT

pytestmark = pytest.mark.cluster


def test_one_pod_spills_one_is_suspended_and_deleting_that_one_works_at_once(start_on_cluster):
    pods = start_on_cluster("--return-delay=0.1", spec="1x2Gi", on_reclaim=None)
    terms = fraction(UNIT, 16 * UNIT)
    spiller = pods.worker("spiller", terms).holding(7 * UNIT)
    # As PID 1 it ignores SIGTERM, so the kubelet alone would take the whole hour.
    sleeper = pods.worker(
        "sleeper", terms | {"sublet/on-reclaim": "suspend"}, terminationGracePeriodSeconds=3600
    ).holding(6 * UNIT)
    owner = pods.worker("owner", fraction(14 * UNIT)).holding(0)
    assert owner.plain(13 * UNIT) == OK
    assert eventually(lambda: pods.events("spiller", "Spilled"))
    assert eventually(lambda: pods.events("sleeper", "Suspended"))
    assert spiller.launch() == OK

    kubectl("delete", "pod", pods.name("sleeper"), "--wait=false")
    assert sleeper.exits()
    owner.free_all()
    eventually(lambda: pods.daemon.tenants()[pods.tenant_name("spiller")]["parked_bytes"] == 0)
