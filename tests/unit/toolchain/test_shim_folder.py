import sys


def test_shims_for_a_python_whose_path_has_a_space(project):
    (project / "my python").symlink_to(sys.prefix)
    folder = project.run("my python/bin/python", "-m", "pylinkwrap", "shims", "own shims").out.strip()
    assert (project / folder / "ld").read_text().startswith("#!/bin/sh")
    assert "GNU ld" in project.run(f"{folder}/ld", "--version").out


def test_a_folder_with_other_files_is_refused(project):
    project.write("bin/ld", "precious")
    assert "not empty" in project.fails("pylinkwrap", "shims", "bin")
    assert (project / "bin/ld").read_text() == "precious"
