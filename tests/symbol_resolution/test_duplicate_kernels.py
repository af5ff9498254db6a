"""Two files that include one static function each run their own kernel, however little the two kernels differ."""

import pytest
from harness import OFFLOAD, PRELUDE

pytestmark = pytest.mark.any_llvm


HEADER = """%s
#pragma omp begin declare target
%s
#pragma omp end declare target
static int launch(int one) {
  int result = -1;
  %s
#pragma omp target map(tofrom : result) %s
  result = on_device(%s);
  return result;
}
"""
NOT_INLINED = "__attribute__((noinline)) static"
CALLEE = f"{NOT_INLINED} int work() {{ return N; }}"
# Each has the device's declarations, the host's statements, the clauses and the expression. N is 1 or 2.
VARIANTS = {
    "struct layout": (
        "struct item { int padding[N]; int value; };",
        "struct item all[2] = {0}, *items = all; items[1].value = N;",
        "map(to : items[0:2])",
        "items[1].value",
    ),
    "nested struct layout": (
        "struct inner { int padding[N]; }; struct item { struct inner first; int value; };",
        "struct item all[2] = {0}, *items = all; items[1].value = N;",
        "map(to : items[0:2])",
        "items[1].value",
    ),
    "order of calls": (
        f"{NOT_INLINED} int first(int x) {{ return x; }} {NOT_INLINED} int second(int x) {{ return 2 * x; }}\n"
        "#if N == 1\n#define LAST first\n#else\n#define LAST second\n#endif",
        "",
        "",
        "first(one) + second(one) - 3 + LAST(one)",
    ),
    "strings behind a table": (
        '#if N == 1\n#define TEXT "1"\n#else\n#define TEXT "2"\n#endif\n'
        'static int digit(int at) { const char *texts[] = {"0", TEXT, "0", "0", "0"}; return *texts[at] - 48; }',
        "",
        "",
        "digit(one)",
    ),
    "static function behind an alias": (
        'static int real(void) { return N; } static int other(void) __attribute__((alias("real")));',
        "",
        "",
        "other()",
    ),
}


def compile_with(project, name, value, *flags):
    source = f'#include "launch.h"\nint {name}(void) {{ return launch(1) * {10 if name == "a" else 1}; }}'
    return project.compile(name, source, *OFFLOAD, f"-DN={value}", *flags)


@pytest.mark.parametrize("form", ["-fno-offload-lto", "-foffload-lto"])
@pytest.mark.parametrize("variant", VARIANTS)
def test_kernels_that_differ_are_told_apart_and_equal_ones_are_not(project, variant, form):
    project.write("launch.h", HEADER % (PRELUDE, *VARIANTS[variant]))
    line = project.main("a", "b"), compile_with(project, "a", 1, form), compile_with(project, "b", 2, form)
    assert "different kernels under one name" in project.run(*project.clang(*line, "-o", "app")).err
    assert project.output() == "12"

    compile_with(project, "b", 1, form, "-fno-stack-protector", "-mtune=generic")
    project.link(*line)
    assert project.output() == "11"


def test_each_file_keeps_its_static_struct(project):
    """The kernel refers to the middle of the variable, so no symbol starts at that address."""
    counter = "static int next(void) { static struct { int other[4], count; } state; return ++state.count; }"
    project.write("launch.h", HEADER % (PRELUDE, counter, "", "", "next()"))
    line = project.main("a", "b"), compile_with(project, "a", 1), compile_with(project, "b", 1)
    project.run(*project.clang(*line, "-o", "app"))
    assert project.output() == "11"


def test_a_template_in_a_namespace_that_ends_in_l_is_one_kernel(project):
    region = "int result;\n#pragma omp target map(from : result)\nresult = on_device(N);\nreturn result;"
    project.write("launch.h", f"{PRELUDE}namespace ML {{ template <int N> int fill() {{ {region} }} }}")
    objects = []
    for name, level in (("a", "-O0"), ("b", "-O2")):
        source = f'#include "launch.h"\nextern "C" int {name}() {{ return ML::fill<7>(); }}'
        objects.append(project.compile(name, source, *OFFLOAD, level, "-fno-exceptions", suffix=".cpp"))
    project.link(project.main("a", "b"), *objects)
    assert project.output() == "14"


def test_static_functions_in_a_namespace_each_run_their_own_kernel(project):
    project.write(
        "launch.h", "#define on_device(x) (x)\nnamespace GL {\n" + HEADER % ("", CALLEE, "", "", "work()") + "}"
    )
    source = '#include "launch.h"\nextern "C" int %s() { return GL::launch(1); }'
    objects = [
        project.compile(name, source % name, *OFFLOAD, f"-DN={value}", suffix=".cc")
        for name, value in (("a", 1), ("b", 2))
    ]
    main = project.compile(
        "main", 'int printf(const char *, ...), a(void), b(void); int main(void) { printf("%d%d", a(), b()); }'
    )
    project.run("pylinkwrap", main, *objects, "-lstdc++", "-o", "app")
    assert project.output() == "12"

    project.run("ld", "-r", *objects, "-o", "both.o")
    said = project.attempt("pylinkwrap", main, "both.o", "-lstdc++", "-o", "app").err
    assert "error: both.o was merged from objects that have different kernels" in said


@pytest.mark.parametrize("second", [1, 2])
def test_kernels_in_bitcode_and_in_machine_code_are_kept_apart(project, second):
    project.write("launch.h", PRELUDE + HEADER % ("", "", "", "", "N"))
    objects = compile_with(project, "a", 1, "-foffload-lto"), compile_with(project, "b", second)
    assert project.run("pylinkwrap", project.main("a", "b"), *objects, "-o", "app").err == ""
    assert project.output() == f"1{second}"
