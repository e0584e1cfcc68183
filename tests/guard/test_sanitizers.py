"""The guard, compiled into a program that stresses it, as a tenant of a real daemon."""

import shutil
import subprocess
from pathlib import Path

import pytest

from support import GIB
from support.programs import DRIVER, ROOT, WITHOUT_GUARD

STRESS = Path(__file__).with_name("programs") / "stress.c"
# A sanitizer calls dlsym before instrumented code can run, so the guard's gets another name.
FLAGS = ["-D_GNU_SOURCE", "-Ddlsym=guarded_dlsym", "-g", "-pthread"]


@pytest.mark.skipif(not shutil.which("clang"), reason="needs clang and its sanitizers")
@pytest.mark.parametrize("sanitizer", ["address,undefined", "thread"])
def test_threads_that_allocate_in_every_way_upset_no_sanitizer(simulated, tmp_path, sanitizer):
    program, guard = tmp_path / "stress", ROOT / "guard"
    flags = [*FLAGS, f"-fsanitize={sanitizer}", "-fno-sanitize-recover=all", f"-I{guard}"]
    subprocess.run(["clang", *flags, "-o", program, STRESS, *guard.glob("*.c"), DRIVER], check=True)
    # The simulated driver's own locks are invisible to the sanitizer.
    (tmp_path / "suppressions").write_text("called_from_lib:libcuda.so.1\n")
    variables = [
        "LD_PRELOAD=",
        f"LD_LIBRARY_PATH={simulated.simulator}",
        f"TSAN_OPTIONS=suppressions={tmp_path / 'suppressions'}",
    ]
    # On a full GPU, so that it claims too.
    victim = simulated.tenant("victim", GIB, 16 * GIB).holding(15 * GIB)
    # As a part of the program, the guard looks for the tenant's files in the working folder.
    command = [*WITHOUT_GUARD, "env", *variables, program]
    tenant = simulated.execute("a", 2 * GIB, None, ["--gpu=0"], command, stdout=subprocess.PIPE)
    output = tenant.communicate()[0]
    assert tenant.returncode == 0, simulated.stderr_of("a")
    served, refused, free_before, free_after = map(int, output.split())
    assert served and refused and victim.exits()
    assert free_after == pytest.approx(free_before, abs=2)
