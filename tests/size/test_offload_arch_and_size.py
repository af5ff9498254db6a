"""--offload-arch, stripping, very large fat binaries, and `pylinkwrap size`."""

import json
import re
import struct

import pytest
from emulator_harness import HIP_RUNTIME, hip_object, link_hip
from gpu_harness import images
from harness import CUDA, LLVM
from nvidia_harness import gencode

import pylinkwrap

PROGRAM = """__global__ void kernel(int *out) { *out = 4; } int other();
int main() { int *out = mapped<int>(1); kernel<<<1, 1>>>(out); finish(); printf("%d", *out + other()); }"""
OTHER = """static __global__ void NAME_kernel(int *out) { *out = 30; }
int NAME() { int *out = mapped<int>(1); NAME_kernel<<<1, 1>>>(out); finish(); return *out; }"""


def archs(project, name="app"):
    return sorted(f"{image['arch']} {image['format']}" for image in project.inspect(name)["images"])


def test_only_the_listed_amd_gpus_are_shipped(project, emulator):
    three = "gfx90a,gfx1030,gfx1100"
    main = hip_object(project, "main", PROGRAM, arch=three)
    plain = hip_object(project, "other", OTHER.replace("NAME", "other"), arch=three, rdc=False)
    compressed = hip_object(project, "more", OTHER.replace("NAME", "more"), "--offload-compress", arch=three, rdc=False)
    project.run("ld", "-r", compressed, plain, "-o", "merged.o")
    narrow = hip_object(project, "narrow", OTHER.replace("NAME", "narrow"), arch="gfx1030", rdc=False)
    before = (project / project.archive("libk.a", "merged.o", narrow)).read_bytes()
    link_hip(project, main, "-L.", "-lk", "-Wl,--offload-arch=gfx90a,gfx1100")
    assert archs(project) == ["gfx1100 elf"] * 3 + ["gfx90a elf"] * 3
    assert emulator.output(project) == "34" and (project / "libk.a").read_bytes() == before
    said = project.run("pylinkwrap", main, "libk.a", *HIP_RUNTIME, "--offload-arch=gfx90a", "-u", "_Z6narrowv").err
    assert "warning: 1 fat binary in libk.a(narrow.o) never had code for gfx90a" in said
    assert "a.out has no code for gfx942" in project.fails("pylinkwrap", main, plain, "--offload-arch=gfx942")
    assert "name a GPU such as" in project.fails("pylinkwrap", main, plain, "-Wl,--offload-arch=vega")


def test_compatible_cubins_and_ptx_stay_and_stripping_reaches_the_images(project, nvidia, toolkit):
    more = *gencode("sm_75", nvidia.arch, "sm_120"), "-gencode=arch=compute_75,code=compute_75"
    main = toolkit.compile(project, "main", PROGRAM, *more, "-lineinfo")
    other = toolkit.compile(project, "other", OTHER.replace("NAME", "other"), *more, mode="-c")
    project.run(*toolkit.our_link(project, main, other, f"-Wl,--offload-arch={nvidia.arch}", "-s", "-o", "app"))
    assert archs(project) == sorted(["sm_75 ptx", f"{nvidia.arch} elf", f"{nvidia.arch} elf"])
    assert not any(
        b".debug_line" in names_of_sections(project, image) for image in images(project) if image[1:4] == b"ELF"
    )
    assert nvidia.output(project) == "34"
    assert "ENTRY" in project.run(CUDA / "bin/cuobjdump", "-symbols", "app").out


def names_of_sections(project, image):
    return project.run(LLVM / "llvm-readelf", "-S", project.write("image", image)).out.encode()


@pytest.mark.parametrize("option", ["-s", "-Wl,--strip-debug"])
def test_stripping_reaches_the_images_of_lld(project, emulator, option):
    main = hip_object(project, "main", PROGRAM + OTHER.replace("NAME", "other"), "-g")
    link_hip(project, main, option)
    project.link(project.main("a"), project.kernel("a", 5, "", "-g"), option, output="cpu")
    assert not any(b".debug_" in names_of_sections(project, images(project, name)[0]) for name in ("app", "cpu"))
    assert (emulator.output(project), project.output("cpu")) == ("34", "5")


