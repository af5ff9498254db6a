"""--gc-kernels keeps the kernels that a program can launch. test_random_programs.py tries it on random programs."""

import re

import pytest
from emulator_harness import HIP_FLAGS, HIP_RUNTIME, hip_object
from gpu_harness import images
from harness import CLANG, CLANGXX, CUDA, LINKERS, OFFLOAD, VERSION
from nvidia_harness import gencode

GC, SECTIONS = "--gc-kernels", ("-ffunction-sections", "-fdata-sections")


def kernels_of(project, name):
    (image,) = project.inspect(name)["images"]
    found = (kernel["demangled"] for kernel in image["kernels"] if kernel["device_name"])
    return {re.search(r"generic<\d+>|(?:plain|local)\d+", name)[0] for name in found}


def test_what_keeps_a_kernel_and_what_is_explained(project):
    source = "".join(f"__global__ void plain{number}(int *out) {{ *out = {number}; }}" for number in range(5))
    source += """__device__ void *address = (void *)plain1; __attribute__((used)) __global__ void plain5() {}
    int main() { plain0<<<1, 1>>>(0); } void unused() { plain2<<<1, 1>>>(0); }"""

    def link(*arguments, flags=SECTIONS):
        line = hip_object(project, "k", source, *flags), *HIP_RUNTIME, GC, "--explain", "-o", "app"
        said = project.run("pylinkwrap", *line, *arguments).err
        return said, "".join(sorted(name[-1] for name in kernels_of(project, "app")))

    said, kept = link()
    assert kept == "015" and "drops 3 of 6 kernels" in said and "dropped: plain2(int*)" in said
    assert "-ffunction-sections" not in said
    assert link("--keep-kernel=plain[23]")[1] == "01235"
    assert link("-rdynamic")[1] == link("-shared")[1] == "012345"
    assert (
        link("-shared", "-Wl,--version-script=" + project.write("own.map", "{ global: main; local: *; };"))[1] == "015"
    )
    assert link(flags=())[1] == "015"
    said, kept = link("-fuse-ld=lld", f"--linker-path={CLANG}", flags=("-Xarch_host", "-fpatchable-function-entry=2,1"))
    assert kept == "012345" and "if you compile k.o with -ffunction-sections -fdata-sections" in said
    assert link(f"--linker-path=clang-{VERSION}", "-fuse-ld=lld", flags=(*SECTIONS, "-flto"))[1] == "012345"


@pytest.mark.parametrize("linker", LINKERS)
def test_a_table_that_only_its_bounds_lead_to_and_static_namesakes(project, linker):
    kernel = "static __global__ void local1(int *out) { *out = 1; } static void run() { local1<<<1, 1>>>(0); }"
    listed = kernel + '__attribute__((section("hooks"))) void (*hook)() = run;'
    main = (
        'extern "C" void (*__start_hooks[])(); int main() { __start_hooks[0](); }' + kernel + "void unused() { run(); }"
    )
    line = [hip_object(project, name, source, *SECTIONS) for name, source in (("main", main), ("listed", listed))]
    line += [f"--linker-path={CLANG}", f"-fuse-ld={linker}", *HIP_RUNTIME, GC, "--explain", "-o", "app"]
    assert "drops 1 of 2 kernels" in project.run("pylinkwrap", *line).err
    (kept,) = project.inspect()["images"][0]["kernels"]
    assert kept["device_name"] == project.inspect("listed.o")["images"][0]["kernels"][0]["device_name"]
    if linker in ("bfd", "lld"):
        script = project.write("own.ld", "SECTIONS { .own : { own = .; *(.own) } } INSERT AFTER .data;")
        assert "drops nothing here: the linker script" in project.run("pylinkwrap", *line, f"-Wl,-T,{script}").err


def test_nvccs_usual_objects_with_ptx_and_the_code_of_a_cpu_kernel(project, toolkit):
    source = "".join(f"__global__ void plain{number}() {{}}" for number in range(3))
    source += (
        "__device__ void *address = (void *)plain1; int main() { plain0<<<1, 1>>>(); } void f() { plain2<<<1, 1>>>(); }"
    )
    code = toolkit.compile(project, "k", source, "-arch=sm_80", *(f"-Xcompiler={each}" for each in SECTIONS))
    project.run("pylinkwrap", code, f"--cuda-path={CUDA}", "-lstdc++", GC, "-o", "app")
    assert kernels_of(project, "app") == {"plain0", "plain1"}
    line = (
        project.main("a"),
        project.kernel("a", 1, "", *SECTIONS),
        project.kernel("b", 0x12345671, "", "-O2", *SECTIONS),
    )
    project.link(*line, f"-Wl,{GC}")
    assert project.output() == "1" and (0x12345671).to_bytes(4, "little") not in images(project, "app")[0]


