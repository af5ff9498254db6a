"""With --export-device-code, nvcc's objects in shared libraries behave as they do in nvcc's static link."""

import pytest
from harness import CUDA_LIBRARIES, LINKERS
from nvidia_harness import clang_cuda, gencode, kernels_by_arch
from sharing_harness import BASE, EXPORT, LEFT, PURE, RIGHT, Modules, printing

SHAPES = """
struct Shape { virtual __device__ int area() = 0; };
extern __constant__ int sides[2];
extern __device__ int (*chosen)(int);
__device__ Shape *make(void *room);
inline __device__ int &total() { static int value; return value; }
template <class T> __global__ void put(T *out) { *out = total() += 1; }
#define PUT ({ int *out = mapped<int>(1); put<<<1, 1>>>(out); finish(); *out; })
"""
SHAPES_LIBRARY = """
#include <new>
__constant__ int sides[2] = {3, 4};
struct Square : Shape { __device__ int area() override { return sides[0] * sides[1]; } };
__device__ Shape *make(void *room) { return new (room) Square; }
static __device__ int negated(int value) { return -value; }
__device__ int (*chosen)(int) = negated;
extern "C" int in_left() { return PUT; }
"""
SHAPES_PROGRAM = """
__device__ long room[2];
KERNEL(virtual_call, make(room)->area())
KERNEL(through_pointer, chosen(5))
int set_side() { int side = 10; check(cudaMemcpyToSymbol(sides, &side, 4)); return side; }
"""


@pytest.fixture
def modules(project, nvidia, toolkit):
    return Modules(project, nvidia, "nvcc", toolkit)


def forms_of_code(arch):
    number = arch.removeprefix("sm_")
    return {
        "cubins": gencode(arch),
        "several GPUs": gencode("sm_75", arch, "sm_120"),
        "LTO with PTX": [f"-arch={arch}", "-dlto"],
        "only the IR": [f"-gencode=arch=compute_{number},code=lto_{number}"],
        "only PTX": [f"-gencode=arch=compute_{number},code=compute_{number}"],
        "debug": [f"-arch={arch}", "-lineinfo", "-g"],
    }


@pytest.mark.parametrize("linker", LINKERS)
def test_a_diamond_has_one_copy_of_each_variable(modules, linker):
    use = (
        "--linker-path=g++" if linker != "lld" else "--linker-path=clang++-22",
        f"-fuse-ld={linker}",
        "-Wl,--gc-sections",
    )
    modules.library("base", BASE, *use)
    modules.library("left", LEFT, "-lbase", *use)
    modules.library("right", RIGHT, "-lbase", *use)
    calls = (
        "in_base()",
        "in_left()",
        "in_right()",
        "own()",
        "({ int copy; check(cudaMemcpyFromSymbol(&copy, counter, 4)); copy; })",
    )
    modules.program("KERNEL(own, twice() + thrice())" + printing(*calls), "-lleft", "-lright", "-lbase", *use)
    assert modules.output() == "2 12 112 896 672"
    assert modules.project.verdict("app") == "ok"

    modules.project.run("strip", "libbase.so", "libleft.so", "libright.so", "app")
    assert modules.output() == "2 12 112 896 672"


@pytest.mark.parametrize("form", forms_of_code("sm_80"))
def test_constants_pointers_and_virtual_calls_as_in_the_static_link(modules, nvidia, toolkit, form):
    flags = forms_of_code(nvidia.arch)[form]
    project = modules.project
    calls = "virtual_call()", "set_side()", "virtual_call()", "through_pointer()", "in_left()", "PUT", "in_left()"
    main = modules.compile("main", SHAPES + SHAPES_PROGRAM + printing(*calls), *flags)
    modules.library("shapes", SHAPES + SHAPES_LIBRARY, flags=flags)
    modules.link(main, "-lshapes", "-o", "app")

    lto = ["-dlto"] if form in ("LTO with PTX", "only the IR") else []
    project.run(*toolkit.own_link(main, "shapes.o", f"-arch={nvidia.arch}", *lto, "-o", "static"))
    assert modules.output() == modules.output("./static") == "12 10 40 -5 1 2 3"
    assert project.verdict("app").startswith("ok")
    assert len(kernels_by_arch(project, "app")) == (3 if form == "several GPUs" else 1)


def test_a_library_works_alone_and_keeps_its_image_if_nothing_is_shared(modules, toolkit):
    project = modules.project
    modules.library("base", BASE)
    main = project.write("plain.c", 'int in_base(), printf(const char *, ...); int main() { printf("%d", in_base()); }')
    project.run("gcc", main, "-L.", "-lbase", f"-Wl,-rpath-link,{toolkit.libraries}", "-o", "app")
    assert modules.output() == "2"

    modules.program("#include <cuda/std/array>\nKERNEL(own, 5)" + printing("own()", "in_base()"), "-lbase")
    assert modules.output() == "5 2" and project.inspect()["took_in"] == []
    assert project.inspect("libbase.so")["offers"]["globals"] == ["counter"]


