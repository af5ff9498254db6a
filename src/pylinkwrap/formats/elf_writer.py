"""This module writes a data object as ELF: header, sections, relocations, symbols, strings, section table.

`elf.py` has the layouts. The only code in such an object comes from `trampolines.py`. So the object asks for no
executable stack, and declares support for every control-flow protection, which linkers enable only if all objects do.
"""

from __future__ import annotations

from struct import Struct

from pylinkwrap.formats import elf_sections, elf_symbols
from pylinkwrap.formats.binary import ByteRange, encode, padding, total_size
from pylinkwrap.formats.data_object import EXPORTED, LOCAL, DataSection, Label, external_symbols
from pylinkwrap.formats.elf_relocations import RELA, SHT_RELA
from pylinkwrap.formats.elf_sections import HEADER, SECTION, ElfHeader
from pylinkwrap.record import Record


class _Machine(Record):
    """The numbers that differ between architectures."""

    number: int  # e_machine
    pointer_relocation: int
    jump_relocation: int
    feature_property: int  # the type of the GNU property that lists control-flow protections
    features: int


MACHINES = {
    "x86_64": _Machine(
        number=62,
        pointer_relocation=1,  # R_X86_64_64
        jump_relocation=4,  # R_X86_64_PLT32
        feature_property=0xC0000002,  # GNU_PROPERTY_X86_FEATURE_1_AND
        features=3,  # IBT and SHSTK
    ),
    "aarch64": _Machine(
        number=183,
        pointer_relocation=257,  # R_AARCH64_ABS64
        jump_relocation=282,  # R_AARCH64_JUMP26
        feature_property=0xC0000000,  # GNU_PROPERTY_AARCH64_FEATURE_1_AND
        features=7,  # BTI, PAC and GCS
    ),
}
_IDENT = b"\x7fELF\2\1\1"  # 64-bit, little-endian, version 1
_EV_CURRENT = 1
_SHT_LLVM_OFFLOADING = 0x6FFF4C0B
_SHF_INFO_LINK = 0x40
_SHN_UNDEF = 0
_SHN_ABS = 0xFFF1
_STT_FILE = 4
_STV_DEFAULT = 0
_STV_HIDDEN = 2
_NT_GNU_PROPERTY_TYPE_0 = 5
_NOTE_HEADER = Struct("<III4s")  # the size of the owner, the size of the content, the type, the owner
_PROPERTY = Struct("<III4x")  # the type, the size of the value, the value


class _StringTable:
    """The names of both the symbols and the sections."""

    def __init__(self) -> None:
        self.content = bytearray(b"\0")

    def add(self, text: str) -> int:
        """Append a string, and return its offset."""
        offset = len(self.content)
        self.content += encode(text) + b"\0"
        return offset


class _SymbolTable:
    """The symbols that the sections define or refer to. The local ones come first, as ELF requires."""

    def __init__(self, sections: list[DataSection], strings: _StringTable) -> None:
        self._strings = strings
        self.index_of: dict[str, int] = {}
        null_symbol = bytes(elf_symbols.SYMBOL.size)
        file_symbol = elf_symbols.SYMBOL.pack(strings.add("pylinkwrap"), _STT_FILE, _STV_DEFAULT, _SHN_ABS, 0, 0)
        self.rows = [null_symbol, file_symbol]

        global_labels = []
        for section_number, section in enumerate(sections, 1):
            for label in section.labels:
                if label.scope == LOCAL:
                    self._add_definition(label, section_number)
                else:
                    global_labels.append((label, section_number))
        self.local_count = len(self.rows)
        for label, section_number in global_labels:
            self._add_definition(label, section_number)

        for name in external_symbols(sections):
            self.index_of[name] = len(self.rows)
            is_weak = any(name in section.weak for section in sections)
            # A section's bounds are hidden, or a shared library would register the program's entries as its own.
            is_section_bound = name.startswith(("__start_", "__stop_"))
            self._add_reference(name, is_weak=is_weak, is_hidden=is_section_bound)

        # A hidden reference hides the definition, since the strictest visibility wins.
        for section in sections:
            for name in section.hidden:
                self._add_reference(name, is_weak=True, is_hidden=True)

    def _add_definition(self, label: Label, section_number: int) -> None:
        binding = elf_symbols.STB_LOCAL if label.scope == LOCAL else elf_symbols.STB_GLOBAL
        symbol_type = elf_symbols.STT_FUNC if label.is_function else elf_symbols.STT_OBJECT
        info = binding << 4 | symbol_type
        visibility = _STV_DEFAULT if label.scope in (LOCAL, EXPORTED) else _STV_HIDDEN
        size = 1 if label.scope == EXPORTED else 0

        self.index_of[label.name] = len(self.rows)
        name_offset = self._strings.add(label.name)
        self.rows.append(elf_symbols.SYMBOL.pack(name_offset, info, visibility, section_number, label.offset, size))

    def _add_reference(self, name: str, *, is_weak: bool, is_hidden: bool) -> None:
        binding = elf_symbols.STB_WEAK if is_weak else elf_symbols.STB_GLOBAL
        visibility = _STV_HIDDEN if is_hidden else _STV_DEFAULT
        self.rows.append(elf_symbols.SYMBOL.pack(self._strings.add(name), binding << 4, visibility, _SHN_UNDEF, 0, 0))


