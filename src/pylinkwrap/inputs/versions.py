"""Which LLVM made the objects."""

from __future__ import annotations

from pylinkwrap.formats.elf import ElfFile
from pylinkwrap.inputs.index import reader_of, unless_damaged
from pylinkwrap.inputs.objects import HostObject

_SIGNATURE = b"lang version "  # clang's or flang's, after any vendor's name
_MOST_ASKED = 8  # the others have to agree with these on their entries' layout


def newest_llvm(objects: list[HostObject]) -> int:
    """Its major version; 0 if none tells."""
    with_code = [host for host in objects if host.code]
    asked = with_code[:: len(with_code) // _MOST_ASKED + 1]
    return max((llvm_of(host.place.extent.view()) for host in asked), default=0)


def llvm_of(view: memoryview) -> int:
    """The newest that had a part in an ELF file, or the one that wrote bitcode."""
    reader = reader_of(view)
    is_elf = isinstance(reader, ElfFile)
    texts = (
        unless_damaged(lambda: reader.sections_named(".comment"), list[memoryview]()) if reader and is_elf else [view]
    )
    majors = (rest[:3].partition(b".")[0] for text in texts for rest in bytes(text).split(_SIGNATURE)[1:])
    return max((int(major) for major in majors if major.isdigit()), default=0)
