"""With nothing configured, the tools and libraries come from the installation that made the objects."""

import json
import os
import shutil

import pytest
from gpu_harness import hip, openmp_for
from harness import CLANG, LLVM, OFFLOAD, SUPPORT, VERSION, kernel_source

pytestmark = pytest.mark.any_llvm


@pytest.fixture
def elsewhere(project):
    """A second LLVM of the same version, with a device library that only it has."""
    (project / "own/bin").mkdir(parents=True)
    (project / "own/lib").mkdir()
    for path in (LLVM / "../lib").iterdir():
        (project / "own/lib" / path.name).symlink_to(path)
    for name in ("clang", "ld.lld"):
        shutil.copy(LLVM / name, project / "own/bin")
    (project / "own/bin/llvm-offload-binary").symlink_to(LLVM / "llvm-offload-binary")
    return project / "own/bin"


def test_the_clang_that_calls_us_is_followed(project, elsewhere):
    said = project.run(
        elsewhere / "clang", f"-B{project.shims}", *project.two_kernels(), "-Wl,--explain", "-o", "app"
    ).err
    assert f"({elsewhere}/ld.lld): the objects are from LLVM {VERSION}, and its clang runs this link" in said
    assert project.output() == "21"


def test_the_clang_that_is_first_on_path_is_followed(project, elsewhere):
    path = {"PATH": f"{elsewhere}{os.pathsep}{project.env['PATH']}"}
    line = ("pylinkwrap", *project.two_kernels(), "--explain")
    assert f"({elsewhere}/ld.lld)" in project.run(*line, env=path).err
    assert (
        f"({LLVM}/ld.lld): the profile was asked for" in project.run(*line, f"--toolchain=llvm-{VERSION}", env=path).err
    )


def test_objects_that_are_too_new_for_the_runtime(project):
    main, a = project.main("a"), project.compile("a", kernel_source("a", 1), *OFFLOAD)
    project.write(a, (project / a).read_bytes().replace(b"clang version %d" % VERSION, b"clang version 99"))
    assert f"a.o is from LLVM 99, and libomptarget.so.{VERSION}.1 is from" in project.link_error(main, a)


@pytest.mark.llvm_22
def test_cpu_kernels_that_are_too_old_for_the_runtime(project):
    """The runtime is only renamed here. test_llvm_next.py has the real one, which aborts on such kernels."""
    project.run(
        "patchelf", "--set-soname", "libomptarget.so.23.1", LLVM / "../lib/libomptarget.so", "--output", "new.so"
    )
    line = *project.two_kernels(), "new.so", "-o", "app"
    assert "a.o is from LLVM 22, and libomptarget.so.23.1 is from LLVM 23" in project.fails("pylinkwrap", *line)
    project.link(*project.two_kernels())
    project.run("patchelf", "--replace-needed", "libomptarget.so.22.1", "libomptarget.so.23.1", "app")
    assert "is from LLVM 22, and libomptarget.so.23.1" in project.attempt("pylinkwrap", "verify", "app").out
    for_a_gpu = project.compile("g", kernel_source("g", 1), *openmp_for("gfx90a")[0])
    project.run(CLANG, f"-B{project.shims}", *openmp_for("gfx90a")[1], "new.so", "-shared", for_a_gpu)


@pytest.mark.parametrize("way", ["variable", "option", "passed on by clang"])
def test_rocm_is_found(project, way):
    (project / "rocm/lib").mkdir(parents=True)
    project.run("gcc", "-shared", "-fPIC", SUPPORT / "recorder.c", "-o", "rocm/lib/libamdhip64.so")
    option = {"option": "--rocm-path=rocm", "passed on by clang": "--device-compiler=--rocm-path=rocm"}.get(way, "-pie")
    variables = {"ROCM_PATH": str(project / "rocm")} if way == "variable" else {}
    project.run(
        "pylinkwrap", hip(project, "a", "__global__ void k() {} int main() {}"), option, "-o", "app", env=variables
    )
    assert "hip function _Z1kv" in project.output()


def test_doctor_judges_each_runtime(project):
    (project / "rocm/lib").mkdir(parents=True)
    project.run("gcc", "-shared", "-fPIC", SUPPORT / "recorder.c", "-o", "rocm/lib/libamdhip64.so")
    report = json.loads(project.run("pylinkwrap", "doctor", "--json", env={"ROCM_PATH": str(project / "rocm")}).out)
    trials = {check["name"]: check["ok"] for check in report["checks"] if check["group"] == "trial"}
    assert trials == {"OpenMP kernel": True, "HIP kernel": True, "CUDA kernel": True}


def test_gccs_offload_code_is_named(project):
    source = 'asm(".section .gnu.offload_lto_.opts,\\"e\\"\\n.byte 0");'
    assert "GCC's offload code" in project.run("pylinkwrap", "inspect", project.compile("a", source)).out
