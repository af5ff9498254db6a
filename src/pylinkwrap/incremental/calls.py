"""Which functions are compiled once and called across parts, rather than copied into each part that reaches them.

That depends only on the function and on what it reaches, never on who calls it. So a new caller changes no other's key.
"""

from __future__ import annotations

from pylinkwrap.incremental.cycles import groups_from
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
from pylinkwrap.record import Record

NONE, LARGE, ALL = "none", "large", "all"
_DEEDS = USES_LDS | CALLS_POINTER | GROWS_STACK | USES_SERVICES | NEEDS_ITS_KERNEL
# LDS is laid out where the kernel is compiled, and a pointer may lead to a function that uses some.
_BOUND_TO_THE_KERNEL = USES_LDS | CALLS_POINTER | NEEDS_ITS_KERNEL
# In instructions, with those of the callees that are copied. LLVM inlines up to about 550 into several callers.
_LARGE_IF_NEVER_INLINED, _LARGE, _PER_FUNCTION = 100, 1000, 20
_ANY_FILE = -1


class _Summary(Record):
    deeds: int  # its own and those of all that it reaches
    weight: int


class Calls:
    """`separating` says which functions are compiled once, of those that can be."""

    def __init__(self, program: WholeProgram, separating: str) -> None:
        self._program, self._separating = program, separating
        self._summaries: dict[Node, _Summary] = {}
        self._separate: dict[str, bool] = {}

    def deeds(self, name: str) -> int:
        return self._summary(Node(_ANY_FILE, name)).deeds

    def is_separate(self, name: str) -> bool:
        """Of a name that some file defines."""
        if name not in self._separate:
            least = self._least_weight(name)
            summary = None if least is None else self._summary(Node(_ANY_FILE, name))
            is_free = summary is not None and not summary.deeds & _BOUND_TO_THE_KERNEL
            self._separate[name] = is_free and summary is not None and summary.weight >= (least or 0)
        return self._separate[name]

    def _least_weight(self, name: str) -> int | None:
        """None if it is always copied."""
        program, winning = self._program, self._program.winning(name)
        if self._separating == NONE or winning.kind != FUNCTION or program.files[program.winners[name]].is_of_a_runtime:
            return None
        copies = self._definitions(Node(_ANY_FILE, name))
        if any(each.flags & MUST_BE_COPIED for _, each in copies):
            return None
        if winning.binding == ODR:
            is_never_inlined = all(each.flags & NEVER_INLINED for _, each in copies)
            return _LARGE if is_never_inlined and self._separating == LARGE and len(copies) > 1 else None
        if len(copies) > 1:
            return None  # each file that has the same code uses its own
        return 0 if self._separating == ALL else _LARGE_IF_NEVER_INLINED if winning.flags & NEVER_INLINED else _LARGE

    def _is_in_every_file(self, vertex: Node) -> bool:
        """As `__assert_fail` is. A small function that calls such a one is still worth inlining."""
        winning = self._program.winning(vertex.name)
        return winning.binding == WEAK and bool(winning.flags & NEVER_INLINED) and winning.code != ""

    def _definitions(self, vertex: Node) -> list[tuple[int, Definition]]:
        """A global name is one vertex, whichever of its definitions a part will have."""
        program = self._program
        if vertex.file != _ANY_FILE:
            return [(vertex.file, program.definition(vertex))]
        files = (file for file in program.definers[vertex.name] if program.will_do(file, vertex.name))
        return [(file, program.graphs[file].definitions[vertex.name]) for file in files]

    def _successors(self, vertex: Node) -> dict[Node, None]:
        """What a variable points to is reached only by a call through a pointer."""
        program, found = self._program, dict[Node, None]()
        for file, definition in self._definitions(vertex):
            for name in definition.uses if definition.kind != VARIABLE else ():
                local = program.graphs[file].definitions.get(name)
                if local and local.binding in (PRIVATE, AVAILABLE_EXTERNALLY):
                    found[Node(file, name)] = None
                if name in program.definers and not (local and local.binding == PRIVATE):
                    found[Node(_ANY_FILE, name)] = None
        return found

    def _summary(self, start: Node) -> _Summary:
        for group in groups_from(start, self._successors, self._summaries):
            deeds, weight = 0, 0
            for vertex in group:
                copies = [definition for _, definition in self._definitions(vertex)]
                weight += max(each.size + _PER_FUNCTION * (each.kind == FUNCTION) for each in copies)
                for each in copies:
                    deeds |= each.flags & _DEEDS
            for callee in {each for vertex in group for each in self._successors(vertex) if each in self._summaries}:
                deeds |= self._summaries[callee].deeds
                if callee.file != _ANY_FILE or not (self.is_separate(callee.name) or self._is_in_every_file(callee)):
                    weight += self._summaries[callee].weight
            self._summaries.update(dict.fromkeys(group, _Summary(deeds, min(weight, _LARGE))))
        return self._summaries[start]
