"""Plain device code: its libraries, the vendors' math, and its runtime."""

import pytest
from emulator_harness import DEVICE_LIBRARIES, HIP_RUNTIME, hip_object, link_hip
from gpu_harness import AMDGPU, images, recorder
from harness import CPU, CUDA, ROCM, need

NVPTX = "nvptx64-nvidia-cuda"
FLAGS = {
    AMDGPU: ("-mcpu=gfx90a", "-nogpulib", "-DKERNEL=__attribute__((amdgpu_kernel))"),
    NVPTX: ("-march=sm_80", "-nogpulib", f"--cuda-path={CUDA}", "-w", "-DKERNEL=__attribute__((nvptx_kernel))"),
    CPU: ("-DKERNEL=",),
}
HIP_HOST = """
struct dim3 { unsigned x, y, z; };
int hipHostMalloc(void **, unsigned long, int), hipDeviceSynchronize(void), printf(const char *, ...);
int hipLaunchKernel(void *, struct dim3, struct dim3, void **, unsigned long, void *);
int hipMemcpyToSymbol(void *, void *, unsigned long, unsigned long, int);
extern char kern;
extern float angle;
int main(void) {
  float *out, half = 0.5;
  struct dim3 one = {1, 1, 1};
  int failed = hipHostMalloc((void **)&out, 4, 0) || hipMemcpyToSymbol(&angle, &half, 4, 0, 1) ||
               hipLaunchKernel(&kern, one, one, (void *[]){&out}, 0, 0) || hipDeviceSynchronize();
  return failed || printf("%.4f", *out) < 0;
}"""


def device_object(project, triple, name, source, *flags, suffix=".c"):
    common = f"--target={triple}", "-O1", "-fvisibility=default", "-ffunction-sections", "-fdata-sections"
    return project.compile(name, source, *common, *FLAGS[triple], *flags, suffix=suffix)


def given(triple, *files):
    return [f"--device-input={triple}={file}" for file in files]


@pytest.mark.parametrize(
    ("triple", "flags"),
    [(AMDGPU, ""), (AMDGPU, "-flto"), (AMDGPU, "-flto=thin"), (NVPTX, "-flto"), (CPU, ""), (CPU, "-flto")],
)
@pytest.mark.parametrize("options", [(), ("--clang-backend",)], ids=["direct", "through clang"])
def test_a_library_adds_only_what_kernels_and_entries_reach(project, triple, flags, options):
    library = """int used(int x) { return x + 1; }
    int named = 1, table[1 << 18] = {1, 2, 3}; int nowhere(int);
    int unused(int i) { return nowhere(table[i]); }"""
    kernel = "int used(int); int own = 2; KERNEL void kern(int *p) { *p = used(*p); }"
    project.archive("libcore.a", device_object(project, triple, "core", library, *flags.split()))
    inputs = given(triple, device_object(project, triple, "k", kernel, *flags.split()), "libcore.a")
    main = project.compile("main", "int main() {}")
    assert project.run("pylinkwrap", main, *inputs, *options, "--kernel=kern", "--kernel=named", "-o", "app").err == ""
    (image,) = images(project)
    assert len(image) < 50_000 and b"own\0" in image and b"named\0" in image and b"unused\0" not in image


def test_a_c_host_launches_through_hip_with_a_mangled_global_and_ocml(project, emulator):
    need(ROCM, DEVICE_LIBRARIES)
    source = """extern "C" float __ocml_sin_f32(float);
    namespace geometry { float angle; KERNEL void kern(float *out) { *out = __ocml_sin_f32(angle); } }"""
    inputs = given(AMDGPU, device_object(project, AMDGPU, "k", source, "-flto", suffix=".cc"))
    line = project.compile("main", HIP_HOST), *inputs, "--kernel=kern", "--kernel=angle"
    said = project.fails("pylinkwrap", *line, *HIP_RUNTIME, "-o", "app")
    assert "__ocml_sin_f32 is used by the device code of k.o; install ROCm's device libraries" in said
    link_hip(project, *line, env={"CONDA_PREFIX": str(DEVICE_LIBRARIES)})
    assert emulator.output(project) == "0.4794"


