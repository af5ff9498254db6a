"""`pylinkwrap shrink` makes finished programs, libraries, objects, archives and wheels smaller."""

import json
import os
import re
import shutil
import zipfile
from itertools import product

import pytest
from emulator_harness import HIP_RUNTIME, hip_object, link_hip
from harness import CLANG, CLANGXX, CUDA, LINKERS, LLVM, SUPPORT, need
from nvidia_harness import OTHER_TOOLKITS, Toolkit, gencode
from shrinking_harness import (
    AMD_GPUS,
    MAIN,
    OLD,
    VALUES,
    hip_objects,
    images_in,
    listed_by_cuobjdump,
    nvcc_objects,
    size_of,
    source_of,
)
from wheel.wheelfile import WheelFile

import pylinkwrap
from pylinkwrap.errors import UsageError

EDITORS = {
    "strip": ("strip",),
    "llvm-strip": (LLVM / "llvm-strip",),
    "patchelf": ("patchelf", "--set-rpath", "$ORIGIN/" + "long" * 50),
}
WITH_RELR = "-Wl,-z,pack-relative-relocs"
ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
WHEEL = "kernels-1.0-py3-none-linux_x86_64.whl"


def shrink(project, name, *options, output="small"):
    """Shrink a file, which must work without a warning and leave the file as it is. Return the report."""
    before = (project / name).read_bytes()
    result = project.run("pylinkwrap", "shrink", name, "-o", output, *options)
    assert result.err == "" and (project / name).read_bytes() == before
    return result.out


def warnings_of(project, name, *options):
    return project.run("pylinkwrap", "shrink", name, "-o", "small", *options).err


def notes_of(project, name):
    return re.sub(r"offset 0x\w+", "", project.run(LLVM / "llvm-readelf", "--notes", name).out)


def build_hip_library(project, *options, output="libk.so"):
    project.run(CLANGXX, "-shared", *hip_objects(project), *HIP_RUNTIME, *options, "-o", output)
    return output


@pytest.mark.parametrize("linker", LINKERS)
def test_a_library_runs_after_other_tools_have_edited_it(project, emulator, linker):
    original = build_hip_library(project, f"-fuse-ld={linker}", "-Wl,--build-id", output="original.so")
    shrink(project, original, "--offload-arch=gfx90a", output="libk.so")
    project.run(CLANG, project.compile("main", MAIN), "-L.", "-lk", *HIP_RUNTIME, "-o", "app")
    assert size_of(project, "libk.so") < 0.5 * size_of(project, original)
    assert images_in(project, "libk.so") == ["gfx90a elf"] * 3 and emulator.output(project) == "321"
    assert notes_of(project, "libk.so") == notes_of(project, original)

    for editor in EDITORS.values():
        assert project.run(*editor, "libk.so").err == ""
        assert emulator.output(project) == "321"
    assert size_of(project, "libk.so") < 0.6 * size_of(project, original)


@pytest.mark.parametrize("linker", LINKERS)
@pytest.mark.parametrize("editor", EDITORS)
def test_a_library_that_other_tools_edit_before_and_after(project, emulator, linker, editor):
    original = build_hip_library(project, f"-fuse-ld={linker}", output="original.so")
    project.run(*EDITORS[editor], original)
    shrink(project, original, output="libk.so")
    project.run(*EDITORS[editor], "libk.so")
    project.run(CLANG, project.compile("main", MAIN), "-L.", "-lk", *HIP_RUNTIME, "-o", "app")
    assert size_of(project, "libk.so") < 0.3 * size_of(project, original)
    assert images_in(project, "libk.so") == images_in(project, original) and emulator.output(project) == "321"


@pytest.mark.parametrize(
    ("linker", "placement"), [*product(LINKERS, ["-pie", "-no-pie"]), ("bfd", WITH_RELR), ("lld", WITH_RELR)]
)
def test_programs(project, nvidia, toolkit, linker, placement):
    objects = nvcc_objects(project, toolkit, *gencode("sm_75", nvidia.arch, "sm_120"))
    runtime = f"-L{toolkit.libraries}", "-lcudart"
    project.run(
        CLANGXX, f"-fuse-ld={linker}", placement, project.compile("main", MAIN), *objects, *runtime, "-o", "app"
    )

    shrink(project, "app", f"--offload-arch={nvidia.arch}", "--compress")
    assert size_of(project, "small") < 0.3 * size_of(project, "app")
    assert listed_by_cuobjdump(project, "small") == [f"{nvidia.arch}.cubin"] * 3
    assert project.run(CUDA / "bin/cuobjdump", "-symbols", "small").out.count("ENTRY") == 3
    assert project.verdict("small") == "ok" and nvidia.output(project, "./small") == "321"
    assert project.run("strip", "small").err == "" and nvidia.output(project, "./small") == "321"


