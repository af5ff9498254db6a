"""CUDA and OpenMP programs for NVIDIA's GPUs, run."""

from pathlib import Path

import pytest
from harness import CUDA, LLVM_19_LIB, need
from nvidia_harness import OTHER_TOOLKITS, clang_cuda

LIBRARY = """
__device__ int counter = 100;
__constant__ int table[3] = {1, 2, 30};
static __device__ int negate(int value) { return -value; }
__device__ int (*hook)(int) = negate;
__device__ __noinline__ int mirror(int value) {
  __shared__ int cells[4];
  cells[THREAD] = value;
  barrier();
  return cells[3 - THREAD];
}
__global__ void count() { atomicAdd(&counter, table[2]); }
void in_library() { count<<<2, 1>>>(); }
"""
PROGRAM = """
extern __device__ int counter, (*hook)(int);
extern __constant__ int table[3];
__device__ int mirror(int);
void in_library();
__global__ void kernel(int *out) {
  __shared__ int own[4];
  own[THREAD] = table[1] * THREAD;
  out[THREAD] = hook(mirror(THREAD)) + own[THREAD] + counter;
  if (THREAD == 0) printf("%s: ", "device");
}
int main() {
  int *out = mapped<int>(4), ten = 10, total;
  check(cudaMemcpyToSymbol(table, &ten, 4, 4));
  in_library();
  kernel<<<1, 4>>>(out);
  finish();
  check(cudaMemcpyFromSymbol(&total, counter, 4));
  printf("%d %d %d %d %d", out[0], out[1], out[2], out[3], total);
}
"""
RIGHT = "device: 157 168 179 190 160"


def link(project, *arguments, output="app"):
    line = "g++", f"-B{project.shims}", f"-Wl,--cuda-path={CUDA}", *arguments, "-L.", "-o", output
    return project.run(*line).err


@pytest.fixture(scope="module", params=["clang", "clang -foffload-lto", "nvcc", "nvcc -dlto", "nvcc -G"])
def objects(request, shared_project, toolkit, nvidia):
    compiler, *flags = request.param.split()

    def compile_file(name, source):
        if compiler == "clang":
            return shared_project / clang_cuda(shared_project, name, source, nvidia.arch, *flags)
        return shared_project / toolkit.compile(shared_project, name, source, f"-arch={nvidia.arch}", *flags)

    return request.param, compile_file("main", PROGRAM), compile_file("library", LIBRARY)


def test_calls_variables_shared_memory_and_pointers_across_files(project, nvidia, objects):
    _, main, library = objects
    assert link(project, main, library) == "" and nvidia.output(project) == RIGHT
    assert link(project, main, project.archive("libk.a", library), "-Wl,--compress", output="small") == ""
    assert nvidia.output(project, "./small") == RIGHT
    assert (project / "small").stat().st_size <= (project / "app").stat().st_size
    assert project.run("pylinkwrap", "verify", f"--arch={nvidia.arch}", "app", "small").err == ""


@pytest.mark.parametrize("objects", ["clang -foffload-lto"], indirect=True)
def test_an_incremental_link(project, nvidia, objects):
    assert "2 partitions" in link(project, *objects[1:], "-Wl,--device-lto=incremental,--explain")
    assert nvidia.output(project) == RIGHT


@pytest.mark.parametrize("objects", ["clang -foffload-lto"], indirect=True)
def test_a_part_with_a_static_kernel_is_reused_under_another_id(project, nvidia, objects):
    project.env["PYLINKWRAP_CACHE_DIR"] = str(project / "cache")
    source = PROGRAM.replace("__global__", "static __global__")
    for flag, expected in (("-DONE", "0 reused"), ("-DANOTHER", "2 reused")):
        main = clang_cuda(project, "main", source, nvidia.arch, "-foffload-lto", flag)
        assert expected in link(project, main, objects[2], "-Wl,--device-lto=off,--explain")
        assert nvidia.output(project) == RIGHT


@pytest.mark.parametrize("objects", ["clang", "clang -foffload-lto"], indirect=True)
def test_the_device_code_of_a_shared_library(project, nvidia, objects):
    _, main, library = objects
    link(project, "-shared", library, "-Wl,--export-device-code", output="libk.so")
    assert link(project, main, "-lk") == "" and nvidia.output(project) == RIGHT


def test_thrust(project, nvidia, toolkit):
    sources = sorted(Path(__file__).with_name("thrust").glob("*.cu"))
    project.run(toolkit.nvcc, f"-arch={nvidia.arch}", "-dc", *sources)
    assert link(project, *(f"{source.stem}.o" for source in sources)) == ""
    assert nvidia.output(project) == "42411"


def test_a_managed_variable_and_a_clang_kernel_that_calls_nvccs_function(project, nvidia, toolkit):
    theirs = """__managed__ int shared = 4; __global__ void twice() { shared *= 2; }
    __device__ int cube(int x) { return x * x * x; } int doubled() { twice<<<1, 1>>>(); finish(); return shared; }"""
    ours = """__device__ int cube(int); int doubled(); __global__ void k(int *p) { *p = cube(*p); }
    int main() { int *p = mapped<int>(1); *p = doubled(); k<<<1, 1>>>(p); finish(); printf("%d", *p); }"""
    library = toolkit.compile(project, "library", theirs, f"-arch={nvidia.arch}")
    link(project, clang_cuda(project, "main", ours, nvidia.arch), project.archive("libk.a", library))
    assert nvidia.output(project) == "512"


