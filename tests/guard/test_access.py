"""Nobody but a tenant can open its ledger or its socket, whatever they know of its folder."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from sublet.guard import access
from support import GIB, OK, OUT_OF_MEMORY
from support.programs import DRIVER, folder_of

pytestmark = pytest.mark.root

NOBODY = {"user": 65534, "group": 65534, "extra_groups": []}


def what_nobody_can_write(*paths):
    command = ["find", "-H", *paths, "-writable"]
    return subprocess.run(command, capture_output=True, text=True, cwd="/", **NOBODY).stdout.split()


def test_another_user_cannot_reach_those_of_sublet_exec(simulated):
    folder = folder_of(simulated.tenant("a", GIB).holding(0))
    known = [
        folder,
        folder / "ledger",
        folder / "socket",
        simulated.state / "private" / folder.name,
    ]
    assert all(path.exists() for path in known)
    assert what_nobody_can_write(*known) == []
    [secret] = [path for path in folder.iterdir() if path.is_dir()]
    assert what_nobody_can_write(secret / "ledger"), "this is how its own processes get there"
    public = [path.read_bytes() for path in folder.iterdir() if path.is_file()]
    public += [os.fsencode(path.readlink()) for path in folder.iterdir() if path.is_symlink()]
    public += [simulated.get("/metrics")[1].encode(), simulated.log_text().encode()]
    assert not [text for text in public if secret.name.encode() in text]


def test_a_process_that_changes_its_uid_claims_and_needs_no_daemon_to_start(daemon, build):
    victim = daemon.tenant("victim", GIB, 16 * GIB).holding(14 * GIB)
    worker = daemon.tenant("a", 4 * GIB)
    child = worker.forked()
    child.evaluate("os.environ.clear() or os.setgid(65534) or os.setuid(65534)")
    assert child.holding(0).plain(3 * GIB) == OK and victim.exits()
    daemon.stop()
    command = ["env", "-i", shutil.which("setpriv"), "--reuid=1234", "/usr/bin/env", "-i"]
    command += [build("allocate", str(DRIVER)), "1024", "512"]
    output = worker.evaluate(f"subprocess.check_output({command!r}, text=True)")
    assert output == f"0 {OUT_OF_MEMORY} 0\n"


def test_all_of_it_goes_with_the_tenant(daemon):
    folder = folder_of(worker := daemon.tenant("a", GIB))
    worker.kill()
    assert not daemon.tenants()
    assert not list(Path(daemon.state).rglob(f"{folder.name}*"))


def test_a_container_of_the_last_release_is_closed_off_even_across_a_crash(tmp_path):
    for name in ("tenants/running", "private/half-moved"):
        (tmp_path / name).mkdir(parents=True)
        (tmp_path / name / "ledger").touch()
    (tmp_path / "tenants/half-erased").symlink_to("../private/half-erased")
    (tmp_path / "private/gone").symlink_to("../tenants/gone/key")
    for _ in range(2):
        access.mend_links(tmp_path / "tenants")
        access.close_off_container(tmp_path / "tenants/running")
    places = {path.resolve() for path in tmp_path.glob("*/*")}
    assert places == {tmp_path / "private/running", tmp_path / "private/half-moved"}
    assert all((path / "ledger").exists() for path in tmp_path.glob("tenants/*"))
    assert len(list(tmp_path.glob("tenants/*"))) == 2
