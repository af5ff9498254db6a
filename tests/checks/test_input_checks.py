"""What would fail at launch fails at link time, in the user's own names."""

import pytest
from harness import CLANG, LLVM, OFFLOAD, PRELUDE, kernel_source

pytestmark = pytest.mark.any_llvm


SHARED_KERNEL = PRELUDE + """
static int helper(int value) { return value * FACTOR; }
static int launch(void) {
  int result = 0;
#pragma omp target teams num_teams(1) map(tofrom : result)
  result = on_device(helper(3));
  return result;
}
int NAME(void) { return launch(); }
"""  # fmt: skip


def strip_device_code(project, name):
    project.run(LLVM / "llvm-objcopy", "--remove-section=.llvm.offloading", name)
    return name


def test_a_kernel_without_device_code(project):
    main, a, b = project.two_kernels()
    inputs = main, a, project.archive("libb.a", strip_device_code(project, b))
    message = project.link_error(*inputs)
    assert "error: libb.a(b.o): kernel __omp_offloading_" in message and "target region in b, line" in message
    assert "warning: libb.a(b.o)" in project.run(*project.clang(*inputs, "-Wl,--missing-kernels=warn")).err
    project.link(*inputs, "-Wl,--missing-kernels=ignore")


@pytest.mark.parametrize("flags", [(), ("-flto",)])
def test_a_global_without_device_code(project, flags):
    variable = project.device_function("g", "int counter = 1;", *flags)
    host_only = project.compile("h", (project / "g.c").read_text(), *OFFLOAD, "--offload-host-only", *flags)
    assert project.inspect(variable)["entries"] == [{"name": "counter", "kind": "openmp", "size": 4}]
    assert "h.o: variable counter has a host entry" in project.link_error(
        *project.two_kernels(), host_only, "-fuse-ld=lld"
    )


@pytest.mark.parametrize("flags", ["-O0", "-O2", "-O2 -foffload-lto", "-O0 -g -foffload-lto"])
def test_different_kernels_under_one_name(project, flags):
    project.write("k.c", SHARED_KERNEL)
    for name, factor in (("a", 1), ("b", 2), ("c", 1)):
        padding = project.write(
            "pad.h", "#pragma omp declare target\nint pad(void) { return 5; }\n#pragma omp end declare target\n"
        )
        more = ("-include", padding) if name == "c" else ()
        project.run(
            CLANG,
            *OFFLOAD,
            *flags.split(),
            *more,
            "-fPIC",
            "-c",
            "k.c",
            f"-DNAME={name}",
            f"-DFACTOR={factor}",
            "-o",
            f"{name}.o",
        )
    message = project.run(*project.clang(project.main("a", "b"), "a.o", "b.o", "-o", "app")).err
    assert "warning: a.o and b.o have different kernels under one name" in message and project.output() == "9"
    project.link(project.main("a", "c"), "a.o", "c.o")  # the same kernel at another place
    assert project.output() == "6"


@pytest.mark.parametrize("flags", [(), ("-foffload-lto", "-g")])
@pytest.mark.parametrize("body", ["static const int table[] = {1, FACTOR};", 'const char *table = "a" TEXT;'])
def test_kernels_under_one_name_that_differ_only_in_their_data(project, body, flags):
    project.write("k.c", SHARED_KERNEL.replace("return value * FACTOR;", body + " return table[value % 2];"))
    for name, factor, path in (("a", 1, "k.c"), ("b", 2, "k.c"), ("c", 1, "./k.c" if flags else "k.c")):
        macros = f"-DNAME={name}", f"-DFACTOR={factor}", f'-DTEXT="{factor}"'
        project.run(CLANG, *OFFLOAD, *flags, *macros, "-fPIC", "-c", path, "-o", f"{name}.o")
    message = project.run(*project.clang(project.main("a", "b"), "a.o", "b.o", "-o", "app")).err
    assert "different kernels under one name" in message and project.output() in ("3", str(ord("1") + ord("2")))
    project.link(project.main("a", "c"), "a.o", "c.o")


def three_variants(project, *flags):
    project.write("k.c", SHARED_KERNEL)
    for name, factor in (("a", 1), ("b", 10), ("c", 100)):
        macros = f"-DNAME={name}", f"-DFACTOR={factor}"
        project.run(CLANG, *OFFLOAD, *flags, *macros, "-fPIC", "-c", "k.c", "-o", f"{name}.o")
    return project.main("a", "b", "c"), "a.o"


@pytest.mark.parametrize("way", [("libk.a",), ("-L.", "-lk"), ("@more.rsp",)])
@pytest.mark.parametrize("driver", [CLANG, "pylinkwrap"])
def test_kernels_under_one_name_in_an_archive(project, way, driver):
    line = *three_variants(project), *way, "-Wl,--dependency-file=deps", "-o", "app"
    before = (project / project.archive("libk.a", "b.o", "c.o")).read_bytes()
    project.write("more.rsp", "libk.a")
    project.run(*(project.clang(*line) if driver == CLANG else (driver, *line)))
    assert project.output() == "333" and (project / "libk.a").read_bytes() == before
    assert "libk.a" in (project / "deps").read_text() and str(project.temp) not in (project / "deps").read_text()
    project.run("pylinkwrap", "verify", "app")


def test_kernels_under_one_name_in_host_bitcode_cannot_be_renamed(project):
    line = *three_variants(project, "-flto"), project.archive("libk.a", "b.o", "c.o"), "-fuse-ld=lld"
    assert "both would run the first" in project.link_error(*line)


