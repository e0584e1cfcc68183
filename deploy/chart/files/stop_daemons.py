"""The pre-delete hook: ends the daemons while they still have their account.

Helm deletes that together with the DaemonSet. The daemons could then not set their Node conditions
to False, and KAI would go on sending fractions to nodes that cap nothing.
"""

import asyncio
import sys
import time

from sublet.kube.api import Api, ApiError

PATIENCE_SECONDS = 90  # the Pod of a node that is down never goes


async def stop(namespace: str, name: str) -> None:
    api, path = Api(None), f"/apis/apps/v1/namespaces/{namespace}/daemonsets/{name}"
    deadline = time.monotonic() + PATIENCE_SECONDS
    try:
        await api.request("DELETE", path, {"propagationPolicy": "Foreground"})
        while time.monotonic() < deadline:
            await api.request("GET", path)
            await asyncio.sleep(0.25)
        print("some daemons have not stopped; their Node conditions may still be True")
    except ApiError as error:
        if error.status != 404:
            raise
    finally:
        await api.close()


asyncio.run(stop(*sys.argv[1:]))
