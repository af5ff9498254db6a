"""What the host has once, kernels have once too, or else the link fails."""

import pytest
from harness import LINKERS, OFFLOAD, VERSION, kernel_source

pytestmark = pytest.mark.any_llvm


LIBRARY = """static int level = 1; int shown = 2, starts;
__attribute__((constructor)) static void start(void) { starts++; }
void set(int value) { level = shown = value; } int get(void) { return level; }"""
USES = "int get(void); extern int shown, starts;"
SETTER = 'int printf(const char *, ...), k(void); void set(int); int main(void) { set(40); printf("%d", k()); }'
RUNTIME = (f"-L/usr/lib/llvm-{VERSION}/lib", "-lomptarget")
TALLY = "__attribute__((weak)) int tally;"


@pytest.mark.parametrize("flags", [(), ("-foffload-lto", "-O2")])
@pytest.mark.parametrize("linker", LINKERS)
def test_a_cpu_kernel_uses_the_programs_static_library(project, linker, flags):
    library = project.archive("libutil.a", project.compile("u", LIBRARY, "-fvisibility=hidden", "-fno-PIC", "-fPIE"))
    kernel = project.kernel("k", "get() + shown + starts", USES, *flags)
    project.link(f"-fuse-ld={linker}", project.compile("main", SETTER), kernel, library, "-Wl,--gc-sections", "-s")
    assert project.output() == "81"
    project.run("pylinkwrap", "verify", "app")


def test_so_does_one_in_a_plugin_that_hides_it(project):
    library = project.archive("libu.a", project.compile("u", LIBRARY))
    go = project.compile("go", "int k(void); void set(int); int go(void) { set(40); return k(); }")
    script = f"-Wl,--version-script={project.write('v.map', '{ global: go; local: *; };')}"
    project.link("-shared", go, project.kernel("k", "get()", USES), library, script, output="libp.so")
    assert project.run("python", "-c", "import ctypes; print(ctypes.CDLL('./libp.so').go())").out == "40\n"


@pytest.mark.parametrize("linker", LINKERS)
def test_a_member_that_only_the_kernel_calls_shares_the_state_of_the_others(project, linker):
    twice = project.compile("twice", "int get(void); int twice(void) { return 2 * get(); }")
    kernel = project.kernel("k", "twice()", "int twice(void);", "-fopenmp-offload-mandatory")
    library = project.archive("libu.a", project.compile("u", LIBRARY), twice)
    project.link(f"-fuse-ld={linker}", project.compile("main", SETTER), kernel, library)
    assert project.output() == "80"


@pytest.mark.parametrize("linker", LINKERS)
def test_such_a_member_may_need_anything_else_on_the_line(project, linker):
    source = "double cos(double); int early(void), b(void); volatile double z; int f(void) { return cos(z) + early(); }"
    member = project.compile("f", source + "int late(void) { return b(); }")
    libraries = project.archive("libe.a", project.compile("e", "int early(void) { return 4; }")), "libf.a"
    project.archive("libf.a", member, project.kernel("b", 1))
    kernel = project.kernel("k", "f()", "int f(void);", "-fopenmp-offload-mandatory")
    group = "-Wl,--as-needed,--start-group", *libraries, "-Wl,--end-group", "-lm"
    project.link(f"-fuse-ld={linker}", project.main("k"), kernel, *group)
    assert project.output() == "5" and len(project.inspect()["entries"]) == 2


@pytest.mark.parametrize("linker", ["bfd", "gold", "lld"])  # mold mixes up the two copies of libstdc++ by itself
def test_a_thread_local_variable_of_a_static_library(project, linker):
    once = kernel_source(
        "k", "once()", "int once() { int r = 0; std::once_flag f; std::call_once(f, [&] { r = 4; }); return r; }"
    )
    project.compile(
        "k", "#include <mutex>\n" + once.replace("int k(", 'extern "C" int k('), *OFFLOAD, "-w", suffix=".cc"
    )
    project.link("--driver-mode=g++", f"-fuse-ld={linker}", project.main("k"), "k.o", "-static-libstdc++")
    assert project.output() == "4"


def test_coverage_is_counted_in_each_file_by_itself(project):
    project.link(*project.two_kernels("--coverage"), "--coverage")
    assert project.output() == "21" and (project / "a.gcda").exists()


