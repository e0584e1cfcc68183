"""The guard, compiled into a program that stresses it, as a tenant of a real daemon."""

import shutil
import subprocess
from pathlib import Path

import pytest

from support import GIB, OK, eventually
from support.parking import UNIT
from support.programs import DRIVER, ROOT, WITHOUT_GUARD

PROGRAMS, GUARD = Path(__file__).with_name("programs"), ROOT / "guard"
# A sanitizer calls dlsym before instrumented code can run, so the guard's gets another name.
FLAGS = ["-D_GNU_SOURCE", "-Ddlsym=guarded_dlsym", "-g", "-pthread", f"-I{GUARD}"]

pytestmark = [
    pytest.mark.skipif(not shutil.which("clang"), reason="needs clang and its sanitizers"),
    pytest.mark.parametrize("sanitizer", ["address,undefined", "thread"]),
]


def sanitized(daemon, folder, sanitizer, *sources):
    """The command that runs those sources, compiled."""
    flags = [*FLAGS, f"-fsanitize={sanitizer}", "-fno-sanitize-recover=all"]
    subprocess.run(["clang", *flags, "-o", folder / "stress", *sources, DRIVER], check=True)
    # The simulated driver's own locks are invisible to the sanitizer.
    (folder / "suppressions").write_text("called_from_lib:libcuda.so.1\n")
    variables = [
        "LD_PRELOAD=",
        f"LD_LIBRARY_PATH={daemon.simulator}",
        f"TSAN_OPTIONS=suppressions={folder / 'suppressions'}",
    ]
    # As a part of the program, the guard looks for the tenant's files in the working folder.
    return [*WITHOUT_GUARD, "env", *variables, folder / "stress"]


def test_threads_that_allocate_in_every_way_upset_no_sanitizer(simulated, tmp_path, sanitizer):
    command = sanitized(simulated, tmp_path, sanitizer, PROGRAMS / "stress.c", *GUARD.glob("*.c"))
    # On a full GPU, so that it claims too.
    victim = simulated.tenant("victim", GIB, 16 * GIB).holding(15 * GIB)
    tenant = simulated.execute("a", 2 * GIB, None, ["--gpu=0"], command, stdout=subprocess.PIPE)
    output = tenant.communicate()[0]
    assert tenant.returncode == 0, simulated.stderr_of("a")
    served, refused, free_before, free_after = map(int, output.split())
    assert served and refused and victim.exits()
    assert free_after == pytest.approx(free_before, abs=2)


def test_nor_does_memory_that_moves_under_them(start_daemon, tmp_path, sanitizer):
    daemon, loader = start_daemon("--return-delay=0.1", spec="1x2Gi"), tmp_path / "loader.o"
    renamed = ["-Dloader_find=plain_loader_find", "-c", "-o", loader, GUARD / "loader.c"]
    subprocess.run(["clang", *FLAGS, *renamed], check=True)
    sources = [path for path in GUARD.rglob("*.c") if path.name != "loader.c"]
    command = sanitized(
        daemon, tmp_path, sanitizer, "-DSPILL", PROGRAMS / "spill_stress.c", loader, *sources
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    tenant = daemon.execute("a", UNIT, 12 * UNIT, ["--on-reclaim=spill"], command, **pipes)
    assert tenant.stdout.readline() == b"ready\n", daemon.stderr_of("a")
    owner = daemon.tenant("owner", 10 * UNIT).holding(0)
    for _ in range(4):
        assert owner.plain(8 * UNIT) == OK
        assert daemon.tenants()["a"]["parked_bytes"], daemon.stderr_of("a")
        owner.free_all()
        eventually(lambda: not daemon.tenants()["a"]["parked_bytes"])
    rounds = tenant.communicate()[0]
    assert tenant.returncode == 0, daemon.stderr_of("a")
    assert int(rounds) > 0
    assert not daemon.notices("FellBack")
