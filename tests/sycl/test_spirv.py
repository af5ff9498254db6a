"""SYCL, amdgcnspirv, OpenMP for Intel's GPUs, and devices that we do not know."""

import json
import os

import pytest
from gpu_harness import CALLEE, CALLER, FOR_INTEL, NEW_DRIVER, hip, images, recorder
from harness import CLANG, LINKERS, LLVM, SUPPORT, UNPACKED, kernel_source, need

POCL = UNPACKED / "pocl"
SYCL_KERNELS = """
template <class Name, class Body> [[clang::sycl_kernel_entry_point(Name)]] void task(Body body) { body(); }
[[clang::sycl_external]] int cube(int);
struct Cubed; struct Negated;
void submit(int *value) { task<Cubed>([=] { *value = cube(*value); }); task<Negated>([=] { *value = -*value; }); }
"""
SYCL_MAIN = """int printf(const char *, ...), run_kernel(const char *, int);
__attribute__((constructor(101))) static void early(void) { printf("the program starts\\n"); }
int main(int count, char **_) { if (count > 1) printf("gave %d\\n", run_kernel("_ZTS5Cubed", 3)); }"""
OPENCL = f"-L{POCL}/lib", "-lOpenCL", f"-Wl,-rpath,{POCL}/lib"
PARTIAL = "-Xoffload-linker", "--allow-partial-linkage", "-Xoffload-linker", "--create-library"


@pytest.fixture(scope="module")
def sycl(shared_project):
    need(POCL)
    sources = {
        "kernels": SYCL_KERNELS,
        "cube": "[[clang::sycl_external]] int cube(int side) { return side * side * side; }",
        "unused": "[[clang::sycl_external]] int nowhere(); [[clang::sycl_external]] int unused() { return nowhere(); }",
    }
    for name, source in sources.items():
        shared_project.compile(name, source, "-fsycl", "-O1", suffix=".cc")
    shared_project.archive("libcube.a", "cube.o", "unused.o")
    shared_project.compile("runtime", (SUPPORT / "sycl_runtime.c").read_text(), f"-I{POCL}/include")
    shared_project.compile("main", SYCL_MAIN)
    return lambda *names: [shared_project / name for name in ("main.o", "runtime.o", *names)] + list(OPENCL)


def with_llvms_wrapper(project, *arguments):
    project.run(CLANG, *arguments, "-o", "theirs", env={"PATH": f"{LLVM}:{os.environ['PATH']}"})


def explained(project, *arguments):
    return project.run("pylinkwrap", *arguments, "--explain", "-o", "app").err


def kernels(project, name="app"):
    return [
        (image["kind"], image["format"], sorted(kernel["demangled"] for kernel in image["kernels"]))
        for image in project.inspect(name)["images"]
    ]


def test_a_sycl_kernel_calls_into_an_archive_and_runs_on_pocl(project, sycl):
    project.env["PYLINKWRAP_CACHE_DIR"] = str(project / "cache")
    assert "cache miss" in explained(project, *sycl("kernels.o", "libcube.a"))
    assert "cache hit" in explained(project, *sycl("kernels.o", "libcube.a"))
    assert "gave 27\n" in project.run("./app", "run", env={"POCL_CACHE_DIR": str(project / "pocl")}).out
    project.run("spirv-val", project.run("pylinkwrap", "extract", "app").out.strip())


@pytest.mark.parametrize("linker", LINKERS)
def test_sycl_is_registered_as_by_llvms_wrapper(project, sycl, linker):
    line = "-fsycl", f"-fuse-ld={linker}", "-Wl,--gc-sections", *sycl("kernels.o", "cube.o")
    with_llvms_wrapper(project, *line)
    assert project.run(CLANG, f"-B{project.shims}", *line, "-o", "app").err == ""
    assert project.output() == project.output("theirs") and "entry _ZTS7Negated 1 8" in project.output()
    assert images(project) == images(project, "theirs")


def test_the_commands_read_sycl_from_both_wrappers(project, sycl):
    with_llvms_wrapper(project, "-fsycl", *sycl("kernels.o", "cube.o"))
    project.run("pylinkwrap", *sycl("kernels.o", "cube.o"), "-o", "app")
    expected = [("sycl", "spirv", ["Cubed", "Negated"])]
    assert kernels(project) == kernels(project, "theirs") == expected
    project.run("pylinkwrap", "verify", "app", "theirs")
    (image,) = images(project, "theirs")
    project.write("broken", (project / "theirs").read_bytes().replace(image, image.replace(b"Cubed", b"Cubes")))
    assert "_ZTS5Cubed" in project.attempt("pylinkwrap", "verify", "broken").out


def test_sycl_beside_openmp_behind_llvms_wrapper_and_through_a_partial_link(project, sycl):
    project.run("pylinkwrap", *sycl("kernels.o", "cube.o"), "-o", "app")
    registered = project.output()
    with_llvms_wrapper(
        project,
        "-fsycl",
        "--ld-path=" + project.run("which", "ld.pylinkwrap").out.strip(),
        *sycl("kernels.o", "cube.o"),
    )
    assert project.output("theirs") == registered
    _, runtime, *objects = sycl("kernels.o", "cube.o")[:4]
    project.run("pylinkwrap", "-r", *objects, "-o", "part.o")
    for linker in ("gcc", "pylinkwrap"):
        project.run(linker, *sycl(), "part.o", "-o", "app")
        assert project.output() == registered
    project.run("pylinkwrap", *objects, runtime, *project.two_kernels(), *OPENCL, "-o", "app")
    assert "\n21\n" in project.output() and "entry _ZTS5Cubed" in project.output()


