"""A mistake on our own command line never costs the user the file a.out."""

import pytest
from harness import CLANG


@pytest.mark.parametrize(
    ("words", "advice"),
    [
        ("frobnicate", "`pylinkwrap --help` lists the commands"),
        ("insepct a.out", "Did you mean `pylinkwrap inspect`?"),
        ("--json inspect a.out", "the command inspect has to come first"),
        ("--arch-list verfy a.out", "Did you mean `pylinkwrap verify`?"),
        (f"--linker-path={CLANG} -L lib sizee", "Did you mean `pylinkwrap size`?"),
        ("/bin/sh inspect", "/bin/sh is a program, which cannot be linked"),
        ("tmp", "tmp is a folder, which cannot be linked"),
        ("--linker-path=ld.bfd missing.o", "missing.o is neither a command nor an existing file"),
    ],
)
def test_an_operand_that_is_no_file_is_a_usage_error(project, words, advice):
    project.write("a.out", "unrelated")
    result = project.attempt("pylinkwrap", *words.split())
    assert result.status == 2 and advice in result.err
    assert (project / "a.out").read_text() == "unrelated"


@pytest.mark.parametrize("driver", ["gcc", CLANG])
def test_a_link_that_fails_before_it_writes_leaves_an_unnamed_output_alone(project, driver):
    objects = project.main("a"), project.kernel("a", "missing()", "int missing(void);")
    project.write("a.out", "unrelated")
    assert "missing" in project.fails("pylinkwrap", f"--linker-path={driver}", *objects)
    project.fails("pylinkwrap", f"--linker-path={driver}", "--no-such-option", objects[0])
    assert (project / "a.out").read_text() == "unrelated"

    project.fails("pylinkwrap", f"--linker-path={driver}", *objects, "-o", "a.out")
    assert not (project / "a.out").exists()


def test_an_unnamed_output_that_fails_our_checks_is_removed(project):
    leak = project.compile("leak", "void *__kmpc_alloc_shared(long); void *f(void) { return __kmpc_alloc_shared(4); }")
    project.write("a.out", "old")
    project.fails("pylinkwrap", "-shared", leak, "--device-leaks=error")
    assert not (project / "a.out").exists()
