"""The recipes in docs/recipes.md and docs/drop-in.md for Fortran and for build systems."""

import pytest
from harness import CLANG, CPU, OFFLOAD, kernel_source, need

pytestmark = pytest.mark.any_llvm


FORTRAN = """
program main
  integer :: answer
  answer = 0
  !$omp target map(tofrom: answer)
  answer = 42
  !$omp end target
  print '(i0)', answer
end program
"""
SERIAL_RUNTIME = "int __kmpc_target_init(void *a, void *b) { return -1; } void __kmpc_target_deinit(void) {}"
EXTENSION = """#include <Python.h>
int a(void);
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "kernels"};
PyObject *PyInit_kernels(void) {
  PyObject *module = PyModule_Create(&definition);
  PyModule_AddIntConstant(module, "answer", a());
  return module;
}
"""
SETUP = f"""from setuptools import Extension, setup
setup(name="kernels", ext_modules=[Extension("kernels", ["module.c", "a.c"], extra_compile_args={list(OFFLOAD)})])
"""


def test_flang(project):
    flags = ("-fopenmp", f"-fopenmp-targets={CPU}")
    project.run("flang-22", *flags, "-fPIC", "-c", project.write("main.f90", FORTRAN))
    line = ("flang-22", f"-B{project.shims}", *flags, "main.o", "-o", "app")
    assert (
        "__kmpc_target_init is used by the device code of main.o; it belongs to OpenMP's runtime for GPUs"
        in project.fails(*line)
    )
    project.run(*line, project.device_function("serial", SERIAL_RUNTIME))
    assert project.output() == "42"


@pytest.mark.parametrize("way", ["COMPILER_PATH", "-Wc,-B"])
def test_libtool(project, way):
    project.write("a.c", kernel_source("a", 7))
    options, variables = ([], {way: project.shims}) if way == "COMPILER_PATH" else ([f"{way}{project.shims}"], {})
    libtool = ("libtool", "--tag=CC")
    project.run(*libtool, "--mode=compile", CLANG, *OFFLOAD, "-c", "a.c")
    project.run(*libtool, "--mode=link", CLANG, *options, "a.lo", "-rpath", "/usr/lib", "-o", "liba.la", env=variables)
    project.link(project.main("a"), "-L.libs", "-la", f"-Wl,-rpath,{project / '.libs'}")
    assert project.output() == "7"


def test_an_mpi_wrapper(project):
    project.run("mpicc.mpich", f"-B{project.shims}", *project.two_kernels(), "-o", "app")
    assert project.output() == "21"


def test_setuptools(project):
    need("/usr/bin/python3")
    for name, text in (("a.c", kernel_source("a", 7)), ("module.c", EXTENSION), ("setup.py", SETUP)):
        project.write(name, text)
    variables = {"CC": CLANG, "LDFLAGS": f"-B{project.shims}"}
    project.run("/usr/bin/python3", "setup.py", "build_ext", "--inplace", env=variables)
    assert project.run("/usr/bin/python3", "-c", "import kernels; print(kernels.answer)").out == "7\n"


def test_the_installed_cmake_file(project):
    objects = " ".join(project.two_kernels())
    lines = ("cmake_minimum_required(VERSION 3.20)", "project(app C)", f"add_executable(app {objects})")
    project.write("CMakeLists.txt", "\n".join([*lines, "set_target_properties(app PROPERTIES LINKER_LANGUAGE C)"]))
    project.run("cmake", "-B", "build", f"-DCMAKE_PROJECT_INCLUDE={project.run('pylinkwrap', 'cmake').out.strip()}")
    project.run("cmake", "--build", "build")
    assert project.output("build/app") == "21"