@pytest.mark.parametrize(
    "options", ["-fuse-ld=bfd", "-fuse-ld=bfd -no-pie", "-fuse-ld=lld", f"-fuse-ld=lld {WITH_RELR}"]
)
def test_aarch64(project, options):
    """No GPU runtime runs under qemu, so a stand-in prints the start of each fat binary that it is given."""
    need(root := "/usr/aarch64-linux-gnu", "qemu-aarch64")
    target = "--target=aarch64-linux-gnu"
    source = "__device__ int NAME_table[1 << 15] = {1}; __global__ void NAME(int *out) { *out = NAME_table[0]; }"
    objects = [hip_object(project, name, source.replace("NAME", name), OLD, target, rdc=False) for name in VALUES]
    runtime = project.write("main.c", "int main() {}"), SUPPORT / "recorder.c"
    project.run(CLANG, target, *options.split(), *runtime, *objects, "-o", "app")

    shrink(project, "app")
    assert size_of(project, "small") < 0.5 * size_of(project, "app")
    for _ in ("as it is", "stripped"):
        printed = project.run("qemu-aarch64", "-L", root, "./small").out
        assert printed.count(f"hip binary 48495046 1 {b'CCOB'[::-1].hex()} 1") == 3
        assert project.run("aarch64-linux-gnu-strip", "small").err == ""


def test_the_report(project):
    library = build_hip_library(project)
    printed = shrink(project, library, "--offload-arch=gfx90a,gfx1100")
    assert re.search(r"gfx90a +(\S+ KiB) +\1 +100%", printed) and re.search(r"gfx1030 +\S+ KiB +0 B", printed)

    report = json.loads(shrink(project, library, "--offload-arch=gfx90a", "--json"))
    assert (report["bytes_before"], report["bytes_after"]) == (size_of(project, library), size_of(project, "small"))
    assert {gpu["gpu"] for gpu in report["gpus"] if gpu["bytes_after"]} == {"gfx90a"}

    from_python = pylinkwrap.shrink(project / library, project / "again", archs=["gfx90a"])
    assert from_python.bytes_after == report["bytes_after"]
    assert (project / "again").read_bytes() == (project / "small").read_bytes()


def test_shrinking_in_two_steps(project, emulator):
    project.run(CLANG, project.compile("main", MAIN), *hip_objects(project), *HIP_RUNTIME, "-o", "app")
    shrink(project, "app", "--offload-arch=gfx90a,gfx1100", output="first")
    shrink(project, "first", output="second")
    shrink(project, "second", output="third")
    assert size_of(project, "app") > size_of(project, "first") > size_of(project, "second") == size_of(project, "third")
    assert emulator.output(project, "./third") == "321"


def test_modules_that_share_device_code(project, emulator):
    helper = "__device__ int table[4096] = {21}; __device__ int twice() { return 2 * table[0]; }"
    main = """__device__ int twice(); __global__ void kernel(int *out) { *out = twice(); }
    int main() { int *out = mapped<int>(1); kernel<<<1, 1>>>(out); finish(); printf("%d", *out); }"""
    helper_object = hip_object(project, "helper", helper + "__global__ void own() {}", arch=AMD_GPUS)
    link_hip(project, "-shared", helper_object, "--export-device-code", output="libk.so")
    link_hip(project, hip_object(project, "main", main, arch=AMD_GPUS), "-L.", "-lk", "-Wl,-rpath,$ORIGIN")

    for name in ("libk.so", "app"):
        project.run("pylinkwrap", "shrink", name, "-o", "small")
        assert size_of(project, "small") < size_of(project, name)
        assert project.inspect("small")["offers"] == project.inspect(name)["offers"]
        (project / "small").replace(project / name)
    assert project.verdict("app") == "ok" and emulator.output(project) == "42"
    link_hip(project, "main.o", "-L.", "-lk")
    assert emulator.output(project) == "42"


