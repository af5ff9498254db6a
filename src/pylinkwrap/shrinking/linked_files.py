"""Rewrites the fat binaries of a program or shared library, and cuts the freed space out of the file."""

from __future__ import annotations

import mmap
from collections.abc import Callable
from dataclasses import replace

from pylinkwrap.formats import elf_sections
from pylinkwrap.formats.binary import forget_pages
from pylinkwrap.formats.elf import ElfFile
from pylinkwrap.formats.elf_cutting import CannotCut, Cutter
from pylinkwrap.formats.elf_references import WORD, move_symbols
from pylinkwrap.formats.elf_relocations import SHT_RELA
from pylinkwrap.formats.object_file import SHARED_CODE_SECTION
from pylinkwrap.producers.nvcc.objects import FUNCTION_PREFIX
from pylinkwrap.shrinking.objects import POINTS_INSIDE
from pylinkwrap.shrinking.rewriter import Rewriter, Rewritten, Source
from pylinkwrap.shrinking.sections import FatSection, fat_sections, lay_out, size_of, write_section
from pylinkwrap.shrinking.users import Users
from pylinkwrap.system.wording import in_bytes

_USUAL_PAGE_SIZE = 4096
_MACHINES = ("x86_64", "aarch64")
_PACKED_RELOCATIONS = (0x60000001, 0x60000002, 0x6FFFFF00)  # the section types of Android's three encodings
_WOULD_GROW = "its fat binaries stay as they are, because they would no longer fit in their section"
_KEEPS_ADDRESS = (
    "some space is not freed, because a fat binary has to keep its address: host code may use that address without"
    " a pointer that pylinkwrap can change"
)


class LinkedFileRewriter:
    """Rewrites one linked file. `progress` is given the file offset that the work has reached."""

    def __init__(self, file: ElfFile, label: str, rewriter: Rewriter, progress: Callable[[int], None]) -> None:
        self._file = file
        self._label = label
        self._rewriter = rewriter
        self._progress = progress
        self.results: list[Rewritten] = []
        self.remarks: list[str] = []
        self.by_pointer: dict[int, Rewritten] = {}  # for the address of each pointer, the fat binary that it leads to

    def write(self, source: str, destination: str) -> bool:
        """Write the smaller copy of the file at `source`. Return False, with nothing written, if nothing changes."""
        with open(source, "rb") as opened:  # the pages of this copy take memory only once they are changed
            content = memoryview(mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_COPY))
        cutter = Cutter(self._file, content)
        for fat_section in fat_sections(self._file):
            self._rewrite_section(fat_section, content, cutter)
        if not any(result.has_changed for result in self.results):
            return False

        try:
            cutter.cut()
        except CannotCut as reason:
            self.remarks.append(f"the file keeps its size, with zeros in the freed space, because {reason}")
        with open(destination, "wb") as output:
            for kept in cutter.finish():
                output.write(content[kept.start : kept.stop])
            if output.tell() == len(content) and not self.remarks and cutter.page_size > _USUAL_PAGE_SIZE:
                self.remarks.append(
                    f"the file keeps its size, because less than a page of {in_bytes(cutter.page_size)} is freed"
                )
        return True

    def _rewrite_section(self, fat_section: FatSection, content: memoryview, cutter: Cutter) -> None:
        """Rewrite the fat binaries of one section in `content`, and let their pointers and symbols follow them."""
        section = fat_section.section
        sources = list(fat_section.sources(self._file, self._label))
        if not sources:
            return
        if reason := self._why_unreadable():
            self.results += [self._rewriter.leave(source, reason) for source in sources]
            return

        users = Users(self._file, section, [source.fat_binary.offset for source in sources])
        spent_cubins = self._spent_cubins() if fat_section.is_unlinked else frozenset()

        def rewrite(source: Source) -> Rewritten:
            offset = source.fat_binary.offset
            if offset in users.untouchable:
                return self._rewriter.leave(source, POINTS_INSIDE)
            is_device_link = offset in users.device_links
            return self._rewriter.rewrite(replace(source, is_device_link=is_device_link, spent_cubins=spent_cubins))

        results = []
        for result in self._rewriter.in_parallel(rewrite, sources):
            results.append(result)
            self._progress(section.offset + result.source.fat_binary.offset + len(result.source.fat_binary.content))
        forget_pages(self._file.view)

        places = lay_out(results, users.fixed)
        if places is None or size_of(places) > section.size:
            self.results += [self._rewriter.leave(source, _WOULD_GROW) for source in sources]
            return
        self.results += results
        if not any(result.has_changed for result in results):
            return
        if size_of(places) - size_of(lay_out(results) or {}) >= cutter.page_size:
            self.remarks.append(_KEEPS_ADDRESS)

        write_section(content[section.offset :], results, places)
        move_symbols(content, self._file, section, places)
        by_offset = {result.source.fat_binary.offset: result for result in results}
        for pointer in users.pointers:
            old_offset = pointer.target - section.address
            self.by_pointer[pointer.address] = by_offset[old_offset]
            for copy in pointer.copies:
                WORD.pack_into(content, copy, section.address + places[old_offset].start)
        cutter.shorten(section, size_of(places))

    def _why_unreadable(self) -> str | None:
        """Say why we could not find all pointers to the file's fat binaries, or return None if we can."""
        stays = "its fat binaries stay as they are, because pylinkwrap cannot change"
        if self._file.machine not in _MACHINES:
            return f"{stays} a linked file for {self._file.machine}"
        if any(section.type in _PACKED_RELOCATIONS for section in self._file.sections):
            return f"{stays} Android's packed relocations"
        if any(table.type != SHT_RELA for table in self._file.dynamic_relocation_tables()):
            return f"{stays} dynamic relocations other than RELA and RELR"
        return None

    def _spent_cubins(self) -> frozenset[str]:
        """Return the architectures whose unlinked cubins neither a later device link nor the driver can need.

        The driver links the unlinked code only for a GPU that a device link has no cubin for. A later device link uses
        the code of a library that exports it, or whose objects call the device link of another module.
        """
        if self._file.sections_named(SHARED_CODE_SECTION) or _calls_another_device_link(self._file):
            return frozenset()
        arch_sets = []
        for result in self.results:
            if result.source.is_device_link:
                arch_sets.append({image.arch for image in result.kept if image.is_machine_code})
        return frozenset(set.intersection(*arch_sets)) if arch_sets else frozenset()


def _calls_another_device_link(file: ElfFile) -> bool:
    """Tell whether a file imports one of nvcc's registration functions, even if only weakly."""
    symbols = file.symbol_table(elf_sections.SHT_DYNSYM)
    return any(not symbol.section and symbol.name.startswith(FUNCTION_PREFIX) for symbol in symbols)
