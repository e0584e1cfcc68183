"""Marks a Pod as disrupted, so that a Job can tell its end from a failure.

If the Pod runs on, Kubernetes sets the condition back after two minutes.
"""

import asyncio
import logging

from sublet.kube.api import MERGE, STRATEGIC_MERGE, Api, ApiError, timestamp
from sublet.reporting.subjects import Container

log = logging.getLogger(__name__)

LONGEST_MESSAGE = 1024
RETRY_SECONDS = 0.5
TRIES = 240


async def hand_back(api: Api, container: Container, why: str) -> bool:
    """Has the kubelet fail a Pod that has not started. The Pod stays, for its owner to read."""
    await mark_disrupted(api, container, why, "GpuDrained")
    patch = {"metadata": {"uid": container.pod_uid}, "spec": {"activeDeadlineSeconds": 1}}
    try:
        await api.request("PATCH", _path(container), patch, MERGE)
    except ApiError as error:
        log.warning("Pod %s stays bound to a drained GPU: %s", container.pod, error)
        return False
    return True


async def mark_disrupted(
    api: Api, container: Container, why: str, reason: str = "GpuMemoryReclaimed"
) -> None:
    condition = {
        "type": "DisruptionTarget",
        "status": "True",
        "reason": reason,
        "message": f"sublet: {why}"[:LONGEST_MESSAGE],
        "lastTransitionTime": timestamp(),
    }
    # The UID keeps it off a successor of the same name.
    patch = {"metadata": {"uid": container.pod_uid}, "status": {"conditions": [condition]}}
    path = f"{_path(container)}/status"
    for tries_left in reversed(range(TRIES)):
        try:
            await api.request("PATCH", path, patch, STRATEGIC_MERGE)
            return
        except ApiError as error:
            if not (error.may_pass and tries_left):
                log.warning("Pod %s was not marked as disrupted: %s", container.pod, error)
                return
        await asyncio.sleep(RETRY_SECONDS)


def _path(container: Container) -> str:
    return f"/api/v1/namespaces/{container.namespace}/pods/{container.pod}"