LAUNCHER = """int printf(const char *, ...);
static int launch(void) {
  int result = -1;
#pragma omp target map(result)
  result = %d;
  return result;
}
"""


@pytest.fixture(scope="module")
def table_objects(shared_project):
    """main walks from one end of a custom section to the other. Only there is the launch of 42 mentioned."""
    project = shared_project
    row = '__attribute__((section(".rows"))) int (*%s)(void) = %s;'
    walk = (
        "int printf(const char *, ...); extern int (*last)(void); int (**volatile at)(void) = &first;"
        'int main(void) { for (; at < &last; at++) if (*at) printf("%d", (*at)()); }'
    )
    project.compile("first", row % ("first", "0") + walk, *SECTIONS)
    project.compile("last", row % ("last", "0"), *SECTIONS)
    project.compile("used", LAUNCHER % 42 + "int call(void) { return launch(); }", *OFFLOAD, *SECTIONS)
    project.compile("unused", LAUNCHER % 7 + "int never(void) { return launch(); }", *OFFLOAD, *SECTIONS)
    project.compile("row", "int call(void);" + row % ("row", "call"), *SECTIONS)
    project.archive("librow.a", "row.o")
    project.archive("libthin.a", "row.o", mode="rcsT")
    project.compile("lto_row", "int call(void);" + (row % ("row", "call")).replace("((", "((used, "), "-flto")
    return project


@pytest.mark.parametrize("linker", LINKERS)
@pytest.mark.parametrize("row", ["row.o", "librow.a", "libthin.a"])
def test_a_custom_section_keeps_its_kernels_unless_the_real_link_collects_it(table_objects, linker, row):
    project = table_objects
    line = "first.o", "-Wl,--whole-archive", row, "-Wl,--no-whole-archive", "last.o", "used.o", "unused.o"
    options = f"-fuse-ld={linker}", "-Wl,--gc-sections,--no-gc-sections,--gc-kernels,--explain"
    said = project.run(*project.clang(*line, *options, "-o", "app")).err
    assert "drops 1 of 2 kernels" in said and project.output() == "42"


def test_a_custom_section_of_an_object_that_we_cannot_edit_keeps_all_kernels(table_objects):
    line = "-fuse-ld=bfd", "-flto", "first.o", "lto_row.o", "last.o", "used.o", "unused.o", f"-Wl,--explain,{GC}"
    said = table_objects.run(*table_objects.clang(*line, "-o", "app")).err
    assert "the program may use the section .rows" in said and len(table_objects.inspect()["images"][0]["kernels"]) == 2


def test_a_script_may_use_any_section_after_no_gc_sections(table_objects):
    project = table_objects
    script = project.write("own.ld", "SECTIONS { .own : { own = .; *(.own) } } INSERT AFTER .data;")
    line = "first.o", "row.o", "last.o", "used.o", f"-Wl,-T,{script},--gc-sections,--no-gc-sections,--explain,{GC}"
    assert "drops nothing here: the linker script" in project.run(*project.clang(*line, "-o", "app")).err


@pytest.fixture(scope="module")
def static_kernels(shared_project):
    """Three objects with a static kernel of one name. The program launches 11 and 22, and not 33."""
    project = shared_project
    source = "static __global__ void fill(int *out) { *out = %d; }"
    source += "int %s() { int *out = mapped<int>(1); fill<<<1, 1>>>(out); finish(); return *out; }"
    main = 'int second(); int main() { printf("%d ", first()); printf("%d", second()); }'
    hip_object(project, "first_static", source % (11, "first") + main, *SECTIONS)
    hip_object(project, "second_static", source % (22, "second"), *SECTIONS)
    hip_object(project, "third_static", source % (33, "third"), *SECTIONS)
    return project


