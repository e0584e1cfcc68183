"""The variables that only a tenant of `sublet exec` is given."""

from pathlib import Path

from sublet.guard.access import KEY_VARIABLE, key_of
from sublet.node.gpus import Gpus
from sublet.node.tenant import Tenant


def variables_of_command(tenant: Tenant, gpus: Gpus, pipes: Path | None) -> dict[str, str]:
    return {
        KEY_VARIABLE: key_of(tenant.binding.folder),
        "CUDA_VISIBLE_DEVICES": ",".join(gpu.uuid for gpu in gpus.of(tenant)),
        # A folder with no MPS in it keeps a time-slicing tenant out of anybody else's.
        "CUDA_MPS_PIPE_DIRECTORY": str(pipes or tenant.binding.folder),
    }
