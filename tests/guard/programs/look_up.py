"""Loads a driver, and prints where each of the names on standard input leads, as JSON."""

import ctypes
import json
import os
import re
import resource
import sys
from ctypes import byref, c_uint64, c_void_p

VERSIONS = [2000, 3020, 4000, 7000, 10010, 11000, 11030, 11040, 11080, 12000, 12030, 12050, 12080]
VERSIONS += [13000, 13010, 13020]

library, names = ctypes.CDLL(sys.argv[1]), sys.stdin.read().split()
libc = ctypes.CDLL(None)


def place(address):
    """The file, and the offset in it."""
    found = (c_void_p * 4)()
    libc.dladdr(c_void_p(address), found)
    return f"{ctypes.string_at(found[0]).decode().rpartition('/')[2]}+{address - found[1]:x}"


def look_up(name, version, flags):
    found = c_void_p()
    library.cuGetProcAddress_v2(name.encode(), byref(found), version, c_uint64(flags), None)
    return found.value and place(found.value)


def result_of(name):
    """In a child, since some functions do not check for null."""
    if not os.fork():
        os._exit(library[name](*[c_void_p()] * 16) % 256)
    return os.wait()[1]


answer = {"exports": {name: place(ctypes.cast(library[name], c_void_p).value) for name in names}}
if "look_ups" in sys.argv:
    stems = sorted({re.sub(r"(_v\d+)?(_pt(sz|ds))?$", "", name) for name in names})
    answer["look_ups"] = {
        f"{stem} {version} {flags}": look_up(stem, version, flags)
        for stem in stems
        for version in VERSIONS
        for flags in range(3)
    }
if "results" in sys.argv:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # Before cuInit nearly every call fails at once, and says so in its own way.
    answer["results"] = {name: result_of(name) for name in names}
    text = ctypes.c_char_p()
    library.cuGetErrorName(2, byref(text))
    answer["results"]["a name"] = text.value.decode()
json.dump(answer, sys.stdout)
