"""Real files for each parser in `parsers.py`, made with the real tools."""

import struct
import zlib

import zstandard
from gpu_harness import CALLEE, CALLER, FOR_INTEL, cuda, hip, images, section
from harness import LLVM, kernel_source
from windows_harness import kernel

from pylinkwrap.formats.stored.device_names import write_names

AS_TEXT = "--offload-device-only", "-S", "-emit-llvm"
RUST_RECORDS = """int target; struct record { const char *text; void *target; };
__attribute__((section("pylinkwrap_rust"))) struct record
  first = {"1\\37kernel\\0371\\0372\\37k\\37value\\37u32\\0374\\0374\\37", &target},
  second = {"1\\37static\\0371\\0374\\37S\\37", &target};"""
# The header, a section with the string "k", and a section with one kernel of that name and no code.
TILE_IR = b"\x7fTileIR\0\x0d\x01\0\0" + b"\x01\x09\x01\0\0\0\0\0\0\0k" + b"\x02\x06\x01\0\0\x02\0\0" + b"\0"
BUILD = b"""version 1
script /a/build.rs
runtime openmp
device amdgcn-amd-amdhsa:gfx90a
folder /a
message {"reason":"compiler-artifact","filenames":["/a/k.rlib"],"target":{"name":"k"},"package_id":"k","features":[]}
library /b/libcore.rlib"""


def make_specimens(project):
    def content(name):
        return (project / name).read_bytes()

    objects = [
        project.kernel("elf", "g", "int g;"),
        project.kernel("bitcode", "g", "int g;", "-flto=thin"),
        project.kernel("crel", 1, "", "-Wa,--crel,--allow-experimental-crel"),
        project.kernel("legacy", 1, clang="clang-19"),
        project.compile("records", RUST_RECORDS),
        project.compile("records-bitcode", RUST_RECORDS, "-emit-llvm"),
        kernel(project, "coff"),
    ]
    gpu = hip(project, "amd", CALLER + CALLEE), cuda(project, "nvidia", "__global__ void nvidia() {}")
    project.run(
        "pylinkwrap", "-shared", objects[0], *gpu, "--device-linker=x86_64-linux-gnu=--hash-style=sysv", "-o", "app"
    )
    project.run("pylinkwrap", "-shared", *gpu, "--compress", "--export-device-code", "-o", "packed")
    project.attempt("pylinkwrap-link", objects[-1], "/dll", "/noentry", "/force:unresolved", "/out:app.dll")
    whole = hip(project, "whole", CALLEE, "-fno-gpu-rdc", "--no-offload-new-driver")
    (module,) = images(project, project.compile("intel", kernel_source("a", "g", "int g;"), *FOR_INTEL))
    for_intel = {
        ".tgtimg": bytes(16),
        ".tgtsym": b"sycl-spir64._ZTS1K\0",
        "__CLANG_OFFLOAD_BUNDLE__sycl-spir64": module + zstandard.compress(module),
    }
    added = [f"--add-section={name}={project.write(name, data)}" for name, data in for_intel.items()]
    project.run("pylinkwrap", "-shared", whole, "-s", "-z", "noseparate-code", "-o", "small")
    project.run(LLVM / "llvm-objcopy", *added, "small")
    unlinked = (
        f"--add-section=__CLANG_OFFLOAD_BUNDLE__{name}=bitcode.o" for name in ("sycl-spir64-a-b", "openmp-spir64")
    )
    project.run(LLVM / "llvm-objcopy", *added, *unlinked, "records.o", of_icpx := "of-icpx.o")
    report = project.run("pylinkwrap", "size", "--json", "app").out.encode()
    long_name = project.write("a_member_with_a_long_name.o", "text")
    with_lines = cuda(project, "with_lines", "__global__ void nvidia() {}", "-gline-tables-only")
    offloading = content(section(project, ".llvm.offloading", "elf.o"))
    return {
        "object": [content(name) for name in (*objects, whole)],
        "image": images(project) + images(project, gpu[0]) + images(project, with_lines),
        "finished": [content("app"), content("app.dll")],
        "archive": [content(project.archive(f"{mode}.a", long_name, "elf.o", mode=mode)) for mode in ("rcs", "rcsT")],
        "offload": [
            offloading,
            *(_as_version_3(offloading, compress) for compress in (zstandard.compress, zlib.compress)),
        ],
        "line tables": [
            content(project.compile("lines", "int f() { return 1; }", "-g", flag)) for flag in ("-gz=zlib", "-gz=none")
        ],
        "bundle": [content(section(project, ".hip_fatbin", name)) for name in ("app", "packed")],
        "fatbin": [content(section(project, ".nv_fatbin", name)) for name in ("app", "packed")],
        "table": [content(section(project, ".pylinkwrap"))],
        "ptx": [content(cuda(project, "text", CALLER, "--offload-device-only", "-S"))],
        "units": [content(section(project, ".pylinkwrap.code", "packed"))],
        "spirv": [module],
        "tile": [TILE_IR],
        "assembly": [content(hip(project, "assembly", CALLER + CALLEE, "-fno-gpu-rdc", *AS_TEXT[:2]))],
        "commands": [*map(content, ("app", "packed", "small", whole, *gpu)), report],
        "intel": [content("small"), content(of_icpx)],
        "build": [BUILD],
        "ir": [b"".join(content(hip(project, "ir", source, *AS_TEXT)) for source in (CALLER, CALLEE))],
        "messages": [b"ld.lld: error: undefined symbol: f(int)\n/(a.o)\nld: (/)a.o: definition of main\n"],
        "device names": [write_names({"first", "second"})],
        "script": [
            b'/* c */ GROUP ( /lib/libc.so.6 AS_NEEDED ( "a b.so", -lm ) ) # d\nSEARCH_DIR("=/x"); INCLUDE more.ld'
        ],
        "arguments": [
            b'-o \'a b\' -lm --push-state -Wl,--kernel=a=b,-x --wrapper-jobs=2 "c\\"d" /OUT:x.exe -mllvm y @z'
        ],
        "name": [b"_RINvCs1_4demo4fillfEB2_", b"_ZN4demo4fill17h52cfb5c911519013E", b"?f@@YAHXZ", b"_ZN1a1bIiEEvPT_"],
    }


def _as_version_3(binary, compress):
    """Return an offload binary of version 3 with one compressed entry, whose image is another offload binary."""
    strings = b"triple\0x86_64-linux\0".ljust(24, b"\0")
    body = struct.pack("<HHIQQQQ3Q", 1, 1, 0, 80, 1, 128, len(binary), 104, 111, 12) + strings + binary
    stored = compress(body)
    return struct.pack("<4sIQQQQ", binary[:4], 3, 40 + len(stored), 40, 1, 40 + len(body)) + stored
