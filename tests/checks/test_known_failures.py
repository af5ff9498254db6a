"""Failures that many projects have met get a message that names their fix, and that fix works."""

import pytest
from emulator_harness import HIP_RUNTIME, hip_object, link_hip
from harness import CLANG, CUDA, OFFLOAD, need
from nvidia_harness import OTHER_TOOLKITS, gencode

TEMPLATE = "template <class T> __global__ void fill(T *out) { *out = 8; } template __global__ void fill(int *);"
PLAIN = "__global__ void fill(int *out) { *out = 8; }"
LAUNCH = """int main() {
  int *out, value = 0;
  cudaMalloc(&out, sizeof value);
  fill<<<1, 1>>>(out);
  cudaMemcpy(&value, out, sizeof value, cudaMemcpyDeviceToHost);
  printf("%d", value);
}"""
STUB = "-static-global-template-stub=false"
VISIBILITY = "-device-entity-has-hidden-visibility=false"


@pytest.mark.parametrize(
    ("kernel", "place", "fix"),
    [
        (TEMPLATE, "object", [STUB]),
        (TEMPLATE, "archive", [STUB]),
        (TEMPLATE, "library", [STUB, VISIBILITY]),
        (PLAIN, "library", [VISIBILITY]),
    ],
    ids=["template", "template in an archive", "template in a library", "kernel in a library"],
)
def test_a_cuda_13_kernel_that_another_file_launches(project, toolkit, nvidia, kernel, place, fix):
    def link_command(*flags):
        flags = *gencode(nvidia.arch), *flags
        user = toolkit.compile(project, "user", kernel.partition(" {")[0] + ";" + LAUNCH, *flags, mode="-c")
        definer = toolkit.compile(project, "definer", kernel, *flags, mode="-c")
        if place == "archive":
            definer = project.archive("libk.a", definer)
        elif place == "library":
            project.run(*toolkit.our_link(project, "-shared", "-s", definer, "-o", "libk.so"))
            definer = "./libk.so"
        return toolkit.our_link(project, user, definer, f"-L{toolkit.libraries}", "-lcudart", "-o", "app")

    message = project.fails(*link_command())
    assert "user.o launches the kernel" in message and f"nvcc {' '.join(fix)}," in message
    project.run(*link_command(*fix))
    assert nvidia.output(project) == "8"


def test_an_undefined_kernel_that_no_file_has_gets_no_advice(project, toolkit):
    user = toolkit.compile(project, "user", "template <class T> __global__ void fill(T *);" + LAUNCH, mode="-c")
    assert "CUDA 13" not in project.fails(*toolkit.our_link(project, user, "-o", "app"))


@pytest.mark.parametrize("code", ["sm_80", "compute_80", "lto_80", "sm_110"])
def test_objects_that_are_newer_than_the_cuda_tools(project, toolkit, code):
    need(old := OTHER_TOOLKITS["12"])
    arch = f"-gencode=arch=compute_{code.partition('_')[2]},code={code}"
    compiled = toolkit.compile(project, "k", PLAIN + LAUNCH, arch)
    message = project.fails("g++", f"-B{project.shims}", compiled, f"-Wl,--cuda-path={old}")
    assert f"this link used {old}/bin/nvlink, from CUDA 12.9" in message and "--cuda-path=DIR" in message
    project.run("g++", f"-B{project.shims}", compiled, f"-Wl,--cuda-path={CUDA}")


@pytest.mark.parametrize("driver", ["--offload-new-driver", "--no-offload-new-driver"])
def test_an_archive_that_lacks_one_of_the_programs_gpus(project, driver):
    source = "__device__ int helper(); __global__ void kernel(int *out) { *out = helper(); } int main() {}"
    main = hip_object(project, "main", source, driver, arch="gfx90a,gfx942")
    library = project.archive("libh.a", hip_object(project, "h", "__device__ int helper() { return 1; }", driver))
    message = project.fails("pylinkwrap", main, library, *HIP_RUNTIME, "-o", "app")
    assert "libh.a(h.o) defines it only for gfx90a. Compile that file with --offload-arch=gfx942 too" in message