OPENMP_LIBRARY = """
#pragma omp begin declare target
int bias = 100;
__attribute__((noinline)) int square(int value) { return value * value + bias; }
#pragma omp end declare target
"""
OPENMP_PROGRAM = """
int printf(const char *, ...), omp_is_initial_device(void);
#pragma omp begin declare target
extern int bias;
int square(int);
#pragma omp end declare target
int main(void) {
  int sum = 0, on_host = 1;
  bias = 1000;
#pragma omp target update to(bias)
#pragma omp target map(from : on_host)
  on_host = omp_is_initial_device();
#pragma omp target teams distribute parallel for reduction(+ : sum) num_teams(2) thread_limit(64)
  for (int i = 0; i < 100; i++)
    sum += square(i);
  printf("%d on the %s", sum, on_host ? "host" : "GPU");
}
"""


@pytest.mark.parametrize("library", ["libk.a", "libk.so"])
def test_an_openmp_reduction_under_llvms_own_plugin(project, nvidia, library):
    need(LLVM_19_LIB)
    flags = "-fopenmp", f"--offload-arch={nvidia.arch}", "-nogpulib", "-nogpuinc", "-foffload-lto", "-O2"
    # libomptarget 19 cannot read the header of CUDA 13's cubins.
    flags += f"--cuda-path={OTHER_TOOLKITS['12']}", "--cuda-feature=+ptx80", "-w"
    line = "clang-19", f"-B{project.shims}", *flags, f"-Wl,--export-device-code,--cuda-path={OTHER_TOOLKITS['12']}"
    runtime = f"-L{LLVM_19_LIB}", "-lomptarget.devicertl", f"-Wl,-rpath,{LLVM_19_LIB}"
    project.archive("libk.a", project.compile("k", OPENMP_LIBRARY, *flags, clang="clang-19"))
    if library == "libk.so":
        project.run(*line, "-shared", "k.o", *runtime, "-o", library)
    project.run(
        *line, project.compile("main", OPENMP_PROGRAM, *flags, clang="clang-19"), library, *runtime, "-o", "app"
    )
    assert nvidia.output(project) == "428350 on the GPU"


def test_the_recipe_for_cmakes_separable_compilation(project, toolkit, nvidia):
    project.write("twice.cu", "__device__ int twice(int value) { return 2 * value; }")
    project.write(
        "main.cu",
        """__device__ int twice(int);
        __global__ void fill(int *out) { *out = twice(21); }
        int main() {
          int *out, value = 0;
          cudaMalloc(&out, sizeof value);
          fill<<<1, 1>>>(out);
          cudaMemcpy(&value, out, sizeof value, cudaMemcpyDeviceToHost);
          return value != 42;
        }""",
    )
    target = "add_executable(app main.cu twice.cu)\nset_target_properties(app PROPERTIES CUDA_SEPARABLE_COMPILATION ON)"
    project.write("CMakeLists.txt", f"cmake_minimum_required(VERSION 3.21)\nproject(p CUDA)\n{target}")
    settings = {
        "CMAKE_PROJECT_INCLUDE": project.run("pylinkwrap", "cmake").out.strip(),
        "CMAKE_CUDA_RESOLVE_DEVICE_SYMBOLS": "OFF",
        "CMAKE_CUDA_COMPILER": toolkit.nvcc,
        "CMAKE_CUDA_ARCHITECTURES": nvidia.arch.removeprefix("sm_"),
        "CMAKE_CUDA_RUNTIME_LIBRARY": "Shared",
        "PYLINKWRAP_OPTIONS": f"--explain --cuda-path={toolkit.root}",
    }
    project.run("cmake", "-GNinja", *(f"-D{name}={value}" for name, value in settings.items()), ".")
    assert "linked by nvcc's nvlink" in project.run("ninja").out
    assert nvidia.attempt(project) == (0, "", "")


@pytest.mark.parametrize("option", ["--cuda-include-ptx=all", "--offload-arch=sm_80,compute_80"])
def test_clangs_code_can_keep_its_ptx(project, option):
    source = "__global__ void k(int *p) { *p = 1; } int main() { k<<<1, 1>>>(0); }"
    compiled = clang_cuda(project, "main", source, "sm_80", "-foffload-lto")
    link(project, compiled)
    assert project.verdict("--arch=sm_120", "app") == "failed"

    assert link(project, compiled, f"-Wl,{option},--device-lto=incremental") == ""
    assert "JIT" in project.run("pylinkwrap", "verify", "--arch=sm_120", "app").out
    assert "native" in project.run("pylinkwrap", "verify", "--arch=sm_80", "app").out

    machine_code = clang_cuda(project, "main", source, "sm_80")
    assert "with clang and -foffload-lto" in link(project, machine_code, f"-Wl,{option}")
