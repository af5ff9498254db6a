"""Gives each function and each handle of an x86-64 object a section of its own, as `-ffunction-sections` would have.

A linker collects only whole sections. Without that flag, one used function would keep every kernel that its file
launches. The result is only for the trial link of `--gc-kernels`: it has the right references, and cannot run.

Within one section, the assembler resolves a reference to a static function without a relocation. So we search the
machine code for such references. The search also matches bytes that are no instruction, which only keeps more kernels.
"""

from __future__ import annotations

import re
from bisect import bisect
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

from pylinkwrap.formats import elf, elf_relocations, elf_sections, elf_symbols
from pylinkwrap.formats.code_addresses import RIP_RELATIVE_LOAD
from pylinkwrap.formats.elf_edit import Marker, with_markers
from pylinkwrap.formats.elf_layout import Headers, SectionHeader, with_sections_added
from pylinkwrap.formats.elf_relocations import RELA, SHT_RELA, X86_RELATIVE_TYPES, Relocation, write_table
from pylinkwrap.formats.elf_sections import ElfSection

_CODE_SECTIONS = (".text", ".text.unlikely")
_HANDLE_SECTIONS = (".data.rel.ro", ".rodata")
_HANDLE_SIZE = 8
_PC32 = 2
_ENTRY_SIZES = {2: 4, 4: 4, 24: 8}  # of the relative relocations in data: PC32, PLT32 and PC64
_MOST_SECTIONS = 0xFF00  # beyond this, a symbol's section number is stored elsewhere
_SHF_INFO_LINK = 0x40
_PADDING = re.compile(rb"(?:\xcc|\0|[\x66\x2e]*(?:\x90|\x0f\x1f[\0\x40\x44\x80\x84]))*+")
# A call, a jump or a load with 32 bits of distance; and a jump with 8 bits.
_LONG_REFERENCE = re.compile(rb"(?=(?:[\xe8\xe9]|\x0f[\x80-\x8f]|" + RIP_RELATIVE_LOAD + rb")(....))", re.DOTALL)
_SHORT_JUMP = re.compile(rb"[\x70-\x7f\xeb](?=(.))", re.DOTALL)


@dataclass
class _Part:
    """A function or a handle that gets a section of its own."""

    section: ElfSection
    span: range
    is_ignored: bool = False  # what this function refers to does not count as used
    symbol: int = 0  # the index of a symbol that we add at its start
    relocations: list[Relocation] = field(default_factory=list)  # with offsets from its start


def can_split(file: elf.ElfFile) -> bool:
    """Tell whether `with_own_sections` would separate all functions of this object."""
    sections = [section for section in file.sections if section.name in _CODE_SECTIONS and section.size]
    is_stripped = not any(symbol.binding == elf_symbols.STB_LOCAL and symbol.size for symbol in file.symbol_table())
    return not is_stripped and _is_supported(file) and all(_function_spans(file, section) for section in sections)


def with_own_sections(
    file: elf.ElfFile, handles: list[elf_symbols.ElfSymbol], is_ignored: Callable[[str], object], prefix: str
) -> bytes:
    """Return the object with its functions and `handles` in separate sections, as far as that is safe.

    The names of the symbols that this adds begin with `prefix`. `is_ignored` is given the name of each function.
    """
    parts = _parts_of(file, handles, is_ignored) if _is_supported(file) else []
    if not parts or len(file.sections) + 2 * len(parts) >= _MOST_SECTIONS:
        return bytes(file.view)

    symbol_count = len(file.symbol_table())
    markers: list[Marker] = []
    for part in parts:
        part.symbol = symbol_count + len(markers)
        markers.append(Marker(f"{prefix}{len(markers)}", part.section.number, part.span.start))
        if not _is_code(part.section):  # the symbol after a handle's own marks the rest of its old section
            markers.append(Marker(f"{prefix}{len(markers)}", part.section.number, part.section.size))
    return _Splitter(elf.ElfFile(memoryview(with_markers(file, markers))), parts).split()