def test_a_program_without_device_code_joins_its_libraries(modules):
    modules.diamond()
    main = modules.project.write(
        "plain.c", "int in_left(), in_right(), printf(const char *, ...);" + printing("in_left()", "in_right()")
    )
    modules.link(
        modules.project.compile("plain", (modules.project / main).read_text(), clang="gcc"),
        "-lleft",
        "-lright",
        "-o",
        "app",
    )
    assert modules.output() == "11 111"


def test_a_librarys_initialiser_and_destructor_may_launch(modules):
    early = modules.project.write(
        "early.cc",
        """extern "C" int in_base(), printf(const char *, ...);
        struct Early { Early() { printf("%d ", in_base()); } ~Early() { printf("%d ", in_base()); } } early;""",
    )
    modules.project.run("g++", "-fPIC", "-c", early)
    modules.library("base", BASE, "early.o")
    modules.program("KERNEL(own, bump(10))" + printing("own()"), "-lbase")
    assert modules.output() == "2 12 13"


def test_a_library_may_call_what_only_the_program_defines(modules):
    modules.library("left", LEFT)
    modules.program(BASE + printing("in_left()", "in_base()"), "-lleft")
    assert modules.output() == "11 12" and modules.project.verdict("app") == "ok"
    assert "the device code of ./libleft.so uses" in modules.attempt(*modules.python("left:in_left")).err
    line = modules.line("-shared", "left.o", EXPORT, "-Wl,-z,defs", "-o", "libleft.so")
    assert "Undefined reference" in modules.project.fails(*line)


@pytest.mark.parametrize("form", ["cubins", "LTO with PTX", "only the IR", "debug"])
def test_only_a_change_of_device_code_stops_the_program(modules, nvidia, form):
    flags = forms_of_code(nvidia.arch)[form]
    modules.library("base", BASE, flags=flags)
    modules.program("KERNEL(own, bump(10))" + printing("own()"), "-lbase")

    modules.library("base", BASE + "\nint more_host_code() { return 1; }", flags=flags)
    assert modules.output() == "11"
    modules.library("base", BASE.replace("= 1", "= 2"), flags=flags)
    result = modules.attempt()
    assert (
        result.status == 127 and "the device code of libbase.so is not the one that app was linked with" in result.err
    )
    assert modules.project.verdict("app") == "failed"


def test_plugins_and_python_modules(modules):
    modules.diamond()
    assert modules.output(*modules.python("left:in_left", "left:close", "left:in_left")) == "11 11"
    result = modules.attempt(*modules.python("left:in_left", "right:in_right"))
    assert result.status == 127 and "each have a copy of the device variables of libbase.so" in result.err

    modules.link("-shared", "-Wl,--no-as-needed", "-lleft", "-lright", "-o", "libjoined.so")
    assert modules.output(*modules.python("joined:in_base", "right:in_right", "left:in_left")) == "2 102 112"


def test_plugins_may_each_import_a_library_without_variables(modules):
    modules.library("pure", "#include <cuda/std/array>\n__device__ int pure(int at) { return 5 + 2 * at; }")
    for name, number in ("left", 1), ("right", 2):
        modules.library(name, f"#include <cuda/std/array>\nKERNEL(in_{name}, pure({number}))", "-lpure", export=False)
    assert modules.output(*modules.python("left:in_left", "right:in_right")) == "7 9"


@pytest.mark.parametrize("strip", [False, True])
def test_a_member_of_several_modules_exists_once(modules, strip):
    project = modules.project
    members = modules.compile("base", BASE), modules.compile("pure", PURE)
    if strip:
        project.run("strip", "--strip-unneeded", *members)
    archive = project.archive("libcommon.a", *members)
    modules.library("left", LEFT, archive)
    modules.library("right", RIGHT, archive)
    calls = printing("in_left()", "in_right()", "own()")
    modules.program("KERNEL(own, bump(pure(1)))" + calls, "-lleft", "-lright", archive)
    assert modules.output() == "11 111 118"


@pytest.mark.parametrize("form", ["cubins", "LTO with PTX"])
def test_a_librarys_member_gives_way_to_the_programs_definition(modules, nvidia, form):
    flags = forms_of_code(nvidia.arch)[form]
    member = modules.compile("member", "__device__ int twice() { return 1; }", *flags)
    modules.library("left", "KERNEL(in_left, twice())", modules.project.archive("libm.a", member), flags=flags)
    main = modules.compile("main", "__device__ int twice() { return 2; }" + printing("in_left()"), *flags)
    modules.link(main, "-lleft", "-o", "app")
    assert modules.output() == "2"


