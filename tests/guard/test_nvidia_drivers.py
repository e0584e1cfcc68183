"""The guard before three real drivers, which load and answer look-ups with no GPU."""

import functools
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from sublet.guard.pages import Flags, GpuPage, TenantPages
from sublet_simulator import uuid
from support.programs import GUARD, ROOT

DRIVERS = ["535", "575.57.08", "595.45.04"]
LOOK_UP = Path(__file__).with_name("programs") / "look_up.py"

# A function whose name or result suggests that it takes or frees memory, or begins a capture,
# needs a hook or a reason here. So does each new version of a function that has a hook.
SUSPECT = re.compile(
    r"Alloc|Create|Instantiate|Upload|Retain|Load|Import|Open|Reserve|Pool|Map|Limit|Clone"
    r"|Free|Destroy|Release|Reset|Detach|Begin|GraphLaunch|ExecUpdate|GetInfo|TotalMem"
)
HANDS_OUT = (
    r"CU(deviceptr|array|mipmappedArray|memoryPool|context|graphExec|memGenericAlloc\w*) ?\*"
)
CHANGES_A_GRAPH = re.compile(r"cuGraph(Exec(?!Get)|NodeSetEnabled)")
REASONS = {
    "it is not on the GPU": r"Mem(AllocHost|HostAlloc|FreeHost|Address(Reserve|Free))",
    "it is small or has no size until it is made: NVML counts it, and the headroom serves it": (
        r"(Event|Stream|GreenCtxStream|Link|TexRef|TexObject|SurfObject|UserObject|Multicast"
        r"|LogicalEndpoint|GraphConditionalHandle)(Create|CreateWithPriority|Destroy)"
        r"|UserObject(Retain|Release)|LogicalEndpointId(Reserve|Release)|FuncLoad|CtxSetLimit"
        r"|Module(Load|LoadData|LoadDataEx|LoadFatBinary)|LibraryLoad(Data|FromFile)"
    ),
    "it is memory that another process or API has made, and is charged there": (
        r"IpcOpen(Mem|Event)Handle|(Import|Destroy)External(Memory|Semaphore)|LogicalEndpointImport"
        r"|Mem(Pool)?ImportFromShareableHandle|MemPoolImportPointer|ExternalMemoryGetMapped\w+"
        r"|Graphics(MapResources|ResourceSetMapFlags|(Sub)?ResourceGetMapped\w+)"
        r"|GLMapBufferObject(Async)?|GLSetBufferObjectMapFlags|EGLStreamConsumerReleaseFrame"
    ),
    "it describes a graph, whose memory is charged when that is uploaded or launched": (
        r"Graph(Create|Clone|Destroy|DestroyNode|AddMem(Alloc|Free)Node|(Retain|Release)UserObject)"
    ),
    "it acts on memory that is charged already, or on a pool that is watched": (
        r"MemMapArrayAsync|(Device|Mem)SetMemPool|DeviceGet(Default)?MemPool|MemPoolTrimTo"
        r"|MemPool(Set(Access|Attribute)|Export(Pointer|ToShareableHandle))"
        r"|MemDiscard(AndPrefetch)?BatchAsync|Mem(Prefetch|cpy)BatchAsync"
    ),
    "it is a copy's 32-bit form, which passes the gate and only leaves no mark of heat": (
        r"Memcpy(DtoD|DtoH|HtoD)(Async)?|MemsetD(8|32)"
    ),
    "it takes no memory": (
        r"Ctx(GetLimit|GetCurrent|PopCurrent|FromGreenCtx|ResetPersistingL2Cache)|StreamGetCtx"
        r"|FuncIsLoaded|ModuleGetLoadingMode|(Module|Library)GetGlobal|LibraryGetManaged"
        r"|MemGetAllocation(Granularity|PropertiesFromHandle)|MemPoolGet(Access|Attribute)"
        r"|Graph(Mem(Alloc|Free)NodeGetParams|NodeFindInClone)|LogicalEndpointGetLimits"
        r"|TensorMap(Encode\w+|ReplaceAddress|SetAllocationClass)|MemHostGetDevicePointer"
        r"|MemGetAddressRange|ArrayGetPlane|MipmappedArrayGetLevel"
        r"|(Tex|Surf)RefGet(Address|Array|MipmappedArray)"
    ),
}


def stem(name):
    return re.sub(r"(_v\d+)?(_pt(sz|ds))?$", "", name)


def table(name):
    """The functions in one of driver.h's tables."""
    text = re.search(rf"#define {name}\(X\)(.*?)\n\n", (ROOT / "guard/driver.h").read_text(), re.S)[
        1
    ]
    twins = re.findall(r"WITH(_PT..)\(X, (\w+)", text)
    pairs = (name + end for suffix, name in twins for end in ("", suffix.lower()))
    return {*re.findall(r"\bX\((\w+)", text), *pairs}


def unexplained(names, also_suspect=()):
    hooked = table("HOOKS") | table("SPILL_HOOKS")
    explained = re.compile(f"cu({'|'.join(REASONS.values())})")
    stems = {stem(name) for name in hooked if not explained.fullmatch(stem(name))}
    return sorted(
        name
        for name in set(names) - hooked
        if stem(name) in stems
        or ((SUSPECT.search(name) or name in also_suspect) and not explained.fullmatch(stem(name)))
    )


def exports(library, start):
    lines = subprocess.check_output(["nm", "-D", "--defined-only", library], text=True)
    return re.findall(rf" T ({start}[A-Z]\w*)", lines)


