"""A build that runs `nvcc -dlink` itself, as CMake, Bazel and nvcc do, still gets what it asks of pylinkwrap."""

import pytest
from harness import EXAMPLES, UNPACKED, need
from nvidia_harness import gencode, kernels_by_arch

LOW = """__device__ int calls; __device__ int add(int value) { return value + 4 + calls++; }
__global__ void in_low(int *out) { *out = add(1); }
__global__ void idle() {} void never() { idle<<<1, 1>>>(); }
int low() { int *out = mapped<int>(1); in_low<<<1, 1>>>(out); finish(); return *out; }"""
UPPER = """__device__ int add(int); __global__ void in_NAME(int *out) { *out = add(10); }
int NAME() { int *out = mapped<int>(1); in_NAME<<<1, 1>>>(out); finish(); return *out; }"""
CMAKES = {"3.25": "cmake", "newest": UNPACKED / "cmake/bin/cmake"}


def printing(*names):
    """Return a `main` that prints what each of these functions returns."""
    declarations = "".join(f"int {name}();" for name in names)
    return declarations + "int main() {" + "".join(f'printf("%d ", {name}());' for name in names) + "}"


def size_of_section(project, name):
    """Return the size of a section of `app`."""
    lines = project.run("size", "-A", "app").out.splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(name + " "))


@pytest.fixture
def build(project, toolkit, nvidia):
    """An object whose methods compile a source and run `nvcc -dlink`, for two GPUs."""

    class Build:
        flags = gencode(nvidia.arch, "sm_120")

        def compile(self, name, source):
            return toolkit.compile(project, name, source.replace("NAME", name), *self.flags)

        def device_link(self, name, *objects):
            project.run(toolkit.nvcc, *self.flags, "-Xcompiler=-fPIC", "-dlink", *objects, "-o", name)
            return name

    return Build()


@pytest.mark.parametrize("way", ["-B", "run", "nvcc under run"])
def test_options_take_effect_in_spite_of_a_device_link(project, toolkit, nvidia, build, way):
    objects = build.compile("main", printing("low")), build.compile("low", LOW)
    runtime = f"-L{toolkit.libraries}", "-lcudart"
    inputs = *objects, build.device_link("linked.o", *objects)

    def link(option):
        command = {
            "-B": toolkit.our_link(project, *inputs, *runtime, f"-Wl,{option}"),
            "run": ("pylinkwrap", "run", option, "g++", *inputs, *runtime),
            "nvcc under run": ("pylinkwrap", "run", option, *toolkit.own_link(*build.flags, *objects)),
        }[way]
        assert project.run(*command, "-o", "app").err == ""
        assert nvidia.output(project) == "5" and project.verdict("app") == "ok"
        return kernels_by_arch(project, "app")

    assert link("--gc-kernels") == {nvidia.arch: {"_Z6in_lowPi"}, "sm_120": {"_Z6in_lowPi"}}
    assert list(link(f"--device-arch={nvidia.arch}")) == [nvidia.arch]
    assert list(link(f"--offload-arch={nvidia.arch}")) == [nvidia.arch]
    link("--wrapper-jobs=2")
    uncompressed = size_of_section(project, ".nv_fatbin")
    link("--compress")
    assert size_of_section(project, ".nv_fatbin") < uncompressed / 2
    link("--device-linker=--use-host-info")
    assert b"-use-host-info" in (project / "app").read_bytes()


@pytest.mark.parametrize("form", ["whole archives", "archives", "thin archives", "objects"])
def test_each_library_has_a_device_link_of_itself_and_its_dependencies(project, toolkit, nvidia, build, form):
    low = build.compile("low", LOW)
    libraries = {"low": [low, build.device_link("low-link.o", low)]}
    for name in ("left", "right"):
        compiled = build.compile(name, UPPER)
        libraries[name] = [compiled, build.device_link(f"{name}-link.o", compiled, low)]

    for names, expected in ((["left", "low"], "14 6"), (["left", "right", "low"], "14 15 7")):
        mode = "rcsT" if form == "thin archives" else "rcs"
        inputs = [project.archive(f"lib{name}.a", *libraries[name], mode=mode) for name in names]
        if form == "whole archives":
            inputs = ["-Wl,--whole-archive", *inputs, "-Wl,--no-whole-archive"]
        elif form == "objects":
            inputs = [member for name in names for member in libraries[name]]
        main = toolkit.compile_for_the_host(project, "main", printing(*names))
        assert project.run(*toolkit.our_link(project, main, *inputs, "-o", "app")).err == ""
        assert nvidia.output(project) == expected and project.verdict("app") == "ok"


