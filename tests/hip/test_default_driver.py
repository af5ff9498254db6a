"""Objects from HIP's default driver run on the emulator, alone and together with the new driver's."""

import pytest
from emulator_harness import HIP_RUNTIME, hip_object, link_hip
from harness import CLANG, LINKERS, VERSION

DEFAULT = ("--no-offload-new-driver",)
LIBRARY = """
__device__ int calls;
__device__ int square(int value) { return ++calls, value * value; }
__global__ void count(int *out) { *out = calls; }
extern "C" void read_calls(int *out) { count<<<1, 1>>>(out); }
"""
PROGRAM = """
extern __device__ int square(int);
extern "C" void read_calls(int *);
template <int N> __global__ void compute(int *out) { *out = square(N); }
int main() {
  int *on_gpu, out[2];
  check(hipMalloc((void **)&on_gpu, sizeof out));
  compute<7><<<1, 1>>>(on_gpu);
  read_calls(on_gpu + 1);
  finish();
  check(hipMemcpy(out, on_gpu, sizeof out, hipMemcpyDeviceToHost));
  printf("%d %d", out[0], out[1]);
}
"""
UNUSED = "extern __device__ int nowhere(); __global__ void unused(int *out) { *out = nowhere(); }"


@pytest.mark.parametrize(("first", "second"), [(DEFAULT, DEFAULT), (DEFAULT, ()), ((), DEFAULT)])
def test_objects_call_each_other_and_share_their_globals(project, emulator, first, second):
    members = hip_object(project, "unused", UNUSED, *DEFAULT), hip_object(project, "library", LIBRARY, *second)
    link_hip(project, hip_object(project, "program", PROGRAM, *first), project.archive("libk.a", *members))
    assert emulator.output(project) == "49 1"
    project.run("pylinkwrap", "verify", "--arch=gfx90a", "app")


def test_a_shared_library_under_gcc_with_a_member_that_only_the_device_needs(project, emulator):
    square = hip_object(project, "square", "__device__ int square(int value) { return value * value; }", *DEFAULT)
    source = PROGRAM.replace("int main()", 'extern "C" void run()').replace("read_calls(on_gpu + 1);", "")
    inputs = hip_object(project, "program", source, *DEFAULT), project.archive("libsquare.a", square)
    project.run("gcc", f"-B{project.shims}", "-shared", *inputs, *HIP_RUNTIME, "-o", "libk.so")
    link_hip(project, project.compile("main", "void run(void); int main(void) { run(); }"), "-L.", "-lk")
    assert emulator.output(project).startswith("49 ")


def test_what_the_driver_has_linked_is_not_linked_again(project, emulator):
    objects = hip_object(project, "program", PROGRAM, *DEFAULT), hip_object(project, "library", LIBRARY, *DEFAULT)
    flags = ("--hip-link", "-no-hip-rt", "-fgpu-rdc", "--offload-arch=gfx90a", "-nogpulib", "-save-temps")
    project.run(
        CLANG,
        f"-B{project.shims}",
        *flags,
        objects[0],
        project.archive("libk.a", objects[1]),
        *HIP_RUNTIME,
        "-o",
        "app",
    )
    assert emulator.output(project) == "49 1" and len(project.inspect()["images"]) == 1


def test_a_kernel_that_the_image_lacks_is_an_error(project):
    source = (
        "#ifndef __HIP_DEVICE_COMPILE__\nnamespace n1 { __global__ void lost(int) {} }\n#endif\n__global__ void k() {}"
    )
    message = project.fails("pylinkwrap", "-shared", hip_object(project, "a", source, *DEFAULT), "-o", "libk.so")
    assert "a.o: kernel" in message and "n1::lost(int)" in message


def test_the_commands_see_such_objects_and_bare_code_objects(project):
    library = hip_object(project, "library", LIBRARY, *DEFAULT, arch="gfx90a,gfx1100")
    assert {image["arch"]: image["kernels"][0]["demangled"] for image in project.inspect(library)["images"]} == {
        "gfx90a": "count(int*)",
        "gfx1100": "count(int*)",
    }
    project.run("pylinkwrap", "-shared", library, "-o", "libk.so")
    bare = project.run("pylinkwrap", "extract", "libk.so", "-o", "out").out.split()[0]
    assert project.inspect(bare)["images"][0]["kernels"][0]["demangled"] == "count(int*)"


@pytest.mark.parametrize("flags", [(), ("--offload-compress",)])
def test_inputs_that_are_whole_bundles(project, emulator, flags):
    objects = [
        hip_object(project, name, source, *DEFAULT, "-flto", *flags)
        for name, source in (("program", PROGRAM), ("library", LIBRARY))
    ]
    link_hip(project, f"--linker-path=clang-{VERSION}", "-fuse-ld=lld", *objects)
    assert emulator.output(project) == "49 1"


