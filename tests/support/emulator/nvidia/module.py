"""Loads a linked cubin, as the driver would. It reads the formats by itself, so that it checks the product's readers.

fat binary  50 ED 55 BA, 4 B, u64 size; then entries: u16 kind, 2 B, u32 header size, u64 size, u32 compressed size,
            8 B, u32 SM number, 8 B, u64 flags, 8 B, u64 plain size
.nv.info*   records: u8 form, u8 attribute, u16 value; for form 4 that is the size of a body
"""

import functools
import re
import struct
from typing import NamedTuple

from emulator.faults import Fault
from emulator.nvidia import services
from emulator.nvidia.listing import disassemble

_FAT_MAGIC, _CUBIN, _LZ4, _ZSTD, _SM = 0xBA55ED50, 2, 0x2000, 0x8000, 80
_ENTRY = struct.Struct("<H2xIQI8xI8xQ8xQ")
_SECTION, _SYMBOL = struct.Struct("<IIQQQQIIQQ"), struct.Struct("<IBBHQQ")
_LINKED, _ALLOCATED, _NO_BITS, _RELA, _REL, _FUNCTION, _WEAK, _ENTRY_POINT = 2, 2, 8, 4, 9, 2, 2, 0x10
_PARAMETER, _REGISTERS, _STACK, _UNKNOWN = 0x17, 0x2F, 0x12, 0xFFFFFFFF
_WORD_RELOCATIONS = (1, 3)  # R_CUDA_32 and R_CUDA_G32; the others in data have 64 bits


class Section(NamedTuple):
    name: str
    kind: int
    flags: int
    content: bytes
    size: int
    link: int
    info: int


class Symbol(NamedTuple):
    name: str
    info: int
    other: int
    section: int
    value: int
    size: int


class Kernel(NamedTuple):
    module: "Module"
    address: int
    parameters: dict  # by number, the offset and the size
    registers: int
    shared: int
    stack: int | None  # None if the link could not know, as with recursion
    banks: dict  # by number, the address and the size of its constants


def cubin_at(address, memory):
    """The linked cubin for this GPU, of a fat binary or by itself. PTX is not compiled."""
    if memory.load(address, 4) == _FAT_MAGIC:
        cubin = _chosen_from(memory.read(address + 16, memory.load(address + 8)))
    elif memory.read(address, 4) == b"\x7fELF":
        segments, sections, segment_count, section_count = struct.unpack("<QQ8xH2xH", memory.read(address + 32, 30))
        cubin = memory.read(address, max(sections + 64 * section_count, segments + 56 * segment_count))
    else:
        return None
    return cubin if cubin and cubin[16] == _LINKED and cubin[49 if cubin[8] >= 8 else 48] == _SM else None


def _chosen_from(entries):
    while entries:
        kind, header, size, packed, number, flags, plain = _ENTRY.unpack_from(entries)
        payload, entries = entries[header : header + size], entries[header + size :]
        if kind == _CUBIN and number == _SM:
            return _decompressed(payload[:packed], flags, plain) if flags & (_LZ4 | _ZSTD) else payload
    return None


def _decompressed(data, flags, size):
    import lz4.block
    import zstandard

    return lz4.block.decompress(data, size) if flags & _LZ4 else zstandard.decompress(data, size)


