"""Outputs still run after the tools that package them. docs/examples/python-wheel runs auditwheel itself."""

import shutil

import pytest
from harness import LINKERS, LLVM, ROOT, VERSION
from sharing_harness import BASE, EXPORT, LEFT, Modules, printing

pytestmark = pytest.mark.any_llvm


LONG = "$ORIGIN/" + "a/long/path/" * 10
PARALLEL = """extern "C" int in_pure() { int sum = 0;
#pragma omp target teams distribute parallel for reduction(+ : sum)
for (int at = 0; at < 4; at++) sum += far();
return sum; }"""


def package(project, *files, rounds=1):
    for name in files:
        project.run("objcopy", "--only-keep-debug", name, f"{name}.debug")
        project.run("strip", name)
        project.run("objcopy", f"--add-gnu-debuglink={name}.debug", name)
        for _ in range(rounds):
            project.run("patchelf", "--add-rpath", LONG, name)
        project.run("patchelf", "--add-needed", "libm.so.6", name)


@pytest.mark.parametrize(("device", "linker"), [*(("cpu", linker) for linker in LINKERS), ("hip", "bfd")])
def test_shared_device_code_after_patchelf_and_strip(project, emulator, device, linker):
    modules, options = (
        Modules(project, emulator, device),
        (f"--linker-path=clang-{VERSION}", f"-fuse-ld={linker}", "-g"),
    )
    modules.library("base", BASE, *options)
    modules.library("left", LEFT, "-lbase", *options)
    main = "KERNEL(own, twice())" + printing("in_base()", "in_left()", "own()")
    modules.program(main, "-lleft", "-lbase", "-no-pie", *options)
    package(project, "libbase.so", "app")
    package(project, "libleft.so", rounds=25)  # until the padding is used up, and our note moves
    project.run("patchelf", "--set-soname", "libbase-1234.so", "--output", "libbase-1234.so", "libbase.so")
    (project / "libbase.so").unlink()
    project.run("patchelf", "--replace-needed", "libbase.so", "libbase-1234.so", "app", "libleft.so")
    assert modules.output() == "2 12 24"
    assert project.run("pylinkwrap", "verify", "app", "libleft.so").err == ""
    assert "debug information" in project.attempt("pylinkwrap", "verify", "app.debug").out
    modules.link("main.o", "-lleft", "-lbase-1234", *options, "-o", "app")
    assert modules.output() == "2 12 24"


def test_a_cpu_image_follows_its_renamed_libraries(project, emulator):
    cpu = Modules(project, emulator, "cpu")
    far = project.compile("far", "int far(void) { return 5; }")
    project.run("gcc", "-shared", far, "-Wl,-soname,libfar.so", "-o", "libfar.so")
    cpu.library("pure", 'DEVICE(extern "C" int far();)\n' + PARALLEL, "-lfar", export=False)
    (project / "libfar.so").rename(project / "libother.so")
    renamed = {
        "libfar.so": "libother.so",
        "libomp.so.5": "libomp-12.so.5",
        f"libomptarget.so.{VERSION}.1": "libomptarget-12.so",
    }
    for old in list(renamed)[1:]:
        shutil.copy(LLVM.with_name("lib") / old, project / renamed[old])
    for name in ("libpure.so", *renamed.values()):
        project.run("patchelf", "--set-soname", name, name)
        project.run("patchelf", "--set-rpath", "$ORIGIN", name)
        project.run("patchelf", *(word for pair in renamed.items() for word in ("--replace-needed", *pair)), name)
    assert cpu.output(*cpu.python("pure:in_pure")) == "20"
    assert project.run("pylinkwrap", "verify", "libpure.so").err == ""


@pytest.mark.llvm_22
def test_a_released_library_works_beside_a_patched_program_or_verify_says_why_not(project):
    shutil.copy(ROOT / "tests/released/d80f3de/liboffered.so", project / "liboffered.so")
    user = project.kernel("own", "visit()", "int visit(void);")
    project.link(project.main("own"), user, "-L.", "-loffered", f"-Wl,{EXPORT},-rpath,$ORIGIN")
    before = project.output()
    package(project, "app")
    assert project.output() == before and project.run("pylinkwrap", "verify", "app").err == ""
    project.link("main.o", user, "-L.", "-loffered", "-no-pie", "-Wl,-rpath,$ORIGIN")
    package(project, "app")
    assert "has moved pylinkwrap's note in app, so " in project.attempt("pylinkwrap", "verify", "app").out


def test_the_example_runs_after_cmakes_install_step(project):
    project.copy("docs/examples/shared-libraries")
    lists = "docs/examples/shared-libraries/CMakeLists.txt"
    project.write(lists, (project / lists).read_text() + "install(TARGETS visits shapes app)\n")
    ours = project.run("pylinkwrap", "cmake").out.strip()
    settings = "BUILD_SHARED_LIBS=ON", f"CMAKE_CXX_COMPILER=clang++-{VERSION}", f"CMAKE_PROJECT_INCLUDE={ours}"
    settings += ("CMAKE_INSTALL_RPATH=$ORIGIN/../lib",)
    project.run("cmake", "-GNinja", "-Sdocs/examples/shared-libraries", "-Bbuild", *(f"-D{each}" for each in settings))
    project.run("cmake", "--build", "build")
    project.run("cmake", "--install", "build", "--strip", "--prefix", "installed")
    shutil.rmtree(project / "build")
    assert project.run("installed/bin/app").out == "area 49, 3 visits\n"
