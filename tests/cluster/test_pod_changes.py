"""What the daemon makes of a Pod's annotations after admission."""

import os
import signal
import subprocess

import pytest

from support import GIB, MIB, OK, OUT_OF_MEMORY, eventually
from support.cluster import fraction

pytestmark = pytest.mark.cluster

KEY = "nvidia.com/container.main.gpu-memory"


def sandbox_process(pods, name):
    def ctr(*arguments):
        return subprocess.check_output(["ctr", *arguments], text=True)

    labels = f'labels."io.kubernetes.pod.name"=={pods.name(name)}'
    labels += ',labels."io.cri-containerd.kind"==sandbox'
    [sandbox] = ctr("containers", "list", "--quiet", labels).split()
    return next(
        int(line.split()[1]) for line in ctr("tasks", "list").splitlines() if sandbox in line
    )


def test_a_running_tenant_follows_its_limit_and_keeps_its_request(pods):
    def terms():
        tenant = pods.tenant("job")
        return tenant["request_bytes"] // GIB, tenant["limit_bytes"] // GIB

    worker = pods.worker("job", fraction(2 * GIB, 4 * GIB), restartPolicy="Always")
    assert worker.holding(GIB).plain(5 * GIB) == OUT_OF_MEMORY

    pods.annotate("job", f"{KEY}.request", "3Gi")
    pods.annotate("job", f"{KEY}.limit", "8Gi")
    eventually(lambda: terms() == (2, 8))
    assert worker.plain(5 * GIB) == OK
    assert "limit 8Gi" in pods.event("job", "LimitChanged")
    assert "request stays 2Gi, not 3Gi" in pods.event("job", "NoEffect")

    pods.annotate("job", "sublet/compute-limit", "40")
    eventually(lambda: pods.tenant("job")["compute_limit"] == 40)

    pods.annotate("job", f"{KEY}.limit", "3Gi")
    eventually(lambda: terms() == (2, 3))
    assert worker.plain(2 * MIB) == OUT_OF_MEMORY
    pods.daemon.restart()
    assert pods.tenant("job")["used_bytes"] > 6 * GIB
    assert worker.plain(2 * MIB) == OUT_OF_MEMORY

    # With a new sandbox, the runtime shows the annotations as they are now.
    os.kill(sandbox_process(pods, "job"), signal.SIGKILL)
    worker.kill()
    assert pods.accept("job").holding(2 * GIB).plain(GIB) == OUT_OF_MEMORY
    assert terms() == (2, 3)

    pods.annotate("job", f"{KEY}.limit", "6GB")
    assert "keeps its terms" in pods.event("job", "BadAnnotation")
    assert terms() == (2, 3)
    assert not pods.daemon.notices("OverLimit")


def test_a_misspelt_key_or_container_name_gets_a_warning(pods):
    pods.create("key", {f"{KEY}.reqest": "1Gi"}, ["true"])
    pods.create("container", fraction(GIB, container="mian"), ["true"])
    assert f"did you mean '{KEY}.request'?" in pods.event("key", "UnknownAnnotation")
    assert "no container named 'mian'" in pods.event("container", "UnknownAnnotation")
    assert pods.events("key", "UnknownAnnotation")[0]["type"] == "Warning"
