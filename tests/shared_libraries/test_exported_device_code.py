"""--export-device-code: kernels use the device code of shared libraries, on the CPU device and on the emulator."""

import json

import pytest
from gpu_harness import cuda, recorder
from harness import CLANG, CUDA, LINKERS, LLVM_19_LIB, OFFLOAD, VERSION, need
from sharing_harness import BASE, EXPORT, FLAGS, LEFT, PURE, Modules, printing
from windows_harness import kernel as windows_kernel


@pytest.fixture(params=["cpu", "hip"])
def modules(project, emulator, request):
    return Modules(project, emulator, request.param)


@pytest.fixture
def cpu(project, emulator):
    return Modules(project, emulator, "cpu")


every_driver = pytest.mark.parametrize("modules", FLAGS, indirect=True)


@every_driver
def test_two_levels_of_libraries_share_one_counter(modules, project):
    last_words = 'static struct Last { ~Last() { printf("%d", in_base()); } } last;'
    modules.library("base", BASE + last_words)
    modules.library("left", LEFT, "-lbase")
    project.run("strip", "libbase.so", "libleft.so")
    calls = "in_base()", "in_left()", "own()", "READ(counter)", "(WRITE(counter, 5), in_base())"
    modules.program("KERNEL(own, twice())" + printing(*calls), "-lleft", "-lbase", EXPORT)
    assert modules.output() == "2 12 24 24 6 7"
    assert project.run("pylinkwrap", "verify", "app").err == ""


def test_a_diamond_even_under_a_program_without_device_code(modules, project):
    modules.diamond()
    modules.program("KERNEL(own, 2 * thrice())" + printing("in_left()", "in_right()", "own()"), "-lleft", "-lright")
    assert modules.output() == "11 111 666"
    plain = "int printf(const char *, ...), in_left(), in_right();" + printing("in_left()", "in_right()")
    modules.link(project.compile("plain", plain), "-lleft", "-lright", "-o", "app")
    assert modules.output() == "11 111"
    project.run("gcc", "plain.o", "-L.", "-lleft", "-lright", "-Wl,-rpath,$ORIGIN,--allow-shlib-undefined", "-o", "app")
    stop = modules.attempt()
    assert (stop.status, stop.out) == (127, "") and "each have a copy of the device variables of libbase.so" in stop.err
    assert (
        "each have a copy of the device variables of libbase.so" in project.attempt("pylinkwrap", "verify", "app").out
    )


def test_virtual_calls_and_function_pointers_across_libraries(modules):
    shape = """DEVICE(struct Shape { __device__ virtual int area(); }; extern __device__ Shape *shape;
    extern __device__ int (*hook)(int); inline __device__ void *operator new(__SIZE_TYPE__, void *at) { return at; })"""
    base = "DEVICE(__device__ int Shape::area() { return 1; } __device__ Shape *shape; __device__ int (*hook)(int);)"
    modules.library("base", shape + base + "KERNEL(in_base, hook(shape->area()))", flags=["-fno-rtti"])
    square = """DEVICE(struct Square : Shape { __device__ int area() override { return 48 + Shape::area(); } };
    __device__ long room[2];) KERNEL(in_left, (shape = new (room) Square, 0))"""
    modules.library("left", shape + square, "-lbase", flags=["-fno-rtti"])
    own = (
        "DEVICE(static __device__ int negate(int value) { return -value; }) KERNEL(own, (hook = negate, shape->area()))"
    )
    modules.program(shape + own + printing("in_left()", "own()", "in_base()"), "-lleft", "-lbase")
    assert modules.output() == "0 49 -49"


def test_an_inline_variable_and_a_static_library_in_two_modules_exist_once(modules, project):
    inline = "DEVICE(inline __device__ int tally = 0;)"
    project.archive("libbase.a", modules.compile("base", BASE))
    modules.library("left", inline + "KERNEL(in_left, bump(10) + ++tally)", "libbase.a")
    modules.program(inline + "KERNEL(own, bump(100) + ++tally)" + printing("in_left()", "own()"), "-lleft", "libbase.a")
    assert modules.output() == "12 113"


@every_driver
def test_a_plugin_in_python_and_dlclose(modules):
    modules.library("base", BASE)
    modules.library("plugin", "KERNEL(in_plugin, bump(10))", "-lbase", export=False)
    again = "plugin:in_plugin", "plugin:in_base", "plugin:close", "plugin:in_plugin"
    outliving = "base:in_base", "plugin:close", "base:in_base", "base:close", "base:in_base"
    assert modules.output(*modules.python(*again, *outliving)) == "11 12 11 12 13 2"


