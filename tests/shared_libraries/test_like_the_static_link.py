"""Programs that are cut into libraries with --export-device-code give the values of their static link, or stop."""

import pytest
from sharing_harness import BASE, EXPORT, Modules, printing

WEAK = "__attribute__((weak))"


@pytest.fixture
def cpu(project, emulator):
    return Modules(project, emulator, "cpu")


def policy(value, attribute=WEAK):
    return f"DEVICE({attribute} __device__ int policy() {{ return {value}; }})"


def test_weak_definitions_win_in_the_programs_order_though_it_has_no_device_code(cpu):
    cpu.library("base", policy(1) + "KERNEL(in_base, policy())")
    cpu.library("left", policy(2) + "KERNEL(in_left, policy())", "-Wl,--no-as-needed", "-lbase")
    main = cpu.project.compile(
        "main", "int printf(const char *, ...), in_base(), in_left();" + printing("in_base()", "in_left()")
    )
    for libraries, expected in (("-lbase", "-lleft"), "1 1"), (("-lleft", "-lbase"), "2 2"):
        cpu.link(main, *libraries, "-o", "app")
        assert cpu.output() == expected


@pytest.mark.parametrize("is_library", [False, True])
@pytest.mark.parametrize(("order", "expected"), [(("rival.a", "-lleft"), "2"), (("-lleft", "rival.a"), "1")])
def test_an_archive_overrides_only_the_libraries_after_it(cpu, project, order, expected, is_library):
    cpu.library(
        "base", policy(1, "__attribute__((noinline))") + "KERNEL(in_base, policy())", flags=["-fsemantic-interposition"]
    )
    cpu.library("left", "KERNEL(in_left, 0)", "-Wl,--no-as-needed", "-lbase")
    project.archive("rival.a", cpu.compile("rival", policy(2, "")))
    user = "DEVICE(__device__ int policy();) KERNEL(in_right, policy())"
    if is_library:
        cpu.library("right", user, "-Wl,--no-as-needed", *order)
        cpu.program(
            "DEVICE(__device__ int policy();) KERNEL(own, policy())" + printing("own() * in_right()"),
            "-lright",
            "-lbase",
        )
        expected = str(int(expected) ** 2)
    else:
        cpu.program(user + printing("in_right()"), "-Wl,--no-as-needed", *order)
    assert cpu.output() == expected


def test_a_library_that_changes_nothing_is_left_out_and_stops_the_program_once_it_would(cpu, project):
    cpu.library("base", BASE)
    cpu.program(policy(2, "") + "KERNEL(own, policy())" + printing("own()", "in_base()"), "-lbase")
    assert (project.inspect()["took_in"], cpu.output()) == ([], "2 2")
    cpu.library("base", policy(1) + "KERNEL(in_base, policy())")
    stop = cpu.attempt()
    assert stop.status == 127 and "need one for _Z6policyv. Link app against " in stop.err
    assert "need one for policy()" in project.attempt("pylinkwrap", "verify", "app").out
    cpu.link("main.o", "-lbase", "-o", "app")
    assert cpu.output() == "2 2"


def test_a_library_that_was_joined_and_is_rebuilt_without_the_option_stops_the_program(cpu, project):
    for name, value in (("left", 1), ("right", 2)):
        cpu.library(name, policy(value) + f"KERNEL(in_{name}, policy())")
    cpu.program(printing("in_left()", "in_right()"), "-lright", "-lleft")
    assert cpu.output() == "2 2"
    cpu.link("-shared", "left.o", "-o", "libleft.so")
    assert "the device code of libleft.so is not the one" in cpu.attempt().err


def test_plugins_that_share_nothing_on_the_host_stay_apart(cpu):
    for name in ("left", "right"):
        cpu.library(name, f"DEVICE(inline __device__ int tally = 0;) KERNEL(in_{name}, ++tally)")
    assert cpu.output(*cpu.python("left:in_left", "right:in_right", "left:in_left")) == "1 1 2"


def test_libraries_with_the_same_device_code_and_no_soname(cpu, project):
    shared = cpu.compile("base", BASE)
    for name in ("left", "right"):
        host = project.compile(name, f"int in_base(void); int in_{name}(void) {{ return in_base(); }}")
        cpu.link("-shared", host, shared, EXPORT, "-o", f"lib{name}.so")
    cpu.program(printing("in_left()", "in_right()"), "-lleft", "-lright")
    assert cpu.output() == "2 3"


@pytest.mark.parametrize("device", ["cpu", "hip's default driver"])
def test_a_library_with_a_hook_needs_a_module_that_defines_it(project, emulator, device):
    modules = Modules(project, emulator, device)
    modules.library("base", "KERNEL(in_base, pure(4))")
    assert project.run("pylinkwrap", "verify", "libbase.so").err == ""
    assert "undefined" in project.fails(*modules.line("-shared", "base.o", EXPORT, "-Wl,-z,defs"))
    modules.program("DEVICE(__device__ int pure(int at) { return 2 * at; })" + printing("in_base()"), "-lbase")
    assert modules.output() == "8"
    host_only = project.compile("only", "int pure(int) { return 0; }", suffix=".cc")
    project.run("g++", "-shared", host_only, "-Wl,--no-as-needed,-rpath,$ORIGIN", "libbase.so", "-o", "libonly.so")
    stop = modules.attempt(*modules.python("only:in_base"))
    assert stop.status == 127 and "libbase.so uses pure(int), and no module has both" in stop.err


