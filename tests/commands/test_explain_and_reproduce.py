"""--explain, --wrapper-reproduce and progress."""

import os
import pty
import shutil

import pytest
from gpu_harness import hip, recorder
from harness import CLANG, CPU, LLVM, VERSION
from windows_harness import events, kernel, main_calling

pytestmark = pytest.mark.any_llvm


def test_explain(project):
    main, a, b = project.two_kernels()
    device = project.compile("dev", "namespace n { void k(void *) {} }", suffix=".cpp")
    line = (
        "pylinkwrap",
        main,
        a,
        project.archive("libk.a", b, project.kernel("c", 0)),
        f"--device-input={CPU}={device}",
        "--kernel=k",
        "--explain",
    )
    project.env["PYLINKWRAP_CACHE_DIR"] = str(project / "cache")
    said = project.run(*line).err
    assert f"a.o has openmp code for {CPU}" in said and "cache miss" in said
    assert (
        "libk.a(b.o) was extracted: it defines b, which main.o needs" in said
        and "libk.a(c.o) was not extracted" in said
    )
    assert "k is bound to n::k(void*) (_ZN1n1kEPv), by last path segment" in said
    assert "cache hit" in project.run(*line).err


@pytest.mark.parametrize("driver", [CLANG, "gcc", "pylinkwrap"])
def test_a_reproduce_archive_replays_elsewhere(project, driver):
    main, a, b = project.two_kernels()
    device = project.compile("dev", "void k(void *c) {}")
    project.archive("my libs/libb.a", b, mode="rcsT")
    project.write("v.map", "{ local: *; };")
    options = f"-Wl,--version-script=v.map,--device-input={CPU}={project / device}"
    options += ",--kernel=k,--wrapper-reproduce=bug.tar"
    project.run(
        driver,
        *[f"-B{project.shims}"] * (driver != "pylinkwrap"),
        main,
        project / a,
        "-Lmy libs",
        "-lb",
        options,
        "-o",
        "app",
    )
    for name in (main, a, b, device, "v.map", "app"):
        (project / name).unlink()
    shutil.rmtree(project / "my libs")
    (project / "elsewhere").mkdir()
    project.run("tar", "-xf", "bug.tar", "-C", "elsewhere")
    trace = project.run("elsewhere/bug/replay.sh", "--trace").out
    assert "libc.so.6" in trace and "\n/lib/x86_64-linux-gnu/libc.so.6" not in trace
    assert project.output(f"elsewhere/bug/root{project.folder}/app") == "21"


def test_a_failing_link_is_reproduced(project):
    project.fails("pylinkwrap", project.kernel("a", "f()", "int f(void);"), "--wrapper-reproduce=bug.tar")
    project.run("tar", "-xf", "bug.tar")
    assert "undefined symbol: f" in project.fails("bug/replay.sh")


def test_a_windows_link_is_reproduced(windows):
    inputs = main_calling(windows, "a"), kernel(windows, "a"), "start.obj", f"/libpath:{windows.folder}", "recorder.lib"
    windows.run("pylinkwrap-link", *inputs, "/out:app.exe", "--wrapper-reproduce=bug.tar")
    windows.run("sh", "-c", "rm *.obj *.lib app.exe && tar -xf bug.tar && bug/replay.sh")
    assert events(windows, f"bug/root{windows.folder}/app.exe")[1] == "a"


def test_a_long_device_link_shows_progress_only_on_a_terminal(project):
    """Both links are held up until the later one has shown its progress."""
    waiting = "touch waiting; until [ -e gate ]; do sleep 0.02; done"
    project.write(
        "slow-lld", f'#!/bin/sh\ncase "$*" in *-shared*) {waiting};; esac\nexec {LLVM}/ld.lld "$@"\n', executable=True
    )
    profile = project.write("p.toml", f"format = 1\nextends = 'llvm-{VERSION}'\ntools.lld = 'slow-lld'")
    line, env = ("pylinkwrap", *project.two_kernels(), f"--toolchain={profile}"), {"PYLINKWRAP_CACHE": "0"}
    quiet = project.start(*line, "-o", "quiet", env=env)
    project.run("sh", "-c", "until [ -e waiting ]; do sleep 0.02; done")
    screen, terminal = pty.openpty()
    watched, shown = project.start(*line, env=env, stderr=terminal), b""
    os.close(terminal)
    while b"linking device code, 0/1 jobs done" not in shown:
        shown += os.read(screen, 1 << 16)
    project.write("gate", "")
    assert (watched.wait(), quiet.communicate(), quiet.returncode) == (0, (b"", b""), 0)
    assert (shown + os.read(screen, 1 << 16)).endswith(b"\r\033[K")


def test_a_replay_has_the_links_variables(project):
    project.archive(
        "gpu/libextra.a",
        project.compile("f", "int f() { return 1; }", "--target=amdgcn-amd-amdhsa", "-nogpulib", "-flto"),
    )
    code = hip(project, "k", 'extern "C" __device__ int f(); __global__ void k(int *p) { *p = f(); }')
    env = {"COMPRESSED_BUNDLE_FORMAT_VERSION": "3", "LD_RUN_PATH": "/it's", "LIBRARY_PATH": str(project / "gpu")}
    env |= {"PYLINKWRAP_DEVICE_LTO": "incremental", "SECRET": "hush"}
    options = "--compress", "--device-linker=-lextra", "--wrapper-reproduce=bug.tar", "--linker-path=ld.bfd"
    project.run("pylinkwrap", "-shared", code, *options, "-o", "libk.so", env=env)
    shutil.rmtree(project / "gpu")
    project.run("tar", "-xf", "bug.tar")
    said = project.run("bug/replay.sh", "--explain", env={"LDEMULATION": "elf_i386"}).err
    assert "1 partition for" in said
    assert (project / f"bug/root{project.folder}/libk.so").read_bytes() == (project / "libk.so").read_bytes()
    record = (project / "bug/command.txt").read_text()
    assert "PYLINKWRAP_DEVICE_LTO=incremental" in record and "hush" not in record


def test_explain_starts_with_a_summary_and_does_not_list_every_kernel(project):
    kernels = "".join(f"__global__ void kernel{number}() {{}}" for number in range(50))
    compiled = hip(
        project, "k", kernels + "int main() {}", "-ffunction-sections", "-fdata-sections", arch="gfx90a,gfx942"
    )
    command = "pylinkwrap", compiled, *recorder(project), "--explain"

    lines = project.run(*command).err.splitlines()
    assert lines[0] == "pylinkwrap: summary of a.out:" and len(lines) <= 10
    assert "  entries: 50 kernels and 0 variables, each with the same name on the device" in lines

    said = project.run(*command, "--gc-kernels").err
    assert "drops 50 of 50 kernels" in said and "and 40 more" in said
    assert project.run(*command, "--gc-kernels", "--wrapper-verbose").err.count("dropped: ") == 50