@pytest.mark.parametrize("linker", ["bfd", "lld"])
def test_more_than_2_gib_of_fat_binaries(project, linker):
    """The padding is a hole in its file."""
    source = '.section .hip_fatbin,"a"\n.globl fat\nfat: .quad 7\n.section .note.GNU-stack,""'
    project.run("as", project.write("pad.s", source + "\n"), "-o", "pad.o")
    content, size = bytearray((project / "pad.o").read_bytes()), 2_200_000_000
    table, count = struct.unpack_from("<Q12xH", content, 40)
    for header in range(table, table + 64 * count, 64):
        if struct.unpack_from("<IQ", content, header + 4) == (1, 2):
            struct.pack_into("<QQ", content, header + 24, 4096, size)
    with open(project / project.write("pad.o", bytes(content)), "r+b") as file:
        file.truncate(4096 + size)
    main = "extern char fat[]; char *volatile far = fat; int near; static const volatile char constant[] = {0};"
    main += 'int main() { return far[2100000000] + near + *constant + *(volatile char *)""; }'
    project.run("gcc", f"-B{project.shims}", f"-fuse-ld={linker}", project.compile("m", main), "pad.o", "-o", "app")
    assert project.run("./app").err == ""
    (project / "app").unlink()


SIZED = """template <class T> __global__ void fill(T *out) { *out = 1; }
template __global__ void fill(int *); template __global__ void fill(double *);
static __global__ void hungry(int *out) { __shared__ volatile int tile[LDS]; volatile int stack[50];
  stack[*out] = tile[*out]; out[1] = stack[out[2]]; }
int main() { hungry<<<1, 1>>>(0); }"""


def size(project, *arguments, env=None):
    return project.attempt("pylinkwrap", "size", *arguments, env=env)


def test_sizes_and_what_has_grown_between_builds(project):
    link_hip(project, hip_object(project, "one", SIZED, "-DLDS=100", "-g", arch="gfx90a,gfx1030"), "--compress")
    saved = project.write("old.json", size(project, "--json", "app").out.encode("utf-16"))
    (gpu,) = [gpu for gpu in pylinkwrap.size(project / "app").gpus if gpu.gpu == "gfx90a"]
    assert gpu.stored_bytes == gpu.code_bytes + gpu.debug_bytes + gpu.other_bytes - gpu.compression_saves_bytes
    assert min(gpu.code_bytes, gpu.debug_bytes, gpu.compression_saves_bytes) > 0
    (hungry,) = [kernel for kernel in gpu.kernels if kernel.name == "hungry(int*)"]
    assert (hungry.shared_bytes, hungry.spills, hungry.stack_bytes >= 200) == (400, 0, True)
    assert "fill, 2 instances" in size(project, "app").out
    assert size(project, "--baseline", saved, "--max-growth=0", "app") == (0, "nothing has changed\n", "")
    link_hip(
        project, hip_object(project, "two", SIZED, "-DLDS=110", "-g", arch="gfx90a,gfx1030"), "--compress", output="new"
    )
    grown = size(project, "--baseline=app", "--max-growth=9", "new")
    assert grown.status == 1 and re.search(
        r"gfx90a +hungry\(int\*\) +shared +400 B +440 B +\+10.0% too much", grown.out
    )
    assert "fill" not in grown.out and size(project, "--baseline", saved, "--max-growth=10", "new").status == 0


def test_nvidias_figures_are_those_of_cuobjdump(project, toolkit):
    name = toolkit.compile(project, "k", SIZED, "-DLDS=100", *gencode("sm_80"), "-Xfatbin=-compress-all", mode="-c")
    (gpu,) = json.loads(size(project, "--json", name).out)["gpus"]
    listed = re.findall(
        r"REG:(\d+) STACK:(\d+) SHARED:(\d+)", project.run(CUDA / "bin/cuobjdump", "-res-usage", name).out
    )
    ours = [(str(each["registers"]), str(each["stack_bytes"]), str(each["shared_bytes"])) for each in gpu["kernels"]]
    assert sorted(ours) == sorted(listed) and len(ours) == 3


