"""Which GPU `sublet exec` takes, and how programs inside number it."""

import subprocess

import pytest

from support import GIB, OK
from support.daemon import SUBLET


def chosen(daemon, *options, **variables):
    command = "exec", "--request=1Gi", *options, "printenv", "CUDA_VISIBLE_DEVICES"
    result = daemon.sublet(*command, env=daemon.environment | variables)
    return (result.stdout or result.stderr).strip()


def test_the_gpu_with_most_room_is_taken_among_those_that_the_caller_sees(simulated):
    simulated.tenant("a", GIB, gpu=0)
    assert chosen(simulated) == "1"
    assert chosen(simulated, CUDA_VISIBLE_DEVICES="0") == "0"
    assert chosen(simulated, "--wait", CUDA_VISIBLE_DEVICES=simulated.gpu()["uuid"]) == "0"
    assert "hides GPU 1" in chosen(simulated, "--gpu=1", CUDA_VISIBLE_DEVICES="0")
    assert "leaves no GPU" in chosen(simulated, CUDA_VISIBLE_DEVICES="")


def test_what_could_never_fit_does_not_wait(simulated):
    assert "overcommitted" in chosen(simulated, "--wait", "--request=17Gi")


def test_a_program_that_sets_numbers_lands_on_its_own_gpus(start_daemon):
    daemon = start_daemon(spec="4x16Gi")
    one, two = (
        daemon.tenant("one", 8 * GIB, gpu=2),
        daemon.tenant("two", 4 * GIB, None, "--gpu=1", gpu=3),
    )
    assert two.evaluate("os.environ['CUDA_VISIBLE_DEVICES']") == "3,1"
    cases = [(one, "0", 2), (one, "0,1,2,3", 2), (one, "3", 2), (two, "0", 3), (two, "1", 1)]
    for tenant, numbers, gpu in [*cases, (two, "3", 3), (two, "1, 0", 1)]:
        worker = tenant.sibling("env", f"CUDA_VISIBLE_DEVICES={numbers}").holding(0)
        assert worker.pid in daemon.tenants(gpu)["one" if tenant is one else "two"]["pids"]
        told = worker.evaluate("subprocess.check_output(['printenv', 'CUDA_VISIBLE_DEVICES'])[0]")
        assert chr(told) == str(gpu)
    assert one.sibling("env", "CUDA_VISIBLE_DEVICES=").open_context() != OK


@pytest.mark.parametrize(
    ("command", "verdict"),
    [
        ("docker run --gpus all image", "Error: a container that docker starts"),
        ("sudo -E /usr/bin/podman --remote container start box", "Error: a container that podman"),
        ("docker compose up", "Error: a container that docker starts"),
        ("sh -c x;docker run -d database;python train.py", "warning: a container that docker"),
        ("python train.py --engine docker run", None),
        ("docker ps", None),
    ],
)
def test_a_wrapped_container_is_refused_with_the_remedy(tmp_path, command, verdict):
    arguments = ["exec", f"--state-dir={tmp_path}", "--request=1Gi", "--", *command.split()]
    said = subprocess.run([*SUBLET, *arguments], capture_output=True, text=True).stderr
    assert ("sublet device" in said) == bool(verdict) and (verdict or "no daemon") in said
