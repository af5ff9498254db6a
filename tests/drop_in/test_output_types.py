"""What we link runs, whatever kind of output it is."""

import re

import pytest
from harness import CLANG, LINKERS, LLVM, LLVM_19_LIB, OFFLOAD, UNPACKED, VERSION, kernel_source, need

pytestmark = pytest.mark.any_llvm


RUNTIME = ("-fopenmp", f"-L/usr/lib/llvm-{VERSION}/lib", "-lomptarget")


@pytest.mark.parametrize("linker", LINKERS)
@pytest.mark.parametrize("flags", ["-no-pie", "-pie -Wl,--gc-sections"])
def test_executables(project, linker, flags):
    project.link(f"-fuse-ld={linker}", *flags.split(), *project.two_kernels("-ffunction-sections", "-fdata-sections"))
    assert project.output() == "21"
    assert re.search(r"GNU_STACK.* RW ", project.run("readelf", "-lW", "app").out)


@pytest.mark.parametrize("linker", ["bfd", "lld"])
def test_entries_survive_start_stop_gc(project, linker):
    project.link(f"-fuse-ld={linker}", "-Wl,--gc-sections,-z,start-stop-gc", *project.two_kernels())
    assert project.output() == "21"


@pytest.mark.parametrize("linker", LINKERS)
def test_several_libraries_in_one_process(project, linker):
    _, a, b = project.two_kernels()
    project.write("b.map", "{ global: b; local: *; };")
    project.link(f"-fuse-ld={linker}", "-shared", a, output="liba.so")
    project.link(f"-fuse-ld={linker}", "-shared", b, "-Wl,--version-script=b.map,-z,defs", output="libb.so")
    project.link(f"-fuse-ld={linker}", project.main("a", "b", "c"), project.kernel("c", 300), "-L.", "-la", "-lb")
    assert project.output() == "321"


def test_dlopen_and_dlclose(project):
    _, a, b = project.two_kernels()
    project.link("-shared", a, output="liba.so")
    project.link("-shared", b, output="libb.so")
    source = """#include <dlfcn.h>
    #include <stdio.h>
    static int call(const char *file, const char *name) {
      void *library = dlopen(file, RTLD_NOW);
      int result = ((int (*)(void))dlsym(library, name))();
      return dlclose(library), result;
    }
    int main(void) { int sum = call("./liba.so", "a"); sum += call("./libb.so", "b");
      printf("%d", sum + call("./liba.so", "a")); }"""
    project.run(CLANG, "-fopenmp", project.write("loader.c", source), "-o", "app")
    assert project.output() == "22"


def test_a_kernel_in_a_constructor(project):
    source = """int a(void), printf(const char *, ...), early;
    __attribute__((constructor(101))) static void start(void) { early = a(); }
    int main(void) { printf("%d", early); }"""
    project.link(project.compile("main", source), project.kernel("a", 21))
    assert project.output() == "21"


@pytest.mark.parametrize("linker", LINKERS)
def test_relocatable_objects_link_again(project, linker):
    main, a, b = project.two_kernels()
    project.link(f"-fuse-ld={linker}", "-r", a, output="ra.o")
    project.link(f"-fuse-ld={linker}", "-r", b, output="rb.o")
    for final in ("bfd", "lld"):
        project.run(CLANG, f"-fuse-ld={final}", "-Wl,--gc-sections", main, "ra.o", "rb.o", *RUNTIME, "-o", "app")
        assert project.output() == "21"
    project.link(main, "ra.o", b)
    assert project.output() == "21"
    project.run("pylinkwrap", "verify", "app", "ra.o")
    project.link("-r", "ra.o", b, output="again.o")
    project.run(CLANG, *OFFLOAD, main, "again.o", "-o", "app")  # through LLVM's wrapper
    assert project.output() == "21"


def test_a_partial_link_in_a_plain_linkers_place_may_leave_symbols_open(project):
    a, f = project.kernel("a", "f()", "int f(void);"), project.device_function("f", "int f(void) { return 7; }")
    assert "stays embedded" in project.run("gcc", f"-B{project.shims}", "-r", a, "-o", "part.o").err
    project.link(project.main("a"), "part.o", f)
    assert project.output() == "7"


