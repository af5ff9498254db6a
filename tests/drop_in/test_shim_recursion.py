"""However our programs are copied, linked or called back, a link finds the real linker or gives one error."""

import os
import shutil
from pathlib import Path

import pytest
from harness import BIN, CLANG

pytestmark = pytest.mark.any_llvm


MOST_CALLS = 40
# Run first by every script and copy here, so that a fault fails its test and not the machine.
SHELL_FUSE = f'echo >>"FOLDER/calls"; [ "$(/usr/bin/wc -l <"FOLDER/calls")" -le {MOST_CALLS} ] || exit 99\n'
PYTHON_FUSE = f"""with open("FOLDER/calls", "a") as calls:
    calls.write("\\n")
    if calls.tell() > {MOST_CALLS}:
        raise SystemExit(99)
"""


def fused_copy(project, source, name):
    shebang, body = Path(source).read_text().split("\n", 1)
    fuse = PYTHON_FUSE.replace("FOLDER", str(project.folder))
    return project / project.write(name, f"{shebang}\n{fuse}{body}", executable=True)


def fused_script(project, name, command):
    fuse = SHELL_FUSE.replace("FOLDER", str(project.folder))
    return project / project.write(name, f"#!/bin/sh\n{fuse}{command}\n", executable=True)


def calls(project):
    return len((project / "calls").read_text())


def first_on_path(project, *folders):
    return {"PATH": os.pathsep.join([*(str(project / folder) for folder in folders), project.env["PATH"]])}


@pytest.mark.parametrize("driver", ["gcc", CLANG])
def test_copies_of_the_shims_without_their_marker(project, driver):
    for folder in ("copy", "another"):
        for name in ("ld", "ld.bfd", "ld.lld", "clang-linker-wrapper"):
            fused_copy(project, f"{project.shims}/{name}", f"{folder}/{name}")
    inputs = project.two_kernels()
    project.run(driver, "-Bcopy", "-Banother", *inputs, "-o", "app", env=first_on_path(project, "another", "copy"))
    assert project.output() == "21" and calls(project) == 1


@pytest.mark.parametrize("make", [shutil.copy, os.link, os.symlink])
def test_the_installed_program_under_a_linkers_or_a_drivers_name(project, make):
    installed = fused_copy(project, BIN / "pylinkwrap", "elsewhere/program")
    (project / "bin").mkdir()
    for name in ("ld", "cc"):
        make(installed, project / "bin" / name)
    project.run("pylinkwrap", *project.two_kernels(), "-o", "app", env=first_on_path(project, "bin"))
    assert project.output() == "21" and calls(project) <= 2  # the real gcc does run bin/ld


@pytest.mark.parametrize(
    ("name", "command", "line"),
    [
        ("ld", 'exec ld.pylinkwrap "$@"', "gcc"),
        ("ld", 'ld.pylinkwrap -z now "$@"', "gcc"),
        ("cc", 'exec pylinkwrap "$@"', "pylinkwrap"),
        ("ld.lld", 'exec "SHIMS/ld.lld" "$@"', "gcc -fuse-ld=lld"),
    ],
)
def test_scripts_that_call_us_back_are_passed_over(project, name, command, line):
    for folder in ("one", "two"):
        fused_script(project, f"{folder}/{name}", command.replace("SHIMS", project.shims))
    main, a, b = project.two_kernels()
    inputs = main, a, project.archive("libb.a", b)
    project.run(*line.split(), *inputs, "-o", "app", env=first_on_path(project, "one", "two"))
    assert project.output() == "21" and calls(project) < MOST_CALLS


@pytest.mark.parametrize(
    "command",
    [
        'exec pylinkwrap --linker-path="$0" "$@"',
        'exec pylinkwrap --linker-path="$0" "$@" -o "app$$"',
        f'exec env -i "{BIN}/pylinkwrap" --linker-path="$0" "$@"',
    ],
    ids=["plainly", "for another output", "without its environment"],
)
def test_a_named_linker_that_calls_us_back_is_one_error(project, command):
    script = fused_script(project, "ld.mine", command)
    line = project.raw_line(project.compile("main", "int main(void) { return 0; }"), "-o", "app")
    message = project.fails("pylinkwrap", f"--linker-path={script}", *line)
    assert message.count("error") == 1 and "calls pylinkwrap again" in message
    assert calls(project) < MOST_CALLS


def test_only_copies_on_path_is_one_error(project):
    copy = fused_copy(project, f"{project.shims}/ld.bfd", "copy/ld.bfd")
    message = project.fails(copy, project.compile("main", "int x;"), env={"PATH": str(project / "copy")})
    assert "the real linker (ld.bfd) was not found" in message and calls(project) == 1


def test_a_linker_may_run_inside_itself_for_another_output(project):
    command = 'case "$*" in *outer*) ld.pylinkwrap -shared x.o -o inner;; esac; exec /usr/bin/ld "$@"'
    fused_script(project, "bin/ld", command)
    project.run(
        "ld.pylinkwrap", "-shared", project.compile("x", "int x;"), "-o", "outer", env=first_on_path(project, "bin")
    )
    assert (project / "inner").exists() and calls(project) == 2
