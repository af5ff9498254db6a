"""HIP programs that we link launch their kernels, on the emulator under AMD's runtime."""

import json
import shutil

import pytest
from emulator_harness import ARCHS, DEVICE_LIBRARIES, HIP_FLAGS, HIP_RUNTIME, hip_object, link_hip
from harness import CLANG, VERSION

pytestmark = pytest.mark.any_llvm
LIBRARY = """
__device__ int bias = 100, calls;
__device__ __noinline__ int square(int value) {
  __atomic_fetch_add(&calls, 1, __ATOMIC_RELAXED);
  return value * value + bias;
}
__device__ int twice(int value) { return 2 * value; }
__device__ int (*hook)(int) = twice; // the loader has to relocate this
"""
PROGRAM = """
extern __device__ int bias, calls, square(int), (*hook)(int);
__constant__ int step = 1;
__managed__ int total = 40;
__global__ void mirror(int *out) {
  __shared__ int tile[4];
  tile[THREAD] = hook(square(GROUP * 4 + THREAD)) + step;
  barrier();
  out[GROUP * 4 + THREAD] = tile[3 - THREAD];
  __atomic_fetch_add(&total, 1, __ATOMIC_RELAXED);
}
extern "C" int run() {
  int *on_gpu, out[8], new_bias = 1000, new_step = 5, count = 0;
  check(hipMalloc((void **)&on_gpu, sizeof out));
  check(hipMemcpyToSymbol(&bias, &new_bias, sizeof(int), 0, hipMemcpyHostToDevice));
  check(hipMemcpyToSymbol(&step, &new_step, sizeof(int), 0, hipMemcpyHostToDevice));
  mirror<<<2, 4>>>(on_gpu);
  finish();
  check(hipMemcpy(out, on_gpu, sizeof out, hipMemcpyDeviceToHost));
  check(hipMemcpyFromSymbol(&count, &calls, sizeof(int), 0, hipMemcpyDeviceToHost));
  for (int value : out)
    printf("%d ", value);
  printf("calls %d total %d\\n", count, total);
  return 0;
}
"""
EXPECTED = " ".join(str(2 * ((at ^ 3) ** 2 + 1000) + 5) for at in range(8)) + " calls 8 total 48"
MAIN = "int run(void); int main(void) { return run(); }"
LOADER = """#include <dlfcn.h>
int main(void) {
  for (int round = 0; round < 2; round++) {
    void *library = dlopen("./libk.so", RTLD_NOW);
    if (((int (*)(void))dlsym(library, "run"))() || dlclose(library))
      return 1;
  }
}"""


def compile_all(project, *flags, **options):
    return (
        project.compile("main", MAIN),
        hip_object(project, "program", PROGRAM, *flags, **options),
        hip_object(project, "library", LIBRARY, *flags, **options),
    )


@pytest.fixture(scope="module")
def for_every_gpu(shared_project):
    link_hip(shared_project, *compile_all(shared_project, arch=",".join(ARCHS)), output="everywhere")
    return shared_project / "everywhere"


@pytest.fixture(scope="module")
def compiled(shared_project):
    folder = shared_project / "gfx90a"
    folder.mkdir()
    return [shutil.move(shared_project / name, folder) for name in compile_all(shared_project, "-ffunction-sections")]


@pytest.mark.parametrize("arch", ARCHS)
def test_calls_pointers_variables_lds_and_atomics(project, emulator, for_every_gpu, arch):
    assert emulator.output(project, for_every_gpu, arch=arch) == EXPECTED


@pytest.mark.parametrize("linker", ["bfd", "lld"])
def test_an_archive_with_garbage_collection(project, emulator, compiled, linker):
    main, *members = compiled
    unused = hip_object(project, "unused", "__device__ int nowhere(); __global__ void k(int *p) { *p = nowhere(); }")
    collect = "-Wl,--gc-sections,--device-linker=--gc-sections"
    archive = project.archive("libk.a", unused, *members)
    link_hip(project, f"--linker-path=clang-{VERSION}", f"-fuse-ld={linker}", main, archive, collect)
    assert emulator.output(project) == EXPECTED


def test_a_shared_library(project, emulator, compiled):
    main, *objects = compiled
    link_hip(project, "-shared", *objects, output="libk.so")
    link_hip(project, main, "-L.", "-lk")
    assert emulator.output(project) == EXPECTED


def test_dlopen(project, emulator, compiled):
    # ROCm 6.3 sets up managed variables only once, not after a second dlopen, whichever wrapper linked them.
    program = hip_object(project, "program", PROGRAM.replace("__managed__", "__device__").replace(", total)", ", 48)"))
    link_hip(project, "-shared", program, compiled[-1], output="libk.so")
    project.run("gcc", project.write("loader.c", LOADER), "-Wl,--no-as-needed", *HIP_RUNTIME, "-o", "app")
    assert emulator.output(project).splitlines() == [EXPECTED, EXPECTED]


