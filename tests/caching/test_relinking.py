"""How often the linkers run, and that what we remember of a link never outlives its truth."""

import json

import pytest
from gpu_harness import hip
from harness import LINKERS, OFFLOAD, VERSION, sum_source

pytestmark = pytest.mark.any_llvm


@pytest.fixture(autouse=True)
def own_cache(project):
    project.env["PYLINKWRAP_CACHE_DIR"] = str(project / "cache")


def host_links(project, *arguments, linker="ld.lld"):
    """Links, and says how often the host linker ran."""
    script = f'#!/bin/sh\ncase "$*" in *main.o*) echo >>{project / "calls"};; esac\nexec {linker} "$@"\n'
    if not (project / f"counting/{linker}").exists():
        project.write(f"counting/{linker}", script.replace("exec ld.lld", f"exec ld.lld-{VERSION}"), executable=True)
    project.write("calls", "")
    project.run("pylinkwrap", f"--linker-path=counting/{linker}", *project.raw_line(*arguments, "-o", "app"))
    return len((project / "calls").read_text())


@pytest.mark.parametrize("linker", LINKERS)
def test_a_relink_runs_the_host_linker_once_until_symbols_change(project, linker):
    def link():
        return host_links(project, "main.o", "libk.a", linker=f"ld.{linker}"), project.output()

    _, *members = project.two_kernels()
    project.main("a")
    project.archive("libk.a", *members)
    assert link() == (2, "1")
    assert link() == (1, "1")
    project.compile("main", sum_source("a").replace("a());", "a() + 100);"))
    assert link() == (1, "101")
    project.archive("libk.a", project.kernel("a", "3", "", "-g"), "b.o")
    assert link() == (1, "103")
    project.main("b")
    assert link() == (2, "20")


def test_a_plain_archive_that_gains_a_definition_is_noticed(project):
    project.main("a")
    project.archive("libk.a", project.kernel("a", 1))
    project.archive("libfirst.a", project.compile("other", "int other;"))
    line = "main.o", "libfirst.a", "libk.a"
    host_links(project, *line)
    project.archive("libfirst.a", project.compile("other", "int a(void) { return 5; }"))
    host_links(project, *line)
    assert project.output() == "5" and not project.inspect()["images"]


def test_a_host_function_with_offload_in_its_name_is_no_device_code(project):
    source = "int tcp_offload(void) { return 7; } int tcp_offloading_entries = 1;"
    project.archive("libt.a", project.compile("t", source, "-ffunction-sections", "-fdata-sections"))
    assert host_links(project, project.main("tcp_offload"), "libt.a") == 1


def lto_runs(project, linker, *inputs):
    """Each run of GCC's LTO starts the assembler once."""
    project.write("tools/as", f'#!/bin/sh\necho >>{project / "runs"}\nexec /usr/bin/as "$@"\n', executable=True)
    project.write("runs", "")
    options = f"-fuse-ld={linker}", "-Btools", "-O1", "-flto", "-flto-partition=one"
    project.run("gcc", f"-B{project.shims}", *options, *inputs, "-o", "app", env={"PYLINKWRAP_CACHE": "0"})
    return len((project / "runs").read_text())


@pytest.mark.parametrize("linker", ["bfd", "gold", "mold"])
def test_host_lto_runs_once_even_without_the_cache(project, linker):
    _, *members = project.two_kernels()
    project.archive("libk.a", *members)
    main = project.compile("main", sum_source("b"), "-O1", "-flto", clang="gcc")
    assert (lto_runs(project, linker, main, "libk.a"), project.output()) == (1, "20")


@pytest.mark.parametrize("others", [(), ("a",)], ids=["alone", "beside other kernels"])
def test_a_member_that_only_lto_asks_for_gets_its_kernel(project, others):
    """GCC does not tell the linker of a symbol in assembly until it has compiled that."""
    project.archive("libk.a", project.kernel("b", 20))
    source = sum_source("veiled") + '__asm__(".text\\n.globl veiled\\nveiled: jmp b");'
    main = project.compile("main", source, "-O1", "-flto", clang="gcc")
    lto_runs(project, "bfd", main, *(project.kernel(name, 1) for name in others), "libk.a")
    assert project.output() == "20"


def test_a_failed_attempt_at_an_image_is_not_made_again(project):
    caller = project.kernel("a", "f()", "int f(void);", "-foffload-lto", "-O1")
    project.archive("libk.a", caller, project.compile("f", "int f(void) { return 7; }"))
    for _ in range(2):
        project.run("pylinkwrap", project.main("a"), "libk.a", "-o", "app", "--wrapper-time-trace=trace.json")
    assert [event["name"] for event in json.loads((project / "trace.json").read_text())["traceEvents"]] == ["cc"]
    assert project.output() == "7"


def test_an_archive_is_read_again_when_it_changes(project):
    """It is large enough to be remembered, and its member has enough sections to be sifted."""
    functions = "".join(f"int a_function_with_a_long_name_{number}(void) {{ return 1; }}" for number in range(2000))
    for value in (1, 2):
        project.compile("k", functions + f"int a(void) {{ int r;\n#pragma omp target map(r)\nr = {value}; return r; }}",
                        *OFFLOAD, "-ffunction-sections")  # fmt: skip
        project.archive("libk.a", "k.o")
        for _ in range(2):
            project.link(project.main("a"), "libk.a")
            assert project.output() == str(value)
    assert list((project / "cache/scans").iterdir())


@pytest.mark.parametrize("style", ["sysv", "gnu"])
def test_a_kernel_calls_a_plain_function_of_a_library_that_offloads(project, style):
    plain = project.compile("plain", "namespace n { int seven(int) { return 7; } }", suffix=".cc")
    project.link("-shared", project.kernel("b", 20), plain, f"-Wl,--hash-style={style}", output="libb.so")
    caller = project.kernel("a", "seven(0)", 'int seven(int) __asm__("_ZN1n5sevenEi");')
    project.link(project.main("a", "b"), caller, "-L.", "-lb")
    assert project.output() == "27"


def test_a_second_attempt_keeps_the_bundles_that_the_first_opened(project):
    bundle = hip(project, "h", "__global__ void h() {}", "--no-offload-new-driver", "-flto")
    first = project.kernel("a", "v", "int v;", "-fcommon", "-flto")
    looked_at = project.archive("libk.a", project.kernel("b", "v", "int v;", "-fcommon", "-flto"))
    line = "-fuse-ld=bfd", "-flto", "-shared", bundle, first, looked_at, "-Wl,--explain"
    said = project.run(*project.clang(*line, "-o", "app")).err
    assert "the link started again" in said and said.count("h.o has hip code") == 1
    assert sorted(image["kind"] for image in project.inspect()["images"]) == ["hip", "openmp"]
