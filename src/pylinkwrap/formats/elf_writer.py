"""This module writes a data object as ELF: header, sections, relocations, symbols, strings, section table.

`elf.py` has the layouts. Its only code is `trampolines.py`'s, so it asks for no executable stack and agrees with
every control-flow protection, which linkers grant only if all objects do.
"""

from __future__ import annotations

from struct import pack

from pylinkwrap.formats import elf
from pylinkwrap.formats.binary import ByteRange, encode, padding, total_size
from pylinkwrap.formats.data_object import EXPORTED, LOCAL, DataSection, external_symbols
from pylinkwrap.formats.elf_relocations import RELA, SHT_RELA
from pylinkwrap.formats.elf_sections import HEADER, SECTION
from pylinkwrap.record import Record


class _Machine(Record):
    number: int
    pointer_relocation: int
    jump_relocation: int
    feature_property: int
    features: int


MACHINES = {"x86_64": _Machine(62, 1, 4, 0xC0000002, 3), "aarch64": _Machine(183, 257, 282, 0xC0000000, 7)}
_SHT_LLVM_OFFLOADING = 0x6FFF4C0B
_STT_FILE, _SHN_ABS, _STV_HIDDEN, _SHF_EXECINSTR, _SHF_INFO_LINK = 4, 0xFFF1, 2, 4, 0x40


def write_elf(machine_name: str, sections: list[DataSection]) -> list[ByteRange]:
    """Return the parts of an ELF object for this machine that holds the sections."""
    machine = MACHINES[machine_name]
    strings = bytearray(b"\0")

    def string(text: str) -> int:
        strings.extend(encode(text) + b"\0")
        return len(strings) - len(encode(text)) - 1

    symbols = [bytes(elf.SYMBOL.size), elf.SYMBOL.pack(string("pylinkwrap"), _STT_FILE, 0, _SHN_ABS, 0, 0)]
    numbers = {}
    labels = [(label, section_number) for section_number, section in enumerate(sections, 1) for label in section.labels]
    local_labels = [(label, section_number) for label, section_number in labels if label.scope == LOCAL]
    for label, section_number in local_labels + [
        (label, section_number) for label, section_number in labels if label.scope != LOCAL
    ]:
        numbers[label.name] = len(symbols)
        symbol_type = elf.STT_FUNC if label.is_function else elf.STT_OBJECT
        info = (elf.STB_LOCAL if label.scope == LOCAL else elf.STB_GLOBAL) << 4 | symbol_type
        other = 0 if label.scope in (LOCAL, EXPORTED) else _STV_HIDDEN
        symbols.append(
            elf.SYMBOL.pack(string(label.name), info, other, section_number, label.offset, label.scope == EXPORTED)
        )
    for name in external_symbols(sections):
        numbers[name] = len(symbols)
        # Hidden, or a shared library would register the program's entries instead of its own.
        other = _STV_HIDDEN if name.startswith(("__start_", "__stop_")) else 0
        binding = elf.STB_WEAK if any(name in section.weak for section in sections) else elf.STB_GLOBAL
        symbols.append(elf.SYMBOL.pack(string(name), binding << 4, other, 0, 0, 0))
    for section in sections:
        for name in section.hidden:  # a hidden reference hides the definition, since the strictest visibility wins
            symbols.append(elf.SYMBOL.pack(string(name), elf.STB_WEAK << 4, _STV_HIDDEN, 0, 0, 0))

    parts: list[ByteRange] = []
    headers = [bytes(SECTION.size)]

    def emit(name: int, section_type: int, content: list[ByteRange], *, flags: int = 0, link: int = 0, info: int = 0,
             alignment: int = 8, row: int = 0) -> None:  # fmt: skip
        parts.append(padding(HEADER.size + total_size(parts), max(alignment, 8)))
        offset = HEADER.size + total_size(parts)
        headers.append(
            SECTION.pack(name, section_type, flags, 0, offset, total_size(content), link, info, alignment, row)
        )
        parts.extend(content)

    for section in sections:
        section_type = _SHT_LLVM_OFFLOADING if section.name.startswith(".llvm.offloading") else elf.SHT_PROGBITS
        if section.name.endswith(".relocatable"):
            section_type = elf.SHT_PROGBITS  # by its type, LLVM's wrapper would take the images for device input
        flags = elf.SHF_ALLOC | (elf.SHF_WRITE if section.writable else 0)
        flags |= _SHF_EXECINSTR if section.name == ".text" else 0
        emit(string(section.name), section_type, section.parts, flags=flags, alignment=section.alignment)
    symbol_table = len(headers)
    local_count = 2 + len(local_labels)
    relocated = [(section_number, section) for section_number, section in enumerate(sections, 1) if section.pointers]
    string_table = symbol_table + len(relocated) + 3
    emit(string(".symtab"), elf.SHT_SYMTAB, [ByteRange.of_bytes(b"".join(symbols))], link=string_table,
         info=local_count, row=elf.SYMBOL.size)  # fmt: skip
    for section_number, section in relocated:
        relocation = machine.jump_relocation if section.name == ".text" else machine.pointer_relocation
        rows = b"".join(RELA.pack(at, relocation, numbers[name], addend) for at, name, addend in section.pointers)
        emit(string(".rela" + section.name), SHT_RELA, [ByteRange.of_bytes(rows)], flags=_SHF_INFO_LINK,
             link=symbol_table, info=section_number, row=RELA.size)  # fmt: skip
    note = pack("<III4sIII4x", 4, 16, 5, b"GNU", machine.feature_property, 4, machine.features)
    emit(string(".note.gnu.property"), elf.SHT_NOTE, [ByteRange.of_bytes(note)], flags=elf.SHF_ALLOC)
    emit(string(".note.GNU-stack"), elf.SHT_PROGBITS, [], alignment=1)
    emit(string(".strtab"), elf.SHT_STRTAB, [ByteRange.of_bytes(bytes(strings))], alignment=1)

    parts.append(padding(total_size(parts), 8))
    header = HEADER.pack(b"\x7fELF\2\1\1", elf.ET_REL, machine.number, 1, 0, 0, HEADER.size + total_size(parts),
                             0, HEADER.size, 0, 0, SECTION.size, len(headers), string_table)  # fmt: skip
    return [ByteRange.of_bytes(header), *parts, ByteRange.of_bytes(b"".join(headers))]
