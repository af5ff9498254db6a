"""This module changes the symbols and sections of an ELF object, without renumbering any.

Locals must come first in a symbol table, so one that is exported gets a global copy at the table's end. A changed
table is appended to the file, and its section header is pointed there. `elf.py` has the layouts.
"""

from __future__ import annotations

from struct import Struct

from pylinkwrap.errors import FormatError
from pylinkwrap.formats import elf, elf_relocations, elf_sections
from pylinkwrap.formats.binary import cut, encode
from pylinkwrap.record import Record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from pylinkwrap.formats.elf_relocations import Relocation

_WORD = Struct("<I")
_OFFSET = Struct("<Q")
_SPAN = Struct("<QQ")
_SEGMENT_SIZE = 56
_STEP = 1024  # no section of a cubin is aligned further
_FIRST_RESERVED_SECTION, _SHN_ABS, _STV_HIDDEN = 0xFF00, 0xFFF1, 2
ABSOLUTE = -1  # the value of `Marker.section` for an absolute symbol


class Marker(Record):
    """A symbol to add to an object."""

    name: str
    section: int
    offset: int


def _symbol_section(file: elf.ElfFile) -> elf_sections.ElfSection:
    """Return the object's symbol table. Raise FormatError unless there is exactly one."""
    tables = [section for section in file.sections if section.type == elf.SHT_SYMTAB]
    if len(tables) != 1 or len(file.content(tables[0])) != len(file.symbol_table()) * elf.SYMBOL.size:
        raise FormatError("it is not an object with one symbol table")
    return tables[0]


def with_exported(file: elf.ElfFile, names: set[str]) -> bytes:
    """Return the object with these local or hidden definitions made visible to other modules."""
    table = _symbol_section(file)
    symbols = file.symbol_table()
    stored = elf.SYMBOL.iter_unpack(file.content(table))
    rows = []
    global_copies = []
    for (name, info, other, *place), symbol in zip(stored, symbols, strict=True):
        if symbol.name in names and symbol.is_private:
            other &= ~elf.VISIBILITY
            if symbol.binding == elf.STB_LOCAL:
                global_copies.append(elf.SYMBOL.pack(name, elf.STB_GLOBAL << 4 | symbol.type, other, *place))
        rows.append(elf.SYMBOL.pack(name, info, other, *place))
    return _with_contents(file, {table: b"".join(rows + global_copies)})


def with_markers(file: elf.ElfFile, markers: list[Marker]) -> bytes:
    """Return the object with these symbols added. They are weak and hidden, so they change nothing in a link."""
    table = _symbol_section(file)
    string_table = file.section_at(table.link)
    rows = bytearray(file.content(table))
    strings = bytearray(file.content(string_table))
    far_sections = bytearray()
    for name, section, offset in markers:
        is_far = section >= _FIRST_RESERVED_SECTION
        if is_far:
            stored_section = elf_sections.SHN_XINDEX
        elif section == ABSOLUTE:
            stored_section = _SHN_ABS
        else:
            stored_section = section
        rows += elf.SYMBOL.pack(len(strings), elf.STB_WEAK << 4, _STV_HIDDEN, stored_section, offset, 0)
        strings += encode(name) + b"\0"
        far_sections += _WORD.pack(section if is_far else 0)

    contents = {table: bytes(rows), string_table: bytes(strings)}
    for section_table in file.sections:
        if section_table.type == elf.SHT_SYMTAB_SHNDX:
            contents[section_table] = bytes(file.content(section_table)) + far_sections
    return _with_contents(file, contents)


def with_references(file: elf.ElfFile, renamed: dict[str, str], given_up: set[str]) -> bytes:
    """Return the object with its undefined symbols `renamed`, and the definitions in `given_up` made undefined."""
    table = _symbol_section(file)
    symbols = file.symbol_table()
    string_table = file.section_at(table.link)
    stored = elf.SYMBOL.iter_unpack(file.content(table))
    rows = []
    strings = bytearray(file.content(string_table))
    for (name, info, other, *place), symbol in zip(stored, symbols, strict=True):
        if symbol.binding != elf.STB_LOCAL and symbol.name in given_up:
            info = elf.STB_GLOBAL << 4
            place = [0, 0, 0]  # the section, the value and the size
        elif not symbol.section and symbol.name in renamed:
            name = len(strings)
            strings += encode(renamed[symbol.name]) + b"\0"
        rows.append(elf.SYMBOL.pack(name, info, other, *place))
    return _with_contents(file, {table: b"".join(rows), string_table: bytes(strings)})


