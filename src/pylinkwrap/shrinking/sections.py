"""Lays out the rewritten fat binaries of one section, for objects and for linked files alike."""

from __future__ import annotations

from collections.abc import Container, Iterator
from dataclasses import dataclass

from pylinkwrap.formats.binary import align
from pylinkwrap.formats.elf import ElfFile
from pylinkwrap.formats.elf_sections import SHT_NOBITS, ElfSection
from pylinkwrap.runtimes.table import RUNTIMES, runtime_for
from pylinkwrap.shrinking.rewriter import Rewritten, Source


@dataclass(frozen=True)
class FatSection:
    """A section of fat binaries."""

    section: ElfSection
    runtime: str
    is_unlinked: bool

    def sources(self, file: ElfFile, label: str) -> Iterator[Source]:
        """Yield the section's fat binaries."""
        for fat_binary in runtime_for(self.runtime).fat_binaries_in(file.content(self.section)):
            yield Source(label, self.runtime, fat_binary, self.is_unlinked)


def fat_sections(file: ElfFile) -> list[FatSection]:
    """Return the file's sections of linked fat binaries, and then those of unlinked ones."""
    linked = []
    unlinked = []
    for section in file.sections_mentioning(b"fatbin"):
        for runtime, row in RUNTIMES.items() if section.type != SHT_NOBITS else ():
            if row.magic_numbers and section.name == row.image_section:
                linked.append(FatSection(section, runtime, is_unlinked=False))
            elif section.name in row.unlinked_sections:
                unlinked.append(FatSection(section, runtime, is_unlinked=True))
    return linked + unlinked


def lay_out(results: list[Rewritten], fixed: Container[int] = ()) -> dict[int, range] | None:
    """Map the old offset of each fat binary to its new place, with all of them as close together as can be.

    The fat binaries at the `fixed` offsets stay where they are. Return None if the ones before them no longer fit.
    """
    places = {}
    end = 0
    for result in results:
        old_offset = result.source.fat_binary.offset
        alignment = runtime_for(result.source.runtime).alignment
        # A compiler may have aligned it less than we would, and then it must not move up for that.
        offset = align(end, alignment) if end > old_offset else min(align(end, alignment), old_offset)
        if old_offset in fixed:
            if end > old_offset:
                return None
            offset = old_offset
        end = offset + len(result.content)
        places[old_offset] = range(offset, end)
    return places


def write_section(target: memoryview, results: list[Rewritten], places: dict[int, range]) -> None:
    """Write the fat binaries to their places in a section's content, with zeros between them."""
    end = 0
    for result in results:
        place = places[result.source.fat_binary.offset]
        target[end : place.start] = bytes(place.start - end)
        target[place.start : place.stop] = result.content
        end = place.stop


def size_of(places: dict[int, range]) -> int:
    """Return the size of the section that has fat binaries in these places."""
    return max((place.stop for place in places.values()), default=0)
