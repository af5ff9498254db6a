"""This module changes the symbols and sections of an ELF object, without renumbering any.

Local symbols must come first in a symbol table, so exporting one adds a global copy at the table's end. A changed
table is appended to the file, and its section header is pointed there. `elf.py` has the layouts.
"""

from __future__ import annotations

from struct import Struct

from pylinkwrap.errors import FormatError
from pylinkwrap.formats import elf, elf_relocations, elf_sections, elf_symbols
from pylinkwrap.formats.binary import cut, encode
from pylinkwrap.record import Record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from pylinkwrap.formats.elf_relocations import Relocation

_WORD = Struct("<I")
_OFFSET = Struct("<Q")
_VALUE_AND_SIZE = Struct("<QQ")
_SEGMENT_SIZE = 56
_MAX_ALIGNMENT = 1024  # no section of a cubin is aligned further

# The offsets of single fields in a symbol, a section header and a program header.
_ST_INFO = 4
_ST_VALUE = 8
_SH_SIZE = 32
_P_OFFSET = 8

_SHN_LORESERVE = 0xFF00
_SHN_ABS = 0xFFF1
_STV_HIDDEN = 2
ABSOLUTE = -1  # the value of `Marker.section` for an absolute symbol


class Marker(Record):
    """A symbol to add to an object."""

    name: str
    section: int
    offset: int


def _symbol_section(file: elf.ElfFile) -> elf_sections.ElfSection:
    """Return the object's symbol table. Raise FormatError unless there is exactly one."""
    tables = [section for section in file.sections if section.type == elf_sections.SHT_SYMTAB]
    if len(tables) != 1 or len(file.content(tables[0])) != len(file.symbol_table()) * elf_symbols.SYMBOL.size:
        raise FormatError("it is not an object with one symbol table")
    return tables[0]


def _file_header(file: elf.ElfFile) -> elf_sections.ElfHeader:
    return elf_sections.ElfHeader._make(elf_sections.HEADER.unpack_from(file.view))


def _header_offset(file: elf.ElfFile, section: elf_sections.ElfSection) -> int:
    """Return the file offset of a section's header."""
    return file.table_offset + section.number * elf_sections.SECTION.size


def with_exported(file: elf.ElfFile, names: set[str]) -> bytes:
    """Return the object with these local or hidden definitions made visible to other modules."""
    table = _symbol_section(file)
    symbols = file.symbol_table()
    stored = elf_symbols.SYMBOL.iter_unpack(file.content(table))
    rows = []
    global_copies = []
    for (name, info, other, *location), symbol in zip(stored, symbols, strict=True):
        if symbol.name in names and symbol.is_private:
            other &= ~elf_symbols.VISIBILITY
            if symbol.binding == elf_symbols.STB_LOCAL:
                global_copies.append(
                    elf_symbols.SYMBOL.pack(name, elf_symbols.STB_GLOBAL << 4 | symbol.type, other, *location)
                )
        rows.append(elf_symbols.SYMBOL.pack(name, info, other, *location))
    return with_contents(file, {table: b"".join(rows + global_copies)})


def with_markers(file: elf.ElfFile, markers: list[Marker]) -> bytes:
    """Return the object with these symbols added. They are weak and hidden, so they change nothing in a link."""
    table = _symbol_section(file)
    string_table = file.section_at(table.link)
    rows = bytearray(file.content(table))
    strings = bytearray(file.content(string_table))
    extended_indices = bytearray()  # the new rows of SHT_SYMTAB_SHNDX
    for name, section, offset in markers:
        is_extended = section >= _SHN_LORESERVE
        if is_extended:
            stored_section = elf_sections.SHN_XINDEX
        elif section == ABSOLUTE:
            stored_section = _SHN_ABS
        else:
            stored_section = section
        rows += elf_symbols.SYMBOL.pack(len(strings), elf_symbols.STB_WEAK << 4, _STV_HIDDEN, stored_section, offset, 0)
        strings += encode(name) + b"\0"
        extended_indices += _WORD.pack(section if is_extended else 0)

    contents = {table: bytes(rows), string_table: bytes(strings)}
    for section_table in file.sections:
        if section_table.type == elf_sections.SHT_SYMTAB_SHNDX:
            contents[section_table] = bytes(file.content(section_table)) + extended_indices
    return with_contents(file, contents)


