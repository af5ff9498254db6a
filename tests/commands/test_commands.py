"""inspect, verify, extract and doctor, on what we and LLVM's wrapper link."""

import json
import os
import pty
import re

import pytest
from gpu_harness import AMDGPU, CALLEE, CALLER, cuda, hip
from harness import CLANG, CPU, LLVM, OFFLOAD, UNPACKED, VERSION

from pylinkwrap.commands.names import COMMANDS
from pylinkwrap.commands.schema import DoctorReport, InspectReport, VerifyReport


@pytest.fixture
def project(project):
    """The usual project, except that every command starts a process of its own, as it does for users."""
    project.command_server = None
    return project


def reasons(project, *arguments):
    result = project.attempt("pylinkwrap", "verify", *arguments)
    assert (result.status, result.err) == (1, "")
    return result.out


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_an_example(project, command):
    assert (
        f"pylinkwrap {command}"
        in project.run("pylinkwrap", command, "--help").out.partition("Example:")[2].partition("Usage")[0]
    )


@pytest.mark.parametrize("wrapper", ["ours", "LLVM's"])
@pytest.mark.parametrize("flags", ["-pie", "-no-pie", "-shared", "-fuse-ld=lld -Wl,-z,pack-relative-relocs"])
def test_stripped_binaries(project, wrapper, flags):
    inputs = project.main("a"), project.kernel("a", "g", "long g = 21;")
    project.run(
        CLANG, *[f"-B{project.shims}"] * (wrapper == "ours"), *OFFLOAD, *flags.split(), *inputs, "-s", "-o", "app"
    )
    report = InspectReport.model_validate_json(project.run("pylinkwrap", "inspect", "--json", "app").out)
    (image,) = report.files[0].images
    assert (report.schema_version, image.kind, image.triple, image.linked) == (1, "openmp", CPU, True)
    assert [kernel.demangled.partition(",")[0] for kernel in image.kernels] == ["a"]
    assert [(each.host_name, each.device_name, each.size) for each in image.globals] == [("g", "g", 8)]
    assert project.verdict("app") == "ok"


def test_amdgpu_resources_in_an_aligned_table(project):
    source = """__attribute__((shared)) int tile[64];
    __global__ void tiled(int *p) { tile[*p] = 1; *p = ((volatile int *)tile)[p[1]]; }"""
    project.run("pylinkwrap", "-shared", hip(project, "a", source), "-o", "app")
    (kernel,) = project.inspect()["images"][0]["kernels"]
    assert (kernel["demangled"], kernel["descriptor"], kernel["lds_bytes"], kernel["scratch_bytes"]) == (
        "tiled(int*)",
        "_Z5tiledPi.kd",
        256,
        0,
    )
    assert kernel["vgprs"] > 0 and kernel["sgprs"] > 0
    headings, row = project.run("pylinkwrap", "inspect", "app").out.splitlines()[2:]
    assert headings.index("LDS  ") + len("LDS") == row.index("256 B") + len("256 B") and "\033" not in headings
    screen, terminal = pty.openpty()
    project.start("pylinkwrap", "inspect", "app", stdout=terminal).wait()
    assert b"\033[1m" in os.read(screen, 1 << 16)


def test_archives_show_their_fat_members(project):
    library = project.archive("libk.a", *project.two_kernels(), project.kernel("c", 1, "", "-flto"))
    files = json.loads(project.run("pylinkwrap", "inspect", "--json", library, "main.o").out)["files"]
    assert [(each["path"], len(each["images"])) for each in files] == [
        ("libk.a(a.o)", 1),
        ("libk.a(b.o)", 1),
        ("libk.a(c.o)", 1),
        ("main.o", 0),
    ]
    assert VerifyReport.model_validate_json(project.run("pylinkwrap", "verify", "--json", library).out).ok


