"""The variables that only a tenant of `sublet exec` is given."""

from pathlib import Path

from sublet.guard.access import KEY_VARIABLE, key_of
from sublet.node.gpus import Gpus
from sublet.node.tenant import Tenant


def variables_of_command(tenant: Tenant, gpus: Gpus, pipes: Path | None) -> dict[str, str]:
    return {
        KEY_VARIABLE: key_of(tenant.binding.folder),
        **numbering_of(tenant, gpus),
        # A folder with no MPS in it keeps a time-slicing tenant out of anybody else's.
        "CUDA_MPS_PIPE_DIRECTORY": str(pipes or tenant.binding.folder),
    }


def numbering_of(tenant: Tenant, gpus: Gpus) -> dict[str, str]:
    """NVML's numbers, since programs look their GPUs up there. The guard gives CUDA the UUIDs."""
    own = gpus.of(tenant)
    return {
        "CUDA_VISIBLE_DEVICES": ",".join(str(gpu.spec.index) for gpu in own),
        "CUDA_DEVICE_ORDER": "PCI_BUS_ID",
        "SUBLET_TENANT_GPUS": ",".join(f"{gpu.spec.index}={gpu.uuid}" for gpu in own),
    }