def test_a_relocatable_object_under_a_plain_linker(project, emulator, compiled):
    main, *objects = compiled
    project.run("pylinkwrap", "-r", *objects, "-o", "part.o")
    project.run("gcc", main, "part.o", "-Wl,--gc-sections", *HIP_RUNTIME, "-o", "app")
    assert emulator.output(project) == EXPECTED


def test_version_scripts_on_both_sides(project, emulator, compiled):
    main, *objects = compiled
    host = project.write("host.map", "{ global: run; local: *; };")
    device = project.write("device.map", "{ global: *mirror*; bias; calls; hook; step; total*; local: *; };")
    scripts = f"-Wl,--version-script={host},--device-linker=--version-script={device}"
    link_hip(project, "-shared", *objects, scripts, output="libk.so")
    link_hip(project, main, "-L.", "-lk")
    assert emulator.output(project) == EXPECTED


def test_the_runtime_picks_the_image_for_its_xnack_mode(project, emulator):
    source = """extern __device__ int mode();
    __global__ void ask(int *out) { *out = mode(); }
    int main() { int *out = mapped<int>(1); ask<<<1, 1>>>(out); finish(); printf("%d", *out); }"""
    modes = [
        hip_object(
            project, f"mode{number}", f"__device__ int mode() {{ return {number}; }}", arch=f"gfx90a:xnack{sign}"
        )
        for number, sign in enumerate("-+")
    ]
    link_hip(project, hip_object(project, "main", source), *modes)
    assert [emulator.output(project, env={"HSA_XNACK": mode}) for mode in "01"] == ["0", "1"]


def test_a_compressed_bundle(project, emulator, compiled):
    link_hip(project, *compiled, "--compress=zstd")
    assert b"CCOB" in (project / "app").read_bytes()
    assert emulator.output(project) == EXPECTED


def test_without_relocatable_device_code(project, emulator):
    whole = hip_object(project, "whole", LIBRARY + PROGRAM, f"-B{project.shims}", rdc=False)
    link_hip(project, project.compile("main", MAIN), whole)
    assert emulator.output(project) == EXPECTED


def test_unoptimised_through_clang(project, emulator):
    flags = "--hip-link", "-no-hip-rt", *HIP_FLAGS[:3], "-fgpu-rdc", "--offload-arch=gfx90a", "-O0"
    project.run(CLANG, f"-B{project.shims}", *flags, *compile_all(project, "-O0"), *HIP_RUNTIME, "-o", "app")
    assert emulator.output(project) == EXPECTED


def test_an_image_from_the_cache(project, emulator, compiled):
    project.env["PYLINKWRAP_CACHE_DIR"] = str(project / "cache")
    link_hip(project, *compiled, output="first")
    link_hip(project, *compiled)
    assert json.loads(project.run("pylinkwrap", "cache", "stats", "--json").out)["hits"] == 1
    assert emulator.output(project) == EXPECTED


SMALLEST = """extern "C" __global__ void lonely(int *out) { *out = 7; }
int main() { int *out = mapped<int>(1); lonely<<<1, 1>>>(out); finish(); printf("%d", *out); }"""


def test_control_a_renamed_descriptor_fails_in_the_runtime(project, emulator):
    link_hip(project, hip_object(project, "k", SMALLEST))
    assert emulator.output(project) == "7"
    program = (project / "app").read_bytes()
    (project / "app").write_bytes(program.replace(b"lonely.kd\0", b"lonely.kx\0"))
    result = emulator.attempt(project)
    assert (result.status, result.out) == (1, "hipErrorNoBinaryForGpu\n")


def test_control_the_wrong_gpu_fails_in_the_runtime(project, emulator):
    link_hip(project, hip_object(project, "k", SMALLEST))
    result = emulator.attempt(project, arch="gfx1100")
    assert (result.status, result.out) == (1, "hipErrorInvalidDeviceFunction\n")


def test_a_kernel_bound_to_another_name(project, emulator):
    other = "namespace n { __global__ void fresh(int *out) { *out = 8; } }"
    link_hip(project, hip_object(project, "k", SMALLEST + other), "--kernel=lonely=n::fresh")
    assert emulator.output(project) == "8"


def test_two_relocatable_objects_in_one_program(project, emulator, compiled):
    _, *objects = compiled
    project.run("pylinkwrap", "-r", *objects, "-o", "one.o")
    both = SMALLEST.replace("int main() {", 'extern "C" int run(); int main() { run();')
    project.run("pylinkwrap", "-r", hip_object(project, "k", both), "-o", "two.o")
    project.run(CLANG, "-fuse-ld=lld", "-Wl,--gc-sections", "one.o", "two.o", *HIP_RUNTIME, "-o", "app")
    assert emulator.output(project).splitlines() == [EXPECTED, "7"]


