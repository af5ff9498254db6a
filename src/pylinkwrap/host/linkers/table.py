"""The linkers that we know. To add one, write a module that has a `LINKER`, and add its row."""

from __future__ import annotations

from pylinkwrap.formats.object_file import COFF, ELF
from pylinkwrap.host.linkers.base import Linker
from pylinkwrap.record import Record
from pylinkwrap.tables import load

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable


class LinkerInfo(Record):
    module: str
    container: str
    name: str  # a part of its program's name
    banner: str  # in what --version prints


# The first that fits is taken: the others' banners say "compatible with GNU ld", and lld-link's name has "link".
LINKERS = [
    LinkerInfo("pylinkwrap.host.linkers.mold", ELF, "mold", "mold"),
    LinkerInfo("pylinkwrap.host.linkers.lld", ELF, "lld", "LLD"),
    LinkerInfo("pylinkwrap.host.linkers.gold", ELF, "gold", "GNU gold"),
    LinkerInfo("pylinkwrap.host.linkers.gnu_ld", ELF, "bfd", "GNU ld"),
    LinkerInfo("pylinkwrap.host.linkers.lld_coff", COFF, "lld", "LLD"),
    LinkerInfo("pylinkwrap.host.linkers.mingw_ld", COFF, "bfd", "GNU ld"),
    LinkerInfo("pylinkwrap.host.linkers.link_exe", COFF, "link", "Microsoft"),
]
_ANY = {ELF: "pylinkwrap.host.linkers.elf_linker", COFF: "pylinkwrap.host.linkers.coff_linker"}


def any_linker(container: str) -> Linker:
    """What all linkers for that container do alike, and what we assume of one that we do not know."""
    return _linker_in(_ANY[container])


def identify_linker(container: str, program: str, version_text: Callable[[], str]) -> Linker:
    rows, name_parts = [row for row in LINKERS if row.container == container], program.replace(".", "-").split("-")
    for row in rows:
        if row.name in name_parts:
            return _linker_in(row.module)
    banner = version_text()
    return _linker_in(next((row.module for row in rows if row.banner in banner), _ANY[container]))


def _linker_in(module: str) -> Linker:
    linker: Linker = load(module, "LINKER")
    return linker
