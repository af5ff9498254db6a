"""`verify` finds the faults that only nvcc's programs can have."""

import pytest
from harness import CUDA
from nvidia_harness import OTHER_TOOLKITS, Toolkit

pytestmark = pytest.mark.nvidia

KERNELS = """
extern "C" __global__ void by_gcc(int *out) { *out = 1; }
__global__ void never_used() {}
__global__ void own(int *out) { *out = 3; }
void start() { own<<<1, 1>>>(0); }
"""
LAUNCH_FROM_GCC = """
extern "C" void by_gcc(int *);
int main() {
  int *out = mapped<int>(1);
  void *arguments[] = {&out};
  return cudaLaunchKernel((void *)by_gcc, dim3(1), dim3(1), arguments, 0, 0) != 0;
}
"""
VISIBLE = "--device-entity-has-hidden-visibility=false"


@pytest.fixture(scope="module")
def toolkit(tmp_path_factory):
    return Toolkit(CUDA, tmp_path_factory.mktemp("toolkit"))


def runtime(toolkit):
    return f"-L{toolkit.libraries}", "-lcudart", f"-Wl,-rpath,{toolkit.libraries}:$ORIGIN"


@pytest.mark.parametrize("placement", ["-pie", "-no-pie", "library"])
def test_a_kernel_that_nvlink_has_removed(project, nvidia, toolkit, placement):
    kernels = toolkit.compile(project, "k", KERNELS, f"-arch={nvidia.arch}", VISIBLE)
    project.run(toolkit.nvcc, f"-arch={nvidia.arch}", "-Xcompiler=-fPIC", "-dlink", kernels, "-o", "linked.o")
    inputs = [kernels, "linked.o", placement]
    if placement == "library":
        project.run("g++", "-shared", kernels, "linked.o", *runtime(toolkit), "-o", "libk.so")
        inputs = ["-L.", "-Wl,--no-as-needed", "-lk"]

    project.run("g++", project.write("idle.cc", "int main() {}"), *inputs, *runtime(toolkit), "-o", "app")
    assert project.verdict("app") == "ok"
    project.run(
        "g++", toolkit.compile_for_the_host(project, "m", LAUNCH_FROM_GCC), *inputs, *runtime(toolkit), "-o", "app"
    )
    status, report, _ = project.attempt("pylinkwrap", "verify", "app")
    assert status == 1 and "nvlink has removed the kernel by_gcc" in report and "never_used" not in report
    assert nvidia.attempt(project).status != 0

    if placement != "library":
        project.run("strip", "app")
        assert project.verdict("app") == "ok, but not fully checked"


@pytest.mark.parametrize("linkage", ["", 'extern "C"'])
def test_a_static_and_a_shared_runtime(project, nvidia, toolkit, linkage):
    flags = f"-arch={nvidia.arch}", VISIBLE
    library = toolkit.compile(project, "l", f"{linkage} __global__ void k(int *p) {{ *p = 3; }}", *flags, mode="-c")
    source = f"{linkage} __global__ void k(int *); int main() {{ k<<<1, 1>>>(mapped<int>(1)); finish(); }}"
    main = toolkit.compile(project, "m", source, *flags, mode="-c")
    project.run("g++", "-shared", library, *runtime(toolkit), "-o", "libl.so")

    line = "g++", f"-B{project.shims}", main, "-L.", "-ll", f"-L{toolkit.libraries}", "-Wl,-rpath,$ORIGIN", "-o", "app"
    assert project.run(*line, *runtime(toolkit)).err == "" and project.verdict("app") == "ok"
    assert nvidia.attempt(project).status == 0

    problem = "app has a static CUDA runtime of its own, and launches the kernel k"
    assert problem in project.run(*line, "-lcudart_static").err
    assert problem in project.attempt("pylinkwrap", "verify", "app").out and project.verdict("app") == "failed"


@pytest.mark.parametrize("version", ["13.0", "12"])
@pytest.mark.parametrize("level", ["-O0", "-O2"])
def test_nvccs_variables(project, tmp_path_factory, level, version):
    toolkit = Toolkit({"13.0": CUDA, **OTHER_TOOLKITS}[version], tmp_path_factory.mktemp("toolkit"))
    source = """
        __device__ int counts[3];
        static __constant__ double scale;
        namespace deep { __device__ char text[70000]; }
        __global__ void k() { counts[0] = scale + deep::text[1]; }
        int main() { k<<<1, 1>>>(); }
    """
    compiled = toolkit.compile(project, "m", source, "-arch=sm_80", level, mode="-c")
    assert project.run(*toolkit.our_link(project, compiled, *runtime(toolkit), "-o", "app")).err == ""
    for file in ("app", compiled):
        report = project.run("pylinkwrap", "verify", "--strict", file).out
        assert "1 registered kernel, 3 registered variables" in report


def test_a_variable_that_is_larger_on_the_host(project, toolkit):
    source = """
    #ifdef __CUDA_ARCH__
    __device__ int table[2];
    #else
    __device__ int table[4];
    #endif
    __global__ void k(int *out) { *out = table[1]; }
    int main() { k<<<1, 1>>>(0); }
    """
    project.run("g++", toolkit.compile(project, "k", source, "-arch=sm_80", mode="-c"), *runtime(toolkit), "-o", "app")
    assert "16 bytes on the host and 8 in the image" in project.attempt("pylinkwrap", "verify", "app").out
    project.run("strip", "app")
    assert project.verdict("app") == "ok, but not fully checked"