@pytest.fixture(scope="module")
def look_up(nvidia_files, tmp_path_factory):
    """With no guard, or under that of a tenant with those flags."""

    @functools.cache
    def look_up(driver, flags=None, file="libcuda.so.1", start="cu", asked=("look_ups", "results")):
        library, variables = nvidia_files / "drivers" / driver / file, {}
        if flags is not None:
            folder = tmp_path_factory.mktemp("tenant")
            pages = TenantPages(folder, 1)
            pages.assign([uuid(0)], claim_timeout=0)
            pages.set_flag(flags)
            pages.close()
            GpuPage(folder / "gpu0", 0)
            variables["LD_PRELOAD"] = shutil.copy(GUARD, folder)
        names = " ".join(exports(library, start))
        command = [sys.executable, "-IS", LOOK_UP, library, *asked]
        return json.loads(subprocess.check_output(command, input=names, text=True, env=variables))

    return look_up


def in_guard(places):
    return {name for name, place in places.items() if place and place.startswith("libsublet.so+")}


@pytest.mark.parametrize("driver", DRIVERS)
def test_each_entry_point_that_may_allocate_has_a_hook_or_a_reason(look_up, driver):
    assert unexplained(look_up(driver)["exports"]) == []


def test_so_has_each_in_the_newest_header(nvidia_files):
    header = (nvidia_files / "include/cuda.h").read_text()
    declared = re.findall(r"^\s*CUresult CUDAAPI (cu\w+) ?\((.*?)\);", header, re.M | re.S)
    versions = re.findall(r"#define cu\w+ +(?:\w+\()?(cu\w+_v\d+)", header)
    hands_out = {name for name, rest in declared if re.search(HANDS_OUT, rest)}
    assert "cuMemAlloc" in hands_out and "cuCtxCreate_v4" in versions
    assert unexplained([*dict(declared), *versions], hands_out) == []


def test_a_new_entry_point_would_be_noticed():
    newcomers = ["cuMemAllocSomewhereNew", "cuMemAlloc_v3", "cuMemGetInfo_v3", "cuStreamBeginMore"]
    assert unexplained(["cuMemAlloc_v2", "cuEventCreate", *newcomers]) == newcomers


@pytest.mark.parametrize("driver", DRIVERS)
def test_without_spill_the_hooks_are_all_that_stands_before_the_driver(look_up, driver):
    names = look_up(driver, Flags(0))["exports"]
    changers = set(filter(CHANGES_A_GRAPH.match, names))
    assert in_guard(names) == table("HOOKS") & set(names) | changers
    assert "cuMemAlloc_v2" in names and "cuGraphExecMemcpyNodeSetParams" in changers


def test_each_function_that_takes_an_executable_graph_is_known_to_change_it_or_not(nvidia_files):
    header = (nvidia_files / "include/cuda.h").read_text()
    declared = re.findall(r"^\s*CUresult CUDAAPI (cu\w+) ?\((.*?)\);", header, re.M | re.S)
    takers = {name: rest for name, rest in declared if re.search(r"CUgraphExec \w", rest)}
    assert all(rest.startswith("CUgraphExec ") for rest in takers.values()) and len(takers) > 15
    others = {stem(name) for name in takers if not CHANGES_A_GRAPH.match(name)}
    assert {name for name in others if "Get" not in name} == {"cuGraphLaunch", "cuGraphUpload"}


@pytest.mark.parametrize("driver", DRIVERS)
def test_with_spill_nothing_gets_past_the_gate(look_up, driver):
    answer = look_up(driver, Flags.MAY_SPILL)
    for places in (answer["exports"], answer["look_ups"]):
        assert in_guard(places) == {name for name, place in places.items() if place}
    assert len(set(answer["exports"].values())) == len(answer["exports"]) > 500


@pytest.mark.parametrize("flags", [Flags(0), Flags.MAY_SPILL], ids=["plain", "spill"])
@pytest.mark.parametrize("driver", DRIVERS)
def test_a_look_up_gives_what_is_named_like_the_drivers_own_answer(look_up, driver, flags):
    bare, guarded = look_up(driver), look_up(driver, flags)
    names = {place: name for name, place in bare["exports"].items()}
    found = {query: place for query, place in bare["look_ups"].items() if place}
    assert len(found) > 5000 and set(found) == {q for q, at in guarded["look_ups"].items() if at}
    named = {query: names[place] for query, place in found.items() if place in names}
    assert [q for q in named if guarded["look_ups"][q] != guarded["exports"][named[q]]] == []
    nameless = {query.split()[0] for query in found.keys() - named.keys()}
    assert nameless.isdisjoint(map(stem, table("HOOKS") | table("SPILL_HOOKS")))


@pytest.mark.parametrize("flags", [Flags(0), Flags.MAY_SPILL], ids=["plain", "spill"])
@pytest.mark.parametrize("driver", DRIVERS)
def test_each_call_gets_the_drivers_own_result(look_up, driver, flags):
    assert look_up(driver, flags)["results"] == look_up(driver)["results"]


def test_nvml_gets_its_two_hooks(look_up):
    names = look_up("535", Flags.MAY_SPILL, "libnvidia-ml.so.1", "nvml", ())["exports"]
    assert in_guard(names) == {name for name in table("HOOKS") if name.startswith("nvml")}


@pytest.mark.parametrize("driver", DRIVERS)
def test_a_driver_in_a_namespace_of_its_own_gets_its_hooks(nvidia_files, lone_guard, build, driver):
    command = [build("whose"), nvidia_files / "drivers" / driver / "libcuda.so.1"]
    whose = subprocess.check_output(command, env={"LD_PRELOAD": lone_guard}, text=True)
    assert whose == f"{lone_guard}\n"
