"""What a kernel does, in a form that is equal wherever in an object the kernel lies."""

from __future__ import annotations

import bisect
import re

from pylinkwrap.context import Context
from pylinkwrap.device_link.editing import as_text
from pylinkwrap.errors import FormatError, JobFailed
from pylinkwrap.formats import elf, elf_sections
from pylinkwrap.formats.binary import Extent, encode
from pylinkwrap.formats.ir_text import without_metadata
from pylinkwrap.model.code import DeviceCode
from pylinkwrap.model.image import BITCODE, ELF, form_of
from pylinkwrap.record import Record
from pylinkwrap.system.digests import digest

_IR_NAME = rb'@(?:[-\w$.]+|"[^"]*")'
_IR_DEFINITION = re.compile(rb"^(?:define [^\n@]*(%s)\(.*?^}|(%s) = [^\n]*)" % (_IR_NAME, _IR_NAME), re.M | re.S)
_IR_NAMES_AND_STRINGS = re.compile(rb'%s|"[^"]*"' % _IR_NAME)
_IR_IS_LOCAL = re.compile(rb"(?:define|\S+ =) (?:private|internal) ")
# Attribute groups and types are numbered by what else the module holds, and comments name the blocks' neighbours.
_IR_NUMBERING = re.compile(rb" #\d+| +; preds[^\n]*|%(?:struct|class|union)\.[\w.]+")
# OpenMP's record of a place in the source. It has the file's path as that was spelled, and only messages use it.
_IR_LOCATION = re.compile(rb"constant +{ i32 0, i32 \d+, i32 \d+, i32 \d+, ptr ")
_IR_IS_VARIABLE = re.compile(rb" = internal (?:\w+_addr |addrspace\([014]\) )*global ")
_HAS_STATE = b"\0it has a mutable variable\0"
_X86_RELATIVE = (2, 4)


class Fingerprint(Record):
    form: str  # only those of one form can be compared
    digest: str


def fingerprints(code: DeviceCode, names: list[str], context: Context) -> dict[str, Fingerprint]:
    form, bodies = form_of(code.content), {}
    try:
        if names and form == ELF:
            closure = _ElfClosure(elf.ElfFile(code.content.view()))
            bodies = {name: closure.of(name) for name in names}
        elif names and form == BITCODE:
            definitions = _definitions_in(code, context)
            bodies = {name: _bitcode_closure(name, definitions) for name in names}
    except (FormatError, JobFailed):
        pass  # the device link has accepted this code, so the fault is in our reading of it
    # A kernel with a static variable must not stand in for another object's, however alike they are.
    own = encode(repr(code.origin))
    bodies = {name: body + own if _HAS_STATE in body else body for name, body in bodies.items()}
    return {name: Fingerprint(form, digest(Extent.of_bytes(body))) for name, body in bodies.items()}


def _definitions_in(code: DeviceCode, context: Context) -> dict[bytes, bytes]:
    text = without_metadata(as_text(code, context))
    return {found[1] or found[2]: _IR_NUMBERING.sub(b"", found[0]) for found in _IR_DEFINITION.finditer(text)}


def _bitcode_closure(name: str, definitions: dict[bytes, bytes]) -> bytes:
    """The kernel's text with that of the local functions and data that it reaches, numbered as they are met."""
    reached = [spelling for spelling in (b"@" + encode(name), b'@"%s"' % encode(name)) if spelling in definitions]

    def numbered(token: re.Match[bytes]) -> bytes:
        text = definitions.get(token[0], b"")
        if not _IR_IS_LOCAL.match(text):
            return token[0]
        if _IR_LOCATION.search(text):
            return b"@location"
        if token[0] not in reached:
            reached.append(token[0])
        return b"@%d" % reached.index(token[0])

    text = b"".join(_IR_NAMES_AND_STRINGS.sub(numbered, definitions[spelling]) for spelling in reached)  # it grows
    return text + _HAS_STATE if _IR_IS_VARIABLE.search(text) else text


