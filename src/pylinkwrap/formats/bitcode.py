"""This module reads the globals of LLVM bitcode. `bitstream.py` has the container, and `bitcode_tables.py` the rest.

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


# Block ids.
_MODULE = 8
_ATTRIBUTES = 10
_CONSTANTS = 11
_STRINGS = 23
_SYMBOLS = 25

# The block with the names before LLVM 5, and its record codes.
_OLD_NAMES = 14
_OLD_NAME = 1
_OLD_FUNCTION_NAME = 3

# Record codes in a module block.
_VERSION = 1
_TRIPLE = 2
_SECTION_NAME = 5
_VARIABLE = 7
_FUNCTION = 8
_ALIAS = 14
_IFUNC = 15

# Record codes in a constants block.
_SET_TYPE = 1
_INTEGER = 4
_AGGREGATE = 7
_STRING = 8
_C_STRING = 9
_CAST = 11

# Linkages.
_LOCAL_LINKAGES = (3, 9, 13, 14)
_WEAK_LINKAGES = (1, 4, 7, 8, 10, 11, 16, 17, 18, 19)
_INLINE_LINKAGES = (10, 11, 17, 19)  # weak_odr and linkonce_odr, old and new
_COMMON = 8
_AVAILABLE_EXTERNALLY = 12

_KERNEL_CONVENTIONS = (71, 76, 91)  # ptx_kernel, spir_kernel, amdgpu_kernel
_PAIR = Struct("<II")

# Indices into a global's record.
_CONVENTION = 3
_INITIALIZER = 4
_IS_DECLARATION = 4
_LINKAGE = 5
_SECTION = 7

# Indices into a variable's record.
_FLAGS = 3
_EXTERNALLY_INITIALIZED = 11

_LDS = 3  # the address space of a GPU's shared memory

# Offsets in the symbol table's header.
_DIRECTIVES_OFFSET = 60
_LIBRARIES_OFFSET = 68

# How many fields an entry has in each of its layouts.
_OLD_ENTRY_FIELDS = 5
_WIDE_ENTRY_FIELDS = 9

_NOTHING = BitstreamRecord(0, [], b"")


class _Module(Record):
    """The top-level records and the sub-blocks of one module block."""

    triple: str
    sections: list[str]
    globals: list[BitstreamRecord]
    blocks: list[Block]
    shared: dict[int, list[Abbreviation]]

    def rows(self, kind: int) -> Iterator[BitstreamRecord]:
        """Yield the records of every sub-block with this block id."""
        for block in self.blocks:
            if block.kind == kind:
                yield from (item for item in read_block(block, self.shared) if isinstance(item, BitstreamRecord))

    def variables(self) -> Iterator[tuple[str, int]]:
        """Yield the section and the initializer's value number of each variable that has a section."""
        for row in self.globals:
            if row.code == _VARIABLE and len(row.values) > _SECTION and 0 < row.values[_SECTION] <= len(self.sections):
                yield self.sections[row.values[_SECTION] - 1], row.values[_INITIALIZER] - 1


def _read_module(block: Block) -> _Module:
    """Read a module block. Its sub-blocks are only listed, not read."""
    module = _Module(triple="", sections=[], globals=[], blocks=[], shared={})
    triple = ""
    version = 0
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


def _is_declaration(row: BitstreamRecord) -> bool:
    """Tell whether a global is a variable without an initializer, or a function without a body."""
    if row.code == _VARIABLE:
        return not row.values[_INITIALIZER]
    return row.code == _FUNCTION and bool(row.values[_IS_DECLARATION])


class _Values:
    """A module's globals and constants, by number."""

    def __init__(self, module: _Module) -> None:
        self._rows = module.globals + [row for row in module.rows(_CONSTANTS) if row.code != _SET_TYPE]
        self._global_count = len(module.globals)

    def constant(self, number: int) -> BitstreamRecord:
        """Return the record of a constant, or an empty record if the value is not a constant."""
        return self._rows[number] if self._global_count <= number < len(self._rows) else _NOTHING

    def fields(self, number: int) -> list[int]:
        """Return the value numbers of a struct's fields. Where they take eight bits each, they were read as bytes."""
        row = self.constant(number)
        return [*row.values, *row.data] if row.code == _AGGREGATE else []

    def integer(self, number: int) -> int:
        """Return the magnitude of an integer constant, or 0 for any other value."""
        row = self.constant(number)
        return row.values[0] >> 1 if row.code == _INTEGER and row.values else 0

    def data(self, number: int) -> bytes | None:
        """Return the bytes of a string, or of a packed struct around one as rustc writes it. Otherwise return None."""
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
        """Return the C string that a pointer value points at, or None if it points at something else."""
        variable = self.pointed_global(number)
        if variable is None or variable.code != _VARIABLE:
            return None
        data = self.data(variable.values[_INITIALIZER] - 1)
        return None if data is None else decode(data.partition(b"\0")[0])


