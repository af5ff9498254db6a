"""Records which definition of a module uses which, in a form that the cache can store. `graph_reader.py` builds it."""

from __future__ import annotations

from enum import StrEnum
from typing import Any, NamedTuple


class DefinitionKind(StrEnum):
    """What a definition defines."""

    KERNEL = "kernel"
    FUNCTION = "function"
    VARIABLE = "variable"
    LDS = "LDS"  # a variable in a workgroup's shared memory


class Binding(StrEnum):
    """How a definition takes part in symbol resolution."""

    PRIVATE = "private"
    STRONG = "strong"
    WEAK = "weak"
    ODR = "ODR"  # weak, and C++ promises that all its definitions mean the same
    AVAILABLE_EXTERNALLY = "available_externally"  # a body to inline, of a definition that is elsewhere


# The members are also plain names, because loops over every definition use them and an enum's attributes are slow.
KERNEL = DefinitionKind.KERNEL
FUNCTION = DefinitionKind.FUNCTION
VARIABLE = DefinitionKind.VARIABLE
LDS = DefinitionKind.LDS
PRIVATE = Binding.PRIVATE
STRONG = Binding.STRONG
WEAK = Binding.WEAK
ODR = Binding.ODR
AVAILABLE_EXTERNALLY = Binding.AVAILABLE_EXTERNALLY
_KINDS_BY_VALUE = {member.value: member for member in DefinitionKind}
_BINDINGS_BY_VALUE = {member.value: member for member in Binding}

# The flags for what a function does.
USES_LDS = 1
CALLS_POINTER = 2
GROWS_STACK = 4
USES_SERVICES = 8  # it may read the hidden arguments for host calls, the heap or queues
NEEDS_ITS_KERNEL = 16  # it asks for something that is known only where its kernel is compiled

# The flags for what a definition is.
IS_VISIBLE = 32
NEVER_INLINED = 64
MUST_BE_COPIED = 128
HAS_IDENTITY = 256  # a variable that is written, or whose address means something

# The arrays through which a module keeps globals that nothing uses.
USED_LISTS = ("llvm.used", "llvm.compiler.used")
CONSTRUCTOR_LISTS = ("llvm.global_ctors", "llvm.global_dtors")


class Definition(NamedTuple):
    """One function or variable that a module defines, with the names that it uses."""

    kind: DefinitionKind
    binding: Binding
    flags: int
    size: int  # in instructions
    uses: tuple[str, ...]
    addresses: tuple[str, ...]  # the names in `uses` that it does not merely call, or hand to OpenMP's runtime
    # For a weak definition, a hash that is equal where the code is the same. It is empty if no other can be the same.
    code: str = ""


class Graph(NamedTuple):
    """The definitions of one module, by name."""

    definitions: dict[str, Definition]
    llvm_used: tuple[str, ...]  # kept although nothing uses them; constructors and destructors count too
    reason_not_to_split: str | None  # something that this graph cannot describe, as the rest of a sentence on the file
    promoted: dict[str, str]  # the private variables that are weak ones in this graph, with their new names
    is_wide: bool = False  # it was compiled for waves of 64 lanes

    def as_plain_values(self) -> tuple[object, ...]:
        """Return the graph as values that `marshal` can store, which excludes named tuples and enums."""
        definitions = {}
        for name, definition in self.definitions.items():
            definitions[name] = (definition.kind.value, definition.binding.value, *definition[2:])
        return definitions, *self[1:]

    @staticmethod
    def from_plain_values(values: tuple[Any, ...]) -> Graph:
        """Rebuild a graph from the result of `as_plain_values`."""
        definitions = {}
        for name, (stored_kind, stored_binding, flags, size, uses, addresses, code) in values[0].items():
            fields = (
                _KINDS_BY_VALUE[stored_kind],
                _BINDINGS_BY_VALUE[stored_binding],
                flags,
                size,
                uses,
                addresses,
                code,
            )
            definitions[name] = Definition._make(fields)
        return Graph(definitions, *values[1:])
