"""An input that we edit is replaced by its copy wherever it is named, and the user never sees the copy's path."""

import pytest
from harness import LINKERS, OFFLOAD, PRELUDE

pytestmark = pytest.mark.any_llvm


SOURCE = """static int launch(void) {
  int result = -1;
#pragma omp target map(tofrom : result)
  result = on_device(VALUE);
  return result;
}
int NAME(void) { return launch(); }
"""
# The words that lead the linker to sub/libk.a or to its members.
WAYS = {
    "path": ["sub/libk.a"],
    "two spellings": ["sub/libk.a", "./sub/../sub/libk.a"],
    "search": ["-Lsub", "-lk"],
    "search with a folder": ["-L.", "-l:sub/libk.a"],
    "search with a parent folder": ["-Lscripts", "-l:../sub/libk.a"],
    "linker's response file": ["-Wl,@inputs.rsp"],
    "script": ["-Lscripts", "-louter"],
    "script with a search": ["-Lsub", "scripts/searching.ld"],
    "thin archive": ["sub/libthin.a"],
}


@pytest.fixture(scope="module")
def clashing(shared_project):
    """Three objects with different kernels of one name, so that two of them have to be edited."""
    project = shared_project
    project.write("launch.h", PRELUDE + SOURCE)
    for name, value in (("a", 1), ("b", 20), ("c", 300)):
        project.compile(name, '#include "launch.h"', *OFFLOAD, f"-DNAME={name}", f"-DVALUE={value}")
    project.main("a", "b", "c")
    project.archive("sub/libk.a", "b.o", "c.o")
    project.archive("sub/libthin.a", "b.o", "c.o", mode="rcsT")
    project.write("inputs.rsp", "--start-group sub/libk.a --end-group")
    project.write("scripts/libouter.so", "/* sub/libk.a */ INPUT(inner.ld)")
    project.write("scripts/inner.ld", f"GROUP ( {project / 'sub/libk.a'} )")
    project.write("scripts/searching.ld", "GROUP(-lk)")
    return project


@pytest.mark.parametrize(
    ("way", "linker"),
    [(way, linker) for way in WAYS for linker in LINKERS if "folder" not in way or linker != "gold"],  # gold lacks that
)
def test_the_copy_replaces_the_original(clashing, way, linker):
    project = clashing
    line = f"-fuse-ld={linker}", "main.o", "a.o", *WAYS[way], "-Wl,-Map=app.map,--explain", "-o", "app"
    said = project.run(*project.clang(*line)).err
    assert project.output() == "321"
    link_map = (project / "app.map").read_text()
    assert "b.o" in link_map and "/copy" not in link_map + said


def test_the_linkers_errors_name_the_users_file(clashing):
    project = clashing
    duplicate = project.compile("duplicate", "int c(void) { return 0; }")
    message = project.link_error("main.o", "a.o", "b.o", "c.o", duplicate)
    assert "; c.o:c.c:(.text+0x0): first defined here" in message and "/copy" not in message


def test_the_outputs_path_is_never_replaced(clashing):
    """lld allows an input to be the output too."""
    project = clashing
    project.write("both.o", (project / "b.o").read_bytes())
    project.run(*project.clang("-fuse-ld=lld", "main.o", "a.o", "both.o", "c.o", "-o", "both.o"))
    assert project.output("both.o") == "321"


@pytest.mark.parametrize("name", ["%.map", "%", "."])
def test_every_name_for_gnu_lds_map_file(clashing, name):
    project = clashing
    project.run(*project.clang("-fuse-ld=bfd", "main.o", "a.o", "b.o", "c.o", f"-Wl,-Map={name}", "-o", "mapped"))
    assert "/copy" not in (project / "mapped.map").read_text()


def test_the_unedited_members_of_a_thin_archive_keep_their_names(clashing):
    project = clashing
    unedited = project.compile("unedited", "int lacking(void); int other(void) { return lacking(); }")
    project.archive("libmixed.a", "b.o", "c.o", unedited, mode="rcsT")
    message = project.link_error("-fuse-ld=lld", "main.o", "a.o", "-Wl,-u,other", "libmixed.a")
    assert "unedited.o" in message and str(project / "unedited.o") not in message
