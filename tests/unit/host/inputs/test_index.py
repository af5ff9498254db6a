import pytest
from harness import LINKERS
from unit_values import inputs_of

SOURCE = "int used(void); int defined(void) { return used(); } static int own(void) { return 0; }"
ASKED = {"defined", "used", "own", "absent"}


@pytest.mark.parametrize("mode", ["rcs", "rcS", "rcsT"])
def test_archives_with_and_without_an_index(project, mode):
    library = project / project.archive("libk.a", project.compile("k", SOURCE), mode=mode)
    symbols = inputs_of(library).symbols
    assert symbols.defined(ASKED) == {"defined"}
    assert symbols.definer("defined")[1].label == f"{library}(k.o)" and symbols.definer("used") is None
    assert [symbol.name for _, _, undefined in symbols.references(("us",)) for symbol in undefined] == ["used"]


@pytest.mark.parametrize("linker", LINKERS)
@pytest.mark.parametrize("style", ["gnu", "sysv"])
def test_shared_libraries_with_either_hash_table(project, linker, style):
    names = {f"name{number}" for number in range(300)}
    compiled = project.compile("k", SOURCE + "".join(f"int {name};" for name in names))
    project.run("clang-22", f"-fuse-ld={linker}", "-shared", compiled, f"-Wl,--hash-style={style}", "-o", "libk.so")
    assert inputs_of(project / "libk.so").symbols.defined(ASKED | names) == {"defined", *names}


def test_a_damaged_file_defines_nothing(project):
    whole = (project / project.compile("k", SOURCE)).read_bytes()
    assert inputs_of(project / project.write("cut.o", whole[:200])).symbols.defined(ASKED) == set()