def test_an_older_virtual_architecture_is_reported(project, toolkit):
    main = toolkit.compile(project, "main", "__global__ void k() {} int main() { k<<<1, 1>>>(); }", "-arch=sm_80")
    older = toolkit.compile(project, "older", "__device__ int f() { return 1; }", "-gencode=arch=compute_75,code=sm_80")
    for _ in ("miss", "hit"):
        warning = project.run(*toolkit.our_link(project, main, older)).err
        assert "older.o was compiled for compute_75, and main.o for compute_80" in warning

    alike = toolkit.compile(project, "alike", "__device__ int f() { return 1; }", "-gencode=arch=compute_80,code=sm_80")
    assert project.run(*toolkit.our_link(project, main, alike)).err == ""


def test_explain_says_that_device_lto_does_not_apply(project, toolkit):
    main = toolkit.compile(project, "main", "__global__ void k() {} int main() { k<<<1, 1>>>(); }", "-arch=sm_80")
    explanation = project.run(*toolkit.our_link(project, main, "-Wl,--device-lto=incremental,--explain")).err
    assert "--device-lto=incremental does not apply to nvcc's objects" in explanation


@pytest.mark.parametrize("cmake", CMAKES)
@pytest.mark.parametrize("kind", ["static", "shared", "static with LTO", "shared with LTO"])
def test_a_cmake_project_with_separable_compilation(project, toolkit, nvidia, cmake, kind):
    need(CMAKES[cmake], "ninja")
    project.env["PYLINKWRAP_CACHE_DIR"] = str(project / "cache")
    settings = {
        "CMAKE_PROJECT_INCLUDE": project.run("pylinkwrap", "cmake").out.strip(),
        "CMAKE_CUDA_COMPILER": toolkit.nvcc,
        "CMAKE_CUDA_ARCHITECTURES": nvidia.arch.removeprefix("sm_"),
        "CMAKE_CUDA_FLAGS": " ".join(toolkit.flags),
        "CMAKE_INTERPROCEDURAL_OPTIMIZATION": "ON" if "LTO" in kind else "OFF",
        "PYLINKWRAP_OPTIONS": "--explain",
    }
    if "shared" in kind:
        settings |= {"BUILD_SHARED_LIBS": "ON", "PYLINKWRAP_OPTIONS": "--explain --export-device-code"}
    else:
        settings["CMAKE_CUDA_RUNTIME_LIBRARY"] = "Shared"  # the emulator cannot run the static one
    definitions = [f"-D{name}={value}" for name, value in settings.items()]
    project.run(CMAKES[cmake], "-GNinja", "-S", EXAMPLES / "cuda-libraries", "-B", "build", *definitions)

    log = project.run("ninja", "-C", "build", "-v").out
    assert "-dlink" not in log and "warning" not in log
    assert ("with LTO" in log) == ("LTO" in kind)
    assert (project / "build/libshapes.so").exists() == ("shared" in kind)
    assert nvidia.output(project, "build/app") == "areas 49 and 12, 3 visits"

    (project / "build/app").unlink()
    assert "cache hit" in project.run("ninja", "-C", "build").out


def test_the_programs_device_link_has_a_kernel_that_the_shared_librarys_lacks(project, toolkit, nvidia):
    flags = f"-arch={nvidia.arch}", *toolkit.exporting_flags
    library = "__global__ void k(int *p) { *p = 7; } __global__ void o() {} void h() { o<<<1, 1>>>(); }"
    main = (
        '__global__ void k(int *); int main() { int *p = mapped<int>(1); k<<<1, 1>>>(p); finish(); printf("%d", *p); }'
    )
    toolkit.compile(project, "lib", library, *flags)
    toolkit.compile(project, "main", main, *flags)
    device_link = toolkit.nvcc, flags[0], "-Xcompiler=-fPIC", "-dlink", "lib.o"
    project.run(*device_link, "-o", "lib_link.o")
    project.run(*device_link, "main.o", "-o", "main_link.o")
    runtime = f"-L{toolkit.libraries}", "-lcudart", f"-Wl,-rpath,$ORIGIN:{toolkit.libraries}"
    project.run(*toolkit.our_link(project, "-shared", "lib.o", "lib_link.o", *runtime, "-o", "libk.so"))
    project.run(*toolkit.our_link(project, "main.o", "main_link.o", "-L.", "-lk", *runtime, "-o", "app"))
    assert nvidia.output(project) == "7" and project.verdict("app").startswith("ok")
