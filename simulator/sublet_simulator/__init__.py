"""A simulated NVIDIA driver, so that real programs run where there is no GPU."""

from pathlib import Path

# The one kernel that has an effect here. It has the same effect on a real GPU.
ADD_SLOWLY = Path(__file__).with_name("add_slowly.ptx")


def uuid(index: int) -> str:
    """The UUID of a simulated GPU. They differ from the first digit, as short forms are common."""
    return f"GPU-{index * 0x11111111:08x}-5151-4000-8000-{index:012x}"


def install(directory: Path, spec: str) -> None:
    """Put a driver such as `2x16Gi`, `1x80Gi@615` or `4x512Mi@615-dmem` into `directory`.

    Installing the same spec again disturbs no running program. Another spec starts anew, and is
    a ValueError while a process holds GPU memory.
    """
    from sublet_simulator import installation

    installation.install(directory, spec)