def test_a_relocatable_object_leaves_the_library_to_the_program(project):
    library = project.archive("libu.a", project.compile("u", LIBRARY))
    project.link("-r", project.kernel("k", "get()", USES), library, output="part.o")
    project.run("gcc", project.compile("main", SETTER), "part.o", library, *RUNTIME, "-o", "app")
    assert project.output() == "40"


def test_hidden_declarations(project):
    inputs = project.compile("main", SETTER), "k.o", project.archive("libu.a", project.compile("u", LIBRARY))
    project.kernel("k", "get()", '__attribute__((visibility("hidden"))) int get(void);')
    project.link(*inputs)
    assert project.output() == "40"
    project.kernel("k", "shown", '__attribute__((visibility("hidden"))) extern int shown;')
    assert "uses the variable shown of libu.a as a hidden symbol" in project.link_error(*inputs)
    project.link(*inputs, "-Xoffload-linker", "libu.a")
    assert project.output() == "2"


def test_a_hidden_constant_and_a_hidden_function_without_a_type(project):
    code = ".text\n.globl four\nfour: mov $4, %eax\nret\n.section .note.GNU-stack"
    members = project.compile("u", "const int table[2] = {3, 30};"), project.compile("s", code, suffix=".s")
    declarations = (
        "#pragma GCC visibility push(hidden)\nint four(void); extern const int table[2];\n#pragma GCC visibility pop"
    )
    project.link(
        project.main("k"), project.kernel("k", "four() + table[1]", declarations), project.archive("libu.a", *members)
    )
    assert project.output() == "34"


@pytest.mark.parametrize("linker", ["bfd", "lld"])
def test_a_wrapper_on_the_device_reaches_the_real_function(project, linker):
    wrapper = project.device_function("w", "int __real_get(void); int __wrap_get(void) { return 1 + __real_get(); }")
    inputs = project.compile("main", SETTER), project.kernel("k", "get()", USES), wrapper
    project.link(
        f"-fuse-ld={linker}", *inputs, project.archive("libu.a", project.compile("u", LIBRARY)), "-Wl,--wrap=get"
    )
    assert project.output() == "41"


def test_a_part_from_a_plain_linkers_place_shares_its_weak_definitions(project):
    a, b = project.kernel("a", "tally += 1", TALLY), project.kernel("b", "tally += 100", TALLY)
    assert (
        "another object may define tally too" in project.run("gcc", f"-B{project.shims}", "-r", a, "-o", "part.o").err
    )
    project.link(project.main("a", "b"), "part.o", b)
    assert project.output() == "102"
    project.kernel("a", "f()", "__attribute__((weak)) int f(void) { return 1; }")
    project.run("gcc", f"-B{project.shims}", "-r", a, "-o", "part.o")
    project.link(project.main("a"), "part.o", project.device_function("f", "int f(void) { return 2; }"))
    assert project.output() == "2"


@pytest.mark.parametrize("flags", [(), ("-foffload-lto", "-O2")])
def test_a_finished_part_cannot_share_an_inline_functions_variable(project, flags):
    for name in "ab":
        source = kernel_source(name, "count()", "inline int count() { static int n; return ++n; }")
        project.compile(
            name,
            source.replace(f"int {name}(", f'extern "C" int {name}('),
            *OFFLOAD,
            "-fno-exceptions",
            *flags,
            suffix=".cc",
        )
        project.link("-r", f"{name}.o", output=f"part-{name}.o")
    message = project.link_error(project.main("a", "b"), "part-a.o", "b.o")
    assert "part-a.o and b.o each have their own count()::n" in message
    assert "device_variable._ZZ5countvE1n" in project.fails("gcc", "main.o", "part-a.o", "part-b.o", *RUNTIME)


def test_a_finished_part_may_have_its_own_inline_constant(project):
    for name, index in (("a", 0), ("b", 1)):
        source = kernel_source(name, f"table[result + 2 + {index}]", "inline constexpr int table[] = {1, 20};")
        project.compile(name, source.replace(f"int {name}(", f'extern "C" int {name}('), *OFFLOAD, "-O2", suffix=".cc")
    project.link(project.main("a", "b"), project.link("-r", "a.o", output="part.o"), "b.o", "-lstdc++")
    assert project.output() == "21"


def test_a_finished_part_cannot_yield_its_weak_function(project):
    project.link("-r", project.kernel("a", "f()", "__attribute__((weak)) int f(void) { return 1; }"), output="part.o")
    strong = project.device_function("f", "int f(void) { return 2; }")
    assert "part.o and f.o each have their own f" in project.link_error(project.main("a"), "part.o", strong)


