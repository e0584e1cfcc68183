"""A tenant's processes stay capped, however they are started."""

import pytest

from sublet.guard.access import KEY_VARIABLE
from support import GIB, OUT_OF_MEMORY
from support.programs import DRIVER

LAUNCHERS = [
    *("execve", "execvpe", "execv", "execvp", "execl", "execlp", "execle", "fexecve"),
    *("execveat", "posix_spawn", "posix_spawnp", "system", "popen"),
]
CAPPED = f"0 {OUT_OF_MEMORY}\n"


def output_of(worker, command, **options):
    return worker.evaluate(f"subprocess.check_output({command!r}, text=True, **{options!r})")


def test_a_cleared_environment_lifts_no_cap(simulated, build):
    worker = simulated.tenant("a", 2 * GIB, gpu=1)
    command = [build("allocate", str(DRIVER)), "2048"]
    results = {how: output_of(worker, [build("launch"), how, *command]) for how in LAUNCHERS}
    results["subprocess"] = output_of(worker, command, env={})
    results["shell"] = output_of(worker, f"env -i {' '.join(command)}", shell=True)
    results["emptied"] = output_of(worker, command, env={"LD_PRELOAD": ""})
    assert results == dict.fromkeys(results, CAPPED)


def test_a_child_keeps_its_own_variables_and_preloads(simulated):
    worker = simulated.tenant("a", 2 * GIB)
    lines = output_of(worker, ["/usr/bin/env"], env={"LD_PRELOAD": "libm.so.6", "A": "b"})
    variables = dict(line.split("=", 1) for line in lines.splitlines())
    guard, *_, theirs = variables.pop("LD_PRELOAD").split()
    assert guard.endswith("/libsublet.so") and theirs == "libm.so.6"
    assert variables == {"A": "b", KEY_VARIABLE: worker.evaluate(f"os.environ[{KEY_VARIABLE!r}]")}


@pytest.mark.root
def test_another_user_shares_the_cap(simulated, build):
    worker = simulated.tenant("a", 4 * GIB).holding(2 * GIB)
    command = [build("allocate", str(DRIVER)), "2048", "1024"]
    assert output_of(worker, command, user=65534, group=65534, env={}) == "0 2 0\n"
