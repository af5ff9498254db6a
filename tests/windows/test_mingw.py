"""MinGW style, linked by GNU ld and ld.lld and run under Wine against the recording runtime."""

import shlex

import pytest
from harness import CLANG, CPU, LLVM
from windows_harness import (
    MINGW,
    MINGW_GCC,
    assert_registered,
    compile_for_windows,
    events,
    kernel,
    main_calling,
)

pytestmark = pytest.mark.any_llvm


CLANG = (CLANG, f"--target={MINGW}")


def usual_inputs(project, *flags):
    unused = kernel(project, "unused", *flags, target=MINGW, body="nowhere()", declarations="int nowhere(void);")
    project.archive("libs/libk.a", unused, kernel(project, "b", *flags, target=MINGW))
    objects = main_calling(project, "a", "b", target=MINGW, flags=flags), kernel(project, "a", *flags, target=MINGW)
    return *objects, "-Llibs", "-lk", "-L.", "-lrecorder", "-o", "app.exe"


def assert_registered_and_verified(project, *names):
    assert_registered(project, *names)
    project.run("pylinkwrap", "verify", "app.exe")


@pytest.mark.parametrize("gc", [(), ("-Wl,--gc-sections",)])
@pytest.mark.parametrize(
    "driver", [(MINGW_GCC,), CLANG, (*CLANG, "-fuse-ld=lld")], ids=["gcc", "clang", "clang with lld"]
)
def test_through_a_driver(windows, driver, gc):
    inputs = (*usual_inputs(windows), *gc)
    assert windows.run(*driver, f"-B{windows.shims}", *inputs).err == ""
    assert_registered_and_verified(windows, "a", "b")
    (windows / "app.exe").unlink()
    windows.run("pylinkwrap", f"--linker-path={driver[0]}", *driver[1:], *inputs)
    assert_registered_and_verified(windows, "a", "b")


@pytest.mark.parametrize("linker", [(), (f"--linker-path={LLVM}/ld.lld",)], ids=["GNU ld", "lld"])
def test_a_raw_line(windows, linker):
    line = shlex.split(windows.run(*CLANG, "-###", *usual_inputs(windows)).err.splitlines()[-1])[1:]
    windows.run("pylinkwrap", *linker, "@" + windows.write("line.rsp", shlex.join(line)))
    assert_registered_and_verified(windows, "a", "b")


@pytest.mark.parametrize("linker", ["-fuse-ld=ld", "-fuse-ld=lld"])
def test_library_search_order(windows, linker):
    inputs = usual_inputs(windows)
    line = (*CLANG, f"-B{windows.shims}", linker)
    (windows / "libs/libk.a").rename(windows / "libs/k.lib")
    windows.run(*line, *inputs)
    assert_registered_and_verified(windows, "a", "b")
    windows.run(*line, "-shared", "b.obj", "-L.", "-lrecorder", "-o", "k.dll", "-Wl,--out-implib=libs/libk.dll.a")
    windows.run(*line, *inputs)
    assert events(windows)[:5] == ["register 1", "b", "register 1", "a", "constructor"]
    windows.run(*line, *inputs[:2], "-Llibs", "-Wl,-Bstatic", "-lk", "-Wl,-Bdynamic", *inputs[4:])
    assert_registered_and_verified(windows, "a", "b")


def test_host_bitcode(windows):
    windows.run(*CLANG, f"-B{windows.shims}", "-fuse-ld=lld", "-flto", *usual_inputs(windows, "-O2", "-flto"))
    assert_registered_and_verified(windows, "a", "b")


@pytest.mark.parametrize("linker", ["-fuse-ld=ld", "-fuse-ld=lld"])
def test_a_template_kernel_in_two_objects(windows, linker):
    windows.write(
        "t.h", "template <int N> int t() { int r = 0;\n#pragma omp target map(tofrom : r)\nr = N;\nreturn r; }"
    )
    flags = ("-fopenmp", f"-fopenmp-targets={CPU}", "-fno-exceptions")
    sources = {name: f'#include "t.h"\nextern "C" int {name}() {{ return t<0>(); }}' for name in "ab"}
    objects = [compile_for_windows(windows, *pair, *flags, target=MINGW, suffix=".cpp") for pair in sources.items()]
    windows.run(
        *CLANG,
        f"-B{windows.shims}",
        linker,
        main_calling(windows, "a", "b", target=MINGW),
        *objects,
        "-L.",
        "-lrecorder",
        "-o",
        "app.exe",
    )
    assert len(set(events(windows)[1:-2])) == 1


def test_entries_in_a_section_that_nothing_would_register_are_refused(windows):
    entry = "struct { long long zero; short version, kind; int flags; void *handle; char *name; long long rest[3]; }"
    source = f'__attribute__((section("llvm_offload_entries"))) {entry} entry = {{0, 1, 1, 0, &entry, "k"}};'
    objects = main_calling(windows, "a", target=MINGW), kernel(windows, "a", target=MINGW)
    stray = compile_for_windows(windows, "stray", source, target=MINGW)
    said = windows.fails(MINGW_GCC, f"-B{windows.shims}", *objects, stray, "librecorder.dll.a")
    assert "stray.obj: its entries are in llvm_offload_entries, where nothing registers them" in said
