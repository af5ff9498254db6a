"""Prints what AMD's code object manager finds: comgr.py FILE SYMBOL... or comgr.py BUNDLE --isa ISA SYMBOL..."""

import ctypes
import ctypes.util
import sys
from pathlib import Path

EXECUTABLE, FAT_BINARY = 0x8, 0x10
library = ctypes.CDLL(ctypes.util.find_library("amd_comgr"))


class Lookup(ctypes.Structure):
    _fields_ = (("isa", ctypes.c_char_p), ("size", ctypes.c_size_t), ("offset", ctypes.c_uint64))


def call(name, *arguments):
    if status := getattr(library, f"amd_comgr_{name}")(*arguments):
        sys.exit(f"{name} failed with {status}")


def load(kind, content):
    data = ctypes.c_uint64()
    call("create_data", kind, ctypes.byref(data))
    call("set_data", data, ctypes.c_size_t(len(content)), content)
    return data


content, symbols = Path(sys.argv[1]).read_bytes(), sys.argv[2:]
if symbols[0] == "--isa":
    found, symbols = Lookup(symbols[1].encode()), symbols[2:]
    call("lookup_code_object", load(FAT_BINARY, content), ctypes.byref(found), ctypes.c_size_t(1))
    if not found.size:
        sys.exit("the bundle has no such image")
    content = content[found.offset : found.offset + found.size]
image = load(EXECUTABLE, content)
name, size = ctypes.create_string_buffer(256), ctypes.c_size_t(256)
if library.amd_comgr_get_data_isa_name(image, ctypes.byref(size), name) and content[8] > 2:
    # A code object newer than this comgr; its metadata still tells.
    root, target = ctypes.c_uint64(), ctypes.c_uint64()
    call("get_data_metadata", image, ctypes.byref(root))
    call("metadata_lookup", root, b"amdhsa.target", ctypes.byref(target))
    call("get_metadata_string", target, ctypes.byref(size), None)
    call("get_metadata_string", target, ctypes.byref(size), name)
for symbol in symbols:
    call("symbol_lookup", image, symbol.encode(), ctypes.byref(ctypes.c_uint64()))
print(name.value.decode())