@pytest.mark.parametrize("arch", ["gfx90a", "gfx1100"])
def test_hip_compiled_without_its_libraries_gets_them_at_the_link(project, emulator, arch):
    need(DEVICE_LIBRARIES)
    source = """extern "C" __device__ float __ocml_cos_f32(float);
    __global__ void cosine(float *value) { *value = __ocml_cos_f32(*value); }
    int main() { float *value = mapped<float>(1); *value = 1;
                 cosine<<<1, 1>>>(value); finish(); printf("%.4f", *value); }"""
    link_hip(project, hip_object(project, "a", source, arch=arch), f"--rocm-path={DEVICE_LIBRARIES}")
    assert emulator.output(project, arch=arch) == "0.5403"


@pytest.mark.parametrize("flags", ["-flto", "-S"], ids=["bitcode", "PTX"])
def test_libdevice_is_found_and_only_the_called_function_stays(project, flags):
    source = "float __nv_sinf(float); KERNEL void kern(float *p) { *p = __nv_sinf(*p); }"
    inputs = given(NVPTX, device_object(project, NVPTX, "k", source, flags))
    assert project.run("pylinkwrap", project.compile("m", "int main() {}"), *inputs, "--kernel=kern").err == ""
    (image,) = images(project, "a.out")
    assert b"__nv_cosf" not in image and len(image) < 50_000


@pytest.mark.parametrize(
    ("triple", "called", "options", "kind"),
    [
        (AMDGPU, "hipLaunchKernel", [], "hip"),
        (NVPTX, "cudaLaunchKernel", [], "cuda"),
        (NVPTX, "hipLaunchKernel", [], "openmp"),
        (AMDGPU, "__tgt_target_kernel", [], "openmp"),
        (AMDGPU, "hipLaunchKernel", ["--kernel-runtime=openmp"], "openmp"),
        (NVPTX, "__tgt_target_kernel", ["--kernel-runtime=cuda"], "cuda"),
    ],
)
def test_the_runtime_is_the_one_that_the_host_calls(project, triple, called, options, kind):
    inputs = given(triple, device_object(project, triple, "k", "KERNEL void kern(void) {}", "-flto"))
    project.archive("libhost.a", project.compile("main", f"void {called}(void); int main() {{ {called}(); }}"))
    project.run("pylinkwrap", "libhost.a", *inputs, *options, "--kernel=kern", *recorder(project), "-o", "app")
    assert [image["kind"] for image in project.inspect()["images"]] == [kind]


def test_a_runtime_that_cannot_run_the_code_is_refused(project):
    inputs = given(CPU, device_object(project, CPU, "k", "void kern(void) {}"))
    said = project.fails("pylinkwrap", project.main("a"), *inputs, "--kernel=kern", "--kernel-runtime=hip")
    assert f"k.o: hip code for {CPU} is not supported" in said


def test_a_created_global_is_shared_through_openmp(project):
    source = "namespace n { long total[3] = {1, 2, 39}; }"
    host = """extern long total[3]; void *omp_get_mapped_ptr(void *, int); int printf(const char *, ...);
    int main() { printf("%ld %ld", total[2], ((long *)omp_get_mapped_ptr(total, 0))[2]); }"""
    inputs = given(CPU, device_object(project, CPU, "k", source, suffix=".cc"))
    project.run("pylinkwrap", project.compile("main", host), *inputs, "--kernel=total=n::total", "-o", "app")
    assert project.output() == "0 39"


def test_a_global_of_two_sizes_is_refused(project):
    host = """long count; int main() {}
    __attribute__((section("llvm_offload_entries"), used)) struct {
      long reserved; short version, kind; int flags; void *address; char *name; long size, data, aux;
    } entry = {0, 1, 1, 0, &count, "count", 8};"""
    inputs = given(CPU, device_object(project, CPU, "k", "namespace n { int count; }", suffix=".cc"))
    said = project.fails("pylinkwrap", project.compile("main", host), *inputs)
    assert "main.o: variable count has 8 bytes on the host and 4 in the image" in said


def test_a_link_whose_output_is_device_code_is_not_checked_as_host_code(project):
    source = "float __ocml_sin_f32(float); KERNEL void kern(float *p) { *p = __ocml_sin_f32(*p); }"
    line = "pylinkwrap", "-flavor", "gnu", "-shared", device_object(project, AMDGPU, "k", source), "-o", "k.elf"
    assert project.run(*line, "--device-leaks=error").err == ""
    assert "host code" not in project.fails(*line, "--no-undefined")
