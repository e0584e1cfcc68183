"""What keeps the benchmarks honest."""

import subprocess
import sys

import pytest

from support.programs import ROOT


@pytest.fixture
def harness(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    return __import__("harness")


def test_a_peer_that_enforces_nothing_is_not_timed(tmp_path):
    library = tmp_path / "libidle.so"
    subprocess.run(["gcc", "-shared", "-xc", "/dev/null", "-o", library], check=True)
    command = [sys.executable, ROOT / "benchmarks/compute.py", "--simulate", f"--peer={library}"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 1
    assert f"{library} does not behave as it should" in result.stderr


def test_a_difference_within_the_noise_is_called_so(harness):
    assert harness.difference([-81, -3, 2, 4, 4, 9, 15, 22], "+d") == "not measurable [-81 to +22]"
    assert harness.difference([102, 170, 175, 176, 180, 190, 198], "+d") == "+176 [+102 to +198]"
    assert "too few rounds" in harness.difference([1, 2, 3], "+d")