@pytest.mark.parametrize("linker", LINKERS)
def test_identical_links_give_identical_bytes(project, linker):
    inputs = (f"-fuse-ld={linker}", "-g", *project.two_kernels("-g"))
    project.link(*inputs, output="one", env={"PYLINKWRAP_CACHE": "0"})
    project.link(*inputs, output="two", env={"PYLINKWRAP_CACHE": "0"})
    assert (project / "one").read_bytes() == (project / "two").read_bytes()


@pytest.mark.parametrize("linker", ["bfd", "lld"])
def test_control_flow_protection_survives(project, linker):
    project.link(f"-fuse-ld={linker}", "-shared", "-nostartfiles", project.kernel("a", 1, "", "-fcf-protection"))
    assert "IBT, SHSTK" in project.run("readelf", "-n", "app").out


@pytest.mark.parametrize("linker", LINKERS)
def test_the_dependency_file_lists_only_files_that_exist(project, linker):
    (project / "t mp").mkdir()
    project.link(
        f"-fuse-ld={linker}",
        "-Wl,--dependency-file=app.d",
        *project.two_kernels(),
        env={"TMPDIR": str(project / "t mp")},
    )
    names = {word.removesuffix(":") for word in (project / "app.d").read_text().split()} - {"\\"}
    assert {"app", "a.o", "b.o"} <= names
    assert [name for name in names if not (project / name).exists()] == []


def test_the_image_needs_only_the_libraries_it_uses(project):
    project.link("-shared", project.compile("unused", "int unused;"), output="libunused.so")
    project.link("-shared", project.compile("helper", "int helper(void) { return 5; }"), output="libhelper.so")
    kernel = project.kernel("a", "helper() + (int)cbrt(x)", "int helper(void); double cbrt(double); double x = 64;")
    project.link(project.main("a"), kernel, "-L.", "-lunused", "-lhelper", "-lm")
    assert project.output() == "9"
    needed = re.findall(
        r"NEEDED.*\[(.*)\]", project.run("readelf", "-d", project.run("pylinkwrap", "extract", "app").out.strip()).out
    )
    assert set(needed) - {"libc.so.6"} == {"libhelper.so", "libm.so.6"}


def test_a_kernel_may_call_a_plain_member_of_a_fat_archive(project):
    members = project.kernel("a", "f()", "int f(void);"), project.compile("f", "int f(void) { return 7; }")
    project.link(project.main("a"), project.archive("libmixed.a", *members))
    assert project.output() == "7"


@pytest.mark.parametrize("sanitizer", ["address", "undefined"])
def test_sanitized_kernels_use_the_programs_runtime(project, sanitizer):
    flag = f"-fsanitize={sanitizer}"
    project.link(
        flag, project.main("a"), project.kernel("a", "table[at] + at", "int table[2] = {0, 20}, at = 1;", flag)
    )
    assert (
        project.run("setarch", "-R", "./app", env={"ASAN_OPTIONS": "detect_leaks=0:detect_odr_violation=0"}).out
        == "21\n"
    )


@pytest.mark.parametrize("requires", ["", "#pragma omp requires unified_shared_memory"])
@pytest.mark.parametrize("flags", [(), ("-flto", "-fvisibility=hidden")])
def test_every_kind_of_openmp_entry(project, requires, flags):
    declarations = """int plain = 1; static int local = 2; const int constant = 4;
    #pragma omp end declare target
    int linked = 8;
    #pragma omp declare target link(linked)
    int indirect(void) { return 6; }
    #pragma omp declare target to(indirect) indirect
    #pragma omp begin declare target"""
    source = kernel_source("a", "plain + local + constant + linked + indirect()", declarations)
    source = requires + "\n" + source.replace("map(tofrom : result)", "map(tofrom : result, linked)")
    project.link(
        "-fuse-ld=lld", project.main("a"), project.compile("a", source, *OFFLOAD, "-fopenmp-version=51", *flags)
    )
    project.run("pylinkwrap", "verify", "app")
    assert project.output() == "21"


def test_device_objects_with_destructors(project):
    declarations = "struct Counter { int n; Counter() : n(21) {} ~Counter() { n = 0; } }; Counter counter;"
    kernel = project.compile(
        "a",
        kernel_source("a", "counter.n", declarations).replace("int a(", 'extern "C" int a('),
        *OFFLOAD,
        suffix=".cpp",
    )
    project.link(project.main("a"), kernel, "-lstdc++")
    assert project.output() == "21"


