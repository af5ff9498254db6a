"""A kernel computes what its host copy computes: the device takes the members and definitions that it takes."""

import os

import pytest
from gpu_harness import cuda
from harness import CLANG, LINKERS, OFFLOAD, PRELUDE, VERSION

pytestmark = pytest.mark.any_llvm


PLAIN = ("-fopenmp", f"-L/usr/lib/llvm-{VERSION}/lib", "-lomptarget")
# How each of ten objects defines the functions f and g and the variables u and v, and which kernel its host code calls.
RIVALS = [
    ("weak", "weak", "weak", "weak", None),
    ("weak", None, "weak", "weak", None),
    ("weak", "weak", "weak", "weak", None),
    ("strong", None, "common", "weak", "k8"),
    ("weak", "weak", "weak", "common", "k8"),
    (None, "weak", "strong", "common", "k9"),
    (None, "weak", "weak", "weak", None),
    ("weak", "strong", "weak", "common", None),
    ("weak", "weak", "weak", "weak", None),
    ("weak", None, "weak", "weak", None),
]
ATTRIBUTES = {"weak": "__attribute__((weak))", "strong": ""}


def rival_source(number):
    """Return an object's source. Its kernel prints a sum whose digits show which four definitions have won."""
    f, g, u, v, callee = RIVALS[number]
    definitions = ["int f(void), g(void);"]
    for name, binding, scale in (("f", f, 1), ("g", g, 100)):
        if binding:
            definitions.append(f"{ATTRIBUTES[binding]} int {name}(void) {{ return {(number + 1) * scale}; }}")
    for name, binding, scale in (("u", u, 10_000), ("v", v, 1_000_000)):
        if binding == "common":
            definitions.append(f"int {name};")
        else:
            definitions.append(f"{ATTRIBUTES[binding]} int {name} = {(number + 1) * scale};")

    call = f"void {callee}(void); {callee}();" if callee else ""
    return f"""{PRELUDE}
#pragma omp begin declare target
{" ".join(definitions)}
#pragma omp end declare target
void k{number}(void) {{
  int result = 0;
#pragma omp target map(tofrom : result)
  result = f() + g() + u + v;
  printf("k{number} %d\\n", result);
  {call}
}}
"""


def rival_object(project, name):
    """Compile the object that is named `o3`, for example, or `lto3` for its form with host LTO."""
    flags = ["-flto"] if name.startswith("lto") else []
    return project.compile(name, rival_source(int(name[-1])), *OFFLOAD, "-fcommon", *flags)


@pytest.mark.parametrize(
    ("linker", "called", "inputs"),
    [
        ("gold", ("k6", "k9"), [["lto7", "lto0", "lto4", "lto3"], ["lto8", "lto9", "lto1", "lto5"], ["lto2", "lto6"]]),
        ("mold", ("k5", "k6"), [["o6", "o5", "o2", "o8"], ["lto3", "lto0", "lto4", "o9"], ["o7", "o1"]]),
        ("mold", ("k2", "k7"), [["o8", "lto5"], ["lto1", "lto2", "o9"], "lto4", ["lto3", "lto6"], "o0", ["lto7"]]),
    ],
    ids=["gold passes a definition by", "mold drops a member after LTO", "mold drops a member among objects"],
)
def test_archives_that_lto_makes_hard_to_predict(project, linker, called, inputs):
    """Random programs seldom come upon these command lines. Each list among the inputs is an archive."""
    files = []
    for position, input in enumerate(inputs):
        if isinstance(input, list):
            members = [rival_object(project, name) for name in input]
            files.append(project.archive(f"lib{position}.a", *members))
        else:
            files.append(rival_object(project, input))
    first, second = called
    main = project.compile("main", f"void {first}(void), {second}(void); int main(void) {{ {first}(); {second}(); }}")
    line = f"-fuse-ld={linker}", "-flto", main, "-Wl,--start-group", *files, "-Wl,--end-group"

    project.run(CLANG, *line, *PLAIN, "-o", "plain")
    on_the_host = project.run("./plain", env={"OMP_TARGET_OFFLOAD": "DISABLED"}).out
    project.link(*line)
    assert project.run("./app").out == on_the_host


@pytest.mark.parametrize("linker", LINKERS)
def test_of_two_weak_definitions_the_hosts_wins(project, linker):
    a = project.kernel("a", "w()", "__attribute__((weak)) int w(void) { return 1; }")
    b = project.kernel("b", "w()", "__attribute__((weak)) int w(void) { return 2; }\nint a(void), (*keep)(void);")
    call = project.compile("call", "int a(void), b(void); int both(void) { return a() + b(); }")
    main = (
        'int printf(const char *, ...), b(void), both(void), w(void); int main() { printf("%d", b() - w()); both(); }'
    )
    project.link(f"-fuse-ld={linker}", project.compile("main", main), project.archive("libk.a", call, b, a))
    assert project.output() == "0"


