"""Every option of LLVM's wrappers works or is refused by name; none reaches the host linker."""

import json
import re

import pytest
from harness import CPU

VALUES = {
    "--compression-level": "3", "--wrapper-jobs": "2", "--wrapper-time-trace-granularity": "1", "--opt-level": "O2",
    "--host-triple": CPU, "--linker-path": "./spy", "--device-compiler": "-O2", "--compiler-arg": "-O2",
    "--device-linker": "-O1", "--linker-arg": "-O1", "--offload-opt": "-inline-threshold=9",
    "--bitcode-library": f"openmp-{CPU}-=lib.bc", "--builtin-bitcode": f"{CPU}=lib.bc",
    "--override-image": "hip=lib.bc",
}  # fmt: skip
OF_THE_LINKER = {"--help", "--version", "--v", "--library", "--library-path", "--output", "--relocatable", "--sysroot"}


@pytest.mark.parametrize("version", [19, 22])
def test_each_option_works_or_is_refused(project, version):
    listing = project.run(f"clang-linker-wrapper-{version}", "--help-hidden").out
    options = dict(re.findall(r"^  (--[\w-]+)(=?)", listing, re.MULTILINE))
    assert len(options) > 25
    project.write("spy", '#!/bin/sh\necho "$@" >seen\n', executable=True)
    project.run("clang-22", "-c", "-emit-llvm", project.write("lib.c", "int unused;"), "-o", "lib.bc")
    line = ["--linker-path=./spy", project.kernel("a", 1), "-shared", "-o", "out"]
    for name in options.keys() - OF_THE_LINKER:
        project.write("seen", "")
        result = project.attempt("pylinkwrap", f"{name}={VALUES.get(name, 'x')}" if options[name] else name, *line)
        assert name not in (project / "seen").read_text()
        assert result.status == 0 or re.search(f"error: .*{name}.{{20}}", result.err), (name, result.err)


def test_mllvm_is_for_the_device_in_a_wrappers_place_and_for_the_host_in_a_linkers(project):
    inputs = project.two_kernels()
    commands = project.run(*project.clang(*inputs, "-Wl,-mllvm,-inline-threshold=9,--wrapper-verbose")).err.splitlines()
    assert "-inline-threshold" in commands[0] and "-inline-threshold" not in commands[-1]
    flags = (f"-B{project.shims}", "-fuse-ld=lld", "-Wl,-mllvm,-inline-threshold=9,--wrapper-verbose")
    assert "-inline-threshold" in project.run("clang-22", *flags, *inputs).err.splitlines()[-1]


def test_override_image_registers_the_given_file(project):
    project.link(project.main("a"), project.kernel("a", 7))
    image = project.run("pylinkwrap", "extract", "app").out.strip()
    project.link("main.o", project.kernel("a", 8), f"-Wl,--override-image=openmp={image}")
    assert project.output() == "7"


def test_embed_bitcode_registers_bitcode(project):
    project.link(*project.two_kernels("-foffload-lto", "-Wno-unused-command-line-argument"), "-Wl,--embed-bitcode")
    (image,) = project.inspect()["images"]
    assert image["format"] == "bitcode" and len(image["kernels"]) == 2


def test_time_trace_lists_the_tools(project):
    project.link(*project.two_kernels(), "-Wl,--wrapper-time-trace=trace.json", env={"PYLINKWRAP_CACHE": "0"})
    assert {"ld.lld", "ld"} <= {
        event["name"] for event in json.loads((project / "trace.json").read_text())["traceEvents"]
    }


def test_an_untranslatable_compiler_option_goes_to_clang(project):
    flags = "-Wl,--wrapper-verbose,--device-compiler=-march=x86-64-v2"
    assert re.search(
        "/clang .*-march=x86-64-v2", project.run(*project.clang(*project.two_kernels(), flags, "-oapp")).err
    )
    assert project.output() == "21"
    assert "-fno-such-thing" in project.link_error("main.o", "a.o", "b.o", "-Wl,--device-compiler=-fno-such-thing")
