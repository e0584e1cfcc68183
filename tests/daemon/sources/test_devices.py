"""Containers of a real Podman, rootful and rootless, as tenants through CDI."""

import os
import re
import shutil
import signal
import sys
from pathlib import Path

import pytest

from support import GIB, OK, OUT_OF_MEMORY, eventually
from support.machine import FIRST, ROOT, SECOND, Machine

PODMAN = shutil.which("podman")
pytestmark = [pytest.mark.root, pytest.mark.skipif(not PODMAN, reason="needs podman")]

CONFIGURATION = """
[containers]
default_ulimits = []
[engine]
cgroup_manager = "cgroupfs"
events_logger = "none"
lock_type = "file"
runtime = "crun"
"""


class Host(Machine):
    def __init__(self):
        self.tools = Path(PODMAN).resolve().parent
        super().__init__(also_needed=[self.tools.parent])
        (self.folder / "containers.conf").write_text(CONFIGURATION)
        # The containers get no cgroup, and crun will not start beside a hybrid tree.
        self.run(ROOT, "umount", "/sys/fs/cgroup/unified")

    def podman(self, user, *arguments):
        variables = [f"CONTAINERS_CONF={self.folder}/containers.conf"]
        variables += [f"XDG_RUNTIME_DIR={self.home(user)}", f"PATH={self.tools}:/usr/bin:/usr/sbin"]
        return ["env", *variables, "podman", "--storage-driver=vfs", *map(str, arguments)]

    def container(self, user, device, *options):
        """Its image is an empty folder, with the machine's libraries and Python mounted."""
        image = self.home(user) / "image"
        self.run(user, "mkdir", "-p", image / "etc")
        paths = {"/usr", "/lib", "/lib64", os.path.realpath(sys.base_prefix)}
        mounts = [f"-v{each}:{each}:ro" for each in paths if Path(each).exists()]
        mounts.append(f"-v{self.switchboard.folder}:{self.switchboard.folder}")
        options = ["--network=none", "--cgroups=disabled", f"--device={device}", *mounts, *options]
        return self.podman(user, "run", *options, "--rootfs", image, *self.switchboard.command)

    def device(self, user, *options):
        return self.run(user, "sublet", "device", *options, check=True).stdout.strip()

    def called(self, user, command):
        return self.worker_of(self.launch(user, "podman", *command), "podman")

    def close(self):
        self.end_tenants()
        for user in (ROOT, FIRST, SECOND):
            self.run(user, *self.podman(user, "rm", "--all", "--force", "--time=0"))
        for pause in self.folder.glob("home*/libpod/tmp/pause.pid"):
            os.kill(int(pause.read_text()), signal.SIGKILL)
        super().close()


@pytest.fixture(scope="module")
def shared_host():
    host = Host()
    try:
        yield host.start()
    finally:
        host.close()


@pytest.fixture
def host(shared_host):
    yield shared_host
    shared_host.clear()


@pytest.mark.parametrize("user", [ROOT, FIRST], ids=["rootful", "rootless"])
def test_a_container_is_capped_claims_and_leaves(host, user):
    device = host.device(user, "--request=9Gi", "--gpu=1", "--name=box")
    box = host.called(user, host.container(user, device, "--rm")).holding(0)
    assert box.evaluate("os.getpid()") == 1 and box.memory_info()["total"] == 9 * GIB
    assert box.nvml_memory_info()[0]["total"] == 9 * GIB
    terms = "--gpu=1", "--request=1Gi", "--limit=16Gi"
    borrower = host.user_tenant(SECOND, "borrower", *terms).holding(12 * GIB)
    assert (box.plain(8 * GIB), box.plain(GIB)) == (OK, OUT_OF_MEMORY) and borrower.exits()
    assert host.tenants(1)["box"]["pids"] == [box.pid] and host.tenants(1)["box"]["user"] == user
    box.kill()
    eventually(lambda: not host.tenants(1))


def test_a_device_serves_its_container_through_restarts_of_both(host):
    device = host.device(ROOT, "--request=9Gi", "--gpu=0")
    box = host.called(ROOT, host.container(ROOT, device, "--name=kept")).holding(0)
    assert host.run(ROOT, *host.container(ROOT, device, "--rm")).returncode
    story = re.search(r"(\w+) .* admission, refused", host.run(ROOT, "sublet", "explain").stdout)[1]
    assert "another container has this device" in host.run(ROOT, "sublet", "explain", story).stdout

    host.restart()
    guest = host.called(ROOT, host.podman(ROOT, "exec", "kept", *host.switchboard.command))
    borrower = host.user_tenant(FIRST, "b", "--gpu=0", "--request=1Gi", "--limit=16Gi")
    borrower.holding(12 * GIB)
    assert guest.holding(6 * GIB) and borrower.exits()
    assert box.plain(4 * GIB) == OUT_OF_MEMORY

    box.kill()
    host.commands[0].wait()
    host.stop()
    refused = host.run(ROOT, *host.podman(ROOT, "start", "kept"))
    assert refused.returncode and "hook" in refused.stderr
    host.run(ROOT, "rm", "-r", "/run/cdi", check=True)  # as a reboot does
    host.start()
    box = host.called(ROOT, host.podman(ROOT, "start", "--attach", "kept")).holding(8 * GIB)
    assert box.plain(GIB) == OUT_OF_MEMORY


def test_an_images_own_preloads_load_beside_the_guard(host):
    command = host.container(FIRST, host.device(FIRST, "--request=2Gi"), "--rm")
    own = host.home(FIRST) / "image/etc/ld.so.preload"
    own.write_text("libresolv.so.2\n")
    maps = host.called(FIRST, command).evaluate("open('/proc/self/maps').read()")
    own.unlink()
    assert "libresolv" in maps and "libsublet" in maps


def test_no_container_starts_with_anothers_device_or_one_that_was_refused(host):
    device = host.device(FIRST, "--request=2Gi")
    assert host.run(SECOND, *host.container(SECOND, device, "--rm")).returncode
    refused = host.run(FIRST, "sublet", "device", "--request=99Gi")
    assert refused.returncode == 1 and "overcommitted" in refused.stderr
    assert host.run(FIRST, *host.container(FIRST, refused.stdout.strip(), "--rm")).returncode
    assert not host.switchboard.has_caller()

    state = f'{{"pid": {os.getpid()}, "bundle": "{host.home(FIRST)}"}}'
    (host.home(FIRST) / "config.json").write_text('{"root": {"path": "image"}}')
    hook = host.run(FIRST, "sublet", "device-hook", device.partition("=")[2], input=state)
    assert "is not yours" in hook.stderr
    assert host.called(FIRST, host.container(FIRST, device, "--rm")).holding(GIB)