def test_a_library_that_has_the_programs_weak_variable(project):
    a, b = project.kernel("a", "tally += 1", TALLY), project.kernel("b", "tally += 100", TALLY)
    line = project.main("a", "b"), b, "./liba.so"
    project.link("-shared", a, output="liba.so")
    assert "b.o and ./liba.so each have their own tally" in project.link_error(*line)
    project.link("-shared", a, "-Wl,--export-device-code", output="liba.so")
    project.link(*line)
    assert project.output() == "102"
    project.link("-shared", a, "-Wl,-Bsymbolic", output="liba.so")  # then the host has two as well
    project.link(*line)
    assert project.output() == "101"


@pytest.mark.parametrize("kind", [("-pie",), ("-no-pie",), ("-shared",)])
def test_two_entries_with_one_address(project, kind):
    variables = project.device_function("v", "int first = 1, second = 2;")
    line = *kind, *project.two_kernels(), variables, "-fuse-ld=lld", "-Wl,--defsym=second=first"
    assert "have one address" in project.link_error(*line)
    project.run(*project.clang(*line, "-Wl,--missing-kernels=warn", "-o", "app"))
    assert "have one address" in project.attempt("pylinkwrap", "verify", "app").out


def test_kernels_that_the_linker_folded(project):
    inputs = project.two_kernels("-fdata-sections", "-fno-addrsig")
    assert "have one address" in project.link_error(
        *inputs, "-fuse-ld=lld", "-Wl,--icf=all,--ignore-data-address-equality"
    )
    project.link(*inputs, "-fuse-ld=lld", "-Wl,--icf=safe")
    assert project.output() == "21"


@pytest.mark.parametrize("linker", LINKERS)
def test_a_plugin_without_start_files_can_be_closed(project, linker):
    project.link(f"-fuse-ld={linker}", "-shared", "-nostartfiles", project.kernel("k", 8), output="p.so")
    source = """#include <dlfcn.h>
    #include <stdio.h>
    int main(void) { for (int i = 0; i < 2; i++) {
      void *plugin = dlopen("./p.so", RTLD_NOW); printf("%d", ((int (*)(void))dlsym(plugin, "k"))());
      dlclose(plugin); } }"""
    project.run("gcc", project.write("host.c", source), "-o", "app")
    assert project.output() == "88"


def test_a_relocatable_link_leaves_a_device_file_alone(project):
    (project / "sink").symlink_to("/dev/null")
    project.run("pylinkwrap", f"--linker-path=ld.lld-{VERSION}", "-r", project.kernel("a", 1), "-o", "sink")
    assert (project / "sink").is_symlink() and (project / "sink").is_char_device()


def test_a_shared_variable_may_be_named_like_one_of_a_kernels(project):
    offered = "-shared", "-L.", "-Wl,--export-device-code"
    project.link(*offered, project.device_function("state", "int solver_exec_mode;"), output="libstate.so")
    for name, expression in (("put", "0 * (solver_exec_mode = 7)"), ("get", "solver_exec_mode")):
        kernel = project.kernel(name, expression, "extern int solver_exec_mode;")
        project.link(*offered, kernel, "-lstate", output=f"lib{name}.so")
    project.link(project.main("put", "get"), "-L.", "-lput", "-lget", "-lstate")
    assert project.output() == "7"


@pytest.mark.parametrize("linker", ["bfd", "lld"])
def test_a_member_that_uses_a_device_variable_is_copied(project, linker):
    reader = project.compile("r", "extern int value; int get(void); int read_it(void) { return value + get(); }")
    outer = project.compile("o", "int read_it(void); int outer(void) { return read_it(); }")
    library = project.archive("libu.a", project.compile("u", LIBRARY), reader, outer)
    kernel = project.kernel("k", "(value = 2, outer())", "int value = -100; int outer(void);")
    line = f"-fuse-ld={linker}", project.compile("main", SETTER), kernel, library
    project.link(*line)
    assert project.output() == "42"  # the device's variable, and the program's one library
    project.compile("r", "extern int value; int read_it(void) { static int calls; return value + ++calls; }")
    project.archive("libu.a", "r.o")
    assert "libu.a(r.o), which has variables of its own and also uses value" in project.link_error(*line)