def test_version_scripts_hide_nothing_that_sharing_needs(modules, project):
    script = "-Wl,--version-script=" + project.write("own.map", "{ global: in_*; counter; _Z4bumpi; local: *; };")
    modules.library("base", BASE, script)
    modules.library("plugin", "KERNEL(in_plugin, bump(10))", "-lbase", script)
    steps = "plugin:in_plugin", "base:in_base", "plugin:close", "base:in_base"
    assert modules.output(*modules.python(*steps)) == "11 12 13"


@pytest.mark.parametrize("first", ["left:in_left", "base:in_base"], ids=["two plugins", "the library first"])
def test_two_copies_of_state_stop_the_process(modules, first):
    modules.diamond()
    stop = modules.attempt(*modules.python(first, "right:in_right"))
    assert stop.status == 127 and len(stop.out.split()) == 1
    assert "libright.so each have a copy of the device variables of libbase.so. Link one program" in stop.err


def test_the_message_names_the_extra_link_with_which_python_modules_load_in_any_order(modules):
    modules.diamond()
    said = modules.attempt(*modules.python("left:in_left", "right:in_right")).err
    modules.link(*said.partition("For Python modules: pylinkwrap ")[2].partition(". Both")[0].split())
    assert modules.output(*modules.python("joined:in_base", "left:in_left", "right:in_right")) == "2 12 112"
    assert modules.output(*modules.python("joined:in_base", "right:in_right", "left:in_left")) == "2 102 112"


def test_without_mutable_state_any_order_works(modules):
    modules.library("pure", PURE)
    modules.library("left", "KERNEL(in_left, pure(1))", "-lpure")
    modules.library("right", "KERNEL(in_right, pure(2))", "-lpure")
    steps = "left:in_left", "right:in_right", "pure:in_pure", "left:close", "right:in_right", "pure:in_pure"
    assert modules.output(*modules.python(*steps)) == "7 9 5 9 5"
    assert modules.output(*modules.python("pure:in_pure", *steps)) == "5 7 9 5 9 5"


@pytest.mark.parametrize("flags", [(), ("-g",)])
def test_a_host_only_change_needs_no_relink_and_a_device_change_stops(modules, project, flags):
    host = '\nextern "C" int in_pure() { return 1; }'
    modules.library("base", BASE + host, flags=flags)
    modules.program("KERNEL(own, bump(10))" + printing("own()", "in_base()", "in_pure()"), "-lbase")
    modules.library("base", BASE + host.replace("1", "2"), modules.compile("added", "int added;"), flags=flags)
    assert modules.output() == "11 12 2"
    for source, export in ((BASE.replace("+=", "-="), True), (BASE, False)):
        modules.library("base", source + host, export=export, flags=flags)
        stop = modules.attempt()
        assert (stop.status, stop.out) == (127, "")
        for said in (stop.err, project.attempt("pylinkwrap", "verify", "app").out):
            assert "the device code of libbase.so is not the one that app was linked with" in said
            assert "Link app again" in said


def test_a_library_in_between_that_is_stale_or_closed_is_a_link_error(cpu, project):
    cpu.diamond()
    main = cpu.compile("main", "KERNEL(own, bump(1))" + printing("own()", "in_left()"))
    cpu.library("left", LEFT, "-lbase", export=False)
    said = project.fails(*cpu.line(main, "-lleft", "-lbase"))
    assert "each have a copy of the device variables of libbase.so" in said and f"libleft.so with {EXPORT}" in said
    cpu.library("left", LEFT, "-lbase")
    cpu.library("base", BASE.replace("+=", "-="))
    said = project.fails(*cpu.line(main, "-lleft", "-lbase"))
    assert "libleft.so was linked with other device code of libbase.so" in said and "libleft.so again" in said


def test_without_the_flag_the_error_names_it(modules, project):
    modules.library("base", BASE, export=False)
    said = project.fails(*modules.line(modules.compile("main", "KERNEL(own, bump(1)) int main() {}"), "-lbase"))
    assert "libbase.so" in said and EXPORT in said


