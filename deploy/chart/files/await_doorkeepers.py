"""The pre-upgrade hook's last step: Helm does not wait for a hook that is a DaemonSet."""

import asyncio
import sys
import time

from sublet.kube.api import Api, ApiError

PATIENCE_SECONDS = 270  # Helm gives a hook five minutes


async def wait(namespace: str) -> str | None:
    api, path = Api(None), f"/apis/apps/v1/namespaces/{namespace}/daemonsets"

    async def ready(name: str) -> int:
        return int((await api.request("GET", f"{path}/{name}"))["status"]["numberReady"])

    deadline, fault = time.monotonic() + PATIENCE_SECONDS, None
    while time.monotonic() < deadline:
        try:
            daemons, posted = await ready("sublet"), await ready("sublet-upgrade")
            if posted >= daemons:
                await api.close()
                return None
            fault = f"{posted} of {daemons} nodes have a doorkeeper; see the Pods sublet-upgrade-*"
        except ApiError as error:
            fault = str(error)
        await asyncio.sleep(0.25)
    await api.close()
    return fault


sys.exit(asyncio.run(wait(sys.argv[1])))
