"""OpenMP on the emulator, with LLVM 19's device runtime; Debian's LLVM 22 has none."""

import pytest
from harness import LLVM_19_LIB, need

LIBRARY = """
#pragma omp begin declare target
int bias = 100;
__attribute__((noinline)) int square(int value) { return value * value + bias; }
#pragma omp end declare target
"""
PROGRAM = """
int printf(const char *, ...), omp_is_initial_device(void);
#pragma omp begin declare target
extern int bias;
int square(int);
#pragma omp end declare target
int main(void) {
  int out[8] = {0}, on_host = 1;
  bias = 1000;
#pragma omp target update to(bias)
#pragma omp target map(from : on_host)
  on_host = omp_is_initial_device();
#pragma omp target teams distribute parallel for map(from : out) num_teams(2) thread_limit(4)
  for (int i = 0; i < 8; i++)
    out[i] = square(i);
  for (int i = 0; i < 8; i++)
    printf("%d ", out[i]);
  printf("on the %s", on_host ? "host" : "GPU");
}
"""
FLAGS = ("-fopenmp", "--offload-arch=gfx90a", "-nogpulib", "-nogpuinc", "-foffload-lto", "-O2")
RUNTIME = (f"-L{LLVM_19_LIB}", "-lomptarget.devicertl", f"-Wl,-rpath,{LLVM_19_LIB}")


@pytest.fixture(scope="module")
def program(shared_project):
    need(LLVM_19_LIB)
    main = shared_project.compile("main", PROGRAM, *FLAGS, clang="clang-19")
    library = shared_project.archive("libk.a", shared_project.compile("library", LIBRARY, *FLAGS, clang="clang-19"))
    shared_project.run("clang-19", f"-B{shared_project.shims}", *FLAGS, main, library, *RUNTIME, "-o", "app")
    return shared_project / "app"


def test_teams_a_call_into_an_archive_and_a_global(project, emulator, program):
    assert emulator.output(project, program) == "1000 1001 1004 1009 1016 1025 1036 1049 on the GPU"


def test_control_a_renamed_descriptor_fails_in_the_runtime(project, emulator, program):
    project.write("app", program.read_bytes().replace(b".kd\0", b".kx\0"), executable=True)
    result = emulator.attempt(project)
    assert result.status != 0 and "hsa_executable_get_symbol_by_name" in result.err and ".kd" in result.err


def test_control_the_wrong_gpu_fails_in_the_runtime(project, emulator, program):
    result = emulator.attempt(project, program, arch="gfx1100")
    assert result.status != 0 and "failure of target construct while offloading is mandatory" in result.err


def test_the_same_with_a_shared_library(project, emulator):
    need(LLVM_19_LIB)
    clang = "clang-19", f"-B{project.shims}", *FLAGS, "-Wl,--export-device-code"
    project.run(*clang, "-shared", project.compile("k", LIBRARY, *FLAGS, clang="clang-19"), *RUNTIME, "-o", "libk.so")
    project.run(*clang, project.compile("main", PROGRAM, *FLAGS, clang="clang-19"), "-L.", "-lk", *RUNTIME, "-o", "app")
    assert emulator.output(project) == "1000 1001 1004 1009 1016 1025 1036 1049 on the GPU"