def _is_code(section: ElfSection) -> bool:
    return bool(section.flags & elf_sections.SHF_EXECINSTR)


def _is_supported(file: elf.ElfFile) -> bool:
    """Tell whether the object is for x86-64, and has only RELA tables, which are the kind that we write."""
    other_tables = (elf_relocations.SHT_REL, elf_relocations.SHT_CREL)
    return file.machine == "x86_64" and not any(section.type in other_tables for section in file.sections)


def _function_spans(file: elf.ElfFile, section: ElfSection) -> list[range]:
    """Divide a section among its functions. Return nothing if it also has other code, as it does after stripping."""
    ends: dict[int, int] = {}
    for symbol in file.symbol_table():
        if symbol.section == section.number and symbol.type == elf_symbols.STT_FUNC and symbol.size:
            ends[symbol.value] = max(ends.get(symbol.value, 0), symbol.value + symbol.size)

    starts = sorted(ends)
    spans = list(map(range, starts, [*starts[1:], section.size]))
    content = file.content(section)
    for span in spans:
        if ends[span.start] > span.stop or not _PADDING.fullmatch(content[ends[span.start] : span.stop]):
            return []
    return spans if starts and starts[0] == 0 else []


def _parts_of(
    file: elf.ElfFile, handles: list[elf_symbols.ElfSymbol], is_ignored: Callable[[str], object]
) -> list[_Part]:
    """Return the functions and the handles that share a section, in the order of their sections and offsets."""
    ignored = {(symbol.section, symbol.value) for symbol in file.symbol_table() if is_ignored(symbol.name)}
    parts = []
    for section in file.sections:
        if section.flags & elf_sections.SHF_GROUP:
            continue
        if section.name in _CODE_SECTIONS and _is_code(section):
            for span in _function_spans(file, section):
                parts.append(_Part(section, span, is_ignored=(section.number, span.start) in ignored))
        elif section.name in _HANDLE_SECTIONS:
            for start in sorted({handle.value for handle in handles if handle.section == section.number}):
                parts.append(_Part(section, range(start, start + _HANDLE_SIZE)))
    return parts


