"""What LLVM's main branch writes. No compiler here does, so the inputs are built as its sources describe them."""

import struct
import zlib

import pytest
import zstandard
from emulator_harness import HIP_RUNTIME, hip_object, link_hip
from gpu_harness import AMDGPU, images
from harness import CLANG, CPU, LLVM

PROGRAM = """extern "C" __device__ int helper(int); __global__ void k(int *p) { *p = HELP(5); }
int main() { int *p = mapped<int>(1); k<<<1, 1>>>(p); finish(); printf("%d", *p); }"""
COMPRESSORS = {"plain": None, "zstd": zstandard.compress, "zlib": zlib.compress}


def as_version(project, name, version, compress=None):
    """Give an object an offload binary of this version in the place of its own, which has one image for gfx90a."""
    project.run(LLVM / "llvm-objcopy", "--dump-section=.llvm.offloading=old.bin", name)
    old = (project / "old.bin").read_bytes()
    image_kind, kind, _, _, _, start, size = struct.unpack_from("<HHIQQQQ", old, struct.unpack_from("<Q", old, 16)[0])
    strings = b"triple\0amdgcn-amd-amdhsa\0arch\0gfx90a\0".ljust(40, b"\0")
    body = struct.pack("<HHIQQQQ", image_kind, kind, 0, 80, 2, 168, size) + struct.pack(
        "<6Q", 128, 135, 17, 153, 158, 6
    )
    body += strings + old[start : start + size]
    stored = compress(body) if compress else body
    stored += bytes(-len(stored) % 8)
    inflated_size = 40 + len(body) if compress else 0
    header = struct.pack("<4sIQQQQ", old[:4], version, 40 + len(stored), 40, 1, inflated_size)
    (project / "new.bin").write_bytes(header + stored)
    project.run(LLVM / "llvm-objcopy", "--update-section=.llvm.offloading=new.bin", name)
    return name


@pytest.mark.parametrize("compression", COMPRESSORS)
def test_version_3_of_the_offload_binary(project, emulator, compression):
    main = as_version(project, hip_object(project, "main", PROGRAM, "-DHELP="), 3, COMPRESSORS[compression])
    for inputs in main, project.archive("libmain.a", main), "libmain.a":  # the last comes from the cache
        link_hip(project, inputs)
        assert emulator.output(project) == "5"
    assert [image["arch"] for image in project.inspect(main)["images"]] == ["gfx90a"]


def test_a_later_version_is_too_new_and_not_damaged(project):
    main = as_version(project, hip_object(project, "main", PROGRAM, "-DHELP="), 4)
    for command in (main, *HIP_RUNTIME), ("inspect", main), ("size", main):
        message = project.fails("pylinkwrap", *command)
        assert "version 4 is too new" in message and "damaged" not in message


def test_device_libraries_under_the_new_name_of_the_triple(project, emulator):
    flags = f"--target={AMDGPU}", "-mcpu=gfx90a", "-nogpulib", "-O2", "-flto"
    project.archive(
        "lib/amdgpu-amd-amdhsa/libhelper.a", project.compile("h", "int helper(int x) { return x + 1; }", *flags)
    )
    project.write("own.toml", 'format = 1\nextends = "llvm-22"\n[libraries]\ndevice_dirs = ["lib"]')
    main = hip_object(project, "main", PROGRAM, "-DHELP=helper")
    link_hip(project, main, "--toolchain=./own.toml", "--device-linker=-lhelper")
    assert emulator.output(project) == "6"


def object_for(project, name, source, *targets):
    """Return a host object that embeds the source's bitcode once for each target, given as LLVM's packager takes it."""
    project.write(f"{name}.c", source)
    project.run(CLANG, "-cc1", f"{name}.c", "-triple", AMDGPU, "-emit-llvm-bc", "-o", f"{name}.bc")
    packed = (f"--image=file={name}.bc,kind=openmp,{target}" for target in targets)
    project.run(LLVM / "llvm-offload-binary", "-o", f"{name}.out", *packed)
    host = "-triple", CPU, "-mrelocation-model", "pic", "-pic-level", "2", "-emit-obj"
    project.run(CLANG, "-cc1", f"{name}.c", *host, f"-fembed-offload-object={name}.out", "-o", f"{name}.o")
    return f"{name}.o"


FAMILY = "triple=amdgpu9-amd-amdhsa"
MEMBER = "triple=amdgpu9.00-amd-amdhsa,arch=gfx900"
DEFINING = '__attribute__((visibility("protected"), used)) int y;'
USING = 'extern int y; __attribute__((visibility("protected"), used)) int *z = &y;'


