"""The manual's first page, as it is written."""

import json
import os
import re
from contextlib import closing

import pytest

from support import eventually
from support.chart import NAMESPACE, ROOT, Release, run, tool
from support.cluster import NODE, Pods, kubectl

pytestmark = pytest.mark.cluster

# The test cluster has no image but busybox, so both programs are told to borrow the host's files.
STAND_INS = """
helm() {{ {helm} "$1" "$2" "$3" --values={folder}/values.json "${{@:4}}"; }}
kubectl() {{
    [[ $1 != run ]] || set -- run "$2" --override-type=strategic \\
        --overrides="$(<{folder}/$2.json)" "${{@:3}}"
    command kubectl "$@"
}}
"""


def test_it_leads_from_nothing_to_two_pods_that_share_a_gpu():
    page = (ROOT / "docs/getting-started.md").read_text()
    _, install, borrow, claim, give_back = re.findall(r"```sh\n(.*?)```", page, re.S)
    kubectl("delete", "namespace", NAMESPACE, "--ignore-not-found")
    with closing(Release()) as release, closing(pods := Pods(release)):
        folder = release.folder
        (folder / "deploy").symlink_to(ROOT / "deploy")
        (folder / "hold.py").write_text(re.search(r"```python\n(.*?)```", page, re.S)[1])
        (folder / "values.json").write_text(json.dumps(release.values()))
        for name in ("notebook", "trainer"):
            path = {"name": "PATH", "value": "/usr/bin"}
            pod = pods.manifest(name, {}, container={"name": name, "env": [path]})
            del pod["metadata"]["name"], pod["spec"]["nodeName"]
            del pod["spec"]["containers"][0]["command"]
            (folder / f"{name}.json").write_text(json.dumps(pod))

        def follow(commands):
            script = STAND_INS.format(helm=tool("helm"), folder=folder) + commands
            variables = os.environ | {"REPOSITORY": "localhost/busybox", "NODE": NODE}
            return run("bash", "-ec", script, cwd=folder, env=variables).stdout

        def status():
            return follow(claim.splitlines()[-1])

        follow(install + borrow)
        eventually(lambda: "holding 10Gi" in kubectl("logs", "notebook"))
        assert "borrowed 8.1Gi" in status()
        follow(claim)
        eventually(lambda: "holding 7Gi" in kubectl("logs", "trainer"))
        eventually(lambda: "spilled to the host" in status())
        eventually(lambda: "left running" in kubectl("logs", "notebook"))
        follow(give_back)
        eventually(lambda: "borrowed 8.1Gi" in status())
