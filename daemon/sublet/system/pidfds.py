"""Process descriptors, as plain system calls: some builds of Python lack the two functions."""

from sublet.system.syscalls import call

_SEND_SIGNAL, _OPEN = 424, 434


def open_process(pid: int) -> int:
    return call(_OPEN, pid, 0)


def send_signal(pidfd: int, number: int) -> None:
    call(_SEND_SIGNAL, pidfd, number, 0, 0)
