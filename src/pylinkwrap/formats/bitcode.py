"""LLVM bitcode modules, as far as their globals go. `bitstream.py` has the container, and `bitcode_tables.py` the rest.

    wrapper (optional)  u32 0B17C0DE, version, offset, size
    module (block 8)    triple (2), section names (5), variables (7), functions (8), aliases (14),
                        attribute groups (block 10), constants (block 11), summary (block 20)
    strings (block 23)  one blob; each global's record starts with its name's offset and size
    symbols (block 25)  one blob; u32 pairs at 60 and 68 locate COFF directives and dependent libraries

Before LLVM 5 (module version 1) there is no string table: the names are in block 14, by value number.
Values are numbered in order: globals first, then the module's constants.

    variable  name, name size, type, flags, initializer + 1, linkage, alignment, section + 1, visibility,
              thread-local, unnamed address, externally initialized; its flags are 1 if constant | address space << 2
    function  name, name size, type, calling convention, is declaration, linkage
    alias     name, name size, type, address space, aliasee, linkage
"""

from __future__ import annotations

from struct import Struct

from pylinkwrap.errors import FormatError
from pylinkwrap.formats import entries
from pylinkwrap.formats.binary import cut, decode, unpack
from pylinkwrap.formats.bitcode_tables import BitcodeSymbols, has_thin_summary
from pylinkwrap.formats.bitstream import BitstreamRecord, Block, read_block, top_level_blocks
from pylinkwrap.formats.entries import Entry
from pylinkwrap.formats.object_file import COFF, ELF, Embedded, ObjectFile, Symbol
from pylinkwrap.record import Record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from pylinkwrap.formats.bitstream import Abbreviation

_MODULE, _ATTRIBUTES, _CONSTANTS, _STRINGS, _SYMBOLS = 8, 10, 11, 23, 25
_OLD_NAMES, _OLD_NAME, _OLD_FUNCTION_NAME = 14, 1, 3
_VERSION = 1
_TRIPLE, _SECTION_NAME, _VARIABLE, _FUNCTION, _ALIAS, _IFUNC = 2, 5, 7, 8, 14, 15
_SET_TYPE, _INTEGER, _AGGREGATE, _STRING, _C_STRING, _CAST = 1, 4, 7, 8, 9, 11
_LOCAL_LINKAGES = (3, 9, 13, 14)
_WEAK_LINKAGES = (1, 4, 7, 8, 10, 11, 16, 17, 18, 19)
_INLINE_LINKAGES = (10, 11, 17, 19)  # weak_odr and linkonce_odr, old and new
_COMMON, _AVAILABLE_EXTERNALLY = 8, 12
_KERNEL_CONVENTIONS = (71, 76, 91)  # ptx_kernel, spir_kernel, amdgpu_kernel
_PAIR = Struct("<II")
_CONVENTION, _INITIALIZER, _IS_DECLARATION, _LINKAGE, _SECTION = 3, 4, 4, 5, 7  # places in a global's record
_FLAGS, _EXTERNALLY_INITIALIZED, _LDS = 3, 11, 3
_NOTHING = BitstreamRecord(0, [], b"")


class _Module(Record):
    triple: str
    sections: list[str]
    globals: list[BitstreamRecord]
    blocks: list[Block]
    shared: dict[int, list[Abbreviation]]

    def rows(self, kind: int) -> Iterator[BitstreamRecord]:
        for block in self.blocks:
            if block.kind == kind:
                yield from (item for item in read_block(block, self.shared) if isinstance(item, BitstreamRecord))

    def variables(self) -> Iterator[tuple[str, int]]:
        """(section, initializer) of the variables that have both."""
        for row in self.globals:
            if row.code == _VARIABLE and len(row.values) > _SECTION and 0 < row.values[_SECTION] <= len(self.sections):
                yield self.sections[row.values[_SECTION] - 1], row.values[_INITIALIZER] - 1


def _read_module(block: Block) -> _Module:
    module, triple, version = _Module("", [], [], [], {}), "", 0
    for item in read_block(block, module.shared):
        if isinstance(item, Block):
            module.blocks.append(item)
        elif item.code == _VERSION and item.values:
            version = item.values[0]
        elif item.code == _TRIPLE:
            triple = decode(item.text())
        elif item.code == _SECTION_NAME:
            module.sections.append(decode(item.text()))
        elif item.code in (_VARIABLE, _FUNCTION, _ALIAS) or (item.code == _IFUNC and version > 1):
            if version < 2:  # give it the place for a name that newer records have
                item = item._replace(values=[len(module.globals), -1, *item.values])
            if len(item.values) <= _LINKAGE:
                raise FormatError("a global in the bitcode is cut short")
            module.globals.append(item)
    return module._replace(triple=triple)