def test_a_library_that_lacks_a_target_is_a_link_error(project, emulator):
    hip = Modules(project, emulator, "hip")
    hip.library("base", BASE, flags=["--offload-arch=gfx1030"])
    main = hip.compile("main", "KERNEL(own, bump(1)) int main() {}", "--offload-arch=gfx1100")
    assert "libbase.so has no device code for amdgcn-amd-amdhsa gfx1100" in project.fails(*hip.line(main, "-lbase"))
    hip.program("KERNEL(own, bump(1)) int main() {}", "-lbase")
    assert [image["arch"] for image in project.inspect()["images"]] == ["gfx90a"]


@pytest.mark.parametrize("linker", LINKERS)
def test_every_linker_with_garbage_collection_and_a_library_that_the_host_does_not_use(project, emulator, linker):
    hip, options = (
        Modules(project, emulator, "hip"),
        (f"--linker-path=clang-{VERSION}", f"-fuse-ld={linker}", "-Wl,--gc-sections"),
    )
    hip.library("base", BASE, *options)
    hip.program("KERNEL(own, bump(10))" + printing("own()"), "-lbase", *options, "--device-lto=incremental")
    assert hip.output() == "11"
    alone = project.compile("alone", "int printf(const char *, ...), in_base();" + printing("in_base()"))
    project.run(CLANG, f"-fuse-ld={linker}", alone, "-L.", "-lbase", "-Wl,--allow-shlib-undefined", "-o", "app")
    assert hip.output() == "2"


def test_a_cpu_kernel_of_a_library_keeps_its_host_libraries(cpu, project):
    project.run("gcc", "-shared", project.compile("far", "int far(void) { return 30; }"), "-o", "libfar.so")
    project.archive("libnear.a", project.compile("near", "int near(void) { return 4; }"))
    source = 'DEVICE(extern "C" int far(), near(); int pure(int) { return far() + near(); })'
    cpu.library("pure", source, "-lfar", "-lnear")
    cpu.program("KERNEL(own, pure(0))" + printing("own()"), "-lpure")
    assert cpu.output() == "34"


def test_inspect_shows_what_is_offered_and_what_was_taken_in(cpu, project):
    cpu.diamond()
    cpu.program("KERNEL(own, twice()) int main() {}", "-lleft")
    base, left, app = (project.inspect(name) for name in ("libbase.so", "libleft.so", "app"))
    assert "bump(int)" in base["offers"]["functions"] and base["offers"]["globals"] == ["counter"]
    assert (base["offers"]["has_mutable_state"], left["offers"]["has_mutable_state"], app["offers"]) == (
        True,
        False,
        None,
    )
    assert [library["build"] for library in app["took_in"]] == [left["offers"]["build"], base["offers"]["build"]]
    shown = project.run("pylinkwrap", "inspect", "libleft.so").out
    assert "exports the device code of libleft.so" in shown and "imports the device code of libbase.so" in shown
    assert json.loads(project.run("pylinkwrap", "verify", "--json", "app", "libleft.so").out)["ok"]


def test_cuda_registers_one_fat_binary_with_the_entries_of_all(project):
    base = "__device__ int counter; __device__ int bump() { return ++counter; } __global__ void base() { bump(); }"
    main = "__device__ int bump(); __global__ void own() { bump(); } int main() {}"
    runtime = recorder(project)
    project.run("pylinkwrap", "-shared", cuda(project, "base", base), *runtime, EXPORT, "-o", "libbase.so")
    project.run("pylinkwrap", cuda(project, "main", main), *runtime, "-lbase", "-o", "app")
    calls = [" ".join(line.split()[1:3]) for line in project.output().splitlines()]
    assert calls == [
        "binary 466243b1",
        "function _Z3ownv",
        "function _Z4basev",
        "variable counter",
        "end 1",
        "unregister 1",
    ]
    assert project.run(CUDA / "bin/cuobjdump", "-symbols", "app").out.count("ENTRY ") == 2


def test_what_cannot_be_offered_is_refused_by_name(project):
    plain = "--device-input=x86_64-linux-gnu=" + project.compile("k", "void k(void) {}")
    assert "cannot export k.o" in project.fails("pylinkwrap", "-shared", "k.o", plain, EXPORT)
    assert project.run("pylinkwrap", "-shared", "k.o", EXPORT).err == ""


