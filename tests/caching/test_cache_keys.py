"""A cached result is the one that a fresh run would give, whatever a tool reads."""

import os
import stat

import pytest
from gpu_harness import hip
from harness import CUDA, LLVM, VERSION, need

pytestmark = pytest.mark.any_llvm


PTX = """.version 8.0\n.target sm_80\n.address_size 64
.visible .entry k(.param .u64 p) { .reg .b64 %a; ld.param.u64 %a, [p]; st.u32 [%a], 7; ret; }"""


@pytest.fixture
def project(project):
    project.env["PYLINKWRAP_CACHE_DIR"] = str(project / "cache")
    return project


def assert_follows(project, line, change):
    """After the change, the link gives other bytes, and those that it gives without a cache."""
    project.run(*line, "-o", "before")
    change()
    project.run(*line, "-o", "cached")
    project.run(*line, "-o", "fresh", env={"PYLINKWRAP_CACHE": "0"})
    before, cached, fresh = ((project / name).read_bytes() for name in ("before", "cached", "fresh"))
    assert cached == fresh and before != fresh


def test_a_script_that_the_linker_finds_by_search(project):
    project.write("d/v.map", "ONE { global: *; };")
    line = ("pylinkwrap", *project.two_kernels(), "--device-linker=-Ld", "--device-linker=--version-script=v.map")
    assert_follows(project, line, lambda: project.write("d/v.map", "TWO { global: *; };"))


@pytest.mark.parametrize("words", ["--options-file=opts", "-optf opts"])
def test_a_file_that_an_option_of_ptxas_names(project, words):
    need(CUDA)
    project.write("opts", "-O3")
    line = ("pylinkwrap", "-shared", f"--device-input=nvptx64={project.write('k.ptx', PTX)}", "--kernel=k")
    assert_follows(
        project, (*line, *(f"--ptxas-arg={word}" for word in words.split())), lambda: project.write("opts", "-O0")
    )


@pytest.mark.parametrize("option", ["--offload-opt=@opts", "--offload-opt=-internalize-public-api-file=opts"])
def test_llvm_options_that_we_do_not_understand_are_not_cached(project, option):
    project.write("opts", "-inline-threshold=5")
    line = ("pylinkwrap", *project.two_kernels("-foffload-lto"), "--explain", option)
    project.run(*line)
    assert "cache miss" in project.run(*line).err


def test_llvm_options_that_we_understand_are(project):
    line = ("pylinkwrap", *project.two_kernels("-foffload-lto"), "--explain", "--offload-opt=-inline-threshold=5")
    project.run(*line)
    assert "cache hit" in project.run(*line).err


@pytest.mark.parametrize("lto", ["-foffload-lto", "-foffload-lto=thin"])
@pytest.mark.parametrize("directive", [".include", ".INCBIN"])
def test_a_file_that_inline_assembly_includes(project, lto, directive):
    function = f'int g(void) {{ int result; __asm__("{directive} \\"value\\"" : "=a"(result)); return result; }}'
    for value in (65, 66):
        project.write("value", f"movl ${value}, %eax\n" if directive == ".include" else bytes([0xB8, value, 0, 0, 0]))
        project.link(lto, project.main("a"), project.kernel("a", "g()", function, lto))
        assert project.output() == str(value)


def test_a_variable_that_a_tool_reads(project):
    line = ("pylinkwrap", "--compress", "-shared", hip(project, "a", "__global__ void a() {}"))
    assert_follows(project, line, lambda: project.env.update(COMPRESSED_BUNDLE_FORMAT_VERSION="3"))


def test_a_program_behind_a_script(project):
    def install(options):
        project.write("real/lld", f'#!/bin/sh\nexec {LLVM}/ld.lld "$@" {options}\n', executable=True)

    install("")
    project.write("bin/ld.lld", '#!/bin/sh\nexec "$(dirname "$0")/../real/lld" "$@"\n', executable=True)
    project.write("own.toml", f'format = 1\nextends = "llvm-{VERSION}"\n[tools]\nlld = "bin/ld.lld"\n')
    assert_follows(project, ("pylinkwrap", "--toolchain=own.toml", *project.two_kernels()), lambda: install("-s"))


def test_what_we_write_into_a_groups_folder_is_open_to_the_group(project):
    (project / "cache").mkdir()
    (project / "cache").chmod(0o770)
    project.run("sh", "-c", 'umask 077; exec "$@"', "sh", "pylinkwrap", *project.two_kernels())
    made = list((project / "cache").rglob("*"))
    assert {"results", "notes", "counters"} <= {path.name for path in made}
    assert {stat.S_IMODE(os.stat(path).st_mode) for path in made} == {0o770, 0o660}