class _Values:
    """A module's globals and constants, by number."""

    def __init__(self, module: _Module) -> None:
        self._rows = module.globals + [row for row in module.rows(_CONSTANTS) if row.code != _SET_TYPE]
        self._global_count = len(module.globals)

    def constant(self, number: int) -> BitstreamRecord:
        return self._rows[number] if self._global_count <= number < len(self._rows) else _NOTHING

    def fields(self, number: int) -> list[int]:
        """Of a struct. Where their numbers take eight bits each, they have been read as bytes."""
        row = self.constant(number)
        return [*row.values, *row.data] if row.code == _AGGREGATE else []

    def integer(self, number: int) -> int:
        row = self.constant(number)
        return row.values[0] >> 1 if row.code == _INTEGER and row.values else 0

    def data(self, number: int) -> bytes | None:
        """The bytes of a string, or of a packed struct around one as rustc writes it."""
        row = self.constant(number)
        if len(fields := self.fields(number)) == 1:
            row = self.constant(fields[0])
        if row.code not in (_STRING, _C_STRING):
            return None
        return row.text() + (b"\0" if row.code == _C_STRING else b"")

    def pointed_global(self, number: int) -> BitstreamRecord | None:
        """Return the record of the function or variable that a value is, or is a cast of. Otherwise return None."""
        cast = self.constant(number)
        if cast.code == _CAST and len(cast.values) == 3:
            number = cast.values[2]
        return self._rows[number] if number < self._global_count else None

    def pointed_string(self, number: int) -> str | None:
        variable = self.pointed_global(number)
        if variable is None or variable.code != _VARIABLE:
            return None
        data = self.data(variable.values[_INITIALIZER] - 1)
        return None if data is None else decode(data.partition(b"\0")[0])