def with_weak(file: elf.ElfFile, names: set[str]) -> bytes:
    """Return the object with these global symbols made weak. Nothing moves, so this suits a cubin too."""
    table = _symbol_section(file)
    changed = bytearray(file.view)
    for index, symbol in enumerate(file.symbol_table()):
        if symbol.name in names and symbol.binding == elf.STB_GLOBAL:
            changed[table.offset + index * elf.SYMBOL.size + _WORD.size] = elf.STB_WEAK << 4 | symbol.type
    return bytes(changed)


def with_names(
    file: elf.ElfFile, renamed: Callable[[str], str], contents: dict[elf_sections.ElfSection, bytes]
) -> bytes:
    """Return the object with every symbol and section `renamed`, and with other `contents` for some sections."""
    table = _symbol_section(file)
    names_of_sections = file.section_at(elf_sections.HEADER.unpack_from(file.view)[-1])
    strings = {
        section: bytearray(file.content(section)) for section in (file.section_at(table.link), names_of_sections)
    }

    def offset_for(name: str, old: int, home: elf_sections.ElfSection) -> int:
        if (new := renamed(name)) == name:
            return old
        strings[home] += encode(new) + b"\0"
        return len(strings[home]) - len(encode(new)) - 1

    stored = zip(elf.SYMBOL.iter_unpack(file.content(table)), file.symbol_table(), strict=True)
    home = file.section_at(table.link)
    rows = b"".join(elf.SYMBOL.pack(offset_for(symbol.name, name, home), *rest) for (name, *rest), symbol in stored)
    headers = bytearray(file.view)
    for section in file.sections:
        at = file.table_offset + section.number * elf_sections.SECTION.size
        _WORD.pack_into(headers, at, offset_for(section.name, _WORD.unpack_from(headers, at)[0], names_of_sections))
    changed = {**contents, table: rows, **{section: bytes(text) for section, text in strings.items()}}
    return _with_contents(elf.ElfFile(memoryview(headers)), changed)


