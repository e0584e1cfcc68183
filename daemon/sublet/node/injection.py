"""What a tenant is given before it starts: variables, mounts, and libraries to preload."""

from dataclasses import dataclass, field
from pathlib import Path

from sublet.guard.folder import LIBRARY
from sublet.guard.own_preloads import PRELOAD_FILE
from sublet.node.command_variables import variables_of_command
from sublet.node.node import Node
from sublet.node.tenant import Tenant
from sublet.nvidia.mps_control import SHARED_PIPES
from sublet.settings import Engine, StateDir
from sublet_statemachine.fraction import Mode
from sublet_statemachine.sizes import MIB

# Outside of /run and /tmp, over which some images mount file systems of their own.
TENANT_FOLDER = Path("/.sublet")
DRIVER_FOLDER = Path("/.sublet-driver")
PIPE_FOLDERS = {Mode.TIME_SLICING: "/run/nvidia-mps", Mode.SM_SHARING: "/tmp/nvidia-mps"}


@dataclass(frozen=True)
class Mount:
    source: Path
    destination: Path
    writable: bool = False


@dataclass(frozen=True)
class Injection:
    environment: dict[str, str]
    preloads: list[str]
    mounts: list[Mount] = field(default_factory=list)


def injection_for(tenant: Tenant, node: Node) -> Injection:
    state, driver = node.settings.state, node.files
    shares = tenant.shares.values()
    environment = {
        "NVIDIA_GPU_MEMORY_REQUEST": str(min(share.request for share in shares) // MIB),
        "NVIDIA_GPU_MEMORY_LIMIT": str(max(share.limit for share in shares) // MIB),
        "NVIDIA_VISIBLE_DEVICES": ",".join(tenant.fraction.devices),
    }
    if tenant.fraction.sm_limit:
        environment["CUDA_MPS_ACTIVE_THREAD_PERCENTAGE"] = str(tenant.fraction.sm_limit)
    pipes = _pipe_folder(tenant, state)
    if not tenant.container:
        environment |= variables_of_command(tenant, node.gpus, pipes)
        return Injection(environment, [str(tenant.binding.folder / LIBRARY), *driver.preloads()])

    environment["CUDA_MPS_PIPE_DIRECTORY"] = PIPE_FOLDERS[tenant.fraction.mode]
    preloads, mounts = driver.preloads(DRIVER_FOLDER), []
    if tenant.grant.engine is Engine.GUARD:
        preloads.insert(0, str(TENANT_FOLDER / LIBRARY))
        mounts.append(Mount(tenant.binding.folder, TENANT_FOLDER))
        mounts.append(
            Mount(tenant.binding.folder / "ledger", TENANT_FOLDER / "ledger", writable=True)
        )
    if preloads:
        # Unlike LD_PRELOAD this survives `env -i`, sudo and sshd, and musl ignores it.
        mounts.append(Mount(tenant.binding.folder / "preload", PRELOAD_FILE))
    if driver.folder:
        mounts.append(Mount(driver.folder, DRIVER_FOLDER, writable=True))
    if pipes:
        mounts.append(Mount(pipes, Path(PIPE_FOLDERS[tenant.fraction.mode]), writable=True))
    return Injection(environment, preloads, mounts)


def _pipe_folder(tenant: Tenant, state: StateDir) -> Path | None:
    pipes, shares_sms = state.mps / "pipes", tenant.fraction.mode is Mode.SM_SHARING
    if tenant.grant.engine is Engine.NATIVE:  # every tenant is a client, for the sake of eviction
        return pipes / SHARED_PIPES if shares_sms else pipes
    return pipes if shares_sms else None