@pytest.mark.parametrize("linker", LINKERS)
@pytest.mark.parametrize("way", ["--strip-debug", "--strip-unneeded", "script"])
def test_static_kernels_of_one_name_in_an_archive(static_kernels, emulator, linker, way):
    project = static_kernels
    (project / "libstatic.a").unlink(missing_ok=True)
    library = project.archive("libstatic.a", "second_static.o", "third_static.o")
    if way == "script":
        library = project.write("static.ld", f"INPUT({project / library})")
    else:
        project.run("strip", way, library)
    line = "first_static.o", "-Wl,--whole-archive", library, "-Wl,--no-whole-archive", *HIP_RUNTIME
    said = project.run(
        "pylinkwrap", f"--linker-path={CLANG}", f"-fuse-ld={linker}", *line, GC, "--explain", "-oapp"
    ).err
    assert "drops 1 of 3 kernels" in said and emulator.output(project) == "11 22"


def test_a_member_that_only_the_device_link_extracts_keeps_what_it_launches(project, nvidia, toolkit):
    """nvcc's device link refers to every member, so the host links this one and runs its initialiser."""
    flags = *gencode(nvidia.arch), *(f"-Xcompiler={option}" for option in SECTIONS)
    main = """__global__ void plain0(int *out) { *out = 22; } __global__ void plain1() {}
    int launch() { int *out = mapped<int>(1); plain0<<<1, 1>>>(out); finish(); return *out; }
    void never() { plain1<<<1, 1>>>(); } int main() {}"""
    member = 'int launch(); __device__ int own; static int at_start = printf("%d", launch());'
    library = project.archive("libstart.a", toolkit.compile(project, "start", member, *flags))
    project.run(
        *toolkit.our_link(project, toolkit.compile(project, "main", main, *flags), library, f"-Wl,{GC}", "-oapp")
    )
    assert nvidia.output(project) == "22" and kernels_of(project, "app") == {"plain0"}


def objects_with_static_kernels(project, flags_of_first, flags_of_second):
    """Compile two default-driver objects that each have a static kernel `local1`, and a main that launches one."""
    for number, flags in (1, flags_of_first), (2, flags_of_second):
        source = f"""
        static __global__ void local1(int *out) {{ *out = {number}; }}
        void f{number}(int *out) {{ local1<<<1, 1>>>(out); }}
        """
        hip_object(project, f"f{number}", source, "--no-offload-new-driver", *flags)
    project.run("strip", "--discard-all", "f1.o", "f2.o")
    source = 'void f2(int *); int main() { int *out = mapped<int>(1); f2(out); finish(); printf("%d", *out); }'
    return hip_object(project, "main", source, "--no-offload-new-driver")


@pytest.mark.parametrize("linker", LINKERS)
@pytest.mark.parametrize(("flags", "dropped"), [(SECTIONS, 1), ((), 0)])
def test_stripped_objects_of_the_default_driver(project, emulator, linker, flags, dropped):
    main = objects_with_static_kernels(project, flags, flags)
    line = main, "f1.o", "f2.o", f"-fuse-ld={linker}", *HIP_RUNTIME, GC, "--explain", "-o", "app"
    said = project.run("pylinkwrap", f"--linker-path={CLANG}", *line).err
    assert f"drops {dropped} of 2 kernels" in said
    assert ("stripping hides their handles in f1.o, f2.o" in said) == (dropped == 0)
    assert emulator.output(project) == "2"


def test_a_merged_object_in_which_only_one_static_handle_can_be_found(project, emulator):
    main = objects_with_static_kernels(project, SECTIONS, ["-ffunction-sections"])
    project.run("ld", "-r", "f1.o", "f2.o", "-o", "both.o")
    warning = project.run("pylinkwrap", main, "both.o", *HIP_RUNTIME, GC, "-o", "app").err
    assert "warning: --gc-kernels keeps the kernels that host code registers" in warning
    assert emulator.output(project) == "2"


def test_a_trial_link_that_fails_is_a_warning(project):
    script = '#!/bin/sh\ncase "$*" in *--print-gc-sections*) echo "unknown option" >&2; exit 1;; esac\nexec cc "$@"\n'
    (project / project.write("picky-cc", script)).chmod(0o755)
    main = hip_object(project, "main", "__global__ void plain1() {} int main() {}", *SECTIONS)
    line = "--linker-path=./picky-cc", "--link-style=cc", main, *HIP_RUNTIME, GC, "-o", "app"
    warning = "warning: --gc-kernels drops nothing here: its trial link failed: unknown option"
    assert warning in project.run("pylinkwrap", *line).err


