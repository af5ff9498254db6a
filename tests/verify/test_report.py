"""`verify` says what has passed, what has failed and what it has not checked, for a file and all of its libraries."""

import json

import pytest
from emulator_harness import HIP_RUNTIME, hip_object
from harness import CLANGXX, ROCM, SUPPORT

import pylinkwrap

OLD = "--no-offload-new-driver"
LIBRARY = """
template <class T> __global__ void put(T *out) { *out = 3; }
__global__ void other() {}
int go() {
  int *out = mapped<int>(1);
#if !(defined LACKING && defined __HIP_DEVICE_COMPILE__)
  put<<<1, 1>>>(out);
#endif
  finish();
  return *out;
}
"""
VARIABLES = """
#ifdef __HIP_DEVICE_COMPILE__
typedef DEVICE_TYPE real;
#else
typedef int real;
#endif
template <class T> __device__ T level;
__device__ real levels[3];
__global__ void kernel() {}
int main() {
  int value = 7;
  check(hipMemcpyToSymbol(&level<USED_TYPE>, &value, 4, 0, 1));
}
"""


def link(project, *arguments, output="app"):
    return project.run(CLANGXX, f"-B{project.shims}", *arguments, *HIP_RUNTIME, "-o", output).err


def build_library(project, *flags):
    link(project, "-shared", hip_object(project, "l", LIBRARY, OLD, *flags, rdc=False), output="libk.so")


def build_program(project, *flags):
    main = project.compile("m", "int go(); int main() { return go() != 3; }", suffix=".cc")
    link(project, main, "-L.", "-lk", *flags)


def checks(project, *arguments):
    (verdict,) = json.loads(project.attempt("pylinkwrap", "verify", "--json", *arguments).out)["files"]
    return {(check["name"], check["outcome"], check["count"]) for check in verdict["checks"]}


def test_a_file_without_device_code(project):
    project.run("cc", project.write("m.c", "int main() {}"), "-o", "app")
    assert project.run("pylinkwrap", "verify", "--strict", "app").out == "app: no device code\n"
    assert not pylinkwrap.verify(project / "app").files[0].has_device_code
    assert "has no image that runs on sm_80" in project.attempt("pylinkwrap", "verify", "--arch=sm_80", "app").out


def test_the_kernels_of_libraries_count(project, emulator):
    build_library(project)
    build_program(project, "-Wl,-rpath,$ORIGIN")
    report = project.run("pylinkwrap", "verify", "--strict", "--arch=gfx90a", "app").out
    assert report.startswith("app: ok\n  checked: 1 image, 2 registered kernels, ") and "gfx90a  native" in report
    assert emulator.attempt(project).status == 0

    build_library(project, "-DLACKING")
    status, report, _ = project.attempt("pylinkwrap", "verify", "app")
    assert status == 1 and "libk.so: kernel void put<int>(int*)" in report and "gfx90a  partial" in report
    assert ("registered kernels", "failed", 2) in checks(project, "app")
    assert emulator.attempt(project).status != 0


def test_a_library_that_the_loader_will_not_find(project):
    build_library(project)
    build_program(project)
    assert project.verdict("app") == "ok, but not fully checked"
    assert "libk.so was found beside it" in project.run("pylinkwrap", "verify", "app").out
    assert project.verdict("app", env={"LD_LIBRARY_PATH": f"{project.folder}:{ROCM}/lib"}) == "ok"

    link(project, "-shared", "-Wl,--no-as-needed", "-L.", "-lk", output="libuser.so")
    (project / "libk.so").unlink()
    status, report, _ = project.attempt("pylinkwrap", "verify", "app")
    assert status == 1 and "the loader finds no usable libk.so" in report
    # The program that loads a library may supply its libraries.
    assert "not checked: 1 library: libk.so cannot be found" in project.run("pylinkwrap", "verify", "libuser.so").out
    assert project.attempt("pylinkwrap", "verify", "--strict", "libuser.so").status == 1
    assert not pylinkwrap.verify(project / "libuser.so", strict=True).ok