def test_a_sycl_function_that_is_missing_is_a_link_error(project, sycl):
    said = project.fails("pylinkwrap", *sycl("kernels.o"))
    assert "will not load; it has undefined symbols:\n  cube(int)" in said


ANY_AMD_GPU = "--offload-arch=amdgcnspirv,gfx90a", "-use-spirv-backend"


def test_amdgcnspirv_beside_a_real_gpu_gives_llvms_images(project):
    project.env["PYLINKWRAP_CACHE_DIR"] = str(project / "cache")
    objects = hip(project, "a", CALLER, *ANY_AMD_GPU), hip(project, "b", CALLEE, *ANY_AMD_GPU)
    line = *NEW_DRIVER, *ANY_AMD_GPU, "-O2", "--hip-link", "-no-hip-rt", *objects, *recorder(project)
    with_llvms_wrapper(project, *line)
    said = [project.run(CLANG, f"-B{project.shims}", *line, "-Wl,--explain", "-o", "app").err for _ in range(2)]
    assert [text.count("cache hit") for text in said] == [0, 2]
    assert sorted(images(project)) == sorted(images(project, "theirs"))
    assert project.output() == project.output("theirs")
    assert ("hip", "spirv", ["first", "second(int*)"]) in kernels(project)
    project.run("spirv-val", *(project / "out").glob("app.*.spv"))
    project.run("pylinkwrap", "verify", "--arch=gfx1100", "--arch=amdgcnspirv", "app")
    assert project.attempt("pylinkwrap", "verify", "--arch=sm_80", "app").status == 1


def test_amdgcnspirv_in_a_whole_compile_and_from_the_default_driver(project):
    flags = [flag for flag in NEW_DRIVER if flag != "-fgpu-rdc"] + [*ANY_AMD_GPU, "-O2", "-cuid=fixed"]
    whole = [project.compile("whole", CALLEE, *flags, *ours, suffix=".hip") and images(project, "whole.o")
             for ours in ([], [f"-B{project.shims}"])]  # fmt: skip
    assert sorted(whole[0]) == sorted(whole[1]) and len(whole[0]) == 2
    old = [project.compile(name, source, *flags[1:], "-fgpu-rdc", f"-cuid={name}", suffix=".hip")
           for name, source in (("a", CALLER), ("b", CALLEE))]  # fmt: skip
    project.run("pylinkwrap", old[0], project.archive("libb.a", old[1]), *recorder(project), "-o", "app")
    assert sorted(form for _, form, _ in kernels(project)) == ["elf", "spirv"]


def test_a_kernel_that_spirv_lacks_is_reported(project):
    source = "#ifndef __SPIRV__\n__global__ void only_native() {}\n#endif\nint main() {}"
    said = project.run("pylinkwrap", hip(project, "a", source, *ANY_AMD_GPU), *recorder(project)).err
    assert "only_native() (_Z11only_nativev) is missing from the image for spirv64-amd-amdhsa amdgcnspirv" in said


def test_openmp_for_intel_gives_llvms_image(project):
    project.env["PYLINKWRAP_CACHE_DIR"] = str(project / "cache")
    objects = [
        project.compile(name, kernel_source(name, name + "_g", f"int {name}_g = 2;"), *FOR_INTEL) for name in "ab"
    ]
    line = *FOR_INTEL, "-shared", *objects
    said = project.fails(CLANG, f"-B{project.shims}", *line)
    assert "no OpenMP device runtime for SPIR-V; " + " ".join(PARTIAL) in said
    with_llvms_wrapper(project, *line, *PARTIAL)
    ours = CLANG, f"-B{project.shims}", *line, *PARTIAL, "-Wl,--explain", "-o", "app"
    assert ["cache hit" in project.run(*ours).err for _ in range(2)] == [False, True]
    assert images(project) == images(project, "theirs")
    assert kernels(project) == kernels(project, "theirs") == [("openmp", "elf", ["a, line 18", "b, line 18"])]
    assert kernels(project, "a.o") == [("openmp", "spirv", ["a, line 18"])]
    project.run("pylinkwrap", "verify", "app", "theirs")


@pytest.mark.parametrize(("triple", "is_read"), [("powerpc64le-linux-gnu", True), ("s390x-linux-gnu", False)])
def test_a_device_that_we_do_not_know_is_handed_to_clang(project, triple, is_read):
    fat = project.compile("a", kernel_source("a", 1), "-fopenmp", f"-fopenmp-targets={triple}", "-O1")
    line = "pylinkwrap", project.main("a"), fat, *recorder(project), "-o", "app"
    assert "clang exited with status 1" in project.fails(*line)  # there is no cross toolchain
    project.run(*line, "--device-compiler=-fuse-ld=lld", "--device-compiler=-nostdlib")
    assert "_a_l18 present" in project.output()
    (image,) = json.loads(project.run("pylinkwrap", "inspect", "--json", "app").out)["files"][0]["images"]
    assert image["triple"].startswith(triple.partition("-")[0]) and image["linked"]
    project.run("pylinkwrap", "verify", "app")
    hidden = "--device-linker=--version-script=" + project.write("none.map", "{ local: *; };")
    result = project.attempt(*line, "--device-compiler=-fuse-ld=lld", "--device-compiler=-nostdlib", hidden)
    assert ("missing from every device image" in result.err) == is_read