def with_local_groups_kept(file: elf.ElfFile) -> bytes | None:
    """Return the object with its local COMDAT groups made plain groups, or None if it has no such group.

    A linker keeps one COMDAT group of each name, even if its symbols are local. A group with several sections of
    content is made plain too. A group is u32 flags and then its sections' numbers.
    """
    changed = None
    for group, binding in file.groups():
        members = [
            file.section_at(number) for (number,) in _WORD.iter_unpack(file.content(group)[4 : group.size // 4 * 4])
        ]
        contents = [member for member in members if member.type not in elf_relocations.TABLE_TYPES]
        if binding == elf.STB_LOCAL or len(contents) > 1:
            changed = changed or bytearray(file.view)
            changed[group.offset : group.offset + 4] = bytes(4)
    return bytes(changed) if changed else None


def with_sections_emptied(file: elf.ElfFile, is_unwanted: Callable[[str], bool]) -> bytes:
    """Return the file without the content of the unwanted sections.

    They keep their numbers, and `debug` in their names becomes `empty`. All that follows moves by whole `_STEP`s, so
    that it stays aligned.
    """
    emptied = [section for section in file.sections if is_unwanted(section.name)]
    header = list(elf_sections.HEADER.unpack_from(file.view))
    cut(file.view, header[5], header[10] * _SEGMENT_SIZE, "the segments")
    for section in emptied:
        cut(file.view, section.offset, section.size, f"section {section.name}")

    gaps: list[list[int]] = []  # the start and the end of each run of emptied sections
    staying = [section.offset for section in file.sections if section.size and section not in emptied]
    for section in sorted(emptied, key=lambda section: section.offset):
        if gaps and not any(gaps[-1][1] <= offset < section.offset for offset in staying):
            gaps[-1][1] = section.offset + section.size
        else:
            gaps.append([section.offset, section.offset + section.size])
    cuts = [(start, (end - start) // _STEP * _STEP) for start, end in gaps]

    def moved(offset: int) -> int:
        return offset - sum(min(size, offset - start) for start, size in cuts if start < offset)

    result = bytearray(file.view)
    names = file.section_at(header[-1]).offset
    for section in file.sections:
        at = file.table_offset + section.number * elf_sections.SECTION.size
        name, section_type, flags, address, offset, size, *rest = elf_sections.SECTION.unpack_from(file.view, at)
        if section in emptied:
            result[offset : offset + size] = bytes(size)
            size = 0
            spelled = encode(section.name).replace(b"debug", b"empty")
            result[names + name : names + name + len(spelled)] = spelled
        elf_sections.SECTION.pack_into(result, at, name, section_type, flags, address, moved(offset), size, *rest)
    for at in range(header[5] + 8, header[5] + header[10] * _SEGMENT_SIZE, _SEGMENT_SIZE):  # each segment's offset
        _OFFSET.pack_into(result, at, moved(_OFFSET.unpack_from(result, at)[0]))
    header[5:7] = map(moved, header[5:7])
    elf_sections.HEADER.pack_into(result, 0, *header)
    for start, size in reversed(cuts):
        del result[start : start + size]
    return bytes(result)


def change_relocations(
    content: memoryview, file: elf.ElfFile, table: elf_sections.ElfSection, change: Callable[[Relocation], Relocation]
) -> None:
    """Pass each relocation of a table through `change`, and write the result into `content`, a copy of the file."""
    relocations = list(file.relocations_in(table))
    changed = [change(relocation) for relocation in relocations]
    if changed == relocations:
        return

    encoded = elf_relocations.write_table(table.type, changed)
    if len(encoded) > table.size:
        raise FormatError(f"the changed relocations do not fit into section {table.name}")
    content[table.offset : table.offset + table.size] = encoded.ljust(table.size, b"\0")


def clear_relocations(
    content: memoryview, file: elf.ElfFile, spans: list[tuple[elf_sections.ElfSection, range]]
) -> None:
    """Make the relocations within these parts of sections refer to nothing, in `content`, a copy of the file."""
    offsets_by_section: dict[elf_sections.ElfSection, set[int]] = {}
    for section, span in spans:
        offsets_by_section.setdefault(section, set()).update(span)

    for section, offsets in offsets_by_section.items():
        _clear_relocations_at(content, file, section, offsets)


def _clear_relocations_at(
    content: memoryview, file: elf.ElfFile, section: elf_sections.ElfSection, offsets: set[int]
) -> None:
    def change(relocation: Relocation) -> Relocation:
        return elf_relocations.cleared(relocation) if relocation[0] in offsets else relocation

    for table in file.relocation_tables(section):
        change_relocations(content, file, table, change)


def shrink_section(
    content: memoryview, file: elf.ElfFile, section: elf_sections.ElfSection, new: bytes, moves: dict[int, int]
) -> None:
    """Give a section a shorter content, in `content`, a copy of the file. `moves` maps old offsets to new ones."""
    content[section.offset : section.offset + section.size] = new.ljust(section.size, b"\0")
    _OFFSET.pack_into(content, file.table_offset + section.number * elf_sections.SECTION.size + 32, len(new))
    table = _symbol_section(file)
    symbols = file.symbol_table()
    ends = dict(zip(moves.values(), [*list(moves.values())[1:], len(new)], strict=True))
    for index, symbol in enumerate(symbols):
        if symbol.section == section.number and symbol.type != elf.STT_SECTION:
            value = moves.get(symbol.value, min(symbol.value, len(new)))
            size = min(symbol.size, ends.get(value, value) - value)
            _SPAN.pack_into(content, table.offset + index * elf.SYMBOL.size + 8, value, size)
    if len(moves) > 1:
        _move_addends(content, file, section, moves)


def _move_addends(
    content: memoryview, file: elf.ElfFile, section: elf_sections.ElfSection, moves: dict[int, int]
) -> None:
    """Update the relocations that name a place in the section as the section's symbol plus an addend."""
    section_symbols = set()
    for index, symbol in enumerate(file.symbol_table()):
        if symbol.section == section.number and symbol.type == elf.STT_SECTION:
            section_symbols.add(index)

    def moved(relocation: Relocation) -> Relocation:
        offset, relocation_type, symbol, addend = relocation
        if symbol in section_symbols:
            addend = moves.get(addend, addend)
        return offset, relocation_type, symbol, addend

    for table in file.sections:
        if table.type in elf_relocations.TABLE_TYPES:
            change_relocations(content, file, table, moved)


def _with_contents(file: elf.ElfFile, contents: dict[elf_sections.ElfSection, bytes]) -> bytes:
    """Return the file with each new content appended, and with its section's header pointing there."""
    result = bytearray(file.view)
    for section, content in contents.items():
        result += bytes(-len(result) % 8)
        header = file.table_offset + section.number * elf_sections.SECTION.size
        name, section_type, flags, address, _, _, *rest = elf_sections.SECTION.unpack_from(result, header)
        elf_sections.SECTION.pack_into(
            result, header, name, section_type, flags, address, len(result), len(content), *rest
        )
        result += content
    return bytes(result)
