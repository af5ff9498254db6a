"""nvcc's objects under a host compiler. test_nvcc_device_link.py runs their kernels."""

import pytest
from gpu_harness import cuda, recorder
from harness import CUDA, CUDA_LIBRARIES, need

pytestmark = pytest.mark.any_llvm


ARCHS = ("-gencode=arch=compute_80,code=sm_80", "-gencode=arch=compute_90,code=sm_90")
SOURCES = {
    "kernel": "extern __device__ int helper(int); __device__ int g; __global__ void k(int *p) { *p = helper(g); }\n"
    'extern "C" void go(int now) { if (now) k<<<1, 1>>>(0); }',
    "helper": "__device__ int helper(int x) { return x + 1; }",
    "unused": "extern __device__ int nowhere(); __global__ void unused(int *p) { *p = nowhere(); }",
    "parent": '__global__ void child() {} __global__ void parent() { child<<<1, 1>>>(); } extern "C" void go(int) {}',
}
NOT_RECORDED = "".join(f"void __cuda{name}() {{}}" for name in ("GetKernel", "LaunchKernel", "PushCallConfiguration"))


@pytest.fixture(scope="module")
def built(shared_project):
    need(CUDA / "bin/nvcc")
    for name, source in SOURCES.items():
        shared_project.run(
            CUDA / "bin/nvcc", *ARCHS, "-dc", "-Xcompiler=-fPIC", shared_project.write(f"{name}.cu", source)
        )
    shared_project.archive("libk.a", "unused.o", "kernel.o", "helper.o")
    shared_project.compile("main", "void go(int); int main(void) { go(0); }")
    return shared_project.folder


def gxx(project, *arguments):
    return project.run("g++", f"-B{project.shims}", f"-Wl,--cuda-path={CUDA}", *arguments)


def machine_code(project, name):
    """The bytes of each function in each cubin."""
    listing = project.run(CUDA / "bin/cuobjdump", "--dump-elf", name).out
    return [part.partition("\n\n")[0] for part in listing.split("\n.text.")[1:]]


def test_the_missing_device_link_is_done_as_nvcc_does_it(project, built):
    runtime = (project.compile("more", NOT_RECORDED), *recorder(project))
    project.run(
        CUDA / "bin/nvcc",
        *ARCHS,
        "-dlink",
        built / "kernel.o",
        built / "helper.o",
        f"-L{CUDA_LIBRARIES}",
        "-o",
        "dlink.o",
    )
    assert not gxx(project, built / "main.o", built / "libk.a", *runtime, "-o", "app").err
    said = gxx(
        project, built / "main.o", "dlink.o", built / "libk.a", *runtime, "-o", "theirs", "-Wl,--wrapper-verbose"
    ).err
    assert "-dlink" not in said
    assert machine_code(project, "app") == machine_code(project, "theirs") != []
    assert project.output("app") == project.output("theirs") and "cuda function _Z1kPi" in project.output("app")
    project.run("pylinkwrap", "verify", "--arch=sm_80", "--arch=sm_90", "app")


def test_a_relink_takes_it_from_the_cache_and_the_runtime_is_added(project, built):
    for expected in ("linked by nvcc", "cache hit"):
        line = (
            "g++",
            f"-B{project.shims}",
            f"-Wl,--cuda-path={CUDA},--explain",
            built / "main.o",
            built / "libk.a",
            "-o",
            "app",
        )
        assert (
            f"sm_80, sm_90: {expected}" in project.run(*line, env={"PYLINKWRAP_CACHE_DIR": str(project / "cache")}).err
        )
    project.run("./app")


def test_a_shared_library_with_the_device_runtime(project, built):
    gxx(project, "-shared", built / "parent.o", "-Wl,--no-undefined", "-o", "libk.so")
    project.run("pylinkwrap", "verify", "--arch=sm_80", "libk.so")
    project.run("g++", "-shared", built / "parent.o", "-o", "plain.so")
    assert "was never linked" in project.attempt("pylinkwrap", "verify", "plain.so").out


def test_a_clang_kernel_calls_an_nvcc_function(project, built):
    caller = cuda(
        project, "caller", "__device__ int helper(int); __global__ void c(int *p) { *p = helper(*p); }", arch="sm_86"
    )
    gxx(project, "-shared", caller, built / "libk.a", "-o", "libk.so")
    project.run("pylinkwrap", "verify", "--arch=sm_86", "libk.so")


def test_a_portable_clang_kernel_gets_no_code_for_a_specific_architecture(project):
    project.run(CUDA / "bin/nvcc", "-arch=sm_90a", "-dc", "-Xcompiler=-fPIC", project.write("h.cu", SOURCES["helper"]))
    source = "__device__ int helper(int); __global__ void c(int *p) { *p = helper(*p); }"
    line = "pylinkwrap", f"--cuda-path={CUDA}", "-shared", cuda(project, "caller", source, arch="sm_90"), "h.o"
    assert "calls its code, which is only for sm_90a" in project.fails(*line)