def test_a_builds_own_device_links_join_the_shared_image(modules, nvidia, toolkit):
    def device_link(name):
        modules.project.run(
            toolkit.nvcc, f"-arch={nvidia.arch}", "-Xcompiler=-fPIC", "-dlink", name, "-o", f"link-{name}"
        )
        return f"link-{name}"

    counting = "inline __device__ int &total() { static int value; return value; }"
    base = modules.compile("base", counting + "KERNEL(in_base, total() += 1)")
    modules.link("-shared", base, device_link(base), EXPORT, "-o", "libbase.so")
    main = modules.compile("main", counting + "KERNEL(own, total() += 10)" + printing("in_base()", "own()"))
    modules.link(main, device_link(main), "-lbase", "-o", "app")
    assert modules.output() == "1 11"


def test_other_options_apply_to_the_shared_image(modules, nvidia):
    flags = *gencode("sm_75", nvidia.arch), "-gencode=arch=compute_75,code=compute_75"
    options = "--gc-kernels", "--compress", f"--offload-arch={nvidia.arch}", "-s"
    modules.library("base", BASE, *options, flags=flags)
    main = modules.compile(
        "main", "__global__ void idle() {} KERNEL(own, bump(10))" + printing("own()", "in_base()"), *flags
    )
    modules.link(main, "-lbase", *options, "-o", "app")
    assert modules.output() == "11 12"
    assert "idle" not in modules.project.run("pylinkwrap", "size", "app").out.partition("unlinked")[0]
    assert "JIT" in modules.project.run("pylinkwrap", "verify", "--arch=sm_120", "app").out


def test_a_kernel_that_launches_kernels_gets_the_device_runtime(modules):
    """The emulator cannot load such an image, so the program only registers it."""
    parent = (
        "__global__ void child() {} __global__ void parent() { child<<<1, 1>>>(); } void f() { parent<<<1, 1>>>(); }"
    )
    modules.library("base", BASE + parent)
    for runtime in ((), ("-lcudadevrt",)):
        modules.program("KERNEL(own, bump(10))" + printing("1"), "-lbase", *runtime)
        assert modules.output() == "1" and modules.project.verdict("app").startswith("ok")


def test_a_kernel_from_clang_calls_a_function_of_the_library(modules, nvidia):
    modules.library("pure", "__device__ int pure(int at) { return 5 + 2 * at; }")
    source = """__device__ int pure(int); __global__ void kernel(int *out) { *out = pure(1); }
    int main() { int *out = mapped<int>(1); kernel<<<1, 1>>>(out); finish(); printf("%d", *out); }"""
    modules.link(clang_cuda(modules.project, "main", source, nvidia.arch), "-lpure", "-o", "app")
    assert modules.output() == "7"


def test_errors_name_the_library_and_the_fix(modules, nvidia):
    project = modules.project
    modules.library("base", BASE, export=False)
    main = modules.compile("main", "KERNEL(own, bump(10))" + printing("own()"), *gencode("sm_75", nvidia.arch))
    message = project.fails(*modules.line(main, "-lbase", "-o", "app"))
    assert "bump(int)" in message and "libbase.so" in message and EXPORT in message

    modules.library("base", BASE)
    assert "libbase.so(base.o) has no device code for sm_75" in project.fails(
        *modules.line(main, "-lbase", "-o", "app")
    )
    static = "pylinkwrap", "-shared", "base.o", EXPORT, f"-L{CUDA_LIBRARIES}", "-lcudart_static", "-o", "libstatic.so"
    assert "Link with -lcudart in place of libcudart_static.a" in project.fails(*static)
    assert "Link with -lcudart in place of libcudart_static.a" in project.fails(*static, "-lcudart")


def test_an_imported_library_may_have_a_common_kernel_for_more_gpus(modules, nvidia):
    common = "template <class T> __global__ void common(T *p) { *p = 1; } void NAME(int *p) { common<<<1, 1>>>(p); }"
    modules.library("base", BASE + common.replace("NAME", "first"), flags=gencode(nvidia.arch, "sm_75", "sm_90"))
    modules.program(common.replace("NAME", "second") + "KERNEL(own, bump(10))" + printing("own()"), "-lbase")
    assert modules.project.verdict("app") == "ok"


def test_nvcc_may_run_the_links(modules, nvidia, toolkit):
    base = modules.compile("base", BASE)
    main = modules.compile("main", "KERNEL(own, bump(10))" + printing("own()"))
    nvcc = toolkit.own_link(f"-arch={nvidia.arch}", "-nodlink", "-L.")
    modules.project.run("pylinkwrap", "run", EXPORT, *nvcc, "-shared", base, "-o", "libbase.so")
    modules.project.run("pylinkwrap", "run", EXPORT, *nvcc, main, "-lbase", "-o", "app")
    shared = modules.output()
    modules.project.run(*toolkit.own_link(f"-arch={nvidia.arch}", main, base, "-o", "app"))
    assert shared == modules.output()
