"""Sanitizers, profilers and debuggers work beside the guard, with no variable to set."""

import shutil
import subprocess

import pytest

from support import GIB, OK
from support.parking import UNIT
from support.programs import DRIVER

CAPPED = "2048Mi 0 2\n"
LINKED, LOADED = ("-DMAIN", str(DRIVER)), ("-DMAIN", "-DBY_DLSYM")
FIXED_ADDRESSES = ("setarch", "-R")  # older sanitizers cannot cope with a new kernel's ASLR


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize("sanitizer", ["address", "thread", "leak", "undefined"])
def test_a_sanitized_program_is_capped(guarded, build, compiler, sanitizer):
    for flags in (LINKED, LOADED):
        program = build("plugin", f"-fsanitize={sanitizer}", *flags, by=compiler)
        assert guarded(*FIXED_ADDRESSES, program) == CAPPED


def test_so_is_one_with_options_of_its_own(guarded, build):
    program = build("plugin", "-fsanitize=address", "-DOWN_ASAN_OPTIONS", *LINKED, by="gcc")
    assert guarded(*FIXED_ADDRESSES, program, ASAN_OPTIONS="abort_on_error=1") == CAPPED


@pytest.mark.parametrize("runtime", ["libasan.so", "libtsan.so"])
def test_so_is_one_whose_sanitizer_is_preloaded(guarded, tenant_guard, build, runtime):
    program = build("plugin", *LOADED, by="gcc")
    path = subprocess.check_output(["gcc", f"-print-file-name={runtime}"], text=True).strip()
    for preloads in (f"{tenant_guard} {path}", f"{path} {tenant_guard}"):
        assert guarded(*FIXED_ADDRESSES, "env", f"LD_PRELOAD={preloads}", program) == CAPPED


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_a_program_with_threadsanitizer_spills(start_daemon, build, compiler, tmp_path):
    (tmp_path / "suppressions").write_text("called_from_lib:libcuda.so.1\n")  # for the simulation
    variables = {"TSAN_OPTIONS": f"suppressions={tmp_path / 'suppressions'}"}
    daemon = start_daemon(spec="1x2Gi", environment=variables)
    program = build("spill_stress", "-fsanitize=thread", str(DRIVER), by=compiler)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    command = [*FIXED_ADDRESSES, program]
    tenant = daemon.execute("a", UNIT, 2 * GIB, ["--on-reclaim=spill"], command, **pipes)
    assert tenant.stdout.readline() == b"ready\n", daemon.stderr_of("a")
    assert daemon.tenant("owner", 10 * UNIT).holding(0).plain(8 * UNIT) == OK
    assert daemon.await_notices("Spilled")
    tenant.communicate()
    assert tenant.returncode == 0, daemon.stderr_of("a")


def test_gprof_gets_its_profile(guarded, build, tmp_path):
    assert guarded(build("plugin", "-pg", "-rdynamic", *LOADED, by="gcc")) == CAPPED
    assert (tmp_path / "gmon.out").stat().st_size


def test_valgrind_finds_no_fault(guarded, build, needs):
    valgrind = [needs(shutil.which("valgrind"), "valgrind"), "-q", "--error-exitcode=1"]
    assert guarded(*valgrind, build("plugin", *LOADED, by="gcc")) == CAPPED


def test_gdb_stops_in_the_driver(guarded, build, needs):
    steps = ["set breakpoint pending on", "break cuMemAlloc_v2", "break cuMemCreate", "run"]
    steps += ["backtrace", "delete", "continue"]
    gdb = [needs(shutil.which("gdb"), "gdb"), "-batch", "-nx", *(f"-ex={step}" for step in steps)]
    output = guarded(*gdb, build("plugin", *LOADED, by="gcc"))
    assert " in try_the_cap " in output and CAPPED in output