def test_objects_and_archives(project, emulator):
    first, second, third = hip_objects(project)
    project.run("ld", "-r", second, third, "-o", "merged.o")
    project.archive("libk.a", project.compile("main", MAIN), "merged.o")

    shrink(project, first, "--offload-arch=gfx90a", output="small.o")
    shrink(project, "libk.a", output="small.a")
    assert size_of(project, "small.o") < 0.5 * size_of(project, first)
    assert size_of(project, "small.a") < 0.3 * size_of(project, "libk.a")
    project.run(CLANG, "small.o", "small.a", *HIP_RUNTIME, "-o", "app")
    assert emulator.output(project) == "321"


def test_nvcc_can_still_link_relocatable_objects(project, nvidia, toolkit):
    objects = nvcc_objects(project, toolkit, *gencode("sm_75", nvidia.arch), "-Xfatbin=-compress=false", mode="-dc")
    shrink(project, project.archive("libk.a", *objects), f"--offload-arch={nvidia.arch}", "--compress", output="s.a")
    assert listed_by_cuobjdump(project, "s.a") == [f"{nvidia.arch}.cubin"] * 3
    project.run(*toolkit.own_link(project.compile("main", MAIN), "s.a", f"-arch={nvidia.arch}", "-o", "app"))
    assert nvidia.output(project) == "321"


def test_unlinked_cubins_go_and_their_ptx_stays(project, nvidia, toolkit):
    objects = nvcc_objects(project, toolkit, f"-arch={nvidia.arch}", mode="-dc")
    project.run(*toolkit.own_link(project.compile("main", MAIN), *objects, f"-arch={nvidia.arch}", "-o", "app"))
    cubin, ptx = f"{nvidia.arch}.cubin", f"{nvidia.arch}.ptx"
    assert listed_by_cuobjdump(project, "app") == [cubin] * 4 + [ptx] * 3

    shrink(project, "app")
    assert listed_by_cuobjdump(project, "small") == [cubin] + [ptx] * 3
    assert project.verdict("--arch=sm_120", "small") == "ok" and nvidia.output(project, "./small") == "321"


@pytest.mark.parametrize(
    ("version", "options", "is_zstd"),
    [("13", (), True), ("13", ("--compress=lz4",), False), ("12", (), False), ("12", ("--compress=zstd",), True)],
)
def test_the_format_suits_the_drivers_that_can_run_the_code(project, nvidia, toolkit, version, options, is_zstd):
    if version == "12":
        toolkit = Toolkit(OTHER_TOOLKITS["12"], project / "toolkit")
    objects = nvcc_objects(project, toolkit, *gencode(nvidia.arch))
    project.run(*toolkit.own_link(project.compile("main", MAIN), *objects, *gencode(nvidia.arch), "-o", "app"))

    shrink(project, "app", *options)
    assert size_of(project, "small") < 0.6 * size_of(project, "app")
    assert (ZSTD_MAGIC in (project / "small").read_bytes()) == is_zstd
    assert project.run(CUDA / "bin/cuobjdump", "-symbols", "small").out.count("ENTRY") == 3
    assert nvidia.output(project, "./small") == "321"


def test_a_bundle_with_a_managed_variable_is_compressed_only_on_request(project):
    compiled = hip_object(project, "k", "__managed__ int shared;" + source_of("a"), OLD, rdc=False)
    assert "a bundle with a managed variable stays uncompressed" in warnings_of(project, compiled)
    assert (project / "small").read_bytes() == (project / compiled).read_bytes()
    shrink(project, compiled, "--compress=zstd")
    assert size_of(project, "small") < 0.5 * size_of(project, compiled)


