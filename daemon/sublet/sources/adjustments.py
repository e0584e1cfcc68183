"""The reply to a container's creation, by which the runtime gives it what a tenant needs."""

from pathlib import Path
from typing import Any

from sublet.guard.own_preloads import PODS_PRELOAD_FILE, PRELOAD_FILE
from sublet.node.injection import Injection, Mount
from sublet.nri import messages
from sublet.nri.doorkeeping import SEEN


def passed_over() -> Any:
    """For a container whose bad size was forgiven, and which the doorkeeper would refuse."""
    reply = messages.CreateReply()
    reply.adjust.annotations[SEEN] = "true"
    return reply


def adjustment(container: Any, given: Injection) -> Any:
    reply = passed_over()
    for key, value in given.environment.items():
        reply.adjust.env.add(key=f"-{key}")  # takes it over from an earlier plugin
        reply.adjust.env.add(key=key, value=value)
    for mount in (*given.mounts, *_pods_preload_file(container, given)):
        options = ["bind", "nosuid", "nodev", "rw" if mount.writable else "ro"]
        source, destination = str(mount.source), str(mount.destination)
        reply.adjust.mounts.add(
            type="bind", source=source, destination=destination, options=options
        )
    for name in given.cdi_devices:
        reply.adjust.cdi_devices.add(name=name)
    return reply


def _pods_preload_file(container: Any, given: Injection) -> list[Mount]:
    """The runtime puts our mount in the place of the Pod's, which therefore moves aside."""
    if not any(mount.destination == PRELOAD_FILE for mount in given.mounts):
        return []
    theirs = [each for each in container.mounts if Path(each.destination) == PRELOAD_FILE]
    return [Mount(Path(each.source), PODS_PRELOAD_FILE) for each in theirs[-1:]]
