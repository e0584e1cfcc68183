"""The loader's ways differ between releases of glibc, so the oldest and two more are tried."""

import os
from pathlib import Path

import pytest

from support.programs import DRIVER

CAPPED = "2048Mi 0 2\n"
LIBRARY = ("-shared", "-fPIC")


@pytest.mark.parametrize("version", ["2.17", "2.28", "2.39"])
def test_a_library_is_capped_however_it_is_opened(simulated, guarded, build, needs, version):
    root = needs(os.environ.get("OTHER_LIBCS"), "glibcs in $OTHER_LIBCS, which .ci/guard fetches")
    [loader] = Path(root, version).glob("*/sysroot/lib64/ld-linux*")
    search = f"{loader.parent}:{simulated.simulator}"
    host = [loader, "--library-path", search, build("host")]
    nested = build("host", *LIBRARY, "-DNESTED")
    linked = build("plugin", *LIBRARY, str(DRIVER), "-DIN_CONSTRUCTOR")
    seen = {}
    for plugin in (linked, build("plugin", *LIBRARY, "-DBY_DLSYM")):
        for how in ("now", "lazy", "deep", "namespace", "namespace lazy"):
            seen[plugin, how] = guarded(*host, how, plugin)
            seen[plugin, "inside", how] = guarded(
                *host, "namespace", nested, INNER_HOW=how, INNER=plugin
            )
    assert seen == dict.fromkeys(seen, CAPPED)
