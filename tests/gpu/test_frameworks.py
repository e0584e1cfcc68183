"""Unmodified programs on a real GPU."""

import importlib.util
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support import GIB, MIB

pytestmark = pytest.mark.gpu

PROGRAMS = Path(__file__).with_name("programs")
FRAMEWORKS = {
    "pytorch": ("pytorch", "torch", ""),
    "pytorch-expandable": ("pytorch", "torch", "expandable_segments:True"),
    "pytorch-async": ("pytorch", "torch", "backend:cudaMallocAsync"),
    "cupy": ("cupy", "cupy", ""),
    "jax": ("jax", "jax", ""),
}


def is_capped_and_reclaims(node, command, **variables):
    limit = node.part(0.5)
    victim = node.tenant("victim", GIB, node.part(1)).holding(node.part(0.85))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    program = node.execute("a", limit, None, [], command, env=node.environment | variables, **pipes)

    def ask(size=None):
        if size:
            print(size, file=program.stdin, flush=True)
        answer = program.stdout.readline().strip()
        assert answer, node.stderr_of("a")
        return answer

    assert int(ask()) == pytest.approx(limit, abs=8 * MIB)
    assert ask(node.part(0.3)) == "ok"
    assert victim.exits()
    assert ask(node.part(0.25)) == "oom"
    assert ask(node.part(0.02)) == "ok"
    assert node.part(0.32) < node.tenants()["a"]["used_bytes"] <= limit
    program.communicate()
    assert program.returncode == 0, node.stderr_of("a")


@pytest.mark.parametrize("name", FRAMEWORKS)
def test_a_framework_sees_its_share_gets_it_back_and_no_more(real, name):
    framework, module, allocator = FRAMEWORKS[name]
    if not importlib.util.find_spec(module):
        pytest.skip(f"needs {module}")
    command = [sys.executable, PROGRAMS / "framework.py", framework]
    is_capped_and_reclaims(real, command, PYTORCH_CUDA_ALLOC_CONF=allocator)


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_a_program_with_a_static_runtime_does_too(real, tmp_path):
    compiler = ["nvcc", "-arch=native", "-cudart=static", "-o", tmp_path / "program"]
    subprocess.run([*compiler, PROGRAMS / "static_runtime.cu"], check=True)
    is_capped_and_reclaims(real, [tmp_path / "program"])


def test_nvidia_smi_shows_the_share(real):
    query = ["nvidia-smi", "--id=0", "--query-gpu=memory.total", "--format=csv,noheader"]
    result = real.sublet("exec", "--request=3Gi", "--limit=5Gi", "--gpu=0", "--", *query)
    assert result.stdout.strip() == "5120 MiB"
