"""Decides which functions are *separate*: compiled once and called from other partitions, rather than copied into them.

That depends only on the function and on what it reaches, never on who calls it. So adding a caller does not change the
cache key of any other partition.
"""

from __future__ import annotations

from enum import Enum, auto
from typing import NamedTuple

from pylinkwrap.incremental.cycles import strongly_connected_components
from pylinkwrap.incremental.program import Node, WholeProgram
from pylinkwrap.ir.graph import (
    AVAILABLE_EXTERNALLY,
    CALLS_POINTER,
    FUNCTION,
    GROWS_STACK,
    MUST_BE_COPIED,
    NEEDS_ITS_KERNEL,
    NEVER_INLINED,
    ODR,
    PRIVATE,
    USES_LDS,
    USES_SERVICES,
    VARIABLE,
    WEAK,
    Definition,
)

# A function has these flags if any function that it calls has them.
_INHERITED_FLAGS = USES_LDS | CALLS_POINTER | GROWS_STACK | USES_SERVICES | NEEDS_ITS_KERNEL
# LDS is laid out where the kernel is compiled, and a pointer may lead to a function that uses some.
_BOUND_TO_THE_KERNEL = USES_LDS | CALLS_POINTER | NEEDS_ITS_KERNEL
# A function's weight counts its instructions and those of its copied callees. LLVM inlines up to about 550.
_LARGE = 1000
_LARGE_IF_NEVER_INLINED = 100
_PER_FUNCTION = 20
_ANY_FILE = -1  # in a node of the call graph that stands for a global name


class Separation(Enum):
    """Which functions to make separate, among those that can be."""

    NONE = auto()
    LARGE = auto()
    ALL = auto()


class _Summary(NamedTuple):
    """The flags and the weight of a function, together with all that it calls."""

    flags: int
    weight: int


class Calls:
    """Answers questions about the program's call graph."""

    def __init__(self, program: WholeProgram, separation: Separation) -> None:
        self._program = program
        self._separation = separation
        self._summaries: dict[Node, _Summary] = {}
        self._separate: dict[str, bool] = {}

    def flags(self, name: str) -> int:
        """Return the flags of a global function, together with those of all that it calls."""
        return self._summary(Node(_ANY_FILE, name)).flags

    def is_separate(self, name: str) -> bool:
        """Tell whether a global definition is a function that is compiled once, and called from other partitions."""
        if name not in self._separate:
            least = self._least_weight(name)
            if least is None:
                self._separate[name] = False
            else:
                summary = self._summary(Node(_ANY_FILE, name))
                self._separate[name] = not summary.flags & _BOUND_TO_THE_KERNEL and summary.weight >= least
        return self._separate[name]

    def _least_weight(self, name: str) -> int | None:
        """Return the weight from which this function is separate, or None if it is always copied."""
        program = self._program
        winning = program.winning(name)
        is_of_the_runtime = program.files[program.winners[name]].is_device_runtime
        if self._separation is Separation.NONE or winning.kind != FUNCTION or is_of_the_runtime:
            return None

        copies = [definition for _, definition in self._definitions(Node(_ANY_FILE, name))]
        if any(copy.flags & MUST_BE_COPIED for copy in copies):
            return None
        if winning.binding == ODR:
            is_never_inlined = all(copy.flags & NEVER_INLINED for copy in copies)
            if is_never_inlined and self._separation is Separation.LARGE and len(copies) > 1:
                return _LARGE
            return None
        if len(copies) > 1:
            return None  # each file that has the same code uses its own
        if self._separation is Separation.ALL:
            return 0
        return _LARGE_IF_NEVER_INLINED if winning.flags & NEVER_INLINED else _LARGE

    def _is_in_every_file(self, vertex: Node) -> bool:
        """Tell whether a header defines this function in every file and forbids inlining it, like `__assert_fail`.

        Its weight does not count, since a small function that calls it is still worth inlining.
        """
        winning = self._program.winning(vertex.name)
        return winning.binding == WEAK and bool(winning.flags & NEVER_INLINED) and winning.code != ""

    def _definitions(self, vertex: Node) -> list[tuple[int, Definition]]:
        """Return each definition that a partition may use for a node, with its file. A global name may have several."""
        program = self._program
        if vertex.file != _ANY_FILE:
            return [(vertex.file, program.definition(vertex))]
        files = (file for file in program.definers[vertex.name] if program.is_equivalent(file, vertex.name))
        return [(file, program.graphs[file].definitions[vertex.name]) for file in files]

    def _successors(self, vertex: Node) -> dict[Node, None]:
        """Return the nodes that a function uses.

        A variable has none, since the functions that it points at are reached only by a call through a pointer.
        """
        program = self._program
        successors: dict[Node, None] = {}
        for file, definition in self._definitions(vertex):
            if definition.kind == VARIABLE:
                continue
            for name in definition.uses:
                local = program.graphs[file].definitions.get(name)
                if local and local.binding in (PRIVATE, AVAILABLE_EXTERNALLY):
                    successors[Node(file, name)] = None
                if name in program.definers and not (local and local.binding == PRIVATE):
                    successors[Node(_ANY_FILE, name)] = None
        return successors

    def _summary(self, start: Node) -> _Summary:
        """Return the flags and the weight of a function with all that it calls. Recursive functions share a summary."""
        for component in strongly_connected_components(start, self._successors, self._summaries):
            flags = 0
            weight = 0
            callees: set[Node] = set()
            for vertex in component:
                copies = [definition for _, definition in self._definitions(vertex)]
                weight += max(copy.size + _PER_FUNCTION * (copy.kind == FUNCTION) for copy in copies)
                for copy in copies:
                    flags |= copy.flags & _INHERITED_FLAGS
                callees.update(callee for callee in self._successors(vertex) if callee in self._summaries)

            for callee in callees:
                flags |= self._summaries[callee].flags
                if callee.file != _ANY_FILE or not (self.is_separate(callee.name) or self._is_in_every_file(callee)):
                    weight += self._summaries[callee].weight
            self._summaries.update(dict.fromkeys(component, _Summary(flags, min(weight, _LARGE))))
        return self._summaries[start]
