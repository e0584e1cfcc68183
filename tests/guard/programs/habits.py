"""Functions for worker.py to load: what programs do to their own process."""

# ruff: noqa: F821
import resource
import time


def guards_descriptors():
    """All but the worker's own and the simulated driver's, which a real driver would keep too."""
    numbers = [int(name) for name in os.listdir("/proc/thread-self/fd")]
    paths = {n: os.path.realpath(f"/proc/thread-self/fd/{n}") for n in numbers if n > 2}
    paths.pop(connection.fileno())
    return [n for n, path in paths.items() if "/tenants/" in path or "socket:" in path]


def close_descriptors():
    return len([os.close(number) for number in guards_descriptors()])


def reuse_descriptors(path):
    data = os.open(path, os.O_RDWR)
    return [os.dup2(data, number) for number in guards_descriptors()]


def use_up_descriptors():
    resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
    try:
        while True:
            os.dup(2)
    except OSError:
        return


def go_on_without_main_thread():
    threading.Thread(target=lambda: (time.sleep(0.1), serve())).start()
    ctypes.CDLL(None).pthread_exit(None)
