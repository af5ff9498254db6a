"""nvcc's relocatable objects in shared libraries: a project's own device link, and copies of one object."""

import shutil

import pytest
from harness import LINKERS

LAUNCH = "#define LAUNCH(kernel) int *p = mapped<int>(1); kernel<<<1, 1>>>(p); finish(); return *p\n"
TOTAL = LAUNCH + "inline __device__ int &total() { static int value; return value; }\n"
SOURCES = {
    "low": TOTAL
    + """__device__ int twice(int x) { return 2 * x; }
    __global__ void add(int *p) { *p = total() += 10; } extern "C" int low() { LAUNCH(add); }""",
    "reader": TOTAL + '__global__ void get(int *p) { *p = total(); } extern "C" int up() { LAUNCH(get); }',
    "caller": TOTAL
    + """__device__ int twice(int);
    __global__ void call(int *p) { *p = twice(total()); } extern "C" int up() { LAUNCH(call); }""",
}
MAIN = 'extern "C" int low(), up(); int main() { low(); printf("%d", up()); }'
OPENER = """#include <dlfcn.h>
int main(int, char **arguments) {
  void *library = dlopen(arguments[1], RTLD_NOW);
  if (!library) return puts(dlerror());
  ((int (*)())dlsym(library, "low"))();
  printf("%d", ((int (*)())dlsym(library, "up"))());
}"""


@pytest.fixture(scope="module")
def built(shared_project, toolkit, nvidia):
    """`up` returns 10 with the reader and 20 with the caller if it shares an image with `low`, and 0 otherwise."""
    arch = f"-arch={nvidia.arch}"
    edited = toolkit.compile(shared_project, "low", SOURCES["low"].replace("10", "11"), arch)
    (shared_project / edited).rename(shared_project / "edited.o")
    for name, source in SOURCES.items():
        toolkit.compile(shared_project, name, source, arch)
    for name, source in (("main", MAIN), ("opener", OPENER)):
        toolkit.compile_for_the_host(shared_project, name, source)

    device_link = toolkit.nvcc, arch, "-dlink"
    for name in ("reader", "caller"):
        shared_project.run(*device_link, "-Xcompiler=-fPIC", f"{name}.o", "low.o", "-o", f"{name}-link.o")
    shared_project.run(*device_link, "-Xcompiler=-fPIC", "low.o", "-o", "low-link.o")
    shared_project.run(*device_link, "reader.o", "low.o", "-o", "program-link.o")  # needs copy relocations
    return shared_project.folder


@pytest.fixture
def link(project, toolkit, built):
    """Return a function that links a program or a library, and expects no message."""
    for path in built.glob("*.o"):
        shutil.copy(path, project.folder)

    def run(output, *arguments):
        kind = ["-shared"] if output.endswith(".so") else []
        runtime = f"-L{toolkit.libraries}", "-lcudart"
        assert project.run(*toolkit.our_link(project, *kind, "-L.", *arguments, *runtime, "-o", output)).err == ""

    return run


@pytest.mark.parametrize("linker", LINKERS)
def test_the_projects_device_link_wins_over_those_of_its_libraries(project, nvidia, link, linker):
    project.write("exports", "{ global: low; __fatbinwrap*; local: *; };")
    use = f"-fuse-ld={linker}"
    link("liblow.so", use, "low.o", "-Wl,--version-script=exports,--no-undefined")
    link("libup.so", use, "reader.o", "-Wl,-Bsymbolic")
    link("libfinal.so", use, "reader-link.o", "-lup", "-llow")

    link("app", use, "main.o", "-Wl,--as-needed", "-lup", "-llow", "-lfinal")
    assert nvidia.output(project) == "10"
    assert "never linked" not in project.attempt("pylinkwrap", "verify", "app").out
    link("app", use, "main.o", "-lup", "-llow")
    assert nvidia.output(project) == "0"  # each library works alone