def test_a_sanitizer_in_device_code(project):
    source = "__global__ void kernel(int *value) { *value += 1; } int main() {}"
    sanitizer = "-Xclang", "-fsanitize=signed-integer-overflow"
    message = project.fails("pylinkwrap", hip_object(project, "k", source, *sanitizer), *HIP_RUNTIME, "-o", "app")
    assert "__ubsan_handle_add_overflow" in message and "-Xarch_host" in message


@pytest.mark.parametrize("rdc", [False, True])
@pytest.mark.parametrize("linker", ["bfd", "gold", "mold"])
def test_a_hip_object_with_host_lto_under_gxx(project, linker, rdc):
    source = "__global__ void kernel() {} int main() {}"
    command = "g++", f"-B{project.shims}", f"-fuse-ld={linker}", "k.o", *HIP_RUNTIME, "-o", "app"
    hip_object(project, "k", source, "-flto", "--no-offload-new-driver", rdc=rdc)
    assert "k.o was compiled by clang with -flto" in project.fails(*command)
    link_hip(project, hip_object(project, "k", source, "-flto", "-fno-lto", "--no-offload-new-driver", rdc=rdc))


def test_host_lto_is_not_blamed_where_the_linker_reads_it(project):
    compiled = hip_object(project, "k", "__global__ void kernel() {} int f(); int main() { f(); }", "-flto", rdc=False)
    assert "-fno-lto" not in project.fails(CLANG, f"-B{project.shims}", "-flto", compiled, *HIP_RUNTIME, "-o", "app")


@pytest.mark.parametrize("with_directive", ["definer", "user"])
def test_unified_shared_memory_in_only_one_file(project, with_directive):
    def compile_both(*flags):
        objects = []
        for name, declaration in (("definer", "int n = 21;"), ("user", "extern int n;")):
            source = f"""{"#pragma omp requires unified_shared_memory" * (name == with_directive)}
                #pragma omp begin declare target
                {declaration}
                #pragma omp end declare target
                int {name}(void) {{
                  int result;
                  #pragma omp target map(from : result)
                  result = n;
                  return result;
                }}"""
            objects.append(project.compile(name, source, *OFFLOAD, *flags))
        return project.main("definer", "user"), *objects

    message = project.link_error(*compile_both())
    assert "requires unified_shared_memory" in message and "-fopenmp-force-usm" in message
    project.link(*compile_both("-fopenmp-force-usm"))
    assert project.output() == "42"


def test_a_link_variable_is_not_taken_for_unified_shared_memory(project):
    definer = project.compile("definer", "int n = 1;\n#pragma omp declare target link(n)\n", *OFFLOAD)
    user = project.kernel("user", "n", "extern int n;")
    assert "declare target link" in project.link_error(project.main("user"), user, definer)


@pytest.mark.parametrize("flags", [(), ("-foffload-lto",)])
def test_a_file_with_unified_shared_memory_may_declare_a_variable_that_it_does_not_use(project, flags):
    declaration = "#pragma omp begin declare target\nextern int n;\n#pragma omp end declare target\n"
    source = "int user(void) { int result;\n#pragma omp target map(from : result)\nresult = 5; return result; }"
    user = project.compile(
        "user", f"#pragma omp requires unified_shared_memory\n{declaration}{source}", *OFFLOAD, *flags
    )
    project.link(project.main("user"), user, project.compile("definer", declaration + "int n = 1;", *OFFLOAD, *flags))
    assert project.output() == "5"


def test_gcov_in_hips_relocatable_code(project):
    compiled = hip_object(project, "k", "__global__ void kernel() {} int main() {}", "--coverage")
    assert "-Xarch_host" in project.fails("g++", f"-B{project.shims}", compiled, *HIP_RUNTIME, "-o", "app")


def test_openmp_for_a_gpu_without_its_device_runtime(project):
    source = "int main(void) {\n#pragma omp target\n;}"
    compiled = project.compile("k", source, "-fopenmp", "--offload-arch=gfx90a", "-nogpulib")
    assert "--device-linker=-lompdevice" in project.fails("gcc", f"-B{project.shims}", compiled, "-o", "app")
