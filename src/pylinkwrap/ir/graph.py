"""Which definition of a module uses which, as plain values that the cache can store. `graph_reader.py` reads them."""

from __future__ import annotations

from typing import Any, NamedTuple

# The kinds of definition.
KERNEL = "kernel"
FUNCTION = "function"
VARIABLE = "variable"
LDS = "LDS"

# The bindings of a definition.
PRIVATE = "private"
STRONG = "strong"
WEAK = "weak"
ODR = "ODR"  # weak, and C++ promises that all its definitions mean the same
AVAILABLE_EXTERNALLY = "available_externally"  # a body to inline, of a definition that is elsewhere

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
    kind: str
    binding: str
    flags: int
    size: int  # in instructions
    uses: tuple[str, ...]
    addresses: tuple[str, ...]  # those of `uses` that it does not merely call, or hand to OpenMP's runtime
    code: str = ""  # of a weak one, a hash that is equal where the code is the same; empty if no other can be the same


class Graph(NamedTuple):
    definitions: dict[str, Definition]
    llvm_used: tuple[str, ...]  # kept although nothing uses them; constructors and destructors count too
    reason_not_to_split: str | None  # something that this graph cannot describe, as the rest of a sentence on the file
    promoted: dict[str, str]  # the private variables that are weak ones in this graph, with their new names
    is_wide: bool = False  # it was compiled for waves of 64 lanes

    def as_plain_values(self) -> tuple[object, ...]:
        return {name: tuple(definition) for name, definition in self.definitions.items()}, *self[1:]

    @staticmethod
    def from_plain_values(values: tuple[Any, ...]) -> Graph:
        definitions = {name: Definition._make(fields) for name, fields in values[0].items()}
        return Graph(definitions, *values[1:])