def test_llvm_19_shares_with_its_own_layout_and_not_with_22(project):
    need(LLVM_19_LIB)
    runtime = f"-L{LLVM_19_LIB}", "-lomptarget", f"-Wl,-rpath,{LLVM_19_LIB}:$ORIGIN", "-Wl,--allow-shlib-undefined"
    base = project.kernel("a", "++counter", "int counter;", clang="clang-19")
    project.run("pylinkwrap", "-shared", base, *runtime, EXPORT, "-o", "liba.so")
    line = "pylinkwrap", project.main("a", "b"), "b.o", "-L.", "-la", *runtime, "-o", "app"
    project.kernel("b", "10 * ++counter", "extern int counter;", clang="clang-19")
    project.run(*line)
    assert project.output() == "21"
    project.kernel("b", "++counter", "extern int counter;")
    assert "liba.so from LLVM 19 or older, so they cannot share device code" in project.fails(*line)


def test_llvms_wrapper_in_front_does_not_lose_the_flag(project):
    ours = CLANG, *OFFLOAD, "--ld-path=ld.pylinkwrap"
    project.run(*ours, "-shared", project.kernel("a", "++counter", "int counter;"), f"-Wl,{EXPORT}", "-o", "liba.so")
    project.link(project.main("a", "b"), project.kernel("b", "10 * ++counter", "extern int counter;"), "-L.", "-la")
    assert project.output() == "21"


def test_a_dll_is_refused(windows):
    said = windows.fails("pylinkwrap-link", windows_kernel(windows, "a"), "/dll", "/noentry", "/out:a.dll", EXPORT)
    assert "cannot export device code in a DLL" in said


def test_a_plain_program_joins_libraries_only_where_they_mean_the_same_variable(modules, project):
    plain = "int printf(const char *, ...), in_left(), in_right();" + printing("in_left()", "in_right()")
    line = project.compile("plain", plain), "-lleft", "-lright", "-o", "app"
    for name in ("left", "right"):
        modules.library(name, f"DEVICE(__device__ int counter = 1;) KERNEL(in_{name}, ++counter)", "-Wl,-Bsymbolic")
    modules.link(*line)
    assert modules.output() == "2 2" and not project.inspect()["images"]
    common = modules.compile("base", BASE)
    for name in ("left", "right"):
        modules.library(name, f"KERNEL(in_{name}, bump(10))", common)
    modules.link(*line)
    assert modules.output() == "11 21"
    for name in ("left", "right"):  # the host's loader makes these one variable
        modules.library(name, f"DEVICE(__device__ int counter = 1;) KERNEL(in_{name}, ++counter)")
    modules.link(*line)
    assert modules.output() == "2 3"


@pytest.mark.parametrize("device", ["cpu", "hip", "hip's default driver"])
def test_a_copy_relocation_must_not_split_a_global(project, emulator, device):
    modules = Modules(project, emulator, device)
    main = modules.compile("main", printing("(WRITE(counter, 7), in_base())"), "-fno-pic")
    modules.library("base", BASE)
    modules.link(main, "-no-pie", "-lbase", "-o", "app")
    assert modules.output() == "8"

    modules.library("base", BASE, "-Wl,-Bsymbolic")
    assert "app has a copy of counter" in project.attempt("pylinkwrap", "verify", "app").out
    message = project.fails(*modules.line(main, "-no-pie", "-lbase", "-o", "app"))
    assert "app has a copy of counter" in message and "with -fPIC" in message
    modules.program(printing("(WRITE(counter, 7), in_base())"), "-lbase")
    assert modules.output() == "8"


def check_inline_address_after_an_edit(modules, inline, harmless_use):
    main = inline + "KERNEL(in_main, (long)&tag)" + printing("in_main() == in_pure()")
    modules.library("pure", inline + f"KERNEL(in_pure, {harmless_use})")
    modules.program(main, "-lpure", EXPORT)
    assert modules.output() == "0"

    modules.library("pure", inline + "KERNEL(in_pure, (long)&tag)")
    result = modules.attempt()
    assert result.status == 127 and "Link app again" in result.err
    modules.program(main, "-lpure", EXPORT)
    assert modules.output() == "1"


INLINE_FUNCTION = "DEVICE(__attribute__((noinline)) inline __device__ int tag(int x) { return x + 1; })"


@pytest.mark.parametrize(
    ("inline", "use"), [(INLINE_FUNCTION, "tag(3)"), ("DEVICE(inline constexpr int tag = 4;)", "tag")]
)
def test_a_library_that_begins_to_take_an_inline_address_stops_the_program(modules, inline, use):
    check_inline_address_after_an_edit(modules, inline, use)


def test_so_does_one_with_a_cubin(project, nvidia):
    check_inline_address_after_an_edit(Modules(project, nvidia, "cuda"), INLINE_FUNCTION, "tag(3)")