def test_a_clang_kernel_finds_the_device_runtime_on_the_host_line(project):
    source = """extern "C" __device__ int cudaMalloc(void **, unsigned long);
    __global__ void k(void **p) { cudaMalloc(p, 8); }"""
    gxx(project, "-shared", cuda(project, "caller", source), f"-L{CUDA_LIBRARIES}", "-lcudadevrt", "-o", "libk.so")
    project.run("pylinkwrap", "verify", "--arch=sm_80", "libk.so")


def test_libdevice_is_read(project):
    source = 'extern "C" __device__ float __nv_sinf(float); __global__ void k(float *p) { *p = __nv_sinf(*p); }'
    caller = cuda(project, "caller", source, "-foffload-lto", "--cuda-feature=+ptx80")
    gxx(project, "-shared", caller, f"-Wl,--device-linker={CUDA}/nvvm/libdevice/libdevice.10.bc", "-o", "libk.so")
    project.run("pylinkwrap", "verify", "--arch=sm_80", "libk.so")


def test_inspect_lists_the_kernels_of_objects_and_bare_cubins(project, built):
    images = project.inspect(built / "kernel.o")["images"]
    assert [(image["arch"], image["kernels"][0]["demangled"]) for image in images] == [
        ("sm_80", "k(int*)"),
        ("sm_90", "k(int*)"),
    ]
    cubin = project.run("pylinkwrap", "extract", built / "kernel.o", "-o", "out").out.split()[0]
    assert project.inspect(cubin)["images"][0]["arch"] == "sm_80"


def test_an_ordinary_object_gets_the_runtime(project, built):
    source = project.write("whole.cu", '__global__ void k() {} extern "C" void go(int now) { if (now) k<<<1, 1>>>(); }')
    project.run(CUDA / "bin/nvcc", "-arch=sm_80", "-c", source)
    gxx(project, built / "main.o", "whole.o", "-o", "app")
    project.run("./app")


def kernels_in(project, name):
    return {kernel["device_name"] for image in project.inspect(name)["images"] for kernel in image["kernels"]}


def test_a_kernel_that_only_another_compilers_object_launches_stays(project):
    source = 'extern "C" __global__ void by_gcc() {} extern "C" __global__ void own() {} void go() { own<<<1, 1>>>(); }'
    project.run(CUDA / "bin/nvcc", "-arch=sm_80", "-dc", project.write("k.cu", source))
    gxx(project, project.compile("main", "void by_gcc(void); int main(void) { return !by_gcc; }"), "k.o", "-o", "app")
    assert kernels_in(project, "app") == {"by_gcc", "own"}


def test_an_undefined_function_matters_only_in_a_kernel_that_is_launched(project, built):
    gxx(project, "-shared", *(built / f"{name}.o" for name in ("unused", "kernel", "helper")), "-o", "libk.so")
    assert kernels_in(project, "libk.so") & {"_Z1kPi", "_Z6unusedPi"} == {"_Z1kPi"}
    launcher = project.compile("launcher", "void unused(int *); auto kept = unused;", suffix=".cc")
    line = "pylinkwrap", f"--cuda-path={CUDA}", "-shared", "--no-undefined", launcher, built / "unused.o"
    assert "nowhere" in project.fails(*line, built / "kernel.o", built / "helper.o")


def test_a_clang_kernel_gets_no_copy_of_nvccs_variable(project):
    source = "__device__ int g; __device__ int next() { return ++g; } __device__ int pure() { return 1; }"
    project.run(CUDA / "bin/nvcc", "-arch=sm_80", "-dc", "-Xcompiler=-fPIC", project.write("n.cu", source))
    line = "pylinkwrap", f"--cuda-path={CUDA}", "-shared", "caller.o", "n.o"
    cuda(project, "caller", "__device__ int pure(); __global__ void c(int *p) { *p = pure(); }")
    project.run(*line)
    cuda(project, "caller", "__device__ int next(); __global__ void c(int *p) { *p = next(); }")
    assert "n.o: a kernel from clang reaches its variable g" in project.fails(*line)


def test_explain_knows_that_the_host_extracted_a_member_with_finished_code(project):
    project.write("whole.cu", "__global__ void whole(int *p) { *p = 1; } void run() { whole<<<1, 1>>>(0); }")
    project.run(CUDA / "bin/nvcc", "-c", "-arch=sm_80", "whole.cu")
    project.archive("libwhole.a", "whole.o")
    main = project.compile("main", "void run(); int main() { run(); }", suffix=".cc")
    said = gxx(project, main, "libwhole.a", "-Wl,--explain", "-o", "app").err
    assert "libwhole.a(whole.o) was extracted" in said
    assert "was not extracted" not in said