def test_a_member_that_the_program_cannot_take(project):
    member = project.compile("x", "int four(void) { return 4; } int main(void) { return 9; }")
    kernel = project.kernel("k", "four()", "int four(void);", "-fopenmp-offload-mandatory")
    line = project.main("k"), kernel, project.archive("libx.a", member)
    assert "give the image its own copy with -Xoffload-linker libx.a" in project.link_error(*line)
    project.link(*line, "-Xoffload-linker", "libx.a")
    assert project.output() == "4"


def test_an_image_that_uses_the_programs_library_cannot_move(project):
    library = project.archive("libu.a", project.compile("u", LIBRARY))
    line = project.compile("main", SETTER), project.kernel("k", "get()", USES), library
    image = project.run("pylinkwrap", "extract", project.link(*line)).out.strip()
    assert "works only there" in project.link_error(*line, f"-Wl,--override-image=openmp={image}")


COUNTING = """#include "count.h"
void bump();
extern "C" int printf(const char *, ...);
int main() {
  int result = -1;
#pragma omp target map(from : result)
  { bump(); result = count(); }
  printf("%d", result);
}"""


def counting_library(project, name, more="", storage=""):
    project.write("count.h", f"inline int &count() {{ static {storage} int value; return value; }}")
    source = project.write("bump.cpp", f'#include "count.h"\n{more}\nvoid bump() {{ count() += 5; }}')
    project.run("g++", "-O1", "-fPIC", "-c", source)
    if name.endswith(".a"):
        return project.archive(name, "bump.o")
    project.run("g++", "-shared", "bump.o", "-o", name)
    return name


@pytest.mark.parametrize("flags", [("-O0",), ("-O1", "-foffload-lto")])
@pytest.mark.parametrize("more", ["", "#include <iostream>"])
def test_a_static_library_shares_an_inline_variable_with_the_kernel(project, more, flags):
    library = counting_library(project, "libcount.a", more)
    project.link(project.compile("main", COUNTING, *OFFLOAD, *flags, suffix=".cpp"), library, "-lstdc++")
    assert project.output() == "5"


@pytest.mark.parametrize("flags", [(), ("-foffload-lto",)])
@pytest.mark.parametrize(("name", "more"), [("libcount.so", ""), ("libcount.a", "int state;")])
def test_a_library_that_cannot_be_copied_needs_the_programs_inline_variable(project, name, more, flags):
    line = "main.o", "-L.", f"-l:{counting_library(project, name, more)}", "-lstdc++"
    project.compile("main", COUNTING, *OFFLOAD, *flags, suffix=".cpp")
    message = project.link_error(*line)
    assert "each would have its own count()::value" in message and "Compile main.o with -fvisibility=default" in message
    project.compile("main", COUNTING, *OFFLOAD, *flags, "-fvisibility=default", suffix=".cpp")
    project.link(*line)
    assert project.output() == "5"


def test_a_library_that_the_kernel_does_not_call_leaves_it_its_own_inline_variable(project):
    library = counting_library(project, "libcount.so")
    source = COUNTING.replace("{ bump(); result", "{ result").replace("int result = -1;", "bump(); int result;")
    project.link(project.compile("main", source, *OFFLOAD, suffix=".cpp"), "-L.", f"-l:{library}", "-lstdc++")
    assert project.output() == "0"


def test_a_shared_library_shares_a_thread_local_inline_variable(project):
    line = "main.o", "-L.", f"-l:{counting_library(project, 'libcount.so', storage='thread_local')}", "-lstdc++"
    project.compile("main", COUNTING, *OFFLOAD, suffix=".cpp")
    assert "Compile main.o with -fvisibility=default" in project.link_error(*line)
    project.compile("main", COUNTING, *OFFLOAD, "-fvisibility=default", suffix=".cpp")
    project.link(*line)
    assert project.output() == "5"


def test_an_inline_constant_has_one_address_in_a_kernel_and_a_static_library(project):
    table = "inline const int *table() { static const int values[] = {1, 2}; return values; } const int *get();"
    member = project.compile("get", table + "const int *get() { return table(); }", "-O1", suffix=".cpp")
    source = table + COUNTING.replace('#include "count.h"', "").replace(
        "bump(); result = count()", "result = get() == table()"
    )
    project.link(
        project.compile("main", source, *OFFLOAD, "-O1", suffix=".cpp"), project.archive("libt.a", member), "-lstdc++"
    )
    assert project.output() == "1"