class _Splitter:
    """Moves the parts of one object, with their symbols and relocations, into new sections."""

    def __init__(self, file: elf.ElfFile, parts: list[_Part]) -> None:
        self._file = file
        self._symbols = file.symbol_table()
        self._parts = parts
        self._starts = [(part.section.number, part.span.start) for part in parts]
        self._symbol_table = next(section for section in file.sections if section.type == elf_sections.SHT_SYMTAB)

    def split(self) -> bytes:
        """Return the new object."""
        contents = {self._symbol_table: self._moved_symbols()}
        for section in self._file.sections:
            # A description of a frame stays with the old section, and is collected with that.
            if section.flags & elf_sections.SHF_ALLOC and section.name != ".eh_frame":
                for table in self._file.relocation_tables(section):
                    contents[table] = self._move_relocations(table, section)

        old_headers = Headers(self._file).sections
        added: list[tuple[SectionHeader, bytes]] = []
        for part in self._parts:
            content = self._content_of(part)
            number = len(old_headers) + len(added)
            header = old_headers[part.section.number]
            table_header = replace(header, type=SHT_RELA, flags=_SHF_INFO_LINK, alignment=8, entry_size=RELA.size)
            table_header = replace(table_header, link=self._symbol_table.number, info=number)
            added += [(replace(header), content), (table_header, write_table(SHT_RELA, part.relocations))]
        return with_sections_added(self._file, contents, added)

    def _position_of(self, section: int, offset: int) -> int | None:
        """Return the position, in the list of parts, of the part that holds this place. Return None if none does."""
        position = bisect(self._starts, (section, offset)) - 1
        part = self._parts[position]
        return position if position >= 0 and part.section.number == section and offset in part.span else None

    def _moved_symbols(self) -> bytes:
        """Return the symbol table, with each symbol of a part in that part's new section."""
        rows = []
        stored = elf_symbols.SYMBOL.iter_unpack(self._file.content(self._symbol_table))
        for (name, info, other, section, value, size), symbol in zip(stored, self._symbols, strict=True):
            position = (
                None if symbol.type == elf_symbols.STT_SECTION else self._position_of(symbol.section, symbol.value)
            )
            if position is not None:
                section = len(self._file.sections) + 2 * position
                value -= self._parts[position].span.start
            rows.append(elf_symbols.SYMBOL.pack(name, info, other, section, value, size))
        return b"".join(rows)

    def _move_relocations(self, table: ElfSection, section: ElfSection) -> bytes:
        """Give each part its relocations from one table, and return the table with the others."""
        staying = []
        for offset, relocation_type, index, addend in self._retargeted(table, section):
            owner = self._position_of(section.number, offset)
            if owner is None:
                staying.append((offset, relocation_type, index, addend))
            else:
                part = self._parts[owner]
                part.relocations.append((offset - part.span.start, relocation_type, index, addend))
        return write_table(SHT_RELA, staying)

    def _retargeted(self, table: ElfSection, section: ElfSection) -> Iterator[Relocation]:
        """Yield a table's relocations, with a part's symbol wherever a section's symbol leads into that part.

        The entries of a jump table or a lookup table count from the table's start, which we do not know. It may be at
        any of the adjacent entries before. So such an entry gets a relocation for each part that it may lead to.
        """
        run_starts: dict[int, int] = {}  # for each relative entry, the offset of the first of the adjacent ones
        for offset, relocation_type, index, addend in sorted(self._file.relocations_in(table)):
            lowest = highest = addend
            if _is_code(section) and relocation_type in X86_RELATIVE_TYPES:
                lowest = highest = addend + 4
            elif relocation_type in _ENTRY_SIZES:
                run_starts[offset] = run_starts.get(offset - _ENTRY_SIZES[relocation_type], offset)
                lowest -= offset - run_starts[offset]

            is_section = index < len(self._symbols) and self._symbols[index].type == elf_symbols.STT_SECTION
            targets = self._parts_between(self._symbols[index].section, lowest, highest) if is_section else []
            for part in targets:
                yield offset, relocation_type, part.symbol, 0
            if not targets:
                yield offset, relocation_type, index, addend

    def _parts_between(self, section: int, lowest: int, highest: int) -> list[_Part]:
        """Return the parts that hold any offset of a section from `lowest` to `highest`."""
        first = max(bisect(self._starts, (section, lowest)) - 1, 0)
        candidates = self._parts[first : bisect(self._starts, (section, highest))]
        return [part for part in candidates if part.section.number == section and part.span.stop > lowest]

    def _content_of(self, part: _Part) -> bytes:
        """Return a part's bytes, and add to its end a relocation for each reference that had none."""
        content = bytes(self._file.content(part.section)[part.span.start : part.span.stop])
        if not _is_code(part.section):
            symbols = [part.symbol + 1]  # code that has a handle's address may really want the data next to it
        else:
            symbols = [] if part.is_ignored else sorted(set(self._functions_used_by(part, content)))

        for number, symbol in enumerate(symbols):
            part.relocations.append((len(content) + 4 * number, _PC32, symbol, 0))
        return content + bytes(4 * len(symbols))

    def _functions_used_by(self, part: _Part, code: bytes) -> Iterator[int]:
        """Yield the symbols of the other functions that a function's code may refer to without a relocation."""
        relocated = {offset for offset, _, _, _ in part.relocations}
        for reference in (*_LONG_REFERENCE.finditer(code), *_SHORT_JUMP.finditer(code)):
            target = part.span.start + reference.end(1) + int.from_bytes(reference[1], "little", signed=True)
            if target in part.span or reference.start(1) in relocated:
                continue
            position = self._position_of(part.section.number, target)
            if position is not None and self._parts[position].span.start == target:
                yield self._parts[position].symbol
