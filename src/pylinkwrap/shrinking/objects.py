"""Rewrites the fat binaries of one ELF object."""

from __future__ import annotations

from dataclasses import dataclass, replace

from pylinkwrap.formats import elf_layout
from pylinkwrap.formats.elf import ElfFile
from pylinkwrap.formats.elf_references import move_in_object, refers_to_other_places
from pylinkwrap.formats.elf_sections import ElfSection
from pylinkwrap.producers.nvcc.producer import PRELINKED_LIST
from pylinkwrap.shrinking.rewriter import Rewriter, Rewritten
from pylinkwrap.shrinking.sections import fat_sections, lay_out, size_of, write_section

POINTS_INSIDE = "a fat binary stays as it is, because something points into the middle of it"


@dataclass(frozen=True)
class RewrittenObject:
    """The result for one object."""

    content: bytes | None  # None if nothing has changed
    results: list[Rewritten]


def rewrite_object(file: ElfFile, label: str, rewriter: Rewriter) -> RewrittenObject:
    """Return the object with its fat binaries rewritten, and with its symbols and relocations following them."""
    is_device_link = file.may_name(PRELINKED_LIST)
    all_results = []
    new_contents: dict[ElfSection, bytearray] = {}
    edited = memoryview(bytearray(file.view))
    for fat_section in fat_sections(file):
        section = fat_section.section
        sources = [replace(source, is_device_link=is_device_link) for source in fat_section.sources(file, label)]
        if refers_to_other_places(file, section, {source.fat_binary.offset for source in sources}):
            all_results += [rewriter.leave(source, POINTS_INSIDE) for source in sources]
            continue

        results = list(map(rewriter.rewrite, sources))
        all_results += results
        places = lay_out(results)
        if places and any(result.has_changed for result in results):
            new_contents[section] = bytearray(size_of(places))
            write_section(memoryview(new_contents[section]), results, places)
            move_in_object(edited, section, places)

    content = elf_layout.packed_object(ElfFile(edited), new_contents) if new_contents else None
    return RewrittenObject(content, all_results)
