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
from sublet.system.cgroups import unified_root
from sublet_statemachine.fraction import Mode
from sublet_statemachine.sizes import MIB

# Outside of /run and /tmp, over which some images mount file systems of their own.
TENANT_FOLDER = Path("/.sublet")
DRIVER_FOLDER = Path("/.sublet-driver")
PIPE_FOLDERS = {Mode.TIME_SLICING: "/run/nvidia-mps", Mode.SM_SHARING: "/tmp/nvidia-mps"}
_DEVICE_MOUNTS = "/var/run/nvidia-container-devices"
_CGROUPS = Path("/sys/fs/cgroup")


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
    cdi_devices: list[str] = field(default_factory=list)


def preload_file_of(tenant: Tenant, container_id: str) -> Path:
    """Of a container that joins a tenant. Each has its own, since its image's is added to it."""
    return tenant.binding.folder / f"preload-{container_id}"


def injection_for(tenant: Tenant, node: Node, preload_file: Path | None = None) -> Injection:
    state, driver = node.settings.state, node.files
    environment = _sizes(tenant, "SUBLET")
    # In a container these wake a hook of the toolkit, which fails unless the driver takes limits.
    if not tenant.container or (node.gpus.limits_work and unified_root() == _CGROUPS):
        environment |= _sizes(tenant, "NVIDIA")
    environment["NVIDIA_VISIBLE_DEVICES"] = ",".join(tenant.fraction.devices)
    if tenant.fraction.sm_limit:
        environment["CUDA_MPS_ACTIVE_THREAD_PERCENTAGE"] = str(tenant.fraction.sm_limit)
    pipes = _pipe_folder(tenant, state)
    if not tenant.container:
        environment |= variables_of_command(tenant, node.gpus, pipes)
        return Injection(environment, [str(tenant.binding.folder / LIBRARY), *driver.preloads()])

    environment["CUDA_MPS_PIPE_DIRECTORY"] = PIPE_FOLDERS[tenant.fraction.mode]
    routes, toolkit = node.handover.routes_to(tenant.fraction.devices), node.handover.toolkit
    environment["NVIDIA_VISIBLE_DEVICES"] = ",".join(route.name for route in routes)
    preloads, mounts = driver.preloads(DRIVER_FOLDER), []
    if toolkit.accepts_mounts and not toolkit.accepts_variable:
        mounts += [_device_mount(route.name) for route in routes if not route.through_cdi]
    if tenant.grant.engine is Engine.GUARD:
        preloads.insert(0, str(TENANT_FOLDER / LIBRARY))
        mounts.append(Mount(tenant.binding.folder, TENANT_FOLDER))
        mounts.append(
            Mount(tenant.binding.folder / "ledger", TENANT_FOLDER / "ledger", writable=True)
        )
    if preloads:
        # Unlike LD_PRELOAD this survives `env -i`, sudo and sshd, and musl ignores it.
        mounts.append(Mount(preload_file or tenant.binding.folder / "preload", PRELOAD_FILE))
    if driver.folder:
        mounts.append(Mount(driver.folder, DRIVER_FOLDER, writable=True))
    if pipes:
        mounts.append(Mount(pipes, Path(PIPE_FOLDERS[tenant.fraction.mode]), writable=True))
    return Injection(environment, preloads, mounts, [r.name for r in routes if r.through_cdi])


def _sizes(tenant: Tenant, prefix: str) -> dict[str, str]:
    shares = tenant.shares.values()
    return {
        f"{prefix}_GPU_MEMORY_REQUEST": str(min(share.request for share in shares) // MIB),
        f"{prefix}_GPU_MEMORY_LIMIT": str(max(share.limit for share in shares) // MIB),
    }


def _device_mount(name: str) -> Mount:
    """How a hardened toolkit is asked for a device."""
    return Mount(Path("/dev/null"), Path(f"{_DEVICE_MOUNTS}/{'cdi/' if '=' in name else ''}{name}"))


def _pipe_folder(tenant: Tenant, state: StateDir) -> Path | None:
    pipes, shares_sms = state.mps / "pipes", tenant.fraction.mode is Mode.SM_SHARING
    if tenant.grant.engine is Engine.NATIVE:  # every tenant is a client, for the sake of eviction
        return pipes / SHARED_PIPES if shares_sms else pipes
    return pipes if shares_sms else None
