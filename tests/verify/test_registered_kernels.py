"""Kernels that host code registers by calls of its own are checked by the link and by `verify`."""

import pytest
from emulator_harness import HIP_RUNTIME, hip_object
from harness import CLANGXX, CUDA, CUDA_LIBRARIES, LINKERS, need

OLD = "--no-offload-new-driver"
PROGRAM = """
template <class T> static __global__ void fill(T *out) { *out = 5; }
int main(int count, char **) {
  int *out = mapped<int>(1);
  fill<<<1, 1>>>(out);
#if LACKING
  if (count > 1) fill<<<1, 1>>>((float *)out);
#endif
  finish();
  printf("%d", *out);
}
"""
ON_THE_HOST = "-DLACKING=!__HIP_DEVICE_COMPILE__"
MISSING = "kernel void fill<float>(float*)"


def link(project, *arguments, output="app"):
    return project.run(CLANGXX, f"-B{project.shims}", *arguments, *HIP_RUNTIME, "-o", output).err


def host_names(project, file="app"):
    return [kernel["host_name"] for image in project.inspect(file)["images"] for kernel in image["kernels"]]


@pytest.mark.parametrize("rdc", [True, False])
@pytest.mark.parametrize(
    "flags",
    ["-O0", "-O2", "-Oz -fno-plt", "-O1 -fno-pic", "-Xarch_host -fcf-protection", "-Xarch_host -fsanitize=address"],
)
def test_a_missing_static_kernel(project, flags, rdc):
    more = ["-no-pie"] * ("no-pic" in flags) + ["-fsanitize=address"] * ("sanitize" in flags)
    assert link(project, hip_object(project, "m", PROGRAM, OLD, *flags.split(), rdc=rdc), *more) == ""
    assert project.verdict("app") == project.verdict("m.o") == "ok"
    assert [name[:11] for name in host_names(project) + host_names(project, "m.o")] == ["_ZL4fillIiE"] * 2
    said = link(project, hip_object(project, "m", PROGRAM, OLD, ON_THE_HOST, *flags.split(), rdc=rdc), *more, "-s")
    assert "warning: m.o: kernel" in said and "fill<float>" in said and "missing" in said
    for file in ("app", "m.o"):
        status, verdict, _ = project.attempt("pylinkwrap", "verify", file)
        assert status == 1 and "fill<float>" in verdict and "fill<int>" not in verdict


@pytest.mark.parametrize("linker", LINKERS)
def test_such_a_program_links_and_works(project, emulator, linker):
    line = f"-fuse-ld={linker}", hip_object(project, "m", PROGRAM, OLD, ON_THE_HOST, rdc=False), "-Wl,-z,now"
    assert MISSING in link(project, *line) and emulator.output(project) == "5"
    assert link(project, *line, "-Wl,--missing-kernels=ignore") == ""
    assert MISSING in project.fails("pylinkwrap", *line[1:], *HIP_RUNTIME, "--missing-kernels=error")


def test_hip_link_only_warns_of_a_kernel_that_is_not_static_too(project, emulator):
    compiled = hip_object(project, "m", PROGRAM.replace("static ", ""), OLD, ON_THE_HOST)
    said = link(project, "-fgpu-rdc", "--hip-link", "-no-hip-rt", "--offload-arch=gfx90a", compiled)
    assert said.count("warning") == 1 and "fill<float>" in said and emulator.output(project) == "5"


@pytest.mark.parametrize("level", ["-O0", "-O2"])
@pytest.mark.parametrize("linker", LINKERS)
def test_another_objects_kernel_of_that_name_does_not_count(project, linker, level):
    other = hip_object(project, "other", PROGRAM.replace("main", "other"), OLD, "-DLACKING=1", level, rdc=False)
    relocatable = [hip_object(project, name, f"__global__ void {name}() {{}}", OLD) for name in "ab"]
    main = hip_object(project, "m", PROGRAM, OLD, ON_THE_HOST, level, rdc=False)
    said = link(project, f"-fuse-ld={linker}", other, *relocatable, main)
    assert said.count("warning") == 1 and MISSING in said


def test_only_the_first_registration_of_a_template_counts(project, emulator):
    def compiled(name, *flags, **options):
        source = PROGRAM.replace("static ", "").replace("main", name if name == "main" else f"use_{name}")
        return hip_object(project, name, source, OLD, *flags, rdc=False, **options)

    whole, lacking = compiled("main", "-DLACKING=1"), compiled("lacking", ON_THE_HOST)
    assert link(project, whole, lacking) == "" and project.verdict("app") == "ok"
    assert MISSING in link(project, lacking, whole)
    assert "registers it without code for gfx90a" in link(project, compiled("other", arch="gfx1100"), whole)
    assert emulator.attempt(project).status != 0