@pytest.mark.parametrize("placement", ["-pie", "-no-pie"])
@pytest.mark.parametrize("use", ["code", "inner pointer"])
def test_a_fat_binary_that_host_code_reads_by_itself(project, emulator, placement, use):
    bundle = hip_object(project, "own", source_of("a"), OLD, "--offload-device-only", arch=AMD_GPUS, rdc=False)
    data = f'.section .hip_fatbin,"a"\n.p2align 12\n.globl own\n.hidden own\nown: .incbin "{bundle}"\n'
    reader = "char *volatile at = own + 8;" if use == "inner pointer" else "\n#define at own\n"
    source = f"extern char own[]; {reader} int a(void), b(void), c(void), printf(const char *, ...);"
    source += 'int main() { printf("%.4s %d", at, a() + b() + c()); }'
    inputs = project.write("main.c", source), *hip_objects(project), project.write("data.s", data)
    project.run(CLANG, placement, "-O1", "-Wl,-z,noexecstack", *inputs, *HIP_RUNTIME, "-o", "app")

    warning = warnings_of(project, "app", "--offload-arch=gfx90a")
    assert "has to keep its address" in warning
    assert emulator.output(project, "./small") == emulator.output(project)


def test_a_wheel(project, emulator):
    (project / "extra").mkdir()
    project.run("cc", "-shared", project.write("e.c", "int e;"), "-Wl,-soname,libe.so", "-o", "extra/libe.so")
    library = build_hip_library(project, "-Wl,--no-as-needed", "-Lextra", "-le")
    with WheelFile(project / WHEEL, "w") as wheel:
        wheel.writestr("pkg/__init__.py", "")
        wheel.write(project / library, "pkg/libk.so")
        wheel.writestr("kernels-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: kernels\nVersion: 1.0\n")
        tags = "Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: py3-none-linux_x86_64\n"
        wheel.writestr("kernels-1.0.dist-info/WHEEL", tags)

    (project / "out").mkdir()
    shrink(project, WHEEL, "--offload-arch=gfx90a", output="out")
    project.run("python", "-m", "wheel", "unpack", f"out/{WHEEL}")  # this checks the RECORD
    assert images_in(project, "kernels-1.0/pkg/libk.so") == ["gfx90a elf"] * 3
    with zipfile.ZipFile(project / WHEEL) as old, zipfile.ZipFile(project / "out" / WHEEL) as new:
        assert [(member.filename, member.external_attr) for member in new.infolist()] == [
            (member.filename, member.external_attr) for member in old.infolist()
        ]

    repair = "auditwheel", "repair", "--exclude=libamdhip64*", "--strip", "-w", "repaired", f"out/{WHEEL}"
    project.run(*repair, env={"LD_LIBRARY_PATH": str(project / "extra")})
    shutil.unpack_archive(next((project / "repaired").iterdir()), project / "site", "zip")
    main = project.compile("main", MAIN)
    project.run(CLANG, main, "-Lsite/pkg", "-lk", *HIP_RUNTIME, "-Wl,--disable-new-dtags,-rpath,site/pkg", "-o", "app")
    assert emulator.output(project) == "321"


def test_code_that_only_a_link_can_prune_is_named(project):
    project.link(project.main("a"), project.kernel("a", 5))
    assert "its device code for OpenMP or SYCL" in warnings_of(project, "app")
    assert project.output("small") == "5"


def test_a_refusal_leaves_every_file_as_it_was(project):
    library = build_hip_library(project)
    content = (project / library).read_bytes()
    project.write("small", "earlier")
    project.write("cut.so", content[: len(content) // 2])
    project.archive("thin.a", "a.o", mode="rcT")
    (project / "alias.so").symlink_to(library)
    os.mkfifo(project / "pipe")
    before = sorted(project.folder.iterdir())

    refusals = {
        (library, "-o", "alias.so"): "is the input",
        (library, "-o", "pipe"): "not a regular file",
        (library, "-o", "absent/small"): "cannot write absent/small",
        (library, "-o", "small", "--offload-arch=gfx942"): "has no code for gfx942",
        (library, "-o", "small", "--offload-arch=vega"): "name a GPU",
        (library, "-o", "small", "--compress=gzip"): "must be one of zstd, lz4",
        ("cut.so", "-o", "small"): "cut.so",
        ("thin.a", "-o", "small"): "thin archive",
        ("a.hip", "-o", "small"): "not an object",
    }
    for arguments, reason in refusals.items():
        message = project.fails("pylinkwrap", "shrink", *arguments)
        assert reason in message and len(message.splitlines()) == 1
    with pytest.raises(UsageError):
        pylinkwrap.shrink(project / library, project / library)
    assert sorted(project.folder.iterdir()) == before
    assert (project / "small").read_text() == "earlier" and (project / library).read_bytes() == content
