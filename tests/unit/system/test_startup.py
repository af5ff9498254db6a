"""The file of compiled modules may be stale or damaged, and is never misread."""

import shutil

import pytest

import pylinkwrap


@pytest.fixture
def show_help(project):
    shutil.copytree(pylinkwrap.__path__[0], project / "copy/pylinkwrap", ignore=shutil.ignore_patterns("__pycache__"))
    env = {"PYTHONPATH": str(project / "copy"), "XDG_CACHE_HOME": str(project / "cache")}
    return lambda *options: project.run("python", *options, "-m", "pylinkwrap", "--help", env=env)


def test_modules_come_from_it_until_their_source_changes(project, show_help):
    assert "usage" in show_help("-v").err.partition("code object from")[2]
    assert "usage.py" not in show_help("-v").err
    source = project / "copy/pylinkwrap/commands/usage.py"
    source.write_text(source.read_text().replace("Commands:", "For instance:"))
    assert "For instance:" in show_help().out


def test_a_change_inside_a_group_is_noticed(project, show_help):
    show_help()
    source = project / "copy/pylinkwrap/formats/script.py"
    source.write_text(source.read_text() + "print('a changed module')")
    assert [show_help().out.count("a changed module") for _ in range(3)] == [1, 1, 1]
    assert "script.py" not in show_help("-v").err


@pytest.mark.parametrize("damage", [lambda data: data.replace(b"Commands:", b"Cpmmands:"), lambda data: data[:999]])
def test_damage_is_noticed(project, show_help, damage):
    expected = show_help()
    (file,) = (project / "cache/pylinkwrap/code").iterdir()
    whole = file.read_bytes()
    assert damage(whole) != whole
    file.write_bytes(damage(whole))
    assert show_help() == expected