def test_beside_openmp_on_the_cpu(project, emulator):
    both = SMALLEST.replace("int main() {", 'extern "C" int a(); int main() { printf("%d ", a());')
    link_hip(project, project.kernel("a", 21), hip_object(project, "k", both))
    assert emulator.output(project) == "21 7"


@pytest.mark.parametrize("flags", [(), ("--offload-compress",)])
def test_behind_llvms_wrapper_it_is_registered_once(project, emulator, compiled, flags):
    line = ("--hip-link", "-no-hip-rt", *HIP_FLAGS[:3], "-fgpu-rdc", "--offload-arch=gfx90a", *flags, *compiled)
    version = {"COMPRESSED_BUNDLE_FORMAT_VERSION": "2"}
    project.run(CLANG, "--ld-path=ld.pylinkwrap", *line, *HIP_RUNTIME, "-o", "app", env=version)
    assert len(project.inspect()["images"]) == 1
    assert emulator.output(project) == EXPECTED


def test_old_style_bundles(project, emulator):
    bundled = hip_object(project, "old", SMALLEST, "--no-offload-new-driver")
    project.write(
        "omp.o",
        (project / bundled).read_bytes().replace(b"__hip-amdgcn", b"__openmp-gcn").replace(b"__hip_", b"__omp_"),
    )
    assert "--offload-new-driver" in (message := project.fails("pylinkwrap", "omp.o")) and "omp.o" in message
    old = "--hip-link", "-no-hip-rt", "--no-offload-new-driver", "-fgpu-rdc", "-nogpulib", "--offload-arch=gfx90a"
    project.run(CLANG, f"-B{project.shims}", *old, bundled, *HIP_RUNTIME, "-o", "app")
    assert emulator.output(project) == "7"


def test_static_variables_that_are_marked_as_used(project, emulator):
    source = """__attribute__((used)) static __device__ int tag = 4;
    namespace n { __attribute__((used)) static __constant__ int other = 1; }
    __global__ void k(int *p) { *p = tag + n::other; }
    int main() { int *p = mapped<int>(1); k<<<1, 1>>>(p); finish(); printf("%d", *p); }"""
    link_hip(project, hip_object(project, "a", source))
    assert emulator.output(project) == "5"
    project.run("pylinkwrap", "verify", "app")


def test_a_managed_variable_is_compressed_only_if_the_format_is_named(project, emulator):
    source = """__managed__ int m = 5; __global__ void k() { m += 10; }
    int main() { k<<<1, 1>>>(); finish(); printf("%d", m); }"""
    line = "pylinkwrap", hip_object(project, "a", source), *HIP_RUNTIME, "-o", "app"
    assert "--compress=zstd" in project.run(*line, "--compress").err and b"CCOB" not in (project / "app").read_bytes()
    assert project.run(*line, "--compress=zstd").err == "" and b"CCOB" in (project / "app").read_bytes()
    assert emulator.output(project) == "15"


@pytest.mark.llvm_22
def test_a_managed_variable_from_llvm_19(project, emulator):
    source = """__managed__ __device__ int m = 5; __global__ void k() { m += 10; }
    int main() { m = 30; k<<<1, 1>>>(); finish(); printf("%d", m); }"""
    message = project.fails("pylinkwrap", hip_object(project, "a", source, clang="clang-19"), *HIP_RUNTIME)
    assert "a.o: m is a managed variable" in message
    link_hip(project, hip_object(project, "a", source, "--no-offload-new-driver", clang="clang-19"))
    assert emulator.output(project) == "40"


@pytest.mark.parametrize("version", [4, 5])
def test_ockl_finds_the_hidden_arguments_of_the_codes_own_version(project, emulator, version):
    source = """extern "C" __device__ size_t __ockl_get_local_size(unsigned), __ockl_get_num_groups(unsigned);
    __global__ void k(int *p) { p[0] = __ockl_get_local_size(0), p[1] = __ockl_get_num_groups(0); }
    int main() { int *p = mapped<int>(2); k<<<3, 8>>>(p); finish(); printf("%d %d", p[0], p[1]); }"""
    code = hip_object(project, "a", source, f"-mcode-object-version={version}")
    link_hip(project, code, f"--rocm-path={DEVICE_LIBRARIES}")
    assert emulator.output(project) == "8 3"


def test_the_dependency_file_names_a_bundle_and_not_our_copy(project):
    bundle = hip_object(project, "a", SMALLEST, "--no-offload-new-driver", "-flto")
    link_hip(project, f"--linker-path=clang-{VERSION}", "-fuse-ld=lld", bundle, "-Wl,--dependency-file=app.d")
    listed = [line[:-1] for line in (project / "app.d").read_text().splitlines() if line.endswith(":")]
    assert "a.o" in listed and all((project / path).exists() for path in listed)