@pytest.mark.parametrize("link_flags", [("-fuse-ld=lld",), ("-fuse-ld=bfd",), ()])
def test_aarch64_under_qemu(project, link_flags):
    root = UNPACKED / "arm64"
    need(root, "qemu-aarch64", "aarch64-linux-gnu-ld")
    target = ("--target=aarch64-linux-gnu", "-mbranch-protection=standard")
    offload = (*target, "-fopenmp", "-fopenmp-targets=aarch64-unknown-linux-gnu")
    a, b = (
        project.compile(name, kernel_source(name, value, "int ten(void); extern int more;"), *offload)
        for name, value in (("a", 1), ("b", "ten() + more"))
    )
    plain = project.compile("plain", "int more = 10; int ten(void) { return more; }", *target)
    folders = [
        root / f"usr/lib/llvm-{VERSION}/lib",
        root / "usr/lib/llvm-19/lib",
        root / "usr/lib/aarch64-linux-gnu",
        root / "lib/aarch64-linux-gnu",
    ]
    profile = project.write(
        "arm.toml", f"format = 1\nextends = 'llvm-{VERSION}'\n[libraries]\nruntime_dirs = {list(map(str, folders))}"
    )
    inputs = project.main("a", "b", flags=target), a, project.archive("libb.a", b, plain)
    flags = (f"-B{project.shims}", f"-Wl,--toolchain={profile},--allow-shlib-undefined", *link_flags)
    project.run(CLANG, target[0], *flags, *inputs, "-o", "app")
    (loader,) = {path.resolve() for path in root.rglob("aarch64-linux-gnu/ld-linux-aarch64.so.1")}
    assert project.run("qemu-aarch64", loader, "--library-path", ":".join(map(str, folders)), "./app").out == "21\n"
    project.run(CLANG, target[0], *flags, "-shared", "-nostartfiles", a, "-Wl,--export-device-code", "-o", "liba.so")
    assert "BTI, PAC" in project.run(LLVM / "llvm-readelf", "-n", "liba.so").out
    project.run(CLANG, target[0], *flags, "main.o", b, "libb.a", "./liba.so", "-o", "app")
    assert project.run("qemu-aarch64", loader, "--library-path", ":".join(map(str, folders)), "./app").out == "21\n"


@pytest.mark.parametrize("way", ["drop-in", "by hand"])
def test_an_llvm_19_program_runs_on_its_own_runtime(project, way):
    need(LLVM_19_LIB, "clang-19")
    inputs = (
        project.main("a", "b"),
        project.kernel("a", 1, clang="clang-19"),
        project.archive("libb.a", project.kernel("b", "g", "int g = 20;", clang="clang-19")),
    )
    if way == "drop-in":
        project.run(
            "clang-19",
            f"-B{project.shims}",
            *OFFLOAD,
            "-O2",
            "-g",
            *inputs,
            f"-L{LLVM_19_LIB}",
            f"-Wl,-rpath,{LLVM_19_LIB}",
            "-o",
            "app",
        )
    else:
        profile = project.write(
            "old.toml", f"format = 1\nextends = 'llvm-19'\nlibraries.runtime_dirs = ['{LLVM_19_LIB}']"
        )
        project.run("pylinkwrap", *inputs, "-o", "app", env={"PYLINKWRAP_TOOLCHAIN": profile})
    assert "libomptarget.so.19" in project.run("readelf", "-d", "app").out
    assert project.output() == "21"


@pytest.mark.parametrize("linker", LINKERS)
def test_objects_that_are_not_position_independent(project, linker):
    """Their entries are read-only."""
    project.link(*project.two_kernels("-fno-pic"), "-no-pie", f"-fuse-ld={linker}")
    assert project.output() == "21"

    mixed = "main.o", "a.o", project.kernel("b", 20), "-no-pie", f"-fuse-ld={linker}"
    if linker == "mold" and project.run("mold", "--version").out.startswith(("mold 1.", "mold 2.")):
        assert "has its entries in two sections of one name" in project.link_error(*mixed)
    else:
        assert project.output(project.link(*mixed)) == "21"