class _ElfClosure:
    """A kernel's bytes with those of the local functions and data it reaches, less their positions."""

    def __init__(self, file: elf.ElfFile) -> None:
        self._file, self._symbols = file, file.symbol_table()
        sized = [
            symbol for symbol in self._symbols if symbol.section > 0 and symbol.size and symbol.type != elf.STT_SECTION
        ]
        self._by_name = {symbol.name: symbol for symbol in sized}
        self._by_place = {(symbol.section, symbol.value): symbol for symbol in sized}
        self._relocations: dict[int, list[tuple[int, int, int, int]]] = {}

    def of(self, name: str) -> bytes:
        reached, pieces = [self._by_name[name]] if name in self._by_name else [], []
        for symbol in reached:  # grows
            piece, targets = self._piece(symbol)
            pieces.append(piece)
            reached += [target for target in dict.fromkeys(targets) if target not in reached]
        return b"".join(pieces)

    def _piece(self, symbol: elf.ElfSymbol) -> tuple[bytes, list[elf.ElfSymbol]]:
        section = self._file.section_at(symbol.section)
        body = bytearray(self._file.content(section)[symbol.value : symbol.value + symbol.size])
        if section.flags & elf.SHF_WRITE and not section.name.startswith(".data.rel.ro"):
            body += _HAS_STATE
        targets = self._take_out_calls(symbol, body) if symbol.type == elf.STT_FUNC else []
        if section.number not in self._relocations:
            self._relocations[section.number] = sorted(self._file.relocations(section))
        rows = self._relocations[section.number]
        start, end = (bisect.bisect_left(rows, (symbol.value + offset,)) for offset in (0, symbol.size))
        for _, kind, index, addend in rows[start:end]:
            if not 0 <= index < len(self._symbols):
                raise FormatError("a relocation names no symbol")
            target = self._symbols[index]
            if target.binding != elf.STB_LOCAL:
                body += encode(f"{target.name}{addend:+}")
            elif target.size and target.type != elf.STT_SECTION:
                targets.append(target)
            elif target.section > 0:
                at = self._offset(target, kind, addend)
                if (target.section, at) in self._by_place:
                    targets.append(self._by_place[target.section, at])
                else:
                    body += self._literal(self._file.section_at(target.section), at)
        return bytes(body), targets

    def _literal(self, section: elf_sections.Section, offset: int) -> bytes:
        """A constant without a symbol; its section's name may tell how long it is."""
        data = bytes(self._file.content(section)[max(offset, 0) : offset + 4096])
        if section.name.startswith(".rodata.str"):
            return data.partition(b"\0")[0]
        size = section.name.removeprefix(".rodata.cst")
        if size.isdecimal():
            return data[: int(size)]
        following = (start for start in self._starts_in(section) if start > offset)
        end = min(following, default=section.size)
        return bytes(self._file.content(section)[max(offset, 0) : end]).rstrip(b"\0")

    def _starts_in(self, section: elf_sections.Section) -> set[int]:
        """A constant ends where the next begins, and something refers to that."""
        rows = (
            row for other in self._file.sections if other.flags & elf.SHF_ALLOC for row in self._file.relocations(other)
        )
        targets = (
            (self._symbols[index], kind, addend) for _, kind, index, addend in rows if index < len(self._symbols)
        )
        starts = {self._offset(*target) for target in targets if target[0].section == section.number}
        return starts | {offset for number, offset in self._by_place if number == section.number}

    def _offset(self, target: elf.ElfSymbol, kind: int, addend: int) -> int:
        if target.type != elf.STT_SECTION:
            return target.value
        counts_from_the_end = self._file.machine == "x86_64" and kind in _X86_RELATIVE  # of the field
        return target.value + addend + 4 * counts_from_the_end

    def _take_out_calls(self, symbol: elf.ElfSymbol, body: bytearray) -> list[elf.ElfSymbol]:
        """Within a section the assembler resolves references itself. Blank those, and return their targets."""
        targets, is_x86 = [], self._file.machine == "x86_64"
        for at in range(0, len(body) - 3, 1 if is_x86 else 4):
            word = int.from_bytes(body[at : at + 4], "little", signed=True)
            if is_x86:
                is_reference = at > 0 and word != 0 and (body[at - 1] in (0xE8, 0xE9) or body[at - 1] & 0xC7 == 5)
                distance = word + 4
            else:  # AArch64's B and BL
                is_reference = word >> 26 & 0x1F == 5 and word & 0x3FFFFFF != 0
                distance = ((word & 0x3FFFFFF ^ 0x2000000) - 0x2000000) * 4
            target = self._by_place.get((symbol.section, symbol.value + at + distance)) if is_reference else None
            if target is not None:
                body[at : at + 4] = bytes(4)
                targets.append(target)
        return targets
