"""This module lists the linkers that we know. To add one, write a module that has a `LINKER`, and add its row."""

from __future__ import annotations

from pylinkwrap.formats.object_file import COFF, ELF
from pylinkwrap.host.linkers.base import Linker
from pylinkwrap.record import Record
from pylinkwrap.tables import load

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable


class LinkerInfo(Record):
    """How to recognise one linker, and the module that describes it."""

    module: str
    container: str
    name: str  # a part of its program's name
    banner: str  # a part of what --version prints


# The first row that fits wins. The order matters: the others' banners say "compatible with GNU ld", and lld-link's name
# has "link".
LINKERS = [
    LinkerInfo("pylinkwrap.host.linkers.mold", ELF, "mold", "mold"),
    LinkerInfo("pylinkwrap.host.linkers.lld", ELF, "lld", "LLD"),
    LinkerInfo("pylinkwrap.host.linkers.gold", ELF, "gold", "GNU gold"),
    LinkerInfo("pylinkwrap.host.linkers.gnu_ld", ELF, "bfd", "GNU ld"),
    LinkerInfo("pylinkwrap.host.linkers.lld_coff", COFF, "lld", "LLD"),
    LinkerInfo("pylinkwrap.host.linkers.mingw_ld", COFF, "bfd", "GNU ld"),
    LinkerInfo("pylinkwrap.host.linkers.link_exe", COFF, "link", "Microsoft"),
]
_GENERIC_LINKERS = {ELF: "pylinkwrap.host.linkers.elf_linker", COFF: "pylinkwrap.host.linkers.coff_linker"}


def any_linker(container: str) -> Linker:
    """Return the generic linker for ELF or COFF: what all do alike, and what we assume of an unknown one."""
    return _linker_in(_GENERIC_LINKERS[container])


def identify_linker(container: str, program: str, version_text: Callable[[], str]) -> Linker:
    """Return the linker that a program's name implies, or else the one that its `version_text` names."""
    rows = [row for row in LINKERS if row.container == container]
    name_parts = program.replace(".", "-").split("-")
    for row in rows:
        if row.name in name_parts:
            return _linker_in(row.module)

    banner = version_text()
    for row in rows:
        if row.banner in banner:
            return _linker_in(row.module)
    return any_linker(container)


def _linker_in(module: str) -> Linker:
    """Import one linker's module by name, and return its `LINKER`."""
    linker: Linker = load(module, "LINKER")
    return linker