@pytest.mark.parametrize("driver", ["--offload-new-driver", "--no-offload-new-driver"])
def test_a_member_that_only_the_device_link_extracts(project, emulator, driver):
    shared = "__device__ int seven(); template <int N> __global__ void generic(int *out) { *out = N * seven(); }"
    member = """
    __global__ void plain1() {}
    __global__ void plain2() {}
    __global__ void plain3() {}
    __device__ void *address = (void *)plain2;
    __device__ int seven() { return 7; }
    void unused() { generic<2><<<1, 1>>>(0); generic<3><<<1, 1>>>(0); }
    """
    main = 'int main() { int *out = mapped<int>(1); generic<2><<<1, 1>>>(out); finish(); printf("%d", *out); }'
    archive = project.archive("libk.a", hip_object(project, "member", shared + member, driver, *SECTIONS))
    line = hip_object(project, "main", shared + main, driver, *SECTIONS), archive, *HIP_RUNTIME, "-o", "app"
    assert project.run("pylinkwrap", *line, GC, "--keep-kernel=plain3").err == ""
    assert kernels_of(project, "app") == {"generic<2>", "plain2", "plain3"}
    assert emulator.output(project) == "14"


DRIVERS = ["--offload-new-driver", "--no-offload-new-driver"]
LAUNCH_7 = """
__global__ void plain0(int *out) { *out = 7; }
int main() { int *out = mapped<int>(1); plain0<<<1, 1>>>(out); finish(); printf("%d", *out); }
"""


@pytest.mark.parametrize("driver", DRIVERS)
def test_a_file_with_variables_and_no_kernel(project, emulator, driver):
    variables = hip_object(project, "variables", "__device__ int level = 3;", driver, *SECTIONS)
    main = hip_object(project, "main", LAUNCH_7 + "__global__ void plain1() {}", driver, *SECTIONS)
    assert project.run("pylinkwrap", main, variables, *HIP_RUNTIME, GC, "-o", "app").err == ""
    assert kernels_of(project, "app") == {"plain0"} and emulator.output(project) == "7"


@pytest.mark.parametrize("driver", DRIVERS)
def test_a_kernel_without_a_handle_goes_unless_another_object_has_one(project, emulator, driver):
    template = "template <int N> __global__ void generic(int *out) { *out = N; }"
    unused = "inline void never() { generic<1><<<1, 1>>>(0); generic<2><<<1, 1>>>(0); }"
    main = 'int main() { int *out = mapped<int>(1); generic<2><<<1, 1>>>(out); finish(); printf("%d", *out); }'
    first = hip_object(project, "first", template + unused, driver, *SECTIONS)
    second = hip_object(project, "second", template + main, driver, *SECTIONS)
    assert project.run("pylinkwrap", first, second, *HIP_RUNTIME, GC, "-o", "app").err == ""
    assert kernels_of(project, "app") == {"generic<2>"} and emulator.output(project) == "2"


@pytest.mark.parametrize("driver", DRIVERS)
def test_sources_on_the_link_line(project, emulator, driver):
    source = project.write("main.hip", LAUNCH_7 + "__global__ void plain1() {}")
    flags = *HIP_FLAGS, driver, "-fgpu-rdc", "--offload-arch=gfx90a", "-O2", *SECTIONS, "-no-hip-rt"
    command = "pylinkwrap", "run", CLANGXX, *flags, source, *HIP_RUNTIME, f"-Wl,{GC}", "-o", "app"
    assert project.run(*command).err == ""
    assert kernels_of(project, "app") == {"plain0"} and emulator.output(project) == "7"


def test_linked_fat_binaries_get_a_warning(project):
    main = hip_object(project, "main", LAUNCH_7, "--no-offload-new-driver", rdc=False)
    warning = project.run("pylinkwrap", main, *HIP_RUNTIME, GC, "-o", "app").err
    assert "warning: --gc-kernels" in warning and "has linked it already" in warning


# Each static function is the only way to one kernel: by a call, a tail call, its address, a table or a virtual call.
INDIRECT_WAYS = """
#define LAUNCHER(n) \\
  static __global__ void local##n(int *out) { *out += n; } \\
  static __attribute__((noinline)) void launch##n(int *out) { local##n<<<1, 1>>>(out); finish(); }
LAUNCHER(1) LAUNCHER(2) LAUNCHER(4) LAUNCHER(8) LAUNCHER(16) LAUNCHER(32) LAUNCHER(64) LAUNCHER(128)
static __attribute__((noinline)) void tail(int *out) { launch2(out); }
static void (*const table[])(int *) = {launch8, launch1};
struct Base { virtual void run(int *out) = 0; };
namespace { struct Derived : Base { void run(int *out) override { launch16(out); } }; }
void unused(int *out) { launch64(out); launch128(out); }
int main(int count, char **) {
  int *out = mapped<int>(1);
  *out = 0;
  void (*volatile pointer)(int *) = launch4;
  Base *volatile base = new Derived;
  launch1(out), tail(out), pointer(out), table[count - 1](out), base->run(out);
  try { throw 1; } catch (int) { launch32(out); }
  printf("%d", *out);
}
"""