@pytest.mark.parametrize("linker", LINKERS)
def test_a_strong_definition_in_a_member_that_lto_leaves(project, linker):
    a = project.kernel("a", "w()", "__attribute__((weak)) int w(void) { return 1; }", "-flto")
    other = project.device_function("other", "int w(void) { return 2; }", "-flto")
    project.link(f"-fuse-ld={linker}", "-flto", project.main("a"), project.archive("libk.a", a, other))
    assert project.output() == "1"


@pytest.mark.parametrize("has_constructor", [False, True])
def test_gnu_ld_shows_the_first_member_to_the_lto_plugin(project, has_constructor):
    constructor = "__attribute__((constructor)) static void start(void) { first(); }" if has_constructor else ""
    source = f"""int nowhere(void);
    int first(void) {{ int result;
    #pragma omp target map(from : result)
      result = {"5" if has_constructor else "nowhere()"};
      return result; }} {constructor}"""
    project.archive("libk.a", project.compile("first", source, *OFFLOAD, "-flto"), project.kernel("a", 1, "", "-flto"))
    project.link("-fuse-ld=bfd", "-flto", project.main("a"), "-L.", "-lk")
    assert project.run("./app") == (0, "1\n", "")
    project.run("pylinkwrap", "verify", "app")


def test_names_in_a_latin_1_locale(project):
    main, a, b = project.two_kernels()
    folder, member = os.fsdecode(b"gr\xfcn"), os.fsdecode(b"\xe4.o")
    (project / a).rename(project / member)
    library = project.archive(f"{folder}/libk.a", member, b)
    project.run("localedef", "-i", "de_DE", "-f", "ISO-8859-1", "./de_DE.ISO-8859-1")
    for linker in LINKERS:
        project.link(
            f"-fuse-ld={linker}", main, library, env={"LOCPATH": str(project.folder), "LC_ALL": "de_DE.ISO-8859-1"}
        )
        assert project.output() == "21"


@pytest.mark.parametrize("flags", [(), ("-foffload-lto",)])
@pytest.mark.parametrize("linker", LINKERS)
def test_a_common_and_a_weak_definition(project, linker, flags):
    a = project.kernel("a", "v", "int v;", "-fcommon", *flags)
    weak = project.device_function("weak", "__attribute__((weak)) int v = 5;", *flags)
    main = project.compile(
        "main", 'int printf(const char *, ...), a(void); extern int v; int main() { printf("%d", a() - v); }'
    )
    project.link(f"-fuse-ld={linker}", main, a, weak)
    assert project.output() == "0"


@pytest.mark.parametrize("flags", [(), ("-foffload-lto",)])
@pytest.mark.parametrize("linker", LINKERS)
def test_wrap_reaches_the_calls_that_it_reaches_on_the_host(project, linker, flags):
    inputs = (
        project.main("a", "b"),
        project.kernel("a", "f()", "int f(void);", *flags),
        project.kernel("b", "100 * f()", "int f(void) { return 1; }", *flags),
        project.device_function("w", "int __real_f(void); int __wrap_f(void) { return 2 + __real_f(); }", *flags),
    )
    project.link(f"-fuse-ld={linker}", *inputs, "-Wl,--wrap=f")
    assert project.output() == ("303" if linker == "lld" else "103")  # only lld wraps within the defining object


def test_options_about_symbols_that_only_the_host_has(project):
    wrapper = project.compile("w", "int __wrap_f(void) { return 2; } int host_only(void) { return 3; }")
    a, f = project.kernel("a", "f()", "int f(void);"), project.device_function("f", "int f(void) { return 1; }")
    project.link(project.main("a"), a, f, wrapper, "-Wl,--wrap=f,--defsym=other=host_only,--defsym=size=0x1000")
    assert project.output() == "1"


@pytest.mark.parametrize("linker", LINKERS)
def test_defsym(project, linker):
    a = project.kernel("a", "alias()", "int alias(void);")
    f = project.device_function("f", "int f(void) { return 7; }")
    project.link(f"-fuse-ld={linker}", project.main("a"), a, f, "-Wl,--defsym=alias=f")
    assert project.output() == "7"


def test_nvlink_cannot_wrap_or_assign_and_the_link_fails(project):
    source = 'extern "C" { __device__ int f() { return 1; } __device__ int __wrap_f() { return 2; } }'
    for option in ("--wrap=f", "--defsym=g=f"):
        said = project.fails("pylinkwrap", "-shared", cuda(project, "a", source), f"-Wl,{option}", "-o", "libk.so")
        assert f"{option} does not apply to the device code for nvptx64-nvidia-cuda sm_80" in said
