# ruff: noqa: F821
"""What a faulty tenant could do to the pages that it shares, for worker.py to load."""

libc = ctypes.CDLL(None)
FAR_FUTURE = struct.pack("q", 2**62)


def mappings(name, rights):
    with open("/proc/self/maps") as maps:  # noqa: PTH123
        spans = [line.split()[0] for line in maps if name in line and f" {rights} " in line]
    return [[int(end, 16) for end in span.split("-")] for span in spans]


def beacons(rights):
    return mappings("sublet-beacon", rights)


def ways_to_write_a_beacon():
    ways = []
    for start, end in beacons("r--s"):
        if libc.mprotect(c_void_p(start), c_size_t(end - start), 3) == 0:
            ways.append("mprotect")
        attempts = {
            "write": lambda fd: os.write(fd, b"x"),
            "shrink": lambda fd: os.ftruncate(fd, 0),
        }
        for way, attempt in attempts.items():
            try:
                attempt(os.open(f"/proc/self/map_files/{start:x}-{end:x}", os.O_RDWR))
                ways.append(way)
            except PermissionError:
                pass
    return ways


def light_beacon_for_ever():
    [(beacon, _)] = beacons("rw-s")
    ctypes.memmove(beacon, FAR_FUTURE, 8)


def scribble_on_ledger():
    [(ledger, end)] = mappings("/tenants/", "rw-s")
    ctypes.memmove(ledger, os.urandom(end - ledger - 4096), end - ledger - 4096)
    return 0


def keep_scribbling():
    def loop():
        while not threading.Event().wait(0.01):
            light_beacon_for_ever()
            scribble_on_ledger()

    threading.Thread(target=loop, daemon=True).start()