@pytest.mark.parametrize("linker", LINKERS)
@pytest.mark.parametrize("flags", ["-O0", "-O2", "-Os -fno-pic"])
@pytest.mark.parametrize("driver", DRIVERS)
def test_an_object_without_the_section_flags(project, emulator, linker, flags, driver):
    compiled = hip_object(project, "main", INDIRECT_WAYS, driver, *flags.split())
    line = compiled, f"-fuse-ld={linker}", *["-no-pie"] * ("no-pic" in flags), *HIP_RUNTIME, GC, "-o", "app"
    assert project.run("pylinkwrap", f"--linker-path={CLANGXX}", *line).err == ""
    assert kernels_of(project, "app") == {f"local{1 << bit}" for bit in range(6)} and emulator.output(project) == "63"


@pytest.mark.parametrize("level", ["-O0", "-O2"])
def test_an_object_from_nvcc_without_the_section_flags(project, nvidia, toolkit, level):
    compiled = toolkit.compile(project, "main", INDIRECT_WAYS, *gencode(nvidia.arch), level)
    assert project.run(*toolkit.our_link(project, compiled, f"-Wl,{GC}", "-o", "app")).err == ""
    assert kernels_of(project, "app") == {f"local{1 << bit}" for bit in range(6)} and nvidia.output(project) == "63"


def test_a_relative_table_of_handles(project, emulator):
    source = "".join(f"static __global__ void local{n}(int *out) {{ *out += {1 << n}; }}" for n in range(8))
    cases = "".join(f"case {n}: return local{n};" for n in range(5))
    source += f"""__noinline__ auto pick(int n) -> void (*)(int *) {{ switch (n) {{ {cases} default: return 0; }} }}
    int main(int count, char **) {{
      int *out = mapped<int>(1);
      *out = 0;
      for (int n = 0; n < count + 4; n++) pick(n)<<<1, 1>>>(out), finish();
      printf("%d", *out);
    }}"""
    compiled = hip_object(project, "main", source.replace("__noinline__", "__attribute__((noinline))"))
    assert project.run("pylinkwrap", compiled, *HIP_RUNTIME, GC, "-o", "app").err == ""
    assert emulator.output(project) == "31"


def test_cold_code_that_only_a_jump_table_leads_to(project, nvidia, toolkit):
    cases = "".join(f'case {n}: printf("{n} %d", sink * {n + 3}); break;' for n in range(30))
    source = f"""__global__ void plain0(int *out) {{ *out = 42; }}
    int *result; volatile int choice = 30, sink;
    __attribute__((noinline, cold)) void rare() {{ plain0<<<1, 1>>>(result); finish(); }}
    __attribute__((noinline)) void choose(int n) {{
      switch (n) {{ {cases} case 30: rare(); break; default: __builtin_unreachable(); }}
    }}
    __attribute__((noinline, cold)) void after() {{ for (; choice; choice--) {{ {'printf("%d", sink);' * 9} }} }}
    int main() {{ result = mapped<int>(1); choose(choice); printf("%d", *result); }}"""
    compiled = toolkit.compile(project, "main", source, *gencode(nvidia.arch), "-O2")
    assert project.run(*toolkit.our_link(project, compiled, f"-Wl,{GC}", "-o", "app")).err == ""
    assert nvidia.output(project) == "42"


def test_a_warning_says_why_no_kernel_could_be_dropped(project):
    linked = hip_object(project, "main", LAUNCH_7, "--no-offload-new-driver", rdc=False)
    command = "pylinkwrap", *HIP_RUNTIME, GC, "-o", "app"
    assert "warning: --gc-kernels" in project.run(command[0], project.archive("libk.a", linked), *command[1:]).err

    compiled = hip_object(
        project, "k", LAUNCH_7 + "__global__ void plain1() {}", "-Wa,--crel,--allow-experimental-crel"
    )
    warning = project.run(command[0], f"--linker-path={CLANG}", "-fuse-ld=lld", compiled, *command[1:]).err
    assert "warning: --gc-kernels keeps all kernels" in warning and "k.o with -ffunction-sections" in warning