def test_a_partial_link_leaves_the_device_code_for_the_final_one(project, emulator):
    project.run("pylinkwrap", "-r", hip_object(project, "library", LIBRARY, *DEFAULT), "-o", "part.o")
    link_hip(project, hip_object(project, "program", PROGRAM, *DEFAULT), "part.o")
    assert emulator.output(project) == "49 1"


def test_as_cargos_linker(project, emulator):
    source = PROGRAM.replace("int main()", 'extern "C" void run()')
    members = hip_object(project, "program", source, *DEFAULT), hip_object(project, "library", LIBRARY, *DEFAULT)
    project.archive("libk.a", *members)
    project.write("main.rs", 'unsafe extern "C" { fn run(); } fn main() { unsafe { run() } }')
    runtime = f"-Clink-args={' '.join(HIP_RUNTIME)}"
    project.run("rustc", "-Clinker=pylinkwrap", "-L.", "-lstatic=k", runtime, "main.rs", "-o", "app")
    assert emulator.output(project) == "49 1"


def numbered_object(project, number, *flags, rdc=True):
    """Compile an object whose function `f<number>` returns ten times the weak variable, plus the number."""
    source = f"""
    __attribute__((weak)) __device__ int level = {number};
    __global__ void k{number}(int *out) {{ *out = 10 * level + {number}; }}
    int f{number}() {{ int *out = mapped<int>(1); k{number}<<<1, 1>>>(out); finish(); return *out; }}
    """
    return hip_object(project, f"f{number}", source, *flags, rdc=rdc)


def main_that_calls(project, *numbers):
    calls = "".join(f'int f{number}(); printf("%d ", f{number}());' for number in numbers)
    return hip_object(project, "main", f"int main() {{ {calls} }}")


@pytest.mark.parametrize("linker", ["ld", f"ld.lld-{VERSION}"])
@pytest.mark.parametrize(("first", "second"), [(DEFAULT, DEFAULT), (DEFAULT, ()), ((), DEFAULT)])
def test_objects_that_a_plain_linker_has_merged(project, emulator, linker, first, second):
    project.run(linker, "-r", numbered_object(project, 1, *first), numbered_object(project, 2, *second), "-o", "both.o")
    link_hip(project, main_that_calls(project, 1, 2), "both.o")
    assert emulator.output(project).split() == ["11", "12"]


def test_entries_that_were_merged_with_a_finished_fat_binary(project, emulator):
    source = "__global__ void k1(int *out) { *out = 1; }"
    source += "int f1() { int *out = mapped<int>(1); k1<<<1, 1>>>(out); finish(); return *out; }"
    finished = hip_object(project, "f1", source, *DEFAULT, rdc=False)
    project.run("ld", "-r", finished, numbered_object(project, 2), "-o", "both.o")
    link_hip(project, main_that_calls(project, 1, 2), "both.o")
    assert emulator.output(project).split() == ["1", "22"]


def test_a_partial_link_of_a_merged_object_keeps_all_its_device_code(project, emulator):
    project.run("ld", "-r", numbered_object(project, 1, *DEFAULT), numbered_object(project, 2), "-o", "both.o")
    warning = project.run("pylinkwrap", "-r", "both.o", main_that_calls(project, 1, 2), "-o", "all.o").err
    assert "stays embedded for the final link" in warning
    link_hip(project, "all.o")
    assert emulator.output(project).split() == ["11", "12"]


def test_our_partial_link_of_several_objects(project, emulator):
    objects = [numbered_object(project, number, *DEFAULT) for number in (2, 1, 3)]
    assert project.run("pylinkwrap", "-r", *objects, "-o", "part.o").err == ""
    assert [image["kernels"][0]["demangled"] for image in project.inspect("part.o")["images"]] == [
        "k2(int*)",
        "k1(int*)",
        "k3(int*)",
    ]
    link_hip(project, main_that_calls(project, 1, 2, 3), project.archive("libpart.a", "part.o"))
    assert emulator.output(project).split() == ["21", "22", "23"]


@pytest.mark.parametrize("linker", LINKERS)
@pytest.mark.parametrize("has_finished_code", [False, True])
def test_a_library_that_leaves_its_image_to_the_program(project, emulator, linker, has_finished_code):
    source = """
    __device__ int hook();
    static __global__ void local(int *out) { *out = hook(); }
    void launch(int *out) { local<<<1, 1>>>(out); }
    """
    objects = [hip_object(project, "library", source, *DEFAULT)]
    if has_finished_code:
        objects.append(hip_object(project, "finished", "__global__ void other() {}", *DEFAULT, rdc=False))
    driver = f"--linker-path={CLANG}", f"-fuse-ld={linker}"
    link_hip(project, *driver, "-shared", *objects, "--export-device-code", output="libl.so")
    project.run("pylinkwrap", "verify", "libl.so")

    source = """
    __device__ int hook() { return 7; }
    void launch(int *);
    int main() { int *out = mapped<int>(1); launch(out); finish(); printf("%d", *out); }
    """
    link_hip(project, hip_object(project, "main", source, *DEFAULT), "-L.", "-ll")
    assert emulator.output(project) == "7"