def test_verify_finds_what_crashes_at_launch(project):
    main, a, b = project.two_kernels()
    runtime = ("-fopenmp", f"-L/usr/lib/llvm-{VERSION}/lib", "-lomptarget")
    project.run(CLANG, main, a, b, *runtime, "-o", "unwrapped")
    assert "linked without any linker wrapper" in reasons(project, "unwrapped")
    marker = project.compile("marker", '.section llvm_offload_entries,"awR"\n.section .note.GNU-stack', suffix=".s")
    project.run(CLANG, *OFFLOAD, "-fuse-ld=lld", "-Wl,--gc-sections", main, a, b, marker, "-o", "collected")
    assert "collected them as garbage" in reasons(project, "collected")
    project.run(CLANG, *OFFLOAD, main, a, b, "-Wl,--save-temps", "-o", "once")
    project.run(
        CLANG,
        *OFFLOAD,
        main,
        a,
        b,
        *project.folder.glob("once*.image.wrapper.o"),
        "-Wl,--device-linker=-zmuldefs",
        "-o",
        "twice",
    )
    assert "registered twice" in reasons(project, "twice")
    project.run(LLVM / "llvm-objcopy", "--remove-section=.llvm.offloading", b)
    project.run(CLANG, *OFFLOAD, main, a, b, "-o", "lacking")
    assert "target region in b" in reasons(project, "lacking") and "target region in b" in reasons(project, b)


def test_verify_tells_whether_a_gpu_is_served(project):
    objects = (
        hip(project, "a", CALLEE, arch="gfx90a:xnack+,gfx10-3-generic"),
        cuda(project, "b", "__global__ void b() {}"),
    )
    project.run("pylinkwrap", "-shared", *objects, "-o", "app")
    project.run(
        "pylinkwrap",
        "verify",
        "app",
        *(f"--arch={each}" for each in ("gfx90a:xnack+:sramecc-", "gfx1031", "sm_80", "sm_89")),
    )
    for arch in ("gfx90a", "gfx90a:xnack-", "gfx1100", "sm_75", "sm_90"):
        assert f"no image that runs on {arch}" in reasons(project, "app", "--arch", arch)


def test_extract_writes_only_inside_the_folder(project):
    project.run(
        LLVM / "llvm-offload-binary",
        "-o",
        "x.bin",
        f"--image=file={project.compile('x', 'int x;')},triple=../../up,arch=/tmp/abs,kind=openmp",
    )
    (written,) = project.run("pylinkwrap", "extract", "x.bin", "-o", "out").out.split()
    assert os.path.dirname(written) == "out" and (project / written).read_bytes() == (project / "x.o").read_bytes()
    (project / written).unlink()
    (project / written).symlink_to(project / project.write("victim", "intact"))
    project.run("pylinkwrap", "extract", "x.bin", "-o", "out")
    assert (project / "victim").read_text() == "intact"


@pytest.mark.parametrize("command", ["inspect", "extract"])
def test_files_that_are_not_binaries(project, command):
    project.run("pylinkwrap", "-shared", hip(project, "a", CALLER + CALLEE), "-o", "app")
    project.write("cut", (project / "app").read_bytes()[:100])
    for name in (project.write("notes.txt", "text"), project.write("empty", ""), "absent", "tmp", "cut"):
        assert f"error: {name}: " in project.fails("pylinkwrap", command, name)


def test_doctor(project):
    def checks(env=None):
        report = DoctorReport.model_validate_json(project.run("pylinkwrap", "doctor", "--json", env=env).out)
        assert report.toolchain == f"llvm-{VERSION}"
        return {check.name: check for check in report.checks}

    usual = checks()
    for name in ("host linker", "ld.lld", "nvcc", "rustc", "omptarget", "OpenMP on the CPU device", "OpenMP kernel"):
        assert usual[name].ok
    assert not usual["OpenMP on AMD GPUs"].ok and usual["OpenMP on AMD GPUs"].detail == "needs ompdevice for AMDGPU"
    assert checks({"LIBRARY_PATH": str(UNPACKED / "ompdevice" / AMDGPU)})["OpenMP on AMD GPUs"].ok

    profile = project.write("p.toml", f"format = 1\nextends = 'llvm-{VERSION}'\ntools.lld = 'absent'")
    result = project.attempt("pylinkwrap", "doctor", "--toolchain", profile)
    assert result.status == 1 and f"lld-{VERSION}" in result.out and "needs ld.lld" in result.out
    assert max(map(len, result.out.splitlines()[1:])) <= 120


def test_cache_stats_have_units_and_the_hit_rate(project):
    project.env["PYLINKWRAP_CACHE_DIR"] = str(project / "cache")
    assert "no lookups yet" in project.run("pylinkwrap", "cache", "stats").out
    inputs = project.two_kernels()
    for _ in range(4):
        project.link(*inputs)
    shown = project.run("pylinkwrap", "cache", "stats").out
    assert "KiB of 5.0 GiB" in shown and re.search(r"hit rate +75%", shown)