def test_openmp_kernels_of_one_name_in_a_program_and_its_library_stay_apart(cpu, project):
    project.write("header.h", "static int local() { int out;\n#pragma omp target map(out)\nout = N;\nreturn out; }")
    uses = '\n#include "header.h"\n'
    cpu.library("base", BASE + uses + 'extern "C" int in_left() { return local(); }', flags=["-DN=1"])
    main = cpu.compile("main", uses + "KERNEL(own, bump(1))" + printing("in_left()", "local()"), "-DN=2")
    assert "They were renamed" in project.run(*cpu.line(main, "-lbase", "-o", "app")).err
    assert cpu.output() == "1 2"


def test_a_chain_of_libraries_compiles_each_file_once(project, emulator):
    hip, line = Modules(project, emulator, "hip"), []
    project.env |= {"PYLINKWRAP_DEVICE_LTO": "incremental", "PYLINKWRAP_CACHE_DIR": str(project / "cache")}
    for n in range(3):
        large = "".join(f"v = v * v + (v >> {shift % 7});" for shift in range(50))
        source = f"""static __device__ int calls; __device__ int step{n - 1 if n else 0}(int);
        __device__ __noinline__ int step{n}(int v) {{ {large} return v + calls++ + {f"step{n - 1}(v)" if n else 0}; }}
        template <class T> __global__ void common(T *at) {{ *at = 1; }} static __global__ void local() {{ calls++; }}
        KERNEL(in{n}, step{n}(1)) void start{n}() {{ common<<<1, 1>>>(mapped<int>(1)); local<<<1, 1>>>(); }}"""
        link = hip.line("-shared", hip.compile(f"c{n}", source), *line, EXPORT, "--explain", "-o", f"libc{n}.so")
        said = project.run(*link).err
        assert (said.count(" compiled: "), said.count(" reused: ")) == (1, n), said
        line = [f"-lc{n}"]


@pytest.mark.parametrize("device", ["cpu", "hip"])
def test_addresses_reserved_names_and_a_librarys_own_device_libraries(project, emulator, device):
    modules = Modules(project, emulator, device)
    tag = "DEVICE(template <class T> struct Tag { static constexpr char id = 0; };)"
    modules.library("left", tag + "KERNEL(in_left, (int)(long)&Tag<int>::id)")
    hook = 'DEVICE(extern "C" ' + WEAK + " __device__ int __hook() { return %d; })"
    modules.library("right", hook % 2 + "KERNEL(in_right, __hook())")
    target = ("--target=amdgcn-amd-amdhsa", "-mcpu=gfx90a", "-nogpulib", "-flto") if device == "hip" else ()
    project.archive("own/libfar.a", project.compile("far", "int far(void) { return 30; }", *target))
    project.compile("host", "int far(void) { return 0; }")
    source = 'DEVICE(extern "C" __device__ int far(); __device__ int pure(int) { return far(); })'
    modules.library("pure", source, "host.o", "--device-linker=-Lown", "--device-linker=-lfar")
    own = tag + hook % 1 + "KERNEL(own, (int)(long)&Tag<int>::id) KERNEL(more, pure(0) + __hook())"
    modules.program(own + printing("own() == in_left()", "in_right()", "more()"), "-lleft", "-lright", "-lpure")
    assert modules.output() == "1 1 31"


def test_a_weak_definition_keeps_a_librarys_member_from_being_taken(cpu, project):
    archive = project.archive("libpolicy.a", cpu.compile("member", policy(1, "")))
    cpu.library("base", "DEVICE(int policy();) KERNEL(in_base, policy())", archive)
    cpu.program(policy(2) + "KERNEL(own, policy())" + printing("own()", "in_base()"), "-lbase")
    assert cpu.output() == "2 2"


def test_inline_constants_are_state_only_if_the_host_uses_them(project, emulator):
    hip = Modules(project, emulator, "hip")
    shared = """inline constexpr int fixed = 3; inline __constant__ int setting = 1;
    static __device__ int read(const int &it) { return it; }"""
    hip.library("plugin", shared + "KERNEL(in_plugin, read(fixed))", flags=["-O0"])
    hip.library("base", shared + "KERNEL(in_base, read(setting))", flags=["-O0"])
    opening = 'extern "C" void *dlopen(const char *, int);' + shared + "KERNEL(own, read(fixed))"
    calls = '!!dlopen("./libplugin.so", 2)', "(WRITE(setting, 5), in_base())"
    hip.link(hip.compile("main", opening + printing(*calls), "-O0"), "-lbase", "-o", "app")
    assert hip.output() == "1 5"


def test_an_edit_of_host_code_above_assembly_needs_no_relink(project, emulator):
    hip = Modules(project, emulator, "hip")
    source = 'int host() { return %d; } __device__ int pure(int at) { asm volatile("s_nop 0"); return at; }'
    hip.library("pure", source % 1)
    hip.program("KERNEL(own, pure(4))" + printing("own()"), "-lpure")
    hip.library("pure", source % 1000)
    assert hip.output() == "4"


def test_two_libraries_with_one_file_name(cpu, project):
    for folder, name in (("one", "left"), ("other", "right")):
        (project / folder).mkdir()
        source = f"DEVICE(int of_{name} = 4;) KERNEL(in_{name}, ++of_{name})"
        cpu.link("-shared", cpu.compile(name, source), EXPORT, "-o", f"{folder}/core.so")
    own = "DEVICE(extern int of_left, of_right;) KERNEL(own, of_left + of_right)"
    cpu.program(own + printing("in_left()", "in_right()", "own()"), "one/core.so", "other/core.so")
    assert cpu.output() == "5 5 10"
