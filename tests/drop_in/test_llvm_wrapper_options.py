"""Every option of LLVM's wrappers works or is refused by name; none reaches the host linker."""

import json
import re

import pytest
from gpu_harness import AMDGPU, CALLEE, CALLER, cuda, hip
from harness import CLANG, CPU, CUDA

pytestmark = pytest.mark.any_llvm


# Each option as it is given, and what that changes in the commands that the link prints.
IN_THE_COMMANDS = {
    "--compiler-arg=-O3": "ld.lld .*--lto-CGO3",
    "--device-compiler=-O1": "ld.lld .*--lto-CGO1",
    "--opt-level=O0": "ptxas .*-O0",
    "--device-debug": "ptxas .*-lineinfo",
    "--device-linker=amdgcn-amd-amdhsa=--gc-sections": "ld.lld .*--gc-sections",
    "--linker-arg=-v": "nvlink .* -v ",
    "--offload-opt=-inline-threshold=9": "ld.lld .*-mllvm -inline-threshold=9",
    "--pass-remarks=one": "-pass-remarks=one",
    "--pass-remarks-missed=two": "-pass-remarks-missed=two",
    "--pass-remarks-analysis=three": "-pass-remarks-analysis=three",
    "--ptxas-arg=-maxrregcount=32": "ptxas .*-maxrregcount=32",
    f"--bitcode-library=hip-{AMDGPU}-gfx90a=lib.bc": "ld.lld .*--start-lib",
    f"--builtin-bitcode={AMDGPU}=lib.bc": "ld.lld .*--start-lib",
    "--clang-backend": "/clang .*--target=amdgcn",
    "--compress": "bundler .*-compress",
    "--compression-level=3 --compress": "-compression-level=3",
    "--cuda-path=cuda": "^cuda/bin/ptxas",
    "--dry-run": "--wrapper-prepare",
    "--save-temps": "out.temps/",
    "--linker-path=./other-spy": "^./other-spy",
}
WITH_A_TEST_OF_THEIR_OWN = {
    "--embed-bitcode", "--emit-fatbin-only", "--help-hidden", "--host-triple", "--override-image", "--wrapper-jobs",
    "--wrapper-time-trace", "--wrapper-time-trace-granularity", "--wrapper-verbose",
}  # fmt: skip
WITHOUT_EFFECT_BY_DESIGN = {"--should-extract=gfx90a", "--whole-program"}
REFUSED = {"--arch=gfx90a", f"--triple={AMDGPU}", "--print-wrapped-module"}
OF_THE_LINKER = {"--help", "--version", "--v", "--library", "--library-path", "--output", "--relocatable", "--sysroot"}


def name_of(given):
    return given.split()[0].partition("=")[0]


@pytest.fixture(scope="module")
def link_with(shared_project):
    project = shared_project
    for spy in ("spy", "other-spy"):
        project.write(spy, '#!/bin/sh\necho "$@" >seen\n', executable=True)
    (project / "cuda").symlink_to(CUDA)
    library = project.write("lib.c", "int unused;")
    project.run(CLANG, f"--target={AMDGPU}", "-nogpulib", "-c", "-emit-llvm", library, "-o", "lib.bc")
    objects = hip(project, "a", CALLER + CALLEE), cuda(project, "b", "__global__ void b() {}", "-foffload-lto")

    def link(given):
        project.write("seen", "")
        line = "--linker-path=./spy", "--wrapper-verbose", *objects, "-shared", "-o", "out"
        result = project.attempt("pylinkwrap", *line, *given.split())
        assert not given or name_of(given) not in (project / "seen").read_text()
        return result

    return link


@pytest.mark.parametrize("version", [19, 22])
def test_every_option_is_covered_here(project, version):
    listing = project.run(f"clang-linker-wrapper-{version}", "--help-hidden").out
    options = set(re.findall(r"^  (--[\w-]+)", listing, re.MULTILINE))
    covered = {*IN_THE_COMMANDS, *WITH_A_TEST_OF_THEIR_OWN, *WITHOUT_EFFECT_BY_DESIGN, *REFUSED, *OF_THE_LINKER}
    assert len(options) > 25 and options - set(map(name_of, covered)) == set()


@pytest.mark.parametrize("given", IN_THE_COMMANDS)
def test_an_option_changes_the_commands(link_with, given):
    result, effect = link_with(given), re.compile(IN_THE_COMMANDS[given], re.MULTILINE)
    assert result.status == 0 and effect.search(result.err), result.err
    assert not effect.search(link_with("").err)


@pytest.mark.parametrize("given", sorted(WITHOUT_EFFECT_BY_DESIGN))
def test_an_option_is_accepted(link_with, given):
    assert link_with(given).status == 0


@pytest.mark.parametrize("given", sorted(REFUSED))
def test_an_option_is_refused_with_a_reason(link_with, given):
    result = link_with(given)
    assert result.status == 1 and re.search(f"error: {name_of(given)} is not supported: .{{20}}", result.err)


def test_help_hidden_shows_our_options(link_with):
    assert "--device-input" in link_with("--help-hidden").out


def test_the_host_triple_decides_where_no_input_does(project):
    project.write("spy", "#!/bin/sh\n", executable=True)
    device = f"--device-input={CPU}={project.compile('k', 'void k(void *context) {}')}"
    line = "--linker-path=./spy", "--link-style=ld", "--host-triple=aarch64-linux-gnu", device, "--kernel=k"
    assert "--target=aarch64" in project.run("pylinkwrap", *line, "-o", "out", "--save-temps").err


def test_mllvm_is_for_the_device_in_a_wrappers_place_and_for_the_host_in_a_linkers(project):
    inputs = project.two_kernels()
    commands = project.run(*project.clang(*inputs, "-Wl,-mllvm,-inline-threshold=9,--wrapper-verbose")).err.splitlines()
    assert "-inline-threshold" in commands[0] and "-inline-threshold" not in commands[-1]
    flags = (f"-B{project.shims}", "-fuse-ld=lld", "-Wl,-mllvm,-inline-threshold=9,--wrapper-verbose")
    assert "-inline-threshold" in project.run(CLANG, *flags, *inputs).err.splitlines()[-1]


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


def test_time_trace_granularity_leaves_out_short_events(project):
    options = "-Wl,--wrapper-time-trace=trace.json,--wrapper-time-trace-granularity=3600000000"
    project.link(*project.two_kernels(), options)
    assert json.loads((project / "trace.json").read_text())["traceEvents"] == []