def test_a_programs_rpath_also_serves_its_libraries(project):
    (project / "one").mkdir()
    (project / "two").mkdir()
    project.run("cc", "-shared", project.write("b.c", "int b() { return 0; }"), "-o", "two/libb.so")
    project.run(
        "cc", "-shared", project.write("a.c", "int b(); int a() { return b(); }"), "-Ltwo", "-lb", "-o", "one/liba.so"
    )
    main = project.write("m.c", "int a(); int main() { return a(); }")
    for tags, starts in (("--disable-new-dtags", True), ("--enable-new-dtags", False)):
        project.run(
            "cc", main, "-Lone", "-la", f"-Wl,-rpath,$ORIGIN/one:$ORIGIN/two,-rpath-link,two,{tags}", "-o", "app"
        )
        assert (project.attempt("./app").status == 0) == starts
        assert project.verdict("app") == ("no device code" if starts else "failed")


def test_a_library_that_has_lost_a_kernels_handle(project):
    build_library(project)
    link(
        project,
        hip_object(project, "m", "__global__ void other(); int main() { other<<<1, 1>>>(); }", OLD, rdc=False),
        "-L.",
        "-lk",
        "-Wl,-rpath,$ORIGIN",
    )
    assert project.verdict("app") == "ok"
    link(
        project,
        "-shared",
        hip_object(project, "l", LIBRARY.replace("other", "new_name"), OLD, rdc=False),
        output="libk.so",
    )
    report = project.attempt("pylinkwrap", "verify", "app").out
    assert "none of its libraries defines" in report and "other()" in report


@pytest.mark.parametrize("level", ["-O0", "-O2"])
@pytest.mark.parametrize("rdc", [True, False])
def test_registered_variables_and_their_sizes(project, emulator, rdc, level):
    def build(device_type, used_type):
        flags = f"-DDEVICE_TYPE={device_type}", f"-DUSED_TYPE={used_type}", level
        return link(project, hip_object(project, "m", VARIABLES, OLD, *flags, rdc=rdc))

    assert build("int", "real") == "" and emulator.attempt(project).status == 0
    assert project.verdict("app") == project.verdict("m.o") == "ok"
    assert ("registered variables", "passed", 2) in checks(project, "app")

    assert "variable level<int> (_Z5levelIiE) is registered, but is missing" in build("float", "real")
    assert emulator.attempt(project).status != 0
    assert "level<int>" in project.attempt("pylinkwrap", "verify", "app").out and project.verdict("m.o") == "failed"

    problem = "variable levels is registered, but has 12 bytes on the host and 24 in the image"
    assert problem in build("double", "int") and problem in project.attempt("pylinkwrap", "verify", "app").out


@pytest.mark.parametrize("level", ["-O0", "-O2"])
def test_objects_that_ld_r_has_merged(project, emulator, level):
    flags = OLD, level, "-ffunction-sections", "-fdata-sections"
    first = hip_object(project, "l", LIBRARY, *flags, rdc=False)
    main = "__global__ void own() {} int go(); int main() { own<<<1, 1>>>(); return go() != 3; }"
    project.run("ld", "-r", first, hip_object(project, "m", main, *flags, rdc=False), "-o", "both.o")
    assert link(project, "both.o") == "" and emulator.attempt(project).status == 0
    assert project.verdict("app") == project.verdict("both.o") == "ok"


def test_only_the_members_that_are_extracted_count(project):
    lacking = hip_object(project, "l", LIBRARY, OLD, "-DLACKING", rdc=False)
    unused = hip_object(project, "u", "__global__ void unused() {}", OLD, rdc=False)
    archive = project.archive("libl.a", unused, lacking)
    assert (
        link(project, hip_object(project, "m", "__global__ void k() {} int main() {}", OLD, rdc=False), archive) == ""
    )
    user = project.compile("user", "int go(); int main() { return go(); }", suffix=".cc")
    assert "libl.a(l.o): kernel void put<int>(int*)" in link(project, user, archive)


