"""A container's own /etc/ld.so.preload is read from under the mount that covers it."""

import subprocess

import pytest

from sublet.guard.own_preloads import add_own_preloads

pytestmark = pytest.mark.root

OURS, THEIRS = "/.sublet/libsublet.so", "# an allocator\n/usr/lib/libjemalloc.so\n"
# Each prepares the root file system, and names the path that our file is mounted over.
IMAGES = {
    "its image's": ("cp theirs root/etc/ld.so.preload", "etc/ld.so.preload", THEIRS),
    "none": ("touch root/etc/ld.so.preload", "etc/ld.so.preload", ""),
    "a link within its image": (
        "cp theirs root/list; ln -s /list root/etc/ld.so.preload",
        "list",
        THEIRS,
    ),
    "its Pod's": (
        "touch root/etc/ld.so.preload root/.sublet-preload;"
        "mount --bind theirs root/.sublet-preload",
        "etc/ld.so.preload",
        THEIRS,
    ),
    "a link into a volume, which may be a secret": (
        "mkdir root/v; mount -t tmpfs v root/v; cp theirs root/v/key;"
        "ln -s /v/key root/etc/ld.so.preload",
        "v/key",
        "",
    ),
    "a pipe, which would never end": ("mkfifo root/etc/ld.so.preload", "etc/ld.so.preload", ""),
}


@pytest.mark.parametrize("image", IMAGES)
async def test_it_is_added_once_after_the_guard(tmp_path, image):
    prepare, covered, expected = IMAGES[image]
    (tmp_path / "ours").write_text(OURS)
    (tmp_path / "theirs").write_text(THEIRS)
    script = f"""set -e
        mkdir root; mount -t tmpfs image root; mkdir root/etc root/old; {prepare}
        mount --bind ours root/{covered}; pivot_root root root/old; echo; read -r line || true"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(
        ["unshare", "-m", "sh", "-c", script], cwd=tmp_path, **pipes
    ) as container:
        assert container.stdout.readline() == b"\n"
        for _ in range(2):
            await add_own_preloads(tmp_path / "ours", container.pid)
    assert (tmp_path / "ours").read_text() == OURS + (expected and f"\n{expected}")
