import os
import re
import shutil
import subprocess

import pytest

from sublet_simulator import uuid


@pytest.mark.parametrize(
    ("spec", "cause"),
    [("2x16GB", "Mi or Gi"), ("17x1Gi", "number"), ("1x0Gi", "size"), ("1x1Gi@550", "driver")],
)
def test_a_bad_spec_names_its_cause(node, spec, cause):
    with pytest.raises(ValueError, match=cause):
        node.install(spec)


def test_installing_again_never_disturbs_a_holder(node):
    holder = node.program().open_context()
    node.install("2x16Gi")
    with pytest.raises(ValueError, match="still holds memory"):
        node.install("1x80Gi@615")
    assert node.program().mib_by_pid() == {holder.pid: 102}

    holder.kill()
    node.install("1x80Gi@615")
    fresh = node.program().open_context()
    assert fresh.mib_by_pid() == {fresh.pid: 518}
    assert fresh.evaluate("pynvml.nvmlSystemGetDriverVersion()").startswith("615.")


@pytest.mark.skipif(not shutil.which("readelf"), reason="needs readelf")
@pytest.mark.parametrize("library", ["libcuda.so.1", "libnvidia-ml.so.1"])
def test_a_library_needs_only_libc(node, library):
    dynamic = subprocess.check_output(["readelf", "-d", node.directory / library], text=True)
    assert re.findall(r"NEEDED.*\[(.*)\]", dynamic) == ["libc.so.6"]


def test_preloading_opens_nothing(node):
    preload = " ".join(map(str, node.directory.glob("*.so.1")))
    maps = subprocess.check_output(
        ["cat", "/proc/self/maps"], env=node.environment | {"LD_PRELOAD": preload}, text=True
    )
    assert "libcuda.so.1" in maps
    assert "/ledger" not in maps


def test_on_a_host_only_cuda_visible_devices_hides_a_gpu_and_only_from_cuda(node):
    node.install("4x16Gi")
    program = node.program(
        NVIDIA_VISIBLE_DEVICES=uuid(0), CUDA_VISIBLE_DEVICES=f"3,{uuid(1)}"
    ).open_context()
    assert program.cuDeviceGetCount(...) == 2
    assert [program.mib_by_pid(gpu) for gpu in range(4)] == [{}, {}, {}, {program.pid: 102}]


def test_where_the_driver_is_mounted_nvidia_visible_devices_hides_from_both(node):
    if os.geteuid() != 0 or subprocess.run(["unshare", "--mount", "true"]).returncode:
        pytest.skip("needs root and mount namespaces")
    node.install("4x16Gi")
    script = 'mount --bind "$0" "$0" && exec "$@"'
    program = node.program(
        prefix=["unshare", "--mount", "sh", "-c", script, node.directory],
        NVIDIA_VISIBLE_DEVICES=f"vendor.com/gpu={uuid(1)},{uuid(3)}",
        CUDA_VISIBLE_DEVICES=f"1,{uuid(1)},{uuid(0)}",
    ).open_context()
    assert program.cuDeviceGetCount(...) == 2
    assert program.evaluate("pynvml.nvmlDeviceGetUUID(gpu(1))") == uuid(3)
    assert node.program().mib_by_pid(gpu=3) == {program.pid: 102}


def test_pids_are_those_of_the_callers_namespace(node):
    unshare = ["unshare", "--pid", "--fork", "--kill-child"]
    if os.geteuid() != 0 or subprocess.run([*unshare, "true"]).returncode:
        pytest.skip("needs root and PID namespaces")
    outside = node.program().open_context()
    inside = node.program(prefix=unshare).open_context()
    assert inside.mib_by_pid() == {1: 102}
    (seen,) = outside.mib_by_pid().keys() - {outside.pid}
    assert os.getpgid(seen) == os.getpgid(inside.pid)
    assert seen not in (1, inside.pid)