class Bitcode(ObjectFile):
    """A reader of one LLVM bitcode file, which may hold several modules."""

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

    def _blob(self, block_id: int) -> bytes:
        """Return the blob in the first top-level block with this id. It is empty if there is no such block."""
        for block in self._blocks:
            if block.kind == block_id:
                return b"".join(item.data for item in read_block(block, {}) if isinstance(item, BitstreamRecord))
        return b""

    def _globals(self) -> list[BitstreamRecord]:
        """Return the records of the variables, functions and aliases of all modules."""
        rows = []
        for module in self._modules:
            rows += module.globals
        return rows

    @property
    def _modules(self) -> list[_Module]:
        """Return the modules, which are parsed on first use. Raise FormatError if there is none."""
        if self._parsed is None:
            self._parsed = [_read_module(block) for block in self._blocks if block.kind == _MODULE]
        if not self._parsed:
            raise FormatError("the bitcode holds no module")
        return self._parsed

    def _variables(self) -> Iterator[tuple[str, int, _Values]]:
        """Yield the section, the initializer and the module's values, for each variable that has a section."""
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
        text = decode(containing)
        names = []
        for module in self._modules:
            names += [name for name in module.sections if text in name]
        return names

    def embedded(self, section: str) -> list[Embedded]:
        contents = []
        for name, initializer, values in self._variables():
            if name == section:
                data = values.data(initializer)
                if data is None:
                    raise FormatError(f"the content of {section} in the bitcode is not a string of bytes")
                contents.append(Embedded(None, memoryview(data)))
        return contents

    def entries(self, *, finalised: bool = False) -> list[Entry]:
        all_entries = []
        for section, initializer, values in self._variables():
            section, _, order = section.partition("$")
            if self.container == COFF and entries.is_entry_section(section) and not order:
                raise FormatError(f"its entries are in {section}, where nothing registers them; use {section}$OE")
            fields = values.fields(initializer)
            if not entries.is_entry_section(section) or len(fields) not in (_OLD_ENTRY_FIELDS, _WIDE_ENTRY_FIELDS):
                continue

            is_wide = len(fields) == _WIDE_ENTRY_FIELDS
            if is_wide:
                _, _, offload_kind, flags, _, name_pointer, size, _, _ = fields
            else:
                _, name_pointer, size, flags, _ = fields
                offload_kind = -1  # no value has this number, so it reads as 0

            name = values.pointed_string(name_pointer)
            layout = entries.layout_of(section, is_wide=is_wide)
            if name is not None:
                numbers = values.integer(offload_kind), values.integer(size), values.integer(flags)
                all_entries.append(Entry(name, *numbers, section, layout))
        return all_entries

    def pointer_pairs(self, section: str) -> list[tuple[str, str]]:
        pairs = []
        for name, initializer, values in self._variables():
            if name == section and len(fields := values.fields(initializer)) == 2:
                target = values.pointed_global(fields[1])
                pairs.append((values.pointed_string(fields[0]) or "", self._name(target) if target else ""))
        return pairs

    def _old_names(self) -> dict[int, str]:
        """Map value numbers to names, for bitcode from before LLVM 5, which has no string table."""
        if self._names_by_number is None:
            starts = {_OLD_NAME: 1, _OLD_FUNCTION_NAME: 2}
            rows = (row for row in self._modules[0].rows(_OLD_NAMES) if row.code in starts and row.values)
            self._names_by_number = {
                row.values[0]: decode(row.text(starts[row.code])).removeprefix("\1") for row in rows
            }
        return self._names_by_number

    def _name(self, row: BitstreamRecord) -> str:
        """Return a global's name, without the prefix by which LLVM turns mangling off."""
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
        return {self._name(row) for row in self._globals() if row.values[_LINKAGE] in _LOCAL_LINKAGES}

    def symbols(self) -> list[Symbol]:
        if (table := self._symbol_table()).is_usable:
            return table.symbols()

        symbols = []
        for row in self._globals():
            linkage = row.values[_LINKAGE]
            name = self._name(row)
            if linkage in _LOCAL_LINKAGES:
                continue
            is_defined = not _is_declaration(row) and linkage != _AVAILABLE_EXTERNALLY
            is_function = row.code != _VARIABLE
            symbols.append(Symbol(name, is_defined, linkage in _WEAK_LINKAGES, is_function, linkage == _COMMON))
        return symbols

    def mutable_variables(self) -> list[str]:
        names = []
        for row in self._globals():
            if row.code != _VARIABLE or _is_declaration(row):
                continue
            is_constant = row.values[_FLAGS] & 1
            address_space = row.values[_FLAGS] >> 2
            # Older records end before this field.
            is_set_by_the_host = len(row.values) > _EXTERNALLY_INITIALIZED and row.values[_EXTERNALLY_INITIALIZED]
            if (is_set_by_the_host or not is_constant) and address_space != _LDS:
                names.append(self._name(row))
        return names

    def inline_names(self) -> set[str]:
        return {self._name(row) for row in self._globals() if row.values[_LINKAGE] in _INLINE_LINKAGES}

    def kernels(self) -> list[str]:
        names = []
        for row in self._globals():
            is_kernel = row.code == _FUNCTION and row.values[_CONVENTION] in _KERNEL_CONVENTIONS
            if is_kernel and not _is_declaration(row):
                names.append(self._name(row))
        return names

    def attribute_values(self, key: str) -> set[str]:
        marker = b"\4" + key.encode() + b"\0"  # 4 starts an attribute with a key and a value, both ended by NUL
        values = set()
        for module in self._modules:
            for row in module.rows(_ATTRIBUTES):
                _, has_key, after_key = row.text(2).partition(marker)
                if has_key:
                    values.add(decode(after_key.partition(b"\0")[0]))
        return values

    def linker_requests(self) -> bytes:
        table = memoryview(self._blob(_SYMBOLS))
        if len(table) < _LIBRARIES_OFFSET + _PAIR.size:
            return b""

        offset, size = _PAIR.unpack_from(table, _DIRECTIVES_OFFSET)
        directives = self._strings[offset : offset + size]

        start, count = _PAIR.unpack_from(table, _LIBRARIES_OFFSET)
        rows = cut(table, start, count * _PAIR.size, "the dependent libraries")
        libraries = (self._strings[offset : offset + size] for offset, size in _PAIR.iter_unpack(rows))
        return directives or b"\0".join(libraries)
