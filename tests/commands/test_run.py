"""`pylinkwrap run`."""

import signal

import pytest
from harness import CLANG, OFFLOAD, VERSION, kernel_source, sum_source


@pytest.mark.parametrize(
    "line",
    [
        "gcc",
        f"clang-{VERSION} -fuse-ld=lld",
        f"clang-{VERSION} --ld-path=/usr/bin/ld.gold",
        "gcc -B/usr/bin",
        f"clang-{VERSION} -fuse-ld=mold",
    ],
)
def test_one_link_line(project, line):
    assert project.run("pylinkwrap", "run", *line.split(), *project.two_kernels(), "-o", "app").err == ""
    assert project.output() == "21"


def test_a_linkers_own_line(project):
    project.run("pylinkwrap", "run", "/usr/bin/ld.gold", *project.raw_line(*project.two_kernels(), "-o", "app"))
    assert project.output() == "21" and b"gold" in (project / "app").read_bytes()


def test_a_makefile_that_calls_a_compiler_and_a_linker(project):
    project.two_kernels()
    project.write("Makefile", "app: ; $(LD) -shared b.o -o libb.so && gcc main.o a.o -L. -lb -o app\n")
    project.run("pylinkwrap", "run", "pylinkwrap", "run", "make")
    assert project.output() == "21"


def test_as_cmakes_launcher(project):
    project.write("a.c", kernel_source("a", 4) + sum_source("a"))
    text = f"project(p C)\nadd_executable(app a.c)\ntarget_compile_options(app PRIVATE {' '.join(OFFLOAD)})"
    project.write("CMakeLists.txt", f"cmake_minimum_required(VERSION 3.21)\n{text}")
    project.run(
        "cmake", "-GNinja", f"-DCMAKE_C_COMPILER=clang-{VERSION}", "-DCMAKE_C_LINKER_LAUNCHER=pylinkwrap;run", "."
    )
    project.run("ninja")
    assert project.output() == "4"


def test_the_exit_status_and_signals_are_the_commands(project):
    assert project.attempt("pylinkwrap", "run", "--", "sh", "-c", "exit 42").status == 42
    assert project.attempt("pylinkwrap", "run", "sh", "-c", "kill -PIPE $$").status == -signal.SIGPIPE
    process = project.start("pylinkwrap", "run", "sh", "-c", 'trap "exit 7" TERM; echo ready; while :; do :; done')
    assert process.stdout.readline() == b"ready\n"
    process.terminate()
    assert process.wait() == 7


def test_a_command_that_cannot_run(project):
    assert project.attempt("pylinkwrap", "run", "no-such-program")[::2] == (
        127,
        "pylinkwrap: error: cannot run no-such-program: there is no such program\n",
    )
    assert "name a command" in project.fails("pylinkwrap", "run")


def test_a_script_without_a_first_line_gets_the_environment_as_it_was(project):
    project.write("build", "env", executable=True)
    shown = project.run("env", "-u", "LC_ALL", "-u", "LC_CTYPE", "LANG=C", "pylinkwrap", "run", "./build").out
    assert "COMPILER_PATH=" in shown and "LC_CTYPE" not in shown


def test_a_linkers_path_in_a_response_file(project):
    project.write("line.rsp", "--ld-path=/usr/bin/ld.gold -o app")
    project.run("pylinkwrap", "run", CLANG, *project.two_kernels(), "@line.rsp")
    assert project.output() == "21"
