"""LLVM 20, 21 and 23, from conda-forge. Of 23 there is only the compiler."""

import os

import pytest
from emulator_harness import HIP_FLAGS, HIP_RUNTIME
from harness import LLVM, OFFLOAD, ROCM, UNPACKED, kernel_source, need

LIBRARY = "__device__ int bias = 2; __device__ int square(int value) { return value * value + bias; }"
PROGRAM = """
extern __device__ int square(int);
__global__ void compute(int *out) { *out = square(7); }
int main() {
  int *on_gpu, out;
  check(hipMalloc((void **)&on_gpu, sizeof out));
  compute<<<1, 1>>>(on_gpu);
  finish();
  check(hipMemcpy(&out, on_gpu, sizeof out, hipMemcpyDeviceToHost));
  printf("%d", out);
}
"""


def clang_of(project, version):
    clang = UNPACKED / f"llvm-{version}/bin/clang"
    need(clang, ROCM)
    project.env["PATH"] += f"{os.pathsep}{LLVM}"  # for 23, which borrows the packager
    return clang


def compile_hip(project, clang, *flags):
    flags = (*HIP_FLAGS, "-fgpu-rdc", "--offload-arch=gfx90a", "-O2", *flags)
    sources = {"program": PROGRAM, "library": LIBRARY}
    return [project.compile(name, source, *flags, suffix=".hip", clang=clang) for name, source in sources.items()]


@pytest.mark.parametrize(
    ("version", "flags"),
    [
        (20, ()),
        (21, ()),
        (23, ("-fno-offload-lto",)),
        (20, ("--no-offload-new-driver",)),
        (21, ("--no-offload-new-driver",)),
    ],
)
def test_hip_runs(project, emulator, version, flags):
    objects = compile_hip(project, clang_of(project, version), *flags)
    assert not project.run("pylinkwrap", *objects, *HIP_RUNTIME, "-o", "app").err
    assert emulator.output(project) == "51"


@pytest.mark.parametrize("version", [20, 21])
def test_the_lld_of_the_clang_that_links_is_used(project, emulator, version):
    clang = clang_of(project, version)
    line = (
        clang,
        "--no-default-config",
        "--sysroot=/",
        f"-B{project.shims}",
        *compile_hip(project, clang),
        *HIP_RUNTIME,
    )
    said = project.run(*line, "-Wl,--explain", "-o", "app").err
    assert f"llvm-{version}/bin/ld.lld): the objects are from LLVM {version}, and its clang runs this link" in said
    assert emulator.output(project) == "51"


def test_the_conda_prefix_that_made_the_objects_is_found(project):
    objects = compile_hip(project, clang_of(project, 21))
    said = project.run(
        "pylinkwrap", "-shared", *objects, "--explain", env={"CONDA_PREFIX": str(UNPACKED / "llvm-21")}
    ).err
    assert "llvm-21/bin/ld.lld): the objects are from LLVM 21" in said


def test_a_clang_without_an_lld_that_is_first_on_path_is_passed_over(project):
    path = f"{clang_of(project, 23).parent}{os.pathsep}{project.env['PATH']}"
    assert "toolchain llvm-22" in project.run("pylinkwrap", "doctor", env={"PATH": path}).out


def test_openmp_from_llvm_21_runs_on_the_runtime_of_22(project):
    a = project.compile("a", kernel_source("a", 7), *OFFLOAD, clang=clang_of(project, 21))
    project.run("pylinkwrap", project.main("a"), a, "-o", "app")
    assert project.output() == "7"


def test_llvm_23_is_too_new_for_our_lld_and_our_libomptarget(project):
    clang = clang_of(project, 23)
    message = project.fails("pylinkwrap", "-shared", *compile_hip(project, clang))
    assert "the objects are from LLVM 23, and the linker is from LLVM 22" in message
    a = project.compile("a", kernel_source("a", 7), *OFFLOAD, clang=clang)
    assert "a.o is from LLVM 23, and libomptarget.so.22.1" in project.fails("pylinkwrap", project.main("a"), a)
    project.run("pylinkwrap", "main.o", a, "--missing-kernels=warn", "-o", "app")
    assert "is from LLVM 23, and libomptarget.so.22.1" in project.attempt("pylinkwrap", "verify", "app").out


def test_the_options_that_clang_23_gives_its_wrapper(project, emulator):
    """Without -fgpu-rdc, every compile runs the wrapper."""
    flags = (
        *HIP_FLAGS,
        "--offload-arch=gfx90a",
        "-O2",
        "-fno-offload-lto",
        "-no-canonical-prefixes",
        f"-B{project.shims}",
    )
    program = project.compile("all", LIBRARY + PROGRAM, *flags, suffix=".hip", clang=clang_of(project, 23))
    project.run("pylinkwrap", program, *HIP_RUNTIME, "-o", "app")
    assert emulator.output(project) == "51"


@pytest.mark.parametrize("flags", [(), ("-fno-ident",)])
def test_the_tools_follow_the_newest_object_wherever_it_is(project, emulator, flags):
    common = (*HIP_FLAGS, "--no-offload-new-driver", "-fgpu-rdc", "--offload-arch=gfx90a", "-mcode-object-version=5")
    old_library = project.compile("old", "__device__ void other() {}", *common, suffix=".hip", clang="clang-19")
    program = project.compile("program", PROGRAM, *common, suffix=".hip", clang="clang-19")
    new_library = project.compile("new", LIBRARY, *common, *flags, suffix=".hip")
    copies = [project.write(f"old{number}.o", (project / old_library).read_bytes()) for number in range(8)]
    for newest in (new_library, project.archive("libnew.a", new_library)):
        line = program, newest, *copies, "-Wl,--allow-multiple-definition"
        assert not project.run("pylinkwrap", *line, *HIP_RUNTIME, "-o", "app").err
        assert emulator.output(project) == "51"