def with_references(file: elf.ElfFile, renamed: dict[str, str], preempted: set[str]) -> bytes:
    """Return the object with its undefined symbols `renamed`, and the definitions in `preempted` made undefined."""
    table = _symbol_section(file)
    symbols = file.symbol_table()
    string_table = file.section_at(table.link)
    stored = elf_symbols.SYMBOL.iter_unpack(file.content(table))
    rows = []
    strings = bytearray(file.content(string_table))
    for (name, info, other, *location), symbol in zip(stored, symbols, strict=True):
        if symbol.binding != elf_symbols.STB_LOCAL and symbol.name in preempted:
            info = elf_symbols.STB_GLOBAL << 4
            location = [0, 0, 0]  # the section, the value and the size
        elif not symbol.section and symbol.name in renamed:
            name = len(strings)
            strings += encode(renamed[symbol.name]) + b"\0"
        rows.append(elf_symbols.SYMBOL.pack(name, info, other, *location))
    return with_contents(file, {table: b"".join(rows), string_table: bytes(strings)})


def with_weak(file: elf.ElfFile, names: set[str]) -> bytes:
    """Return the object with these global symbols made weak. Nothing moves, so this suits a cubin too."""
    table = _symbol_section(file)
    changed = bytearray(file.view)
    for index, symbol in enumerate(file.symbol_table()):
        if symbol.name in names and symbol.binding == elf_symbols.STB_GLOBAL:
            symbol_offset = table.offset + index * elf_symbols.SYMBOL.size
            changed[symbol_offset + _ST_INFO] = elf_symbols.STB_WEAK << 4 | symbol.type
    return bytes(changed)


def with_names(
    file: elf.ElfFile, renamed: Callable[[str], str], contents: dict[elf_sections.ElfSection, bytes]
) -> bytes:
    """Return the object with every symbol and section `renamed`, and with other `contents` for some sections."""
    table = _symbol_section(file)
    section_names = file.section_at(_file_header(file).shstrndx)
    symbol_names = file.section_at(table.link)  # this may be the same section
    strings = {section: bytearray(file.content(section)) for section in (symbol_names, section_names)}

    def offset_of_new_name(name: str, old_offset: int, string_table: elf_sections.ElfSection) -> int:
        new_name = renamed(name)
        if new_name == name:
            return old_offset
        new_offset = len(strings[string_table])
        strings[string_table] += encode(new_name) + b"\0"
        return new_offset

    rows = []
    stored = elf_symbols.SYMBOL.iter_unpack(file.content(table))
    for (old_offset, *other_fields), symbol in zip(stored, file.symbol_table(), strict=True):
        new_offset = offset_of_new_name(symbol.name, old_offset, symbol_names)
        rows.append(elf_symbols.SYMBOL.pack(new_offset, *other_fields))

    edited = bytearray(file.view)
    for section in file.sections:
        header_offset = _header_offset(file, section)
        (old_offset,) = _WORD.unpack_from(edited, header_offset)
        _WORD.pack_into(edited, header_offset, offset_of_new_name(section.name, old_offset, section_names))

    new_contents = {**contents, table: b"".join(rows)}
    for string_table, content in strings.items():
        new_contents[string_table] = bytes(content)
    return with_contents(elf.ElfFile(memoryview(edited)), new_contents)


def with_local_groups_kept(file: elf.ElfFile) -> bytes | None:
    """Return the object with its local COMDAT groups made plain groups, or None if it has no such group.

    A linker keeps one COMDAT group of each name, even if its symbols are local. A group with several sections of
    content is made plain too.
    """
    changed = None
    for group, binding in file.groups():
        members = _group_members(file, group)
        contents = [member for member in members if member.type not in elf_relocations.TABLE_TYPES]
        if binding == elf_symbols.STB_LOCAL or len(contents) > 1:
            changed = changed or bytearray(file.view)
            changed[group.offset : group.offset + _WORD.size] = bytes(_WORD.size)  # clears GRP_COMDAT
    return bytes(changed) if changed else None