@pytest.mark.parametrize("level", ["-O0", "-O2"])
@pytest.mark.parametrize("host", ["aarch64-linux-gnu", "x86_64-pc-windows-msvc", "aarch64-pc-windows-msvc"])
def test_the_link_reads_the_objects_of_other_hosts(project, host, level):
    if "windows" in host:
        command = "lld-link-22", "/dll", "/noentry", "/force:unresolved", "/out:k.dll"
    else:
        command = "ld.lld-22", "-shared", "-o", "libk.so"

    def warnings(*flags):
        source = project.write("l.hip", LIBRARY)
        compiled = "-nogpuinc", "-nogpulib", "--offload-arch=gfx90a", "-include", SUPPORT / "hip.h", level, OLD
        project.run(CLANGXX, f"--target={host}", *compiled, *flags, "-c", source, "-o", "l.o")
        printed = project.run("pylinkwrap", f"--linker-path={command[0]}", *command[1:], "l.o").err
        return [line for line in printed.splitlines() if line.startswith("pylinkwrap")]

    assert warnings() == [] and project.verdict("l.o") == "ok"
    (warning,) = warnings("-DLACKING")
    assert "l.o: kernel void put<int>(int*)" in warning and project.verdict("l.o") == "failed"
    assert "only for ELF on x86-64" in project.run("pylinkwrap", "verify", command[-1].removeprefix("/out:")).out


def test_constants_near_our_own_registration_are_not_taken_for_names(project):
    compiled = hip_object(project, "l", LIBRARY)
    for size in range(32768, 33008, 48):
        padding = project.compile("padding", f'const char padding[{size}] = "padding";')
        assert (
            link(project, "-fuse-ld=lld", "-shared", compiled, padding, "-Wl,--export-device-code", output="libk.so")
            == ""
        )
        assert project.verdict("libk.so") == "ok"


@pytest.mark.parametrize("device_type", ["int", "double"])
def test_the_sizes_of_variables_with_entries(project, device_type):
    compiled = hip_object(project, "m", VARIABLES, f"-DDEVICE_TYPE={device_type}", "-DUSED_TYPE=real", "-DLEVEL")
    project.attempt(CLANGXX, "--offload-link", "--offload-arch=gfx90a", compiled, *HIP_RUNTIME, "-o", "app")
    report = project.attempt("pylinkwrap", "verify", "app").out
    assert ("12 bytes on the host and 24" in report) == (device_type == "double"), report


def test_an_array_without_elements_is_no_kernel(project, emulator):
    source = "__device__ int none[0]; __global__ void k(int **out) { *out = none; } int main() { k<<<1, 1>>>(0); }"
    assert link(project, hip_object(project, "m", source)) == ""
    assert project.verdict("app") == "ok"


def test_a_library_that_was_linked_without_its_runtime(project):
    project.run(CLANGXX, "-shared", hip_object(project, "l", LIBRARY, OLD, rdc=False), "-o", "libk.so")
    assert project.verdict("libk.so") == "ok, but not fully checked"

    main = project.compile("m", "int go(); int main() { return go() != 3; }", suffix=".cc")
    project.run(CLANGXX, main, "-L.", "-lk", "-Wl,-rpath,$ORIGIN,--allow-shlib-undefined", "-o", "app")
    assert project.attempt("./app").status != 0
    assert "defines __hipRegisterFatBinary" in project.attempt("pylinkwrap", "verify", "app").out


def test_no_gpu_has_all_kernels(project):
    first = hip_object(project, "a", "__global__ void a() {}", OLD, rdc=False, arch="gfx90a")
    second = hip_object(project, "b", "__global__ void b() {} int main() {}", OLD, rdc=False, arch="gfx942")
    link(project, first, second)
    assert "no GPU has code for all kernels" in project.run("pylinkwrap", "verify", "app").out
    assert project.verdict("--strict", "app") == "failed, because it was not fully checked"


@pytest.mark.parametrize("arch", ["sm80", "sm_", "gfx", "gfx90a:xnack"])
def test_a_malformed_gpu_name(project, arch):
    build_library(project)
    assert len(project.fails("pylinkwrap", "verify", f"--arch={arch}", "libk.so").splitlines()) == 1