def test_other_places_for_the_projects_device_link(project, toolkit, nvidia, link):
    link("liblow.so", "low.o")
    link("libup.so", "reader.o")
    link("libfinal.so", "reader-link.o", "-lup", "-llow")
    assert "were not checked" not in project.attempt("pylinkwrap", "verify", "libfinal.so").out
    link("app", "opener.o")
    assert nvidia.output(project, "./app", "libfinal.so") == "10"

    link("app", "main.o", "-lup", "-llow", project.archive("liblink.a", "program-link.o"))
    assert nvidia.output(project) == "10"

    project.run("g++", "main.o", "program-link.o", "-L.", "-lup", "-llow", f"-L{toolkit.libraries}", "-lcudart")
    assert nvidia.output(project, "./a.out") == "10"


def test_an_incomplete_library_needs_the_projects_device_link(project, toolkit, nvidia, link):
    link("liblow.so", "low.o")
    link("libup.so", "caller.o")
    link("libfinal.so", "caller-link.o", "-lup", "-llow")
    link("app", "main.o", "-Wl,--as-needed", "-lfinal", "-lup", "-llow")
    assert nvidia.output(project) == "20"

    for linker in ("bfd", "mold"):  # mold does not look at a library's undefined symbols
        line = toolkit.our_link(project, f"-fuse-ld={linker}", "main.o", "-L.", "-lup", "-llow")
        assert "libup.so has device code that no device link completes" in project.fails(*line)


def test_a_device_link_for_only_a_part_of_a_library_is_an_error(project, toolkit, link):
    link("libboth.so", "low.o", "reader.o")
    said = project.fails(*toolkit.our_link(project, "main.o", "low-link.o", "-L.", "-lboth"))
    assert "libboth.so: the object from nvcc -dlink has only some of this library's objects" in said


def test_a_device_link_that_a_version_script_hides_is_an_error(project, toolkit, link):
    project.write("exports", "{ local: *; };")
    link("libboth.so", "low.o", "reader.o")
    link("libfinal.so", "reader-link.o", "-lboth", "-Wl,--version-script=exports")
    said = project.fails(*toolkit.our_link(project, "main.o", "-L.", "-lboth", "-lfinal"))
    assert "libfinal.so has the device link for ./libboth.so, but does not export" in said


def test_a_stale_device_link_of_libraries_is_made_again(project, nvidia, link):
    link("liblow.so", "edited.o")
    link("libup.so", "caller.o")
    whole = "-Wl,--whole-archive", project.archive("liblink.a", "caller-link.o"), "-Wl,--no-whole-archive"
    for inputs in (["caller-link.o"], whole):
        link("libfinal.so", *inputs, "-lup", "-llow")
        link("app", "main.o", "-lup", "-llow", "-lfinal")
        assert nvidia.output(project) == "22"


@pytest.mark.parametrize("has_own_links", [False, True])
def test_modules_with_the_same_object_each_run_their_own_kernels(project, nvidia, link, has_own_links):
    low = ["low.o", *["low-link.o"] * has_own_links]
    both = ["reader.o", "low.o", *["reader-link.o"] * has_own_links]
    link("liblow.so", *low)
    link("libplugin.so", *both)
    link("app", "main.o", "-llow", "-lplugin")
    assert nvidia.output(project) == "0"

    link("app", "opener.o", *low, "-rdynamic")
    assert nvidia.output(project, "./app", "libplugin.so") == "10"


@pytest.mark.parametrize(("low", "expected"), [("low.o", "10"), ("edited.o", "11")])
def test_a_program_may_link_a_part_of_a_library_that_has_its_own_device_link(
    project, toolkit, nvidia, link, low, expected
):
    """CMake does this for a shared library with a PUBLIC static library. The device links are current or stale."""
    archive = project.archive("liblow.a", low)
    link("libboth.so", "caller.o", "caller-link.o", archive)
    main = toolkit.compile_for_the_host(project, "main", 'extern "C" int low(); int main() { printf("%d", low()); }')
    link("app", main, "low-link.o", "-lboth", archive)
    assert nvidia.output(project) == expected


def test_verify_accepts_a_program_whose_device_link_is_in_its_library(project, toolkit, nvidia, link):
    runpath = f"-Wl,-rpath,{project.folder}:{toolkit.libraries}"
    link("libfinal.so", "reader-link.o", runpath)
    link("app", "main.o", "reader.o", "low.o", "-lfinal", runpath)
    assert nvidia.output(project) == "10"
    assert project.verdict("app") == "ok"
