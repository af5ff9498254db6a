"""This module reads the symbols of SPIR-V, which is a stream of little-endian words.

header       07230203, version, generator, id bound, 0
instruction  u16 opcode, u16 word count, operands; a string is NUL-ended and padded to a word

Name (5)       id, name               EntryPoint (15)    model, function, name, ...
Function (54)  type, id, ...          FunctionCall (57)  type, id, function, ...
Variable (59)  type, id, storage      Decorate (71)      id, decoration, ...; for linkage (41): name, kind
"""

from __future__ import annotations

from pylinkwrap.errors import FormatError
from pylinkwrap.formats.binary import c_string
from pylinkwrap.formats.object_file import ObjectFile, Symbol

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

MAGIC = b"\x03\x02\x23\x07"
TRIPLE = "spirv64-unknown-unknown"
_HEADER_WORDS = 5

# Opcodes.
_NAME = 5
_ENTRY_POINT = 15
_FUNCTION = 54
_CALL = 57
_VARIABLE = 59
_DECORATE = 71

# Decorations.
_CONSTANT = 22
_LINKAGE = 41

# Linkage types.
_IMPORT = 1
_LINK_ONCE = 2

# Storage classes.
_UNIFORM_CONSTANT = 0
_CROSS_WORKGROUP = 5

_OFFLOAD_BINARY = 0xAD10FF10


def _instructions(view: memoryview) -> Iterator[tuple[int, memoryview]]:
    """Yield the opcode and the operands of each instruction, up to whatever follows the module in a section."""
    if len(view) < 4 * _HEADER_WORDS:
        raise FormatError("the SPIR-V header is cut short")
    words = view[: len(view) // 4 * 4].cast("I")
    at = _HEADER_WORDS
    while at < len(words) and words[at] not in (0, _OFFLOAD_BINARY, int.from_bytes(MAGIC, "little")):
        count = words[at] >> 16
        if not count or at + count > len(words):
            raise FormatError(f"the SPIR-V instruction at word {at} has a wrong length")
        yield words[at] & 0xFFFF, words[at + 1 : at + count]
        at += count


def module_size(view: memoryview) -> int:
    """Return the size in bytes of the module at the start of the view."""
    return 4 * (_HEADER_WORDS + sum(1 + len(operands) for _, operands in _instructions(view)))


def _text(operands: memoryview) -> str:
    """Return the literal string that starts at these operands."""
    return c_string(operands.cast("B"), 0)


class SpirvModule(ObjectFile):
    """A reader of one SPIR-V module. Its tables are keyed by the ids of functions and variables."""

    def __init__(self, view: memoryview) -> None:
        self._names: dict[int, str] = {}
        self._linkage: dict[int, int] = {}
        self._kernels: dict[int, str] = {}
        self._calls: dict[int, set[int]] = {}
        self._variables: dict[int, int] = {}  # each variable's storage class
        self._constants: set[int] = set()
        callees: set[int] = set()
        for opcode, operands in _instructions(view):
            if opcode == _NAME and len(operands) > 1:
                self._names[operands[0]] = _text(operands[1:])
            elif opcode == _ENTRY_POINT and len(operands) > 2:
                self._kernels[operands[1]] = _text(operands[2:])
            elif opcode == _DECORATE and len(operands) > 1:
                self._decorate(operands[0], operands[1], operands[2:])
            elif opcode == _FUNCTION and len(operands) > 1:
                callees = self._calls[operands[1]] = set()
            elif opcode == _CALL and len(operands) > 2:
                callees.add(operands[2])
            elif opcode == _VARIABLE and len(operands) > 2 and operands[2] in (_UNIFORM_CONSTANT, _CROSS_WORKGROUP):
                self._variables[operands[1]] = operands[2]

    def _decorate(self, number: int, decoration: int, operands: memoryview) -> None:
        """Record an OpDecorate that makes the id `number` constant, or gives it a name and a linkage."""
        if decoration == _CONSTANT:
            self._constants.add(number)
        elif decoration == _LINKAGE and len(operands) > 1:
            self._names[number] = _text(operands[:-1])
            self._linkage[number] = operands[-1]

    @property
    def machine(self) -> str:
        return TRIPLE.partition("-")[0]

    def may_name(self, text: bytes) -> bool:
        return True

    def kernels(self) -> list[str]:
        return list(self._kernels.values())

    def symbols(self) -> list[Symbol]:
        linked = [
            Symbol(self._names[number], linkage != _IMPORT, linkage == _LINK_ONCE, number in self._calls)
            for number, linkage in self._linkage.items()
        ]
        return linked + [Symbol(name, True, False, True) for name in self.kernels()]

    def variables(self) -> set[str]:
        """Return the variables that the module defines.

        LLVM gives no linkage to a variable that is not of default visibility, so any variable with a name counts.
        """
        defined = (number for number in self._variables if self._linkage.get(number) != _IMPORT)
        return {self._names[number] for number in defined if number in self._names}

    def mutable_variables(self) -> list[str]:
        return [
            self._names.get(number, "")
            for number, storage in self._variables.items()
            if storage == _CROSS_WORKGROUP and number not in self._constants and self._linkage.get(number) != _IMPORT
        ]

    def imported_by_kernels(self) -> list[str]:
        """Return the functions that a kernel can reach and that the module does not define."""
        reached = set(self._kernels)
        pending = list(self._kernels)
        while pending:
            callees = self._calls.get(pending.pop(), set()) - reached
            reached |= callees
            pending += callees
        return sorted(self._names[number] for number in reached if self._linkage.get(number) == _IMPORT)
