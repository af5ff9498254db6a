import pytest
from unit_values import inputs_of

from pylinkwrap.errors import InputError

EMPTY_ARCHIVE = "!<arch>\n"


@pytest.fixture(autouse=True)
def in_project(project, monkeypatch):
    monkeypatch.chdir(project.folder)


def paths(*words, **habits):
    return [file.path for file in inputs_of(*words, **habits).files]


def test_folders_come_before_the_kind_of_library(project):
    for name in ("first/libk.a", "second/libk.a", "second/libk.so"):
        project.write(name, EMPTY_ARCHIVE)
    assert paths("-Lfirst", "-Lsecond", "-lk") == ["first/libk.a"]
    assert paths("-Lsecond", "-lk") == ["second/libk.so"]
    assert paths("-Lsecond", "-Bstatic", "-lk") == ["second/libk.a"]


def test_what_is_not_found_is_only_noted():
    assert inputs_of("absent.o", "-labsent").missing == ["absent.o", "-labsent"]


def test_a_script_names_files_beside_it_or_in_the_working_directory(project):
    project.write("sub/script.ld", "INPUT(libk.a) OUTPUT(chosen)")
    project.write("sub/libk.a", EMPTY_ARCHIVE)
    project.write("libk.a", EMPTY_ARCHIVE)
    assert paths("sub/script.ld")[1:] == ["sub/libk.a"]
    assert paths("sub/script.ld", looks_beside_scripts_first=False)[1:] == ["libk.a"]
    assert inputs_of("sub/script.ld").output == "chosen"


def test_a_script_that_includes_itself(project):
    with pytest.raises(InputError, match="includes itself"):
        inputs_of(project.write("loop.ld", "INCLUDE loop.ld"))
