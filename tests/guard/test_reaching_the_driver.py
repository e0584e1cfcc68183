"""However a program reaches the driver it is capped, and its libraries resolve as they did."""

import shutil
from pathlib import Path

import pytest

from support.programs import DRIVER

CAPPED = "2048Mi 0 2\n"
LIBRARY, LINKED = ("-shared", "-fPIC"), str(DRIVER)
FINDS = {
    "lazy binding": (LINKED, "-Wl,-z,lazy"),
    "eager binding": (LINKED, "-Wl,-z,now,-z,relro"),
    "no PLT": (LINKED, "-fno-plt"),
    "a table": (LINKED, "-DBY_TABLE"),
    "a constructor": (LINKED, "-Wl,-z,now", "-DIN_CONSTRUCTOR"),
    "a constructor's dlsym": ("-DBY_DLSYM", "-DIN_CONSTRUCTOR"),
    "a handle": ("-DBY_DLSYM",),
    "a deep handle": ("-DBY_DLSYM", "-DFLAGS=RTLD_LAZY|RTLD_DEEPBIND"),
    "RTLD_DEFAULT": ("-DBY_DEFAULT", "-Wl,--no-as-needed", LINKED),
    "RTLD_NEXT": ("-DBY_NEXT", "-Wl,--no-as-needed", LINKED),
    "dlvsym": ("-DBY_DLVSYM",),
    "libc's dlsym": ("-DBY_LIBCS_DLSYM",),
}
OPENS = [
    "now",
    "lazy",
    "deep",
    "deep lazy",
    "namespace",
    "namespace lazy",
    "namespace deep",
    "base",
]


@pytest.fixture
def host(build):
    return build("host", by="gcc")


@pytest.fixture
def plugin(build):
    return build("plugin", *LIBRARY, *FINDS["a constructor"], by="gcc")


@pytest.fixture
def nested(build):
    return build("host", *LIBRARY, "-DNESTED", by="gcc")


def test_a_program_is_capped_however_it_finds_the_functions(guarded, build):
    ways = FINDS | {"fixed addresses": (LINKED, "-DBY_TABLE", "-no-pie", "-fno-pic")}
    seen = {way: guarded(build("plugin", "-DMAIN", *ways[way], by="gcc")) for way in ways}
    assert seen == dict.fromkeys(seen, CAPPED)


def test_so_is_a_library_however_it_is_opened(guarded, build, host):
    seen = {
        (opening, way): guarded(host, opening, build("plugin", *LIBRARY, *flags, by="gcc"))
        for opening in OPENS
        for way, flags in FINDS.items()
    }
    assert seen == dict.fromkeys(seen, CAPPED)


def test_without_the_guard_those_ways_see_the_whole_gpu(guarded, host, plugin):
    assert {
        guarded(host, how, plugin, preloads=["libm.so.6"]).split(" ", 1)[1] for how in OPENS
    } == {"0 0\n"}


def test_so_is_one_that_another_opens_later(guarded, host, nested, plugin):
    seen = {
        (outer, inner): guarded(host, outer, nested, INNER_HOW=inner, INNER=plugin)
        for outer in ("now", "deep", "deep lazy", "namespace")
        for inner in ("now", "deep", "namespace", "namespace libc")
    }
    assert seen == dict.fromkeys(seen, CAPPED)


def test_so_is_the_constructor_of_a_library_that_the_program_links(guarded, build, plugin):
    for flags in ((), ("-pg", "-rdynamic")):
        links = ("-Wl,--no-as-needed,--allow-shlib-undefined", plugin)
        assert guarded(build("host", *links, *flags, by="gcc")) == CAPPED


@pytest.mark.parametrize("beside_the_usual_one", [False, True])
def test_so_is_another_copy_of_the_driver(
    simulated, guarded, tenant_guard, build, beside_the_usual_one
):
    copy = shutil.copy(simulated.simulator / "libcuda.so.1", simulated.simulator / "compat.so")
    usual = [str(simulated.simulator / "libcuda.so.1")] * beside_the_usual_one
    program = build("plugin", "-DMAIN", "-DBY_DLSYM", by="gcc")
    assert guarded(program, preloads=[tenant_guard, *usual], DRIVER=str(copy)) == CAPPED


def test_namespaces_share_one_count(guarded, host, plugin):
    """Each has its own copy of the driver, and keeps a context and 256Mi."""
    seen = guarded(host, *["namespace", plugin] * 8, KEEP_CONTEXT="1").splitlines(keepends=True)
    assert seen[:5] == [CAPPED] * 5 and seen[-1] != CAPPED


@pytest.mark.parametrize("how", ["now", "namespace"])
def test_a_driver_may_come_and_go_more_often_than_there_are_namespaces(guarded, build, host, how):
    plugin = build("plugin", *LIBRARY, *FINDS["eager binding"], by="gcc")
    assert guarded(host, f"{how} often", plugin) == CAPPED


def test_a_library_is_found_and_missed_as_without_the_guard(guarded, build, tmp_path):
    (tmp_path / "own").mkdir()
    extension = build("extension", *LIBRARY, by="gcc")
    shutil.copy(build("host", *LIBRARY, "-DNESTED", by="gcc"), tmp_path / "own/libinner.so")
    for tags in ("--enable-new-dtags", "--disable-new-dtags"):
        search = f"-Wl,{tags},-rpath,$ORIGIN/own"
        program = shutil.copy(build("host", "-rdynamic", search, by="gcc"), tmp_path / "host")
        library = shutil.copy(build("host", *LIBRARY, "-DNESTED", search, by="gcc"), tmp_path)
        for how in ("named", "named deep", "named namespace", "named base"):
            for name in ("libinner.so", "$ORIGIN/own/libinner.so", "libabsent.so", extension):
                inner = {"INNER_HOW": "now", "INNER": extension}
                bare = guarded(program, how, name, preloads=["libm.so.6"], **inner)
                assert guarded(program, how, name, **inner) == bare, (tags, how, name)
                assert "inner" not in name or bare.startswith(f"{tmp_path}/own/libinner.so\n")
        for name in ("libinner.so", "${ORIGIN}/own/libinner.so"):
            inner = {"INNER_HOW": "named namespace unused", "INNER": name}
            seen = guarded(build("host", by="gcc"), "now", library, **inner)
            assert Path(seen.strip()) == tmp_path / "own/libinner.so"


def test_a_namespaces_first_library_stays_global_there(guarded, build, host, nested):
    extension = build("extension", *LIBRARY, by="gcc")
    assert guarded(host, "namespace", nested, INNER_HOW="now", INNER=extension) == "found 0\n"


@pytest.mark.parametrize("guard_first", [True, False])
def test_a_preloaded_tracer_sees_each_call_once(guarded, tenant_guard, build, guard_first):
    preloads = [tenant_guard, build("tracer", *LIBRARY, by="gcc")][:: 1 if guard_first else -1]
    program = build("plugin", "-DMAIN", LINKED, by="gcc")
    assert guarded(program, preloads=preloads) == f"traced traced {CAPPED}"