def test_renaming_keeps_an_archives_name_and_its_commands_can_be_run(project):
    _, first = three_variants(project)
    line = "-shared", first, project.archive("libk.a", "b.o", "c.o"), "-Wl,--exclude-libs,libk.a", "-o", "lib.so"
    project.run("sh", "-ec", project.run(*project.clang("-Wl,--dry-run", *line)).err)
    exported = project.run("nm", "-D", "--defined-only", "lib.so").out.split()
    assert "a" in exported and "b" not in exported


@pytest.mark.parametrize("kind", ["-r", "-shared"])
def test_a_kernel_of_the_same_name_in_another_module(project, kind):
    main, first = three_variants(project)
    project.link(main, first, *(project.link(kind, f"{name}.o", output=f"./{name}.part") for name in "bc"))
    assert project.output() == "333"


@pytest.mark.parametrize("flags", [(), ("-O2",), ("-foffload-lto",)])
@pytest.mark.parametrize(
    ("body", "total"),
    [("volatile int table[40] = {0, FACTOR, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1}; return table[value % 2];", "3"),
     ("static int calls; return ++calls;", "2")],
)  # fmt: skip
def test_kernels_under_one_name_with_local_data(project, body, total, flags):
    project.write("k.c", SHARED_KERNEL.replace("return value * FACTOR;", body))
    for name, factor in (("a", 1), ("b", 2)):
        project.run(CLANG, *OFFLOAD, *flags, f"-DNAME={name}", f"-DFACTOR={factor}", "-c", "k.c", "-o", f"{name}.o")
    project.run(*project.clang(project.main("a", "b"), "a.o", "b.o", "-o", "app"))
    assert project.output() == total


def test_a_template_kernel_for_a_private_lambda(project):
    template = kernel_source("run", "body()").replace("int run(void)", "template <class Body> int run(Body body)")
    project.write(
        "k.cc", template + 'static int go() { return run([] { return N; }); } extern "C" int NAME() { return go(); }'
    )
    for name, number in (("a", 1), ("b", 20)):
        project.run(CLANG, *OFFLOAD, f"-DNAME={name}", f"-DN={number}", "-c", "k.cc", "-o", f"{name}.o")
    project.run(*project.clang(project.main("a", "b"), "a.o", "b.o", "-lstdc++", "-o", "app"))
    assert project.output() == "21"


def test_a_template_kernel_in_two_objects_is_fine(project):
    project.write(
        "t.h",
        PRELUDE
        + "template <int N> int t() { int r = 0;\n#pragma omp target map(tofrom : r)\nr = on_device(N);\nreturn r; }",
    )
    objects = [
        project.compile(
            name, f'#include "t.h"\nextern "C" int {name}() {{ return t<7>(); }}', *OFFLOAD, level, suffix=".cpp"
        )
        for name, level in (("a", "-O0"), ("b", "-O2"))
    ]
    project.link(project.main("a", "b"), *objects, "-lstdc++")
    assert project.output() == "14"


def test_objects_from_llvm_19_and_22(project):
    message = project.link_error(
        project.main("a", "b"), project.kernel("a", 1), project.kernel("b", 2, clang="clang-19")
    )
    assert "a.o is from LLVM 22" in message and "b.o from LLVM 19" in message


@pytest.mark.parametrize("flags", [(), ("-foffload-lto", "-O2")])
def test_device_link_errors_name_the_member_and_the_target(project, flags):
    library = project.archive("libk.a", project.kernel("a", "f()", "int f(void);", *flags))
    project.write("app", "stale")
    message = project.fails(
        "pylinkwrap", project.main("a"), library, project.compile("f", "int f(void) { return 7; }"), "-o", "app"
    )
    assert "device link for x86_64-pc-linux-gnu failed" in message
    assert "f is used by the device code of libk.a(a.o); f.o defines it only for the host" in message
    assert str(project.temp) not in message and not (project / "app").exists()


def test_a_kernel_never_calls_the_host_copy_in_another_library(project):
    project.link("-shared", project.device_function("f", "int f(void) { return on_device(7); }"), output="libf.so")
    message = project.link_error(project.main("a"), project.kernel("a", "f()", "int f(void);"), "-L.", "-lf")
    assert "libf.so exports only its host copy" in message


def test_nor_the_host_copy_in_an_archived_relocatable_object(project):
    project.link("-r", project.device_function("f", "int f(void) { return on_device(7); }"), output="sealed.o")
    inputs = project.main("a"), project.kernel("a", "f()", "int f(void);"), project.archive("libf.a", "sealed.o")
    assert "libf.a(sealed.o) defines it only for the host" in project.link_error(*inputs)


def test_the_linkers_exit_status_is_passed_on(project):
    project.write("failing-ld", "#!/bin/sh\necho half >app\nexit 42\n", executable=True)
    result = project.attempt("pylinkwrap", "--linker-path=./failing-ld", project.kernel("a", 1), "-o", "app")
    assert (result.status, result.err) == (42, "")
    assert not (project / "app").exists()


def test_a_failed_link_does_not_remove_an_input(project):
    project.fails("pylinkwrap", project.kernel("a", "f()", "int f(void);"), "-o", "a.o")
    assert (project / "a.o").exists()


def test_entries_that_we_could_not_see_are_reported(project):
    project.kernel("a", 1)
    line = " ".join(project.raw_line("-shared", "-o", "app", "-lc"))
    project.write("sly-ld", '#!/bin/sh\nexec ld "$@" a.o\n', executable=True)
    result = project.run("sh", "-c", f"pylinkwrap --linker-path=./sly-ld {line}")
    assert "their kernels are not registered" in result.err
