import pytest
from harness import LLVM

from pylinkwrap.formats.object_file import COFF, ELF
from pylinkwrap.host.linkers.table import identify_linker


@pytest.mark.parametrize(
    ("program", "container", "expected"),
    [
        ("ld.bfd", ELF, "GnuLd"),
        ("ld.gold", ELF, "Gold"),
        ("mold", ELF, "Mold"),
        (LLVM / "ld.lld", ELF, "Lld"),
        (LLVM / "lld-link", COFF, "LldCoff"),
        ("x86_64-w64-mingw32-ld.bfd", COFF, "MingwLd"),
        ("true", ELF, "ElfLinker"),
    ],
)
def test_a_linker_is_known_by_its_name_or_else_by_its_banner(project, program, container, expected):
    by_name = identify_linker(container, str(program).rpartition("/")[2], str)
    by_banner = identify_linker(container, "ld", lambda: project.run(program, "--version").out)
    assert type(by_name).__name__ == type(by_banner).__name__ == expected
