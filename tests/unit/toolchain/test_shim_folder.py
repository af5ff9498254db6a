import shutil
import sys
import sysconfig
from pathlib import Path

from harness import UNPACKED, need

import pylinkwrap


def test_shims_for_a_python_whose_path_has_a_space(project):
    (project / "my python").symlink_to(sys.prefix)
    folder = project.run("my python/bin/python", "-m", "pylinkwrap", "shims", "own shims").out.strip()
    assert (project / folder / "ld").read_text().startswith("#!/bin/sh")
    assert "GNU ld" in project.run(f"{folder}/ld", "--version").out


def test_a_folder_with_other_files_is_refused(project):
    project.write("bin/ld", "precious")
    assert "not empty" in project.fails("pylinkwrap", "shims", "bin")
    assert (project / "bin/ld").read_text() == "precious"


def install(project, python, place):
    """A new environment that finds our package, and has our program's name. Returns its shim folder."""
    shutil.rmtree(project / place, ignore_errors=True)
    project.run(python, "-m", "venv", "--without-pip", place)
    (packages,) = (project / place).glob("lib/*/site-packages")
    (packages / "pylinkwrap").symlink_to(Path(pylinkwrap.__file__).parent)
    (packages / "others.pth").write_text(sysconfig.get_path("purelib"))
    project.write(f"{place}/bin/pylinkwrap", "")
    return project.run(f"{place}/bin/python", "-m", "pylinkwrap", "shims").out.strip()


def test_shims_outlive_a_change_of_python_and_go_with_their_installation(project):
    need(newest := UNPACKED / "python/bin/python")
    other = "/usr/bin/python3" if sys.base_prefix == str(newest.parent.parent) else newest
    project.env["XDG_DATA_HOME"] = str(project / "data")
    first = install(project, sys.executable, "place")
    shutil.rmtree(project / "place")
    project.run(other, "-m", "venv", "--without-pip", "place")
    assert "that is gone. Install pylinkwrap there again" in project.fails(f"{first}/ld", "--version")
    (packages,) = (project / "place").glob("lib/*/site-packages")
    (packages / "pylinkwrap").symlink_to(Path(pylinkwrap.__file__).parent)
    project.write("place/bin/pylinkwrap", "")
    project.run("pylinkwrap", "shims")
    assert "GNU ld" in project.run(f"{first}/ld", "--version").out
    shutil.rmtree(project / "place")
    ours = project.run("pylinkwrap", "shims").out.strip()
    assert list(Path(first).parent.iterdir()) == [Path(ours)]
