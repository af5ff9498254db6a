"""What earlier releases stored still opens, whole. tests/released/README.md says how each file was made."""

import json
import shutil

import pytest
from harness import ROOT

from pylinkwrap.commands.schema import InspectReport, VerifyReport

pytestmark = pytest.mark.any_llvm


@pytest.fixture
def project(project):
    for path in (ROOT / "tests/released").glob("*/*"):
        shutil.copy(path, project.folder)
    return project


def is_contained(old, new):
    """Within a version of the schema, fields may be added."""
    if isinstance(old, dict):
        return all(key in new and is_contained(value, new[key]) for key, value in old.items())
    if isinstance(old, list):
        return len(old) == len(new) and all(map(is_contained, old, new))
    return old == new


@pytest.mark.parametrize(("command", "model"), [("inspect", InspectReport), ("verify", VerifyReport)])
def test_the_kernel_table_and_the_json(project, command, model):
    stored = (project / f"{command}.json").read_text()
    assert is_contained(json.loads(stored), model.model_validate_json(stored).model_dump())
    assert is_contained(json.loads(stored), json.loads(project.run("pylinkwrap", command, "--json", "libtable.so").out))


@pytest.mark.llvm_22
def test_a_relocatable_object(project):
    project.link(project.main("part", "a"), "part.o", project.kernel("a", 100))
    assert project.output() == "121"
    project.run("pylinkwrap", "verify", "app", "part.o")
    rival = project.kernel("a", "step", "__attribute__((weak)) int step;")
    assert "part.o and a.o each have their own step" in project.link_error("main.o", "part.o", rival)


@pytest.mark.llvm_22
def test_a_reproduce_archive(project):
    project.run("tar", "-xf", "link.tar")
    project.run("link/replay.sh")
    project.link(project.main("part"), "link/root/build/libpart.so")
    assert project.output() == "21"


def test_a_librarys_device_names(project):
    message = project.link_error(project.main("a"), project.kernel("a", "visit()", "int visit(void);"), "libnames.so")
    assert "libnames.so exports only its host copy" in message


@pytest.mark.llvm_22
def test_shared_device_code(project):
    kernel = project.kernel("a", "100 * visit()", "int visit(void);")
    project.link(project.main("a", "visit_there"), kernel, "liboffered.so")
    assert project.output() == "4142"
    assert project.inspect("liboffered.so")["offers"]["globals"] == ["visits"]