class Bitcode(ObjectFile):
    is_bitcode = True

    def __init__(self, view: memoryview) -> None:
        if bytes(view[:2]) != b"BC":
            offset, size = unpack(_PAIR, view, 8, "the bitcode wrapper")
            view = cut(view, offset, size, "the wrapped bitcode")
        self._blocks = list(top_level_blocks(view))
        self._strings = self._blob(_STRINGS)
        self._parsed: list[_Module] | None = None
        self._names_by_number: dict[int, str] | None = None
        self._parsed_values: list[_Values] | None = None

    def _blob(self, kind: int) -> bytes:
        blocks = [block for block in self._blocks if block.kind == kind]
        return b"".join(
            item.data for block in blocks[:1] for item in read_block(block, {}) if isinstance(item, BitstreamRecord)
        )

    @property
    def _modules(self) -> list[_Module]:
        if self._parsed is None:
            self._parsed = [_read_module(block) for block in self._blocks if block.kind == _MODULE]
        if not self._parsed:
            raise FormatError("the bitcode holds no module")
        return self._parsed

    def _variables(self) -> Iterator[tuple[str, int, _Values]]:
        if self._parsed_values is None:
            self._parsed_values = [_Values(module) for module in self._modules]
        for module, values in zip(self._modules, self._parsed_values, strict=True):
            for section, initializer in module.variables():
                yield section, initializer, values

    @property
    def triple(self) -> str:
        return self._modules[0].triple

    @property
    def container(self) -> str:
        return COFF if "windows" in self.triple else ELF

    @property
    def machine(self) -> str:
        return self.triple.partition("-")[0]

    @property
    def is_thin(self) -> bool:
        return any(has_thin_summary(block) for block in self._blocks if block.kind == _MODULE)

    def mentions(self, text: bytes) -> bool:
        if any(block.kind == _SYMBOLS for block in self._blocks):
            return text in self._strings  # the symbol table puts section names there
        return bool(self.section_names(text))

    def may_name(self, text: bytes) -> bool:
        return text in self._strings or not self._strings

    def section_names(self, containing: bytes) -> list[str]:
        return [name for module in self._modules for name in module.sections if decode(containing) in name]

    def embedded(self, section: str) -> list[Embedded]:
        found = []
        for name, initializer, values in self._variables():
            if name == section:
                data = values.data(initializer)
                if data is None:
                    raise FormatError(f"the content of {section} in the bitcode is not a string of bytes")
                found.append(Embedded(None, memoryview(data)))
        return found

    def entries(self, *, sealed: bool = False) -> list[Entry]:
        found = []
        for section, initializer, values in self._variables():
            section, _, order = section.partition("$")
            if self.container == COFF and entries.is_entry_section(section) and not order:
                raise FormatError(f"its entries are in {section}, where nothing registers them; use {section}$OE")
            fields = values.fields(initializer)
            if not entries.is_entry_section(section) or len(fields) not in (5, 9):
                continue
            if len(fields) == 9:
                _, _, kind, flags, _, pointer, size, _, _ = fields
            else:
                kind, (_, pointer, size, flags, _) = -1, fields
            name, layout = values.pointed_string(pointer), entries.layout_of(section, is_wide=len(fields) == 9)
            if name is not None:
                numbers = values.integer(kind), values.integer(size), values.integer(flags)
                found.append(Entry(name, *numbers, section, layout))
        return found

    def pointer_pairs(self, section: str) -> list[tuple[str, str]]:
        pairs = []
        for name, initializer, values in self._variables():
            if name == section and len(fields := values.fields(initializer)) == 2:
                target = values.pointed_global(fields[1])
                pairs.append((values.pointed_string(fields[0]) or "", self._name(target) if target else ""))
        return pairs

    def _old_names(self) -> dict[int, str]:
        if self._names_by_number is None:
            starts = {_OLD_NAME: 1, _OLD_FUNCTION_NAME: 2}
            rows = (row for row in self._modules[0].rows(_OLD_NAMES) if row.code in starts and row.values)
            self._names_by_number = {
                row.values[0]: decode(row.text(starts[row.code])).removeprefix("\1") for row in rows
            }
        return self._names_by_number

    def _name(self, row: BitstreamRecord) -> str:
        offset, size, *_ = row.values
        if size < 0:
            return self._old_names().get(offset, "")
        return decode(self._strings[offset : offset + size]).removeprefix("\1")

    def _symbol_table(self) -> BitcodeSymbols:
        return BitcodeSymbols(memoryview(self._blob(_SYMBOLS)), self._strings)

    def source_file(self) -> str:
        return self._symbol_table().source_file()

    def private_names(self) -> set[str]:
        if (table := self._symbol_table()).is_usable:
            return table.private_names()
        rows = (row for module in self._modules for row in module.globals)
        return {self._name(row) for row in rows if row.values[_LINKAGE] in _LOCAL_LINKAGES}

    def symbols(self) -> list[Symbol]:
        if (table := self._symbol_table()).is_usable:
            return table.symbols()
        found = []
        for row in (row for module in self._modules for row in module.globals):
            linkage, name = row.values[_LINKAGE], self._name(row)
            if linkage not in _LOCAL_LINKAGES:
                declared = {_VARIABLE: not row.values[_INITIALIZER], _FUNCTION: bool(row.values[_IS_DECLARATION])}.get(
                    row.code, False
                )
                defined = not declared and linkage != _AVAILABLE_EXTERNALLY
                found.append(
                    Symbol(name, defined, linkage in _WEAK_LINKAGES, row.code != _VARIABLE, linkage == _COMMON)
                )
        return found

    def mutable_variables(self) -> list[str]:
        found = []
        for row in (row for module in self._modules for row in module.globals if row.code == _VARIABLE):
            is_constant, address_space = row.values[_FLAGS] & 1, row.values[_FLAGS] >> 2
            is_set_by_the_host = any(row.values[_EXTERNALLY_INITIALIZED : _EXTERNALLY_INITIALIZED + 1])
            if row.values[_INITIALIZER] and (is_set_by_the_host or not is_constant) and address_space != _LDS:
                found.append(self._name(row))
        return found

    def inline_names(self) -> set[str]:
        rows = (row for module in self._modules for row in module.globals)
        return {self._name(row) for row in rows if row.values[_LINKAGE] in _INLINE_LINKAGES}

    def kernels(self) -> list[str]:
        rows = (row for module in self._modules for row in module.globals if row.code == _FUNCTION)
        return [
            self._name(row)
            for row in rows
            if row.values[_CONVENTION] in _KERNEL_CONVENTIONS and not row.values[_IS_DECLARATION]
        ]

    def attribute_values(self, key: str) -> set[str]:
        marker = b"\4" + key.encode() + b"\0"
        groups = (row.text(2) for module in self._modules for row in module.rows(_ATTRIBUTES))
        return {decode(group.partition(marker)[2].partition(b"\0")[0]) for group in groups if marker in group}

    def linker_requests(self) -> bytes:
        table = memoryview(self._blob(_SYMBOLS))
        if len(table) < 76:
            return b""
        offset, size = _PAIR.unpack_from(table, 60)
        start, count = _PAIR.unpack_from(table, 68)
        libraries = _PAIR.iter_unpack(cut(table, start, count * _PAIR.size, "the dependent libraries"))
        return self._strings[offset : offset + size] or b"\0".join(self._strings[a : a + n] for a, n in libraries)
