"""`--help`, `pylinkwrap help`, and the suggestions for mistyped options."""

import re

import pytest
from harness import CLANG

from pylinkwrap.commands.names import COMMANDS
from pylinkwrap.host.arguments.options import OPTIONS


def test_the_short_help_fits_one_screen_and_names_only_what_exists(project):
    text = project.run("pylinkwrap", "--help").out
    assert len(text.splitlines()) <= 45 and max(map(len, text.splitlines())) <= 100
    assert set(re.findall(r"--[a-z-]+", text)) <= OPTIONS.keys()
    assert all(f"\n  {command} " in text for command in (*COMMANDS, "run", "help"))
    assert project.run("pylinkwrap", "help").out == text


def test_the_long_help_has_every_option(project):
    text = project.run("pylinkwrap", "help", "options").out
    assert OPTIONS.keys() <= set(re.findall(r"(?m)^  (--[a-z-]+)", text))


@pytest.mark.parametrize("command", ["size", "run"])
def test_help_for_a_command(project, command):
    text = project.run("pylinkwrap", "help", command).out
    assert text == project.run("pylinkwrap", command, "--help").out and "--completions" not in text


def test_help_for_a_mistyped_command(project):
    result = project.attempt("pylinkwrap", "help", "sise")
    assert result.status == 2 and "Did you mean `pylinkwrap help size`?" in result.err


@pytest.mark.parametrize(
    ("command", "meant"),
    [
        ("pylinkwrap --gc-kernel", "--gc-kernels"),
        ("pylinkwrap -Wl,-z,now,--device-lot=off", "--device-lto"),
        ("gcc -BSHIMS -Wl,--explian", "--explain"),
        ("gcc -BSHIMS -fuse-ld=gold -Xlinker --export-devicecode", "--export-device-code"),
        ("gcc -BSHIMS -fuse-ld=mold -Wl,--offload-archs=sm_80", "--offload-arch"),
        (f"{CLANG} -BSHIMS -fuse-ld=lld -Wl,--gc_kernels", "--gc-kernels"),
    ],
)
def test_a_mistyped_option(project, command, meant):
    words = command.replace("SHIMS", project.shims).split()
    assert f"Did you mean {meant}?" in project.fails(*words, *project.two_kernels(), "-o", "app")


def test_a_real_option_of_the_linker_gets_no_suggestion(project):
    options = "-Wl,--gc-sections,--whole-archive,--no-whole-archive,--compress-debug-sections=zlib,--verbose"
    assert "Did you mean" not in project.fails("gcc", f"-B{project.shims}", project.main("missing"), options)