class _Layout:
    """Places sections one after another behind the ELF header, and collects their headers."""

    def __init__(self) -> None:
        self.parts: list[ByteRange] = []
        self.headers = [bytes(SECTION.size)]  # section 0 is null

    def pad_to(self, alignment: int) -> int:
        """Append zeros up to a multiple of `alignment`, and return the file offset that follows them."""
        self.parts.append(padding(HEADER.size + total_size(self.parts), alignment))
        return HEADER.size + total_size(self.parts)

    def add_section(
        self,
        name_offset: int,
        section_type: int,
        content: list[ByteRange],
        *,
        flags: int = 0,
        link: int = 0,
        info: int = 0,
        alignment: int = 8,
        entry_size: int = 0,
    ) -> None:
        """Append a section's content and its header."""
        offset = self.pad_to(max(alignment, 8))
        size = total_size(content)
        header = SECTION.pack(name_offset, section_type, flags, 0, offset, size, link, info, alignment, entry_size)
        self.headers.append(header)
        self.parts += content


def write_elf(machine_name: str, sections: list[DataSection]) -> list[ByteRange]:
    """Return the parts of an ELF object for this machine that holds the sections."""
    machine = MACHINES[machine_name]
    strings = _StringTable()
    symbols = _SymbolTable(sections, strings)
    layout = _Layout()

    for section in sections:
        layout.add_section(
            strings.add(section.name),
            _section_type(section),
            section.parts,
            flags=_section_flags(section),
            alignment=section.alignment,
        )

    relocated = [(number, section) for number, section in enumerate(sections, 1) if section.pointers]
    symbol_table_number = len(layout.headers)
    string_table_number = symbol_table_number + len(relocated) + 3  # it follows the relocations and two notes
    layout.add_section(
        strings.add(".symtab"),
        elf_sections.SHT_SYMTAB,
        [ByteRange.of_bytes(b"".join(symbols.rows))],
        link=string_table_number,
        info=symbols.local_count,
        entry_size=elf_symbols.SYMBOL.size,
    )
    for number, section in relocated:
        layout.add_section(
            strings.add(".rela" + section.name),
            SHT_RELA,
            [_relocation_table(section, symbols, machine)],
            flags=_SHF_INFO_LINK,
            link=symbol_table_number,
            info=number,
            entry_size=RELA.size,
        )

    layout.add_section(
        strings.add(".note.gnu.property"),
        elf_sections.SHT_NOTE,
        [_property_note(machine)],
        flags=elf_sections.SHF_ALLOC,
    )
    layout.add_section(strings.add(".note.GNU-stack"), elf_sections.SHT_PROGBITS, [], alignment=1)
    name_offset = strings.add(".strtab")  # the string table holds its own name, so add that before copying it
    layout.add_section(name_offset, elf_sections.SHT_STRTAB, [ByteRange.of_bytes(bytes(strings.content))], alignment=1)

    section_table_offset = layout.pad_to(8)
    header = ElfHeader(
        ident=_IDENT,
        type=elf_sections.ET_REL,
        machine=machine.number,
        version=_EV_CURRENT,
        entry=0,
        phoff=0,
        shoff=section_table_offset,
        flags=0,
        ehsize=HEADER.size,
        phentsize=0,
        phnum=0,
        shentsize=SECTION.size,
        shnum=len(layout.headers),
        shstrndx=string_table_number,
    )
    return [ByteRange.of_bytes(HEADER.pack(*header)), *layout.parts, ByteRange.of_bytes(b"".join(layout.headers))]


def _section_type(section: DataSection) -> int:
    if section.name.endswith(".relocatable"):
        return elf_sections.SHT_PROGBITS  # with LLVM's own type, LLVM's wrapper would take the images for device input
    if section.name.startswith(".llvm.offloading"):
        return _SHT_LLVM_OFFLOADING
    return elf_sections.SHT_PROGBITS


def _section_flags(section: DataSection) -> int:
    flags = elf_sections.SHF_ALLOC
    if section.writable:
        flags |= elf_sections.SHF_WRITE
    if section.name == ".text":
        flags |= elf_sections.SHF_EXECINSTR
    return flags


def _relocation_table(section: DataSection, symbols: _SymbolTable, machine: _Machine) -> ByteRange:
    """Return the RELA table for a section's pointers. In .text, a pointer is the target of a jump."""
    relocation_type = machine.jump_relocation if section.name == ".text" else machine.pointer_relocation
    rows = [
        RELA.pack(offset, relocation_type, symbols.index_of[name], addend) for offset, name, addend in section.pointers
    ]
    return ByteRange.of_bytes(b"".join(rows))


def _property_note(machine: _Machine) -> ByteRange:
    """Return the note that declares support for all of the machine's control-flow protections."""
    owner = b"GNU\0"
    content = _PROPERTY.pack(machine.feature_property, 4, machine.features)
    return ByteRange.of_bytes(_NOTE_HEADER.pack(len(owner), len(content), _NT_GNU_PROPERTY_TYPE_0, owner) + content)