def _group_members(file: elf.ElfFile, group: elf_sections.ElfSection) -> list[elf_sections.ElfSection]:
    """Return the sections of a group. Its content is one word of flags, and then their numbers."""
    end = group.size - group.size % _WORD.size
    numbers = file.content(group)[_WORD.size : end]
    return [file.section_at(number) for (number,) in _WORD.iter_unpack(numbers)]


def with_sections_emptied(file: elf.ElfFile, is_unwanted: Callable[[str], bool]) -> bytes:
    """Return the file without the content of the unwanted sections.

    They keep their numbers, and `debug` in their names becomes `empty`. All that follows them moves by a multiple of
    `_MAX_ALIGNMENT`, so that it stays aligned.
    """
    emptied = [section for section in file.sections if is_unwanted(section.name)]
    header = _file_header(file)
    segment_table_size = header.phnum * _SEGMENT_SIZE

    # These calls only check the bounds.
    cut(file.view, header.phoff, segment_table_size, "the segments")
    for section in emptied:
        cut(file.view, section.offset, section.size, f"section {section.name}")

    removals = _removable_ranges(file, emptied)

    def moved(offset: int) -> int:
        removed_before = sum(min(size, offset - start) for start, size in removals if start < offset)
        return offset - removed_before

    result = bytearray(file.view)
    section_names = file.section_at(header.shstrndx)
    for section in file.sections:
        at = _header_offset(file, section)
        name, section_type, flags, address, offset, size, *rest = elf_sections.SECTION.unpack_from(file.view, at)
        if section in emptied:
            result[offset : offset + size] = bytes(size)
            size = 0
            new_name = encode(section.name).replace(b"debug", b"empty")
            name_offset = section_names.offset + name
            result[name_offset : name_offset + len(new_name)] = new_name
        elf_sections.SECTION.pack_into(result, at, name, section_type, flags, address, moved(offset), size, *rest)

    for segment in range(header.phoff, header.phoff + segment_table_size, _SEGMENT_SIZE):
        (offset,) = _OFFSET.unpack_from(result, segment + _P_OFFSET)
        _OFFSET.pack_into(result, segment + _P_OFFSET, moved(offset))

    header = header._replace(phoff=moved(header.phoff), shoff=moved(header.shoff))
    elf_sections.HEADER.pack_into(result, 0, *header)

    for start, size in reversed(removals):
        del result[start : start + size]
    return bytes(result)


def _removable_ranges(file: elf.ElfFile, emptied: list[elf_sections.ElfSection]) -> list[tuple[int, int]]:
    """Return the offset and the size of each run of emptied sections. Sizes are rounded down to `_MAX_ALIGNMENT`."""
    kept_offsets = [section.offset for section in file.sections if section.size and section not in emptied]
    runs: list[tuple[int, int]] = []  # the start and the end of each
    for section in sorted(emptied, key=lambda section: section.offset):
        start = section.offset
        if runs:
            previous_start, previous_end = runs[-1]
            if not any(previous_end <= offset < section.offset for offset in kept_offsets):
                runs.pop()  # nothing is kept in between, so this section extends the previous run
                start = previous_start
        runs.append((start, section.offset + section.size))
    return [(start, (end - start) // _MAX_ALIGNMENT * _MAX_ALIGNMENT) for start, end in runs]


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


def with_contents(file: elf.ElfFile, contents: dict[elf_sections.ElfSection, bytes]) -> bytes:
    """Return the file with each new content appended, and with its section's header pointing there."""
    result = bytearray(file.view)
    for section, content in contents.items():
        result += bytes(-len(result) % 8)
        header = _header_offset(file, section)
        name, section_type, flags, address, _, _, *rest = elf_sections.SECTION.unpack_from(result, header)
        elf_sections.SECTION.pack_into(
            result, header, name, section_type, flags, address, len(result), len(content), *rest
        )
        result += content
    return bytes(result)
