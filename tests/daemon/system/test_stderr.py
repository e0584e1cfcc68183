"""A notice goes to a process's standard error, and never to data that has taken its place."""

import subprocess
import sys

import pytest

from sublet.system import stderr

CASES = {
    "the tenant's own": ("known", "os.dup2(os.open(path, os.O_WRONLY), 2)", True),
    "a log by its name": ("train.log", "os.dup2(os.open(path, os.O_WRONLY), 2)", True),
    "shared with its output": (
        "x",
        "[os.dup2(os.open(path, os.O_WRONLY), n) for n in (1, 2)]",
        True,
    ),
    "opened by Python": ("train.log", "os.close(2), os.open(path, os.O_RDWR)", False),
    "opened by C": ("weights.bin", "os.close(2), libc.open(path.encode(), os.O_WRONLY)", False),
    "only read": ("input.log", "os.close(2), libc.open(path.encode(), os.O_RDONLY)", False),
}
PROGRAM = """
import ctypes, os, sys
path, libc, parent = sys.argv[1], ctypes.CDLL(None), os.dup(1)
eval(sys.argv[2]), os.write(parent, b"\\n"), sys.stdin.read()
"""


@pytest.mark.parametrize("case", CASES)
def test_who_is_written_to(tmp_path, case):
    name, opening, is_written = CASES[case]
    (tmp_path / "known").touch()
    (path := tmp_path / name).touch()
    known = (tmp_path / "known").stat()
    command = [sys.executable, "-c", PROGRAM, path, opening]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        stderr.tell([process.pid], "notice", (known.st_dev, known.st_ino))
    assert path.read_text() == "notice" * is_written
