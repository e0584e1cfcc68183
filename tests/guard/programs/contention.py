"""Functions for worker.py to load."""

# ruff: noqa: F821
import fcntl
import random


def allocate_and_free_some(count, freed):
    """Returns the bytes that are still live."""
    chance = random.Random(0)
    sizes = [512 * chance.randint(1, 32) for _ in range(count)]
    for size in sizes:
        check(plain(size))
    live = list(zip(releases, sizes, strict=True))
    chance.shuffle(live)
    for release, _ in live[:freed]:
        check(release())
    releases[:] = [release for release, _ in live[freed:]]
    return sum(size for _, size in live[freed:])


def race(size, folder):
    """Takes and frees `size` for good, and leaves a mark if another process has it too."""
    global wins
    # Opened before the guard's ledger, so that a killed process loses this lock first.
    witness = os.open(f"{folder}/witness", os.O_CREAT | os.O_RDWR)
    wins = 0

    def loop():
        global wins
        check(open_context())
        while True:
            if plain(size) == 0:
                try:
                    fcntl.lockf(witness, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except OSError:
                    os.close(os.open(f"{folder}/two-at-once", os.O_CREAT))
                os.sched_yield()
                fcntl.lockf(witness, fcntl.LOCK_UN)
                free_all()
                wins += 1
            threading.Event().wait(0.0005)

    threading.Thread(target=loop, daemon=True).start()