def test_tables_fit_the_terminal_and_names_stay_text(project):
    name = "[bold red]" + "long" * 100
    source = f'__global__ void kernel() asm("{name}"); __global__ void kernel() {{}} int main() {{}}'
    hip_object(project, "k", source)
    for command in ("size", "inspect"):
        shown = project.run("pylinkwrap", command, "k.o", env={"COLUMNS": "70"}).out
        assert max(map(len, shown.splitlines())) <= 70 and "[bold red]" in shown
        assert max(map(len, project.run("pylinkwrap", command, "k.o").out.splitlines())) <= 120
        assert name in project.run("pylinkwrap", command, "k.o", env={"COLUMNS": "9999"}).out


def test_instances_with_long_names_and_lambdas_can_be_told_apart(project):
    source = """template <class A, class B> struct both {};
    template <int N> struct deep { using type = both<typename deep<N - 1>::type, typename deep<N - 1>::type>; };
    template <> struct deep<0> { using type = int; };
    template <class Long, class T> __global__ void generic() {}
    template <class F> __global__ void each(F f) {}
    void update(int) { each<<<1, 1>>>([] __device__(int) {}); }
    int main() { generic<deep<8>::type, float><<<1, 1>>>(); generic<deep<8>::type, double><<<1, 1>>>(); }"""
    hip_object(project, "k", source, rdc=False)
    for command in ("size", "inspect"):
        shown = project.run("pylinkwrap", command, "k.o").out
        assert max(map(len, shown.splitlines())) <= 120 and "each<{lambda in update}>" in shown
        assert re.search(r"generic<.*float>", shown) and re.search(r"generic<.*double>", shown)


def test_a_damaged_file_gets_one_error(project):
    whole = (project / hip_object(project, "k", "__global__ void kernel() {}", rdc=False)).read_bytes()
    project.write("bad.o", whole.replace(b"__CLANG_OFFLOAD_BUNDLE__\2", b"__CLANG_OFFLOAD_BUNDLE__\xff"))
    for arguments in (["bad.o"], ["absent"], ["--baseline", project.write("old.json", "{}"), "k.o"]):
        assert len(project.fails("pylinkwrap", "size", *arguments).splitlines()) == 1


def test_nothing_is_passed_over_in_silence(project):
    code = hip_object(project, "k", SIZED, "-DLDS=9000")
    assert "names no file" in project.fails("pylinkwrap", "size", "--baseline", "", "--max-growth", "0", code)
    link_hip(project, code)
    assert " 35.2 KiB" in size(project, "app", env={"COLUMNS": "80"}).out
    project.archive("thin.a", code, mode="rcT")
    (project / code).unlink()
    assert "its member k.o is missing" in project.fails("pylinkwrap", "size", "thin.a")


def test_kernels_that_several_objects_repeat(project):
    source = "template <int N> __global__ void fill(int *out) { *out = N; } void %s() { fill<1><<<1, 1>>>(0); }"
    objects = [hip_object(project, name, source % name, "--no-offload-new-driver", rdc=False) for name in "abc"]
    link_hip(project, *objects, "-shared", output="libk.so")
    ((kernel,),) = [gpu.kernels for gpu in pylinkwrap.size(project / "libk.so").gpus]
    assert kernel.copies == 3 and kernel.repeated_bytes == kernel.code_bytes * 2 // 3
    assert "COPIES" in size(project, "libk.so").out


CALLS = """__device__ __attribute__((noinline)) int callee(int *in) { return in[*in] * 3; }
__global__ void calling(int *out) { *out = callee(out); }
__global__ void leaf(int *out) { *out = 1; }
int main() { calling<<<1, 1>>>(0); leaf<<<1, 1>>>(0); }"""


@pytest.mark.parametrize("vendor", ["amd", "nvidia"])
def test_figures_that_leave_out_callees_are_marked(project, toolkit, vendor):
    if vendor == "amd":
        link_hip(project, hip_object(project, "k", CALLS))
    else:
        project.run(*toolkit.our_link(project, toolkit.compile(project, "k", CALLS, *gencode("sm_80")), "-o", "app"))
    gpu = next(gpu for gpu in pylinkwrap.size(project / "app").gpus if gpu.kernels)
    assert {kernel.name: kernel.omits_callees for kernel in gpu.kernels} == {"calling(int*)": True, "leaf(int*)": False}
    assert re.search(r"calling\(int\*\) +\d+ B\+", size(project, "app").out)