class Module:
    def __init__(self, cubin, gpu):
        self._cubin, self._gpu, self._sections = cubin, gpu, _read_sections(cubin)
        self._named = {section.name: section for section in self._sections}
        self._places = {at: self._place(section) for at, section in enumerate(self._sections) if _is_loaded(section)}
        table = self._named[".symtab"]
        names = self._sections[table.link].content
        self._symbols = [Symbol(_string(names, at), *rest) for at, *rest in _SYMBOL.iter_unpack(table.content)]
        self._relocate()
        defined = [(at, symbol) for at, symbol in enumerate(self._symbols) if symbol.section in self._places]
        self.kernels = {each.name: self._kernel(at, each) for at, each in defined if each.other & _ENTRY_POINT}
        self.variables = {
            each.name: (self._address(each), each.size) for _, each in defined if each.info & 15 != _FUNCTION
        }

    @functools.cached_property
    def code(self):
        starts = {}
        for at, address in self._places.items():
            starts.setdefault(self._sections[at].name, []).append(address)
        known = (each for each in self._symbols if each.section or each.name in services.ADDRESSES or _is_weak(each))
        addresses = {}
        for each in known:
            addresses.setdefault(each.name, []).append(self._address(each))
        return disassemble(self._cubin, starts, addresses, self._gpu.nvdisasm)

    def _place(self, section):
        address = self._gpu.allocate(section.size)
        if section.kind != _NO_BITS and section.name != ".nv.global":
            self._gpu.memory.write(address, section.content)
        return address

    def _address(self, symbol):
        if symbol.section:
            return self._places.get(symbol.section, 0) + symbol.value
        if symbol.name in services.ADDRESSES or _is_weak(symbol):
            return services.ADDRESSES.get(symbol.name, 0)
        raise Fault(f"a relocation against {symbol.name} is unresolved")

    def _relocate(self):
        """Those in code are only checked here, since nvdisasm prints them by name."""
        memory = self._gpu.memory
        for table in (each for each in self._sections if each.kind in (_RELA, _REL) and each.info in self._places):
            for offset, kind, number, *addend in struct.iter_unpack(
                "<QIIq" if table.kind == _RELA else "<QII", table.content
            ):
                target = self._address(self._symbols[number]) if number else 0
                if not self._sections[table.info].name.startswith(".text"):
                    place, size = self._places[table.info] + offset, 4 if kind in _WORD_RELOCATIONS else 8
                    memory.store(place, size, target + (addend[0] if addend else memory.load(place, size)))

    def _kernel(self, number, symbol):
        parameters, banks = {}, {}
        for attribute, body in _records(self._named[f".nv.info.{symbol.name}"].content):
            if attribute == _PARAMETER:
                position, offset, packed = struct.unpack("<4xHHI", body)
                parameters[position] = offset, packed >> 18
        for at, address in self._places.items():
            found = re.fullmatch(r"\.nv\.constant([1-9]\d*)\.?(.*)", self._sections[at].name)
            if found and found[2] in ("", symbol.name):
                banks[int(found[1])] = address, self._sections[at].size
        shared, stack = self._named.get(f".nv.shared.{symbol.name}"), self._facts[_STACK, number]
        limits = self._facts[_REGISTERS, number], shared.size if shared else 0, None if stack == _UNKNOWN else stack
        return Kernel(self, self._address(symbol), parameters, *limits, banks)

    @functools.cached_property
    def _facts(self):
        records = (record for record in _records(self._named[".nv.info"].content) if record[0] in (_REGISTERS, _STACK))
        pairs = ((attribute, *struct.unpack("<II", body)) for attribute, body in records)
        return {(attribute, symbol): value for attribute, symbol, value in pairs}


def _is_weak(symbol):
    return symbol.info >> 4 == _WEAK


def _is_loaded(section):
    return section.flags & _ALLOCATED and not section.name.startswith(".nv.shared")


def _string(table, offset):
    return table[offset : table.index(b"\0", offset)].decode()


def _read_sections(cubin):
    start, count, names = struct.unpack_from("<Q12xHH", cubin, 40)
    headers = list(_SECTION.iter_unpack(cubin[start : start + _SECTION.size * count]))
    return [
        Section(_string(cubin, headers[names][4] + name), kind, flags, cubin[offset : offset + size], size, link, info)
        for name, kind, flags, _, offset, size, link, info, _, _ in headers
    ]


def _records(content):
    at = 0
    while at < len(content):
        form, attribute, value = struct.unpack_from("<BBH", content, at)
        size = value if form == 4 else 0
        yield attribute, content[at + 4 : at + 4 + size]
        at += 4 + size
