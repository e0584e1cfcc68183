"""The guard loads into any program, and disturbs nothing that is not CUDA."""

import platform
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from support.programs import DRIVER, GUARD

MUSL_LOADER = Path(f"/lib/ld-musl-{platform.machine()}.so.1")
LINKED, LOADED = (str(DRIVER),), ("-DLOADED",)


def run(*command, **environment):
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=60)


@pytest.mark.parametrize("flags", [LINKED, LOADED], ids=["linked", "dlopen"])
def test_a_driver_on_the_library_path_is_capped(simulated, tenant_guard, build, flags):
    command = [build("allocate", *flags), "1024", "1024", "512"]
    driver = {"LD_LIBRARY_PATH": str(simulated.simulator)}
    assert run(*command, **driver).stdout == "0 0 0 0\n"
    assert run(*command, **driver, LD_PRELOAD=tenant_guard).stdout == "0 0 2 0\n"


def test_without_its_terms_the_guard_refuses_everything(simulated, lone_guard, build):
    program = build("allocate", *LINKED)
    result = run(program, LD_LIBRARY_PATH=str(simulated.simulator), LD_PRELOAD=lone_guard)
    assert result.stdout == "2\n"
    assert "cannot read the terms" in result.stderr


def test_terms_of_another_version_are_refused(simulated, tenant_guard, lone_guard, build):
    folder = Path(lone_guard).parent
    for name in ("terms", "gpu0", "ledger"):
        shutil.copy(Path(tenant_guard).with_name(name), folder)
    command = build("allocate", *LINKED)
    variables = {"LD_LIBRARY_PATH": str(simulated.simulator), "LD_PRELOAD": lone_guard}
    assert run(command, **variables).stdout == "0\n"
    with (folder / "terms").open("r+b") as terms:
        terms.write(b"\xff")
    assert run(command, **variables).stdout == "2\n"


@pytest.mark.parametrize("libc", ["gnu.2.17", "musl"])
def test_a_program_that_never_uses_cuda_sees_no_difference(tenant_guard, build, libc):
    if libc == "musl" and not MUSL_LOADER.exists():
        pytest.skip("needs musl's dynamic loader (Debian's package musl)")
    program = build("bystander", "-dynamic", libc=libc)
    bare, guarded = run(program), run(program, LD_PRELOAD=tenant_guard)
    assert "cuInit: missing, an error" in bare.stdout and "forked: 4" in bare.stdout
    assert (guarded.returncode, guarded.stderr, guarded.stdout) == (0, "", bare.stdout)
    assert tenant_guard in run(program, "0", "maps", LD_PRELOAD=tenant_guard).stdout


@pytest.mark.parametrize("guard_first", [True, False])
def test_rtld_next_keeps_its_meaning_for_other_libraries(lone_guard, build, guard_first):
    preloads = [lone_guard, build("interposer", "-shared", "-fPIC", "-fno-builtin", "-O0")]
    program = build("bystander", "-O0", "-fno-builtin")
    preload = " ".join(preloads if guard_first else reversed(preloads))
    assert run(program, "5", LD_PRELOAD=preload).returncode == 15


@pytest.mark.skipif(not shutil.which("readelf"), reason="needs readelf")
def test_it_needs_nothing_but_the_libc_of_2012():
    text = subprocess.check_output(["readelf", "-dV", GUARD], text=True)
    assert re.findall(r"NEEDED.*\[(.*)\]", text) == ["libc.so.6"]
    assert max(int(minor) for minor in re.findall(r"GLIBC_2\.(\d+)", text)) <= 17


def test_a_static_program_runs_as_ever(tenant_guard, build):
    program = build("bystander", "-static", by="gcc")
    assert run(program, "7", LD_PRELOAD=tenant_guard).returncode == 7


def test_it_opens_and_changes_nothing_until_a_driver_is_loaded(tenant_guard, build, needs):
    strace = needs(shutil.which("strace"), "strace")
    command = ["-E", f"LD_PRELOAD={tenant_guard}", build("bystander", "-dynamic"), "0"]
    calls = run(strace, *command).stderr.splitlines()
    assert len([call for call in calls[1:] if str(Path(tenant_guard).parent) in call]) == 1
    assert not [call for call in calls if re.match(r"mprotect.*WRITE|socket|clone", call)]
