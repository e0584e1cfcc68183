"""How long moves take, going by an H200 with driver 580."""

from sublet_statemachine.sizes import GIB

TERMINATE_SECONDS = 2  # kept back from a claim's time, so that it can always be served


def seconds_to_be_quiet(is_slowed: bool) -> float:
    """For a process to finish the work that it has queued, which may be running on host memory."""
    return 20 if is_slowed else 6


def seconds_to_spill(size: int) -> float:
    """Without staging: making host memory took 0.25 s a GiB, and moving it 0.05."""
    return 0.3 * size / GIB


def seconds_to_suspend(size: int) -> float:
    return 1 + 0.6 * size / GIB


def seconds_for_resume(size: int) -> float:
    """It took 0.25 s a GiB. Giving up costs the process its life, so this is generous."""
    return 10 + 2 * seconds_to_suspend(size)
