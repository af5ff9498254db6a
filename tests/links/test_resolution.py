"""A kernel computes what its host copy computes: the device takes the members and definitions that it takes."""

import os
import random

import pytest
from gpu_harness import cuda
from harness import CLANG, LINKERS, OFFLOAD, PRELUDE, VERSION

PLAIN = ("-fopenmp", f"-L/usr/lib/llvm-{VERSION}/lib", "-lomptarget")
POOL_SIZE = 10
LINES = int(os.environ.get("PYLINKWRAP_RANDOM_LINES", 8))  # for each linker
SELDOM_SEEN = {"gold": [35], "mold": [42, 124]}  # seeds: gold passes a definer by; mold drops a member after LTO


def pool_source(number, choose):
    """kN's kernel adds up two functions and two variables, which several objects define, and calls on other objects."""
    definitions = []
    for name, scale in (("f", 1), ("g", 100)):
        how = choose.choice(["weak", "weak", "none"]) if number else "weak"
        how = "strong" if (name, number) in (("f", 3), ("g", 7)) else how
        attribute = "__attribute__((weak))" if how == "weak" else ""
        body = ";" if how == "none" else f"{{ return {(number + 1) * scale}; }}"
        definitions.append(f"{attribute} int {name}(void){body}")
    for name, scale in (("u", 10_000), ("v", 1_000_000)):
        weak = f"__attribute__((weak)) int {name} = {(number + 1) * scale};"
        strong = (name, number) == ("u", 5)
        definitions.append(f"int u = {6 * scale};" if strong else choose.choice([weak, weak, f"int {name};"]))
    others = choose.sample([other for other in range(POOL_SIZE) if other != number], choose.choice([0, 0, 1, 1, 2]))
    calls = "".join(f"void k{other}(int); if (depth) k{other}(depth - 1);" for other in others)
    return f"""{PRELUDE}
#pragma omp begin declare target
{" ".join(definitions)}
#pragma omp end declare target
void k{number}(int depth) {{
  int result = 0;
#pragma omp target map(tofrom : result)
  result = f() + g() + u + v;
  printf("k{number} %d\\n", result);
  {calls}
}}
"""


@pytest.fixture(scope="module")
def pool(shared_project):
    for number in range(POOL_SIZE):
        source = pool_source(number, random.Random(number))
        shared_project.compile(f"o{number}", source, *OFFLOAD, "-fcommon")
        shared_project.compile(f"lto{number}", source, *OFFLOAD, "-fcommon", "-flto")
        shared_project.compile(f"both{number}", source, *OFFLOAD, "-fcommon", "-flto", "-foffload-lto")
    for number in range(POOL_SIZE):
        first, second = number, (number * 3 + 1) % POOL_SIZE
        source = f"void k{first}(int), k{second}(int); int main(void) {{ k{first}(2); k{second}(2); }}"
        shared_project.compile(f"main{number}", source)
    return shared_project.folder


def random_line(project, pool, choose, name):
    share_of_lto = choose.choice([0, 0, 0.5, 1])
    numbers = choose.sample(range(POOL_SIZE), POOL_SIZE)
    objects = [pool / f"{'lto' if choose.random() < share_of_lto else 'o'}{number}.o" for number in numbers]
    if name.endswith("7"):  # with bitcode for the device too
        objects = [path.with_name(path.name.replace("lto", "both")) for path in objects]
    parts = []
    while objects:
        members, objects = objects[: (count := choose.choice([1, 2, 3, 4]))], objects[count:]
        library = f"{name}x{len(objects)}"
        if count == 1:
            parts.append(members)
            continue
        archive = project.archive(f"lib{library}.a", *members)
        whole = ["-Wl,--whole-archive", archive, "-Wl,--no-whole-archive"]
        parts.append(choose.choice([[archive], [archive], [f"-l{library}"], [f"-l{library}"], whole]))
    inputs = [word for part in parts for word in part]
    inputs = ["-Wl,--start-group", *inputs, "-Wl,--end-group"] if choose.random() < 0.7 else inputs
    return [*(["-flto"] if share_of_lto else []), "-L.", pool / f"main{choose.randrange(POOL_SIZE)}.o", *inputs]


@pytest.mark.parametrize("linker", LINKERS)
def test_random_lines(project, pool, linker):
    compared = 0
    for seed in dict.fromkeys([*range(LINES), *SELDOM_SEEN.get(linker, ())]):
        line = [f"-fuse-ld={linker}", *random_line(project, pool, random.Random(f"{linker} {seed}"), f"s{seed}")]
        if project.attempt(CLANG, *line, *PLAIN, "-o", "plain").status:
            continue  # the order of the archives does not do for this linker
        on_the_host = project.run("./plain", env={"OMP_TARGET_OFFLOAD": "DISABLED"}).out
        if seed % 2:
            project.link(*line)
        else:  # without the runtime on the line
            assert not project.run(CLANG, f"-B{project.shims}", *line, "-o", "app").err
        assert project.run("./app").out == on_the_host, f"seed {seed}: {line}"
        compared += 1
    assert compared > LINES // 2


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
