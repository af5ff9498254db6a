"""Builds Windows objects and a recording runtime, and runs the linked programs under Wine."""

import re

from harness import CLANG, CPU, LLVM, SUPPORT, need

MSVC, MINGW = "x86_64-pc-windows-msvc", "x86_64-w64-mingw32"
MINGW_GCC = "x86_64-w64-mingw32-gcc"
MINGW_LIB = "/usr/x86_64-w64-mingw32/lib"


def kernel(project, name, *flags, target=MSVC, body="0", declarations="", prefix="", suffix=".c"):
    """Compile a function with an OpenMP kernel for Windows, and return the name of the object."""
    source = f"""#pragma omp begin declare target
    {declarations}
    #pragma omp end declare target
    {prefix} int {name}(void) {{ int r = 0;
    #pragma omp target map(tofrom : r)
    r = {body};
    return r; }}"""
    return compile_for_windows(
        project, name, source, "-fopenmp", f"-fopenmp-targets={CPU}", *flags, target=target, suffix=suffix
    )


def compile_for_windows(project, name, source, *flags, target=MSVC, suffix=".c"):
    """Compile source to a COFF object, and return the name of the object."""
    project.run(CLANG, f"--target={target}", "-c", project.write(name + suffix, source), "-o", f"{name}.obj", *flags)
    return f"{name}.obj"


def main_calling(project, *names, target=MSVC, flags=()):
    """Compile a `main` that returns the sum of these functions, and a constructor that reports when it runs."""
    source = "void say(const char *);" + "".join(f"int {name}(void);" for name in names)
    source += '__attribute__((constructor(101))) static void early(void) { say("constructor"); }'
    source += f"int main(void) {{ return {' + '.join([*(f'{name}()' for name in names), '0'])}; }}"
    return compile_for_windows(project, "main", source, *flags, target=target)


def build_runtime(project):
    """Build recorder.dll with an import library for each style, and the start-up objects for MSVC's style."""
    need(MINGW_GCC, "wine")
    line = (
        "-shared",
        SUPPORT / "recorder.c",
        "-o",
        "recorder.dll",
        "-Wl,--out-implib=librecorder.dll.a,--output-def=r.def",
    )
    project.run(MINGW_GCC, *line)
    project.run(LLVM / "llvm-dlltool", "-m", "i386:x86-64", "-d", "r.def", "-D", "recorder.dll", "-l", "recorder.lib")
    for name, flags in (("start", ()), ("dllstart", ("-DDLL",))):
        compile_for_windows(project, name, (SUPPORT / "windows_start.c").read_text(), *flags)


def events(project, program="app.exe"):
    """Run the program, and return what the runtime saw. Each OpenMP kernel has the name of its function."""
    lines = project.run("wine", f"./{program}").out.splitlines()
    assert not [line for line in lines if "ABSENT" in line]
    return [re.sub(r"entry (?:__omp_offloading_\w+?_\w+?_(.+)_l\d+|(\S+)) present", r"\1\2", line) for line in lines]


def image_kernels(project, program="app.exe"):
    """Return a sorted description of each kernel in the program's images."""
    return sorted(
        each["demangled"].rpartition(", ")[0]
        for image in project.inspect(program)["images"]
        for each in image["kernels"]
    )


def assert_registered(project, *names, program="app.exe"):
    """Assert that the program registers just these kernels before its constructors run, and unregisters them."""
    seen = events(project, program)
    assert (
        seen[0] == "register 1" and sorted(seen[1:-2]) == sorted(names) and seen[-2:] == ["constructor", "unregister 1"]
    )
    assert image_kernels(project, program) == sorted(names)
