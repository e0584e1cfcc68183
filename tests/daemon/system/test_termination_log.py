from sublet.system import termination_log

PLACE = "/var/lib/kubelet/pods/uid/containers/main/0a1b2c3d"


def test_only_the_kubelets_file_for_that_container_is_taken():
    others = [
        PLACE.replace("uid", "other"),
        PLACE.replace("main", "sidecar"),
        f"{PLACE}/../../../../../../../../etc/passwd",
        "/var/lib/kubelet/pods/uid/volume-subpaths/data/main/0",
    ]
    assert termination_log.find(others, "uid", "main") is None
    assert termination_log.find([*others, PLACE], "uid", "main") == PLACE
