"""Views all bitcode files of an image as one program, and says which definitions of a name a partition may use.

A definition is handled in one of three ways:

- It is *owned*. One partition defines it, and the others refer to that. Kernels and most variables are.
- It is *merged*. Each partition that uses it has a weak copy, and the final link keeps one.
- It is *copied* into each partition that reaches it. Only functions and LDS are.
"""

from __future__ import annotations

from typing import NamedTuple

from pylinkwrap.formats.object_file import Symbol
from pylinkwrap.ir.graph import (
    AVAILABLE_EXTERNALLY,
    FUNCTION,
    IS_VISIBLE,
    KERNEL,
    ODR,
    PRIVATE,
    STRONG,
    VARIABLE,
    Definition,
    Graph,
)
from pylinkwrap.symbols.table import SymbolTable

# OpenMP's optimiser rewrites these together with their kernel.
_OF_A_KERNEL = ("_kernel_environment", "_dynamic_environment", "_exec_mode")


class Node(NamedTuple):
    """A definition in the call graph: a name in one file."""

    file: int
    name: str


class BitcodeFile(NamedTuple):
    """One input of the device link, with its call graph."""

    graph: Graph
    label: str
    rank: tuple[int, str, str]  # decides among equal definitions, so that the link order does not
    is_device_runtime: bool = False  # its function pointers do not outlive a launch
    may_share_a_partition: bool = True
    library: str = ""  # the id of the shared library that it came from
    is_exported: bool = False  # its partition has to serve whatever code later links add


class WholeProgram:
    """The files of one image, with their symbols resolved as in a full link. A file is known by its position."""

    def __init__(self, files: list[BitcodeFile], internalisable: frozenset[str] = frozenset()) -> None:
        self.files = files
        self._internalisable = internalisable
        self.graphs = [file.graph for file in files]
        table = SymbolTable(list(range(len(files))), self._global_definitions)
        self.definers: dict[str, list[int]] = {}  # in link order
        self.winners: dict[str, int] = {}  # as in a full link
        self.duplicate = ""  # a name with two strong definitions, if there is one
        for name, definitions in table.definitions.items():
            self.definers[name] = [file for file, _ in definitions]
            self.winners[name] = table.winner(name)[0]
            if len(definitions) > 1 and sum(not symbol.weak for _, symbol in definitions) > 1:
                self.duplicate = name
        self._owners: dict[str, int] = {}

    def _global_definitions(self, file: int) -> list[Symbol]:
        """Return the symbols that a file defines for other files, in the form that `SymbolTable` takes."""
        symbols = []
        for name, definition in self.graphs[file].definitions.items():
            if definition.binding not in (PRIVATE, AVAILABLE_EXTERNALLY):
                symbols.append(Symbol._make((name, True, definition.binding != STRONG, False, False)))
        return symbols

    def definition(self, node: Node) -> Definition:
        return self.graphs[node.file].definitions[node.name]

    def winning(self, name: str) -> Definition:
        """Return the definition of a global name that a full link would use."""
        return self.graphs[self.winners[name]].definitions[name]

    def is_global(self, file: int, name: str) -> bool:
        """Tell whether the file defines this name for other files too."""
        definition = self.graphs[file].definitions.get(name)
        return definition is not None and definition.binding not in (PRIVATE, AVAILABLE_EXTERNALLY)

    def is_equivalent(self, file: int, name: str) -> bool:
        """Tell whether the file's definition is as good as the winner's, because both are ODR or have the same code."""
        if file == self.winners[name]:
            return True
        candidate = self.graphs[file].definitions[name]
        winning = self.winning(name)
        has_same_code = candidate.code != "" and candidate.code == winning.code
        return has_same_code or candidate.binding == winning.binding == ODR

    def owner(self, name: str) -> int:
        """Return the file whose partition defines this name, or from which other partitions copy it."""
        if name not in self._owners:
            kernel = next((name.removesuffix(end) for end in _OF_A_KERNEL if name.endswith(end)), "")
            fitting = [file for file in self.definers[name] if self.is_equivalent(file, name)]
            if kernel in self.definers and self.owner(kernel) in self.definers[name]:
                fitting = [self.owner(kernel)]
            self._owners[name] = min(fitting, key=lambda file: self.files[file].rank)
        return self._owners[name]

    def is_owned_data(self, name: str) -> bool:
        """Tell whether a global definition is a kernel, or a variable that only one partition may define."""
        winning = self.winning(name)
        return winning.kind == KERNEL or (
            winning.kind == VARIABLE and (winning.binding == STRONG or bool(winning.flags & IS_VISIBLE))
        )

    def roots(self, file: int) -> list[str]:
        """Return the names that the file's partition has to define, whether or not any code uses them."""
        graph = self.graphs[file]
        in_llvm_used = (name for name in graph.llvm_used if name in graph.definitions)
        roots = [name for name in in_llvm_used if not self.is_global(file, name) or self._is_its_own(file, name)]
        for name, definition in graph.definitions.items():
            is_exported = definition.flags & IS_VISIBLE and definition.kind in (KERNEL, VARIABLE)
            if is_exported and name not in self._internalisable and self.owner(name) == file:
                roots.append(name)
        return roots

    def _is_its_own(self, file: int, name: str) -> bool:
        """Tell whether the file owns a global name, or has it as a static variable that we made global."""
        return name in self.graphs[file].promoted.values() or self.owner(name) == file

    def function_addressed_by(self, node: Node) -> str | None:
        """Return a function whose address this definition takes, or None if there is none."""
        for name in self.definition(node).addresses:
            definition = self.graphs[node.file].definitions.get(name)
            if definition is None and name in self.winners:
                definition = self.winning(name)
            if definition and definition.kind == FUNCTION:
                return name
        return None
