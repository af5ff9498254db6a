"""What we add to a line does no harm."""

import shutil

import pytest
from harness import CLANG, LINKERS, LLVM, VERSION

pytestmark = pytest.mark.any_llvm


CALLS_A_LIBRARY = """int seven(void);
static int pick(void) { return -1; }
#pragma omp begin declare variant match(device = {kind(nohost)})
static int pick(void) { return seven(); }
#pragma omp end declare variant"""


def run_path(project, name="app"):
    return project.run(LLVM / "llvm-readelf", "-d", name).out.partition("runpath: [")[2].partition("]")[0]


def library(project, path, source):
    (project / path).parent.mkdir(exist_ok=True)
    soname = path.rpartition("/")[2]
    project.run(CLANG, "-shared", project.compile("library", source), f"-Wl,-soname,{soname}", "-o", path)
    return path


@pytest.fixture
def own_runtime(project):
    """A toolchain whose runtime is in a folder that the loader does not know."""
    (project / "sdk").mkdir()
    shutil.copy(LLVM / "../lib/libomptarget.so", project / f"sdk/libomptarget.so.{VERSION}.1")
    (project / "sdk/libomp.so.5").symlink_to(LLVM / "../lib/libomp.so")
    project.write("sdk.toml", f'format = 1\nextends = "llvm-{VERSION}"\n[libraries]\nruntime_dirs = ["sdk"]\n')
    return "pylinkwrap", "--toolchain=sdk.toml"


def test_no_rpath_for_a_runtime_that_the_loader_finds(project):
    project.run("pylinkwrap", *project.two_kernels(), "-o", "app")
    assert run_path(project) == "" and project.run("./app").out == "21\n"


def test_an_rpath_for_one_that_it_does_not(project, own_runtime):
    line = (*own_runtime, *project.two_kernels(), "-o", "app")
    project.run(*line)
    assert run_path(project) == str(project / "sdk")
    project.run(*line, env={"LD_RUN_PATH": "/kept"})
    assert run_path(project) == f"/kept:{project / 'sdk'}"
    project.run(*line, "-Wl,-rpath,$ORIGIN/sdk")
    assert run_path(project) == "$ORIGIN/sdk"
    project.run(*line, "--no-runtime-rpath")
    assert run_path(project) == ""


def test_the_rpath_hides_no_library_of_the_users(project, own_runtime):
    library(project, "sdk/libb.so", "int b(void) { return -5; }")
    theirs = library(project, "lib/libb.so", "int b(void) { return 20; }")
    line = (*own_runtime, project.main("a", "b"), project.kernel("a", 1), theirs, "-o", "app")
    assert not project.run(*line).err
    assert project.run("./app").out == "21\n"
    library(project, "lib/libomp.so.5", "int not_the_runtime;")
    assert "gets no rpath" in project.run(*line).err and run_path(project) == ""


def test_two_openmp_runtimes_are_an_error(project):
    source = "int a(void); int main(void) {\n#pragma omp parallel num_threads(1)\na(); }"
    project.run("gcc", "-fopenmp", "-c", project.write("main.c", source))
    line = "gcc", f"-B{project.shims}", "main.o", project.kernel("a", 1), "-o", "app"
    assert "error: app has two OpenMP runtimes, libgomp.so.1" in project.fails(*line, "-fopenmp")
    assert "runtimes, libgomp.a" in project.fails(*line, "-Wl,-Bstatic", "-lgomp", "-Wl,-Bdynamic")
    project.run(*line, "-fopenmp", "-Wl,--missing-kernels=warn")
    assert "two OpenMP runtimes" in project.attempt("pylinkwrap", "verify", "app").out
    assert "llvm" not in project.run("ldd", "app").out.partition("libgomp.so.1 =>")[2].split()[0]
    assert not project.run(*line, "-Wl,--no-as-needed", "-lomp", "-lgomp").err  # no call reaches the second
    assert not project.run(*line, "-lomp").err
    project.run("./app")


@pytest.mark.parametrize("linker", LINKERS)
@pytest.mark.parametrize("folder", ["{}/lib", "$ORIGIN/lib"])
def test_a_library_that_only_the_cpu_image_needs_is_found_by_the_links_rpath(project, linker, folder):
    library(project, "lib/libseven.so", "int seven(void) { return 7; }")
    inputs = (project.main("a"), project.kernel("a", "pick()", CALLS_A_LIBRARY), "-Wl,--as-needed", "-Llib", "-lseven")
    project.link(f"-fuse-ld={linker}", *inputs, f"-Wl,-rpath,{folder.format(project.folder)}")
    assert project.run("./app").out == "7\n"