def test_host_code_that_we_cannot_read(project):
    link(project, hip_object(project, "m", PROGRAM, OLD, "-Xarch_host", "-mcmodel=large", rdc=False))
    assert "not checked: the registered kernels" in project.run("pylinkwrap", "verify", "app").out


def test_a_kernel_that_one_gpu_lacks(project):
    compiled = hip_object(project, "m", PROGRAM, OLD, "-DLACKING=!__gfx942__", arch="gfx90a,gfx942", rdc=False)
    assert "is missing from the image for amdgcn-amd-amdhsa gfx942" in link(project, compiled)


@pytest.mark.parametrize("flags", [(), (OLD,), (OLD, "-fno-gpu-rdc")])
@pytest.mark.parametrize("linker", ["bfd", "mold"])
def test_a_handle_that_two_libraries_export(project, emulator, flags, linker):
    def library(name, arch, *options):
        source = PROGRAM.replace("static ", "").replace("int main", f"void {name}")
        link(
            project,
            "-shared",
            f"-fuse-ld={linker}",
            hip_object(project, name, source, *flags, arch=arch),
            *options,
            output=f"lib{name}.so",
        )

    main = project.compile("m", "void b(int, char **); int main() { b(1, 0); }", suffix=".cc")
    line = main, "-L.", "-Wl,--no-as-needed", "-la", "-lb"
    library("a", "gfx1100")
    library("b", "gfx90a")
    problem = "both export the kernel void fill<int>(int*) (_Z4fillIiEvPT_), for different GPUs: gfx1100 and gfx90a"
    assert problem in link(project, *line) and problem in project.attempt("pylinkwrap", "verify", "app").out
    library("b", "gfx90a", "-Wl,-Bsymbolic")
    assert link(project, *line) == "" and emulator.output(project) == "5"
    library("b", "gfx1100")
    assert link(project, *line) == ""


def test_a_c_kernel_that_two_libraries_export(project):
    for name, arch in (("a", "gfx1100"), ("b", "gfx90a")):
        compiled = hip_object(project, name, 'extern "C" __global__ void put() {}', OLD, arch=arch, rdc=False)
        link(project, "-shared", compiled, output=f"lib{name}.so")
    line = project.compile("m", "int main() {}"), "-L.", "-Wl,--no-as-needed", "-la", "-lb"
    assert "both export the kernel put," in link(project, *line)


FOR_NVCC = """
template <class T> __global__ void fill(T *out) { *out = 1; }
__global__ void never_launched() {}
int main() {
  fill<<<1, 1>>>((int *)0);
#if defined LACKING && !defined __CUDA_ARCH__
  fill<<<1, 1>>>((float *)0);
#endif
}
"""


def nvcc(project, *arguments):
    need(CUDA / "bin/nvcc")
    line = CUDA / "bin/nvcc", "-arch=sm_80", f"-L{CUDA_LIBRARIES}", f"-Xcompiler=-B{project.shims}"
    return *line, project.write("m.cu", FOR_NVCC), *arguments, "-o", "app"


@pytest.mark.parametrize("flags", [(), ("-O2",), ("-rdc=true",)])
def test_nvcc(project, flags):
    assert project.run(*nvcc(project, *flags)).err == ""
    assert project.verdict("app") == "ok" and "_Z4fillIiEvPT_" in host_names(project)
    said = project.run(*nvcc(project, *flags, "-DLACKING")).err
    # Where nvcc has inlined the kernel's stub, only the machine code shows the null launch.
    assert said == "" if "-O2" in flags else ("fill<float>" in said and "is missing" in said)
    status, verdict, _ = project.attempt("pylinkwrap", "verify", "app")
    assert "is missing" in verdict and status == (0 if "-O2" in flags else 1)  # without a stub we cannot be sure


def test_verify_says_what_it_did_not_check(project):
    project.run(*nvcc(project, "-Xlinker", "-s"))
    assert (
        "not checked: the registered kernels: it has a static runtime" in project.run("pylinkwrap", "verify", "app").out
    )


def test_where_nvcc_drives_the_link_an_option_that_cannot_work_is_an_error(project):
    library = "-rdc=true", "-shared", "-Xcompiler=-fPIC", "-Xlinker"
    assert "cannot work here" in project.fails(*nvcc(project, *library, "--device-lto=incremental"))
    assert "-cudart=shared" in project.fails(*nvcc(project, *library, "--export-device-code"))
