import sys

from support import GIB, OK, eventually

WITHOUT_THE_FUNCTIONS = """
import os, signal
vars(os).pop("pidfd_open", None), vars(signal).pop("pidfd_send_signal", None)
"""
# A seccomp filter, as a runtime might set one: pidfd_open fails with ENOSYS.
WITHOUT_THE_CALL = """
import ctypes, struct
rules = [(0x20, 0, 0, 0), (0x15, 0, 1, 434), (6, 0, 0, 0x50000 | 38), (6, 0, 0, 0x7FFF0000)]
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *rule) for rule in rules))
prctl, program = ctypes.CDLL(None).prctl, struct.pack("HP", len(rules), ctypes.addressof(code))
assert not prctl(38, 1, 0, 0, 0) and not prctl(22, 2, program, 0, 0)
"""


def customised(folder, source):
    (folder / "sitecustomize.py").write_text(source)
    return {"PYTHONPATH": ":".join([str(folder), *sys.path])}


def test_a_python_without_the_pidfd_functions_serves_claims(start_daemon, tmp_path):
    daemon = start_daemon(environment=customised(tmp_path, WITHOUT_THE_FUNCTIONS))
    borrower = daemon.tenant("borrower", GIB, 16 * GIB, "--on-reclaim=terminate").holding(14 * GIB)
    assert daemon.tenant("owner", 8 * GIB).holding(0).plain(7 * GIB) == OK
    assert borrower.exits()


def test_a_daemon_that_cannot_admit_a_tenant_is_not_ready(start_daemon, tmp_path):
    daemon = start_daemon(environment=customised(tmp_path, WITHOUT_THE_CALL), ready=False)
    eventually(lambda: "self-test: ok" in daemon.get("/readyz")[1])
    status, text = daemon.get("/readyz")
    assert status == 503 and "admission: no process can be followed by a pidfd" in text
    assert daemon.sublet("exec", "--request=1Gi", "true").returncode == 1
