"""All bitcode files of an image as one program, and which definitions of a name will do.

A definition has one of three fates. It is *owned*: one part defines it, and the others refer to that, as with kernels.
It is *merged*: each part that uses it has a weak copy, and the final link keeps one. Or it is *copied* into each
part that reaches it, which only functions and LDS are.
"""

from __future__ import annotations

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
from pylinkwrap.record import Record
from pylinkwrap.symbols.table import SymbolTable

# OpenMP's optimiser rewrites these together with their kernel.
_OF_A_KERNEL = ("_kernel_environment", "_dynamic_environment", "_exec_mode")


class Node(Record):
    file: int
    name: str


class File(Record):
    graph: Graph
    label: str
    rank: tuple[int, str, str]  # decides among equal definitions, so that the line's order does not
    is_of_a_runtime: bool = False  # its function pointers do not outlive a launch
    may_share_a_part: bool = True
    library: str = ""  # that it came from
    is_offered: bool = False  # its part has to serve whatever code later links add


class WholeProgram:
    def __init__(self, files: list[File], dispensable: frozenset[str] = frozenset()) -> None:
        self.files, self._dispensable = files, dispensable
        self.graphs = [file.graph for file in files]
        table = SymbolTable(list(range(len(files))), self._global_definitions)
        self.definers: dict[str, list[int]] = {}  # in the order of the line
        self.winners: dict[str, int] = {}  # as in a full link
        self.duplicate = ""  # a name with two strong definitions, if there is one
        for name, definitions in table.definitions.items():
            self.definers[name] = [file for file, _ in definitions]
            self.winners[name] = table.winner(name)[0]
            if len(definitions) > 1 and sum(not symbol.weak for _, symbol in definitions) > 1:
                self.duplicate = name
        self._owners: dict[str, int] = {}

    def _global_definitions(self, file: int) -> list[Symbol]:
        symbols = []
        for name, definition in self.graphs[file].definitions.items():
            if definition.binding not in (PRIVATE, AVAILABLE_EXTERNALLY):
                symbols.append(Symbol._make((name, True, definition.binding != STRONG, False, False)))
        return symbols

    def definition(self, node: Node) -> Definition:
        return self.graphs[node.file].definitions[node.name]

    def winning(self, name: str) -> Definition:
        return self.graphs[self.winners[name]].definitions[name]

    def is_global(self, file: int, name: str) -> bool:
        """Whether the file defines it for other files too."""
        definition = self.graphs[file].definitions.get(name)
        return definition is not None and definition.binding not in (PRIVATE, AVAILABLE_EXTERNALLY)

    def will_do(self, file: int, name: str) -> bool:
        """Whether the file's definition is as good as the winner's: C++ promises it, or it is the same code."""
        if file == self.winners[name]:
            return True
        own, winning = self.graphs[file].definitions[name], self.winning(name)
        return own.binding == winning.binding == ODR or (own.code != "" and own.code == winning.code)

    def owner(self, name: str) -> int:
        """The file whose part defines it, if only one does; also the file to borrow it from."""
        if name not in self._owners:
            kernel = next((name.removesuffix(end) for end in _OF_A_KERNEL if name.endswith(end)), "")
            fitting = [file for file in self.definers[name] if self.will_do(file, name)]
            if kernel in self.definers and self.owner(kernel) in self.definers[name]:
                fitting = [self.owner(kernel)]
            self._owners[name] = min(fitting, key=lambda file: self.files[file].rank)
        return self._owners[name]

    def is_owned_data(self, name: str) -> bool:
        """Of a name that some file defines. Kernels count too."""
        winning = self.winning(name)
        return winning.kind == KERNEL or (
            winning.kind == VARIABLE and (winning.binding == STRONG or bool(winning.flags & IS_VISIBLE))
        )

    def roots(self, file: int) -> list[str]:
        """What the file's part has to define, whether or not any code uses it."""
        graph = self.graphs[file]
        pinned = (name for name in graph.llvm_used if name in graph.definitions)
        roots = [name for name in pinned if not self.is_global(file, name) or self._is_its_own(file, name)]
        for name, definition in graph.definitions.items():
            is_exported = definition.flags & IS_VISIBLE and definition.kind in (KERNEL, VARIABLE)
            if is_exported and name not in self._dispensable and self.owner(name) == file:
                roots.append(name)
        return roots

    def _is_its_own(self, file: int, name: str) -> bool:
        return name in self.graphs[file].promoted.values() or self.owner(name) == file

    def function_addressed_by(self, node: Node) -> str:
        """One whose address the definition takes; empty if there is none."""
        for name in self.definition(node).addresses:
            local = self.graphs[node.file].definitions.get(name)
            definition = local or (self.winning(name) if name in self.winners else None)
            if definition and definition.kind == FUNCTION:
                return name
        return ""
