"""guard/driver.h says what cuda.h and nvml.h say."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

from support.programs import ROOT

OURS = """
#include "driver.h"
CALLS(DECLARE)
"""
# With this macro the headers declare every version of a function under its exported name.
THEIRS = """
#define __CUDA_API_VERSION_INTERNAL
#include <cuda.h>
#include <nvml.h>
typedef unsigned GLuint, GLenum, VdpDevice, VdpVideoSurface, VdpOutputSurface;
typedef int VdpGetProcAddress(VdpDevice, unsigned, void **);
#include <cudaGL.h>
#include <cudaVDPAU.h>
"""

# Ours, theirs, and their names for our fields. A name that ends in ... is only the beginning.
STRUCTURES = [
    ("location", "CUmemLocation", {"type": "type", "id": "id"}),
    ("location", "CUmemLocation", {"device_of_domain": "localized.deviceId"}),
    ("placement...", "CUmemPoolProps", {"allocation_type": "allocType", "location": "location"}),
    (
        "pool_properties",
        "CUmemPoolProps",
        {"placement.handle_types": "handleTypes", "most_bytes": "maxSize", "usage": "usage"},
    ),
    (
        "allocation_properties",
        "CUmemAllocationProp",
        {
            "placement.allocation_type": "type",
            "placement.handle_types": "requestedHandleTypes",
            "placement.location": "location",
            "is_rdma_capable": "allocFlags.gpuDirectRDMACapable",
            "usage": "allocFlags.usage",
        },
    ),
    ("access", "CUmemAccessDesc", {"location": "location", "flags": "flags"}),
    ("instantiation...", "CUDA_GRAPH_INSTANTIATE_PARAMS", {"flags": "flags"}),
    ("uuid", "CUuuid", {"bytes": "bytes"}),
    (
        "allocation_node",
        "CUDA_MEM_ALLOC_NODE_PARAMS",
        {"pool": "poolProps", "size": "bytesize", "address": "dptr"},
    ),
    (
        "kernel_call",
        "CUDA_KERNEL_NODE_PARAMS_v1",
        {"function": "func", "arguments": "kernelParams", "extra": "extra"},
    ),
    ("kernel_node", "CUDA_KERNEL_NODE_PARAMS_v2", {"call.extra": "extra", "kernel": "kern"}),
    (
        "copy_end...",
        "CUDA_MEMCPY3D",
        {"x": "srcXInBytes", "memory_type": "srcMemoryType", "device": "srcDevice"},
    ),
    (
        "copy_node",
        "CUDA_MEMCPY3D",
        {"to.device": "dstDevice", "to.pitch": "dstPitch", "width": "WidthInBytes"},
    ),
    (
        "fill_node",
        "CUDA_MEMSET_NODE_PARAMS",
        {"address": "dst", "element_size": "elementSize", "width": "width", "height": "height"},
    ),
    ("launch...", "CUlaunchConfig", {"stream": "hStream"}),
    (
        "memory_step",
        "CUstreamBatchMemOpParams",
        {"address": "waitValue.address", "value": "waitValue.value64", "flags": "waitValue.flags"},
    ),
    (
        "memory_steps",
        "CUDA_BATCH_MEM_OP_NODE_PARAMS",
        {"context": "ctx", "count": "count", "steps": "paramArray", "flags": "flags"},
    ),
    ("ipc_handle", "CUipcMemHandle", {"bytes": "reserved"}),
    ("nvml_memory", "nvmlMemory_t", {name: name for name in ("total", "free", "used")}),
    (
        "nvml_memory_v2",
        "nvmlMemory_v2_t",
        {name: name for name in ("version", "total", "reserved", "free", "used")},
    ),
]
FLAT = {"width": "Width", "height": "Height", "format": "Format", "channels": "NumChannels"}
DEEP = FLAT | {"depth": "Depth", "flags": "Flags"}
STRUCTURES += [
    ("array_2d", "CUDA_ARRAY_DESCRIPTOR", FLAT),
    ("array_3d", "CUDA_ARRAY3D_DESCRIPTOR", DEEP),
    ("legacy_array_2d", "CUDA_ARRAY_DESCRIPTOR_v1", FLAT),
    ("legacy_array_3d", "CUDA_ARRAY3D_DESCRIPTOR_v1", DEEP),
]
TAKES_A_BEGINNING = ("cuGraphInstantiateWithParams", "cuLaunchKernelEx")
HEADER = (ROOT / "guard/driver.h").read_text()


@pytest.fixture
def evaluate(nvidia_files, needs, tmp_path):
    """Runs statements after those declarations. Returns the lines printed, by first word."""
    (tmp_path / "GL").mkdir()
    (tmp_path / "GL/gl.h").touch()
    folders = [ROOT / "guard", nvidia_files / "include", Path(__file__).with_name("programs")]
    compiler = [needs(shutil.which("clang"), "clang"), "-xc++", "-std=c++17", "-w", "-nostdinc++"]
    compiler += [f"-I{folder}" for folder in (*folders, tmp_path)]

    def evaluate(declarations, statements):
        source = f'{declarations}\n#include "shapes.h"\nint main() {{ {" ".join(statements)} }}'
        subprocess.run([*compiler, "-o", tmp_path / "a", "-"], input=source.encode(), check=True)
        lines = subprocess.check_output([tmp_path / "a"], text=True).splitlines()
        return {first: rest for first, *rest in map(str.split, lines)}

    return evaluate


def test_every_constant_has_nvidias_value(evaluate):
    names = re.findall(r"^    ([A-Z][A-Z0-9_]+) = ", HEADER, re.MULTILINE)
    statements = [f'NUMBER("{name}", {name})' for name in names]
    ours = evaluate(OURS, [*statements, 'NUMBER("stream", PER_THREAD_STREAM)'])
    assert len(ours) > 40
    assert ours == evaluate(THEIRS, [*statements, 'NUMBER("stream", CU_STREAM_PER_THREAD)'])


def test_every_structure_has_nvidias_layout(evaluate):
    def layout(label, kind, fields, is_whole):
        statements = [f'NUMBER("{label}", sizeof({kind}))'] * is_whole
        for name, field in fields.items():
            statements.append(f'NUMBER("{label}.{name}", __builtin_offsetof({kind}, {field}))')
            statements.append(f'NUMBER("{label}.{name}.size", sizeof((({kind} *)0)->{field}))')
        return statements

    ours, theirs = [], []
    for label, kind, fields in STRUCTURES:
        name = label.removesuffix("...")
        ours += layout(name, f"struct {name}", {field: field for field in fields}, name == label)
        theirs += layout(name, kind, fields, name == label)
    checked = {label.removesuffix("...") for label, *_ in STRUCTURES}
    assert checked == set(re.findall(r"^struct (\w+) {", HEADER, re.MULTILINE))
    assert evaluate(OURS, ours) == evaluate(THEIRS, theirs)


def test_every_function_has_nvidias_parameters(evaluate):
    ours = evaluate(OURS, ["ALL_FUNCTIONS(SHAPE)"])
    theirs = evaluate(THEIRS, [f"SHAPE({name})" for name in ours])

    def agrees(name, our, their):
        is_opaque = our in ("pointer:0", "pointer:1") or name.startswith(TAKES_A_BEGINNING)
        return our == their or (is_opaque and our.split(":")[0] == their.split(":")[0] == "pointer")

    assert len(ours) > 100
    assert not {
        name: (shape, theirs[name])
        for name, shape in ours.items()
        if len(shape) != len(theirs[name])
        or not all(agrees(name, *pair) for pair in zip(shape, theirs[name], strict=True))
    }


def test_no_function_has_parameters_that_a_forwarder_would_lose(evaluate, nvidia_files):
    header = (nvidia_files / "include/cuda.h").read_text()
    names = set(re.findall(r"^\s*CUresult CUDAAPI (cu\w+) ?\(", header, re.MULTILINE))
    shapes = evaluate(THEIRS, [f"SHAPE({name})" for name in sorted(names)])
    assert len(shapes) > 400
    for name, (result, *parameters) in shapes.items():
        floats = [each for each in parameters if each.startswith("float")]
        sizes = [8 if "pointer" in each else int(each.split(":")[1]) for each in parameters]
        on_stack = sum(-(-size // 8) for size in sizes if size > 16)
        on_stack += max(0, sum(-(-size // 8) for size in sizes if size <= 16) - len(floats) - 6)
        assert result == "int:4" and len(floats) <= 2 and on_stack <= 10, name
