"""Marks a Pod as disrupted, so that a Job can tell its end from a failure.

If the Pod runs on, Kubernetes sets the condition back after two minutes.
"""

import asyncio
import logging

from sublet.kube.api import STRATEGIC_MERGE, Api, ApiError, timestamp
from sublet.reporting.subjects import Container

log = logging.getLogger(__name__)

LONGEST_MESSAGE = 1024
RETRY_SECONDS = 0.5
TRIES = 240


async def mark_disrupted(api: Api, container: Container, why: str) -> None:
    condition = {
        "type": "DisruptionTarget",
        "status": "True",
        "reason": "GpuMemoryReclaimed",
        "message": f"sublet: {why}"[:LONGEST_MESSAGE],
        "lastTransitionTime": timestamp(),
    }
    # The UID keeps it off a successor of the same name.
    patch = {"metadata": {"uid": container.pod_uid}, "status": {"conditions": [condition]}}
    path = f"/api/v1/namespaces/{container.namespace}/pods/{container.pod}/status"
    for tries_left in reversed(range(TRIES)):
        try:
            await api.request("PATCH", path, patch, STRATEGIC_MERGE)
            return
        except ApiError as error:
            if not (error.may_pass and tries_left):
                log.warning("Pod %s was not marked as disrupted: %s", container.pod, error)
                return
        await asyncio.sleep(RETRY_SECONDS)
