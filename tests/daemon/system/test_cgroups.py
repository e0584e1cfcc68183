import pytest

from sublet.system import cgroups, procfs

SCOPE = "kubepods.slice/kubepods-podX.slice/cri-containerd-ID.scope"
OWN, OTHER = "a" * 64, "b" * 64


@pytest.mark.parametrize("hybrid", [False, True])
@pytest.mark.parametrize(
    ("listing", "leaf"),
    [
        ("0::/kubepods/besteffort/podX/ID\n", "kubepods/besteffort/podX/ID"),
        (f"0::/{SCOPE}\n", SCOPE),
        (f"0::/{SCOPE}/container\n", f"{SCOPE}/container"),  # crun
        ("4:memory:/other\n0::/kubepods/podX/ID\n", "kubepods/podX/ID"),
        ("4:memory:/kubepods/podX/ID\n", None),  # cgroup v1
        ("4:memory:/kubepods/podX/ID\n0::/\n", None),
        ("0::/../../podX/ID\n", None),  # seen from another cgroup namespace
        ("", None),  # the process is gone
    ],
)
def test_the_leaf_is_what_the_kernel_says(monkeypatch, tmp_path, hybrid, listing, leaf):
    unified = tmp_path / "unified" if hybrid else tmp_path
    unified.mkdir(exist_ok=True)
    (unified / "cgroup.procs").touch()
    monkeypatch.setattr(cgroups, "_ROOT", tmp_path)
    monkeypatch.setattr(procfs, "read", lambda pid, name: listing.encode())
    assert cgroups.cgroup_of(1) == (leaf and unified / leaf)


@pytest.mark.parametrize(
    ("path", "ids"),
    [
        (f"podX.slice/cri-containerd-{OWN}.scope", [OWN]),
        (f"podX/{OWN}/{OTHER}", [OWN, OTHER]),
        (f"podX.slice/crio-conmon-{OWN}.scope", []),
        (f"podX.slice/crio-{OWN}.scope/crio-conmon-{OWN}.scope", [OWN]),
    ],
)
def test_a_monitor_is_no_member_and_no_member_passes_for_one(monkeypatch, path, ids):
    monkeypatch.setattr(procfs, "read", lambda pid, name: f"0::/kubepods/{path}\n".encode())
    assert procfs.container_ids(1) == ids