@pytest.mark.parametrize(
    ("defining", "using", "expected"),
    [
        ([FAMILY], [MEMBER], ["gfx900"]),
        ([FAMILY, MEMBER], [MEMBER], ["gfx900"]),
        ([FAMILY], [FAMILY, MEMBER], ["gfx9-generic", "gfx900"]),
    ],
)
@pytest.mark.parametrize("in_archive", [False, True])
def test_a_familys_code_and_options_serve_its_members(project, defining, using, expected, in_archive):
    y = object_for(project, "y", DEFINING, *defining)
    inputs = object_for(project, "z", USING, *using), project.archive("liby.a", y) if in_archive else y
    options = "--device-linker=amdgpu9-amd-amdhsa=-Map=nine.map", "--device-linker=amdgpu10.3-amd-amdhsa=-Map=ten.map"
    assert project.run("pylinkwrap", "-shared", *inputs, *options, "-o", "app").err == ""
    assert sorted(image["arch"] for image in project.inspect()["images"]) == expected
    assert (project / "nine.map").exists() and not (project / "ten.map").exists()


def test_llvm_24_gets_the_modes_as_module_flags(project):
    """LLVM 22 stands in for it, and ignores the flags."""
    project.write("next.toml", f'format = 1\nllvm = 24\n[tools]\ndirs = ["{LLVM}"]')
    main = hip_object(project, "main", PROGRAM, "-DHELP=")
    options = "--toolchain=./next.toml", "--device-arch=gfx90a:sramecc-:xnack+", "--save-temps", "--wrapper-verbose"
    said = project.run("pylinkwrap", main, *HIP_RUNTIME, *options, "-o", "app").err
    assert "-mattr" not in said and len(images(project)) == 1
    (merged,) = project.folder.glob("app.temps/*.preopt.bc")
    text = project.run(LLVM / "llvm-dis", merged, "-o", "-").out
    assert '!"amdgpu.xnack", i32 1}' in text and '!"amdgpu.sramecc", i32 0}' in text


@pytest.mark.parametrize(
    ("target", "is_mistake"),
    [
        ("amdgnc-amd-amdhsa", True),
        ("amdgcn-amd-amdpal", True),
        ("amdgcn-amd-amdhsa:gxf90a", True),
        ("amdgcn-amd-amdhsa:gfx90", True),
        ("amdgcn-amd-amdhsa:gfx900a", True),
        ("amdgcn-amd-amdhsa:gfx90a:xnak+", True),
        ("amd-amdhsa", True),
        ("amdgcn-amd-amdhsa:gfx942", False),
        ("amdgcn-amd-amdhsa:gfx10-3-generic", False),
        ("nvptx64-nvidia-cuda", False),
        ("aarch64-unknown-linux-gnu", False),
    ],
)
def test_an_option_for_a_mistyped_target_gets_a_warning(project, target, is_mistake):
    main = hip_object(project, "main", PROGRAM, "-DHELP=")
    said = project.run("pylinkwrap", main, *HIP_RUNTIME, f"--device-linker={target}=-Map=gpu.map").err
    assert (f"Did you mean {AMDGPU}" in said) == bool(said) == is_mistake
    assert not (project / "gpu.map").exists()


def test_objects_from_a_vendors_fork_get_its_tools(project):
    """Scripts that run LLVM 22 stand in for AMD's tools."""
    for name in "clang", "ld.lld":
        version = '[ "$1" = --version ] && exec echo "AMD LLD 22.0.0"\n'
        project.write(f"rocm/llvm/bin/{name}", f'#!/bin/sh\n{version}exec {LLVM / name} "$@"\n')
        (project / f"rocm/llvm/bin/{name}").chmod(0o755)
    main = hip_object(project, "main", PROGRAM, "-DHELP=")
    project.write("comment", "\0AMD clang version 22.0.0git\0")
    project.run(LLVM / "llvm-objcopy", "--update-section=.comment=comment", main, "amd.o")

    def explained(name):
        variables = {"ROCM_PATH": str(project / "rocm")}
        return project.run(CLANG, f"-B{project.shims}", name, *HIP_RUNTIME, "-Wl,--explain", env=variables).err

    assert "rocm/llvm/bin/ld.lld" in explained("amd.o") and "rocm/llvm" not in explained(main)


def test_the_calling_clang_is_followed_although_its_lld_is_in_another_package(project, emulator):
    (project / "llvm/bin").mkdir(parents=True)
    project.run("cp", "-L", LLVM / "clang", "llvm/bin")
    (project / "llvm/bin/ld.lld").symlink_to(LLVM / "ld.lld")
    flags = f"--target={AMDGPU}", "-mcpu=gfx90a", "-nogpulib", "-O2", "-flto"
    project.archive(
        f"llvm/lib/{AMDGPU}/libhelper.a", project.compile("h", "int helper(int x) { return x + 1; }", *flags)
    )
    line = hip_object(project, "main", PROGRAM, "-DHELP=helper"), *HIP_RUNTIME, "-Wl,--device-linker=-lhelper"
    project.run("llvm/bin/clang", f"-B{project.shims}", *line, "-o", "app")
    assert emulator.output(project) == "6"
