"""The guard, itself built with sanitizers and stressed, as a tenant of a real daemon."""

import shutil
import subprocess
from pathlib import Path

import pytest

from support import GIB, OK, eventually
from support.parking import UNIT
from support.programs import DRIVER, ROOT, replace_guard

PROGRAMS, GUARD = Path(__file__).with_name("programs"), ROOT / "guard"


@pytest.fixture(scope="module", params=["address,undefined", "thread"])
def sanitized(request, tmp_path_factory, needs):
    """Gives a daemon that guard, and returns the command that runs a program of programs/."""
    folder = tmp_path_factory.mktemp("sanitized")
    clang = [needs(shutil.which("clang"), "clang"), "-D_GNU_SOURCE", "-g", "-O1", f"-I{GUARD}"]
    clang += [f"-fsanitize={request.param}", "-fno-sanitize-recover=all"]
    shared = ["-shared", "-fPIC", "-fvisibility=hidden", "-Wl,-Bsymbolic"]
    subprocess.run([*clang, *shared, "-o", folder / "guard", *GUARD.rglob("*.c")], check=True)
    # The simulated driver's own locks are invisible to the sanitizer.
    (folder / "suppressions").write_text("called_from_lib:libcuda.so.1\n")

    def prepare(daemon, name):
        source = PROGRAMS / f"{name}.c"
        subprocess.run([*clang, "-pthread", "-o", folder / name, source, DRIVER], check=True)
        replace_guard(daemon, folder / "guard")
        daemon.environment["TSAN_OPTIONS"] = f"suppressions={folder / 'suppressions'}"
        return [folder / name]

    return prepare


def test_threads_that_allocate_in_every_way_upset_no_sanitizer(daemon, sanitized):
    # On a full GPU, so that it claims too.
    victim = daemon.tenant("victim", GIB, 16 * GIB).holding(15 * GIB)
    command = sanitized(daemon, "stress")
    tenant = daemon.execute("a", 2 * GIB, None, ["--gpu=0"], command, stdout=subprocess.PIPE)
    output = tenant.communicate()[0]
    assert tenant.returncode == 0, daemon.stderr_of("a")
    served, refused, free_before, free_after = map(int, output.split())
    assert served and refused and victim.exits()
    assert free_after == pytest.approx(free_before, abs=2)


def test_nor_does_memory_that_moves_under_them_while_they_take_turns(start_daemon, sanitized):
    daemon = start_daemon("--return-delay=0.1", spec="1x2Gi")
    owner = daemon.tenant("owner", 10 * UNIT)
    command = sanitized(daemon, "spill_stress")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    options = ["--on-reclaim=spill", "--compute-request=30", "--compute-limit=60"]
    tenant = daemon.execute("a", UNIT, 12 * UNIT, options, command, **pipes)
    assert tenant.stdout.readline() == b"ready\n", daemon.stderr_of("a")
    owner.holding(0)
    for _ in range(4):
        assert owner.plain(8 * UNIT) == OK
        assert daemon.tenants()["a"]["parked_bytes"], daemon.stderr_of("a")
        owner.free_all()
        eventually(lambda: not daemon.tenants()["a"]["parked_bytes"])
    rounds = tenant.communicate()[0]
    assert tenant.returncode == 0, daemon.stderr_of("a")
    assert int(rounds) > 0
    assert not daemon.notices("FellBack")
