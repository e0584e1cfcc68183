import os

import pytest

from support.cluster import NODE, Pods
from support.daemon import Daemon


@pytest.fixture
def start_on_cluster():
    """Starts a daemon that serves the cluster, and returns the test's Pods."""
    started = []

    def start(*options, spec="2x16Gi", ready=True, **settings):
        cluster = [f"--node-name={NODE}", f"--kubeconfig={os.environ['KUBECONFIG']}"]
        daemon = Daemon(*cluster, f"--simulate={spec}", *options, **settings)
        started.append(Pods(daemon))
        daemon.start(ready)
        return started[-1]

    yield start
    for pods in started:
        try:
            pods.close()
        finally:
            pods.daemon.close()


@pytest.fixture
def pods(start_on_cluster):
    return start_on_cluster()
