"""Follows the call graph to find what one partition has to compile, and what constrains it to merge with others."""

from __future__ import annotations

from enum import StrEnum
from typing import NamedTuple

from pylinkwrap.incremental.calls import Calls
from pylinkwrap.incremental.program import Node, WholeProgram
from pylinkwrap.ir.graph import AVAILABLE_EXTERNALLY, CALLS_POINTER, PRIVATE, VARIABLE


class ConstraintKind(StrEnum):
    """What forces partitions to merge. `--explain` lists constraints in the order of these values."""

    UNSPLITTABLE = "odd"  # a file that has a reason not to be split
    POINTERS = "pointers"  # function pointers
    STATIC = "static"  # a static variable


class Constraint(NamedTuple):
    """Something that must not be copied. All partitions that have the same constraint become one."""

    kind: ConstraintKind
    file: int = -1
    name: str = ""


FUNCTION_POINTERS = Constraint(ConstraintKind.POINTERS)


class Reach:
    """All that the partition for some `own` files reaches. It grows as the partition is asked to provide more names.

    With `keeps_link_order`, the partition uses the winning definition of each name, and gets its files in link order.
    """

    def __init__(self, program: WholeProgram, calls: Calls, own: frozenset[int], *, keeps_link_order: bool) -> None:
        self._program = program
        self._calls = calls
        self.own = own
        self.keeps_link_order = keeps_link_order
        self.files: set[int] = set()  # the files that its definitions come from
        self.nodes: set[Node] = set()
        self.inside: set[str] = set()  # the global names that are compiled here
        self.imports: set[str] = set()  # the names that it uses and other partitions own
        self.exports: set[str] = set()  # the names that it was asked to provide
        self.undefined: set[str] = set()
        self.constraints: dict[Constraint, Node] = {}  # each with a definition that causes it
        self._borrowed: set[str] = set()  # the names inside that none of its own files, which come first, defines
        self._pending: list[Node] = []
        for file in sorted(own):
            self._add_file(file)

    def provide(self, file: int, name: str) -> list[str]:
        """Make the partition define a name of one of its own files.

        Return the further names that it now has to import.
        """
        if self._program.is_global(file, name):
            self.exports.add(name)
        new_imports = self._use(Node(file, name), name)
        while self._pending:
            if (node := self._pending.pop()) not in self.nodes:
                new_imports += self._visit(node)
        return new_imports

    def _visit(self, node: Node) -> list[str]:
        """Add a definition to the partition, and return the new imports that it causes."""
        self.nodes.add(node)
        program = self._program
        definition = program.definition(node)
        has_pointer = definition.flags & CALLS_POINTER or program.function_addressed_by(node)
        if has_pointer and not program.files[node.file].is_device_runtime:
            self.constraints.setdefault(FUNCTION_POINTERS, node)  # a pointer can travel through memory to any kernel

        new_imports = []
        for name in definition.uses:
            new_imports += self._use(node, name)
        return new_imports

    def _add_file(self, file: int) -> None:
        """Add a file to those that the partition's linker gets."""
        if file in self.files:
            return
        self.files.add(file)
        graph = self._program.graphs[file]
        if not self.keeps_link_order:  # the linker may take this file's definition of what is already here
            shared = sorted(graph.definitions.keys() & self._borrowed)
            self._pending += [Node(file, name) for name in shared if self._has_equivalent(file, name)]
        if graph.reason_not_to_split:
            self.constraints.setdefault(Constraint(ConstraintKind.UNSPLITTABLE), Node(file, ""))

    def _has_equivalent(self, file: int, name: str) -> bool:
        """Tell whether the file has a global definition of this name that is as good as the winner's."""
        return self._program.is_global(file, name) and self._program.is_equivalent(file, name)

    def _use(self, user: Node, name: str) -> list[str]:
        """Resolve a name that a definition uses, by copying it or by importing it. Return it if it is a new import."""
        program = self._program
        local = program.graphs[user.file].definitions.get(name)
        if local and local.binding in (PRIVATE, AVAILABLE_EXTERNALLY):
            self._pending.append(Node(user.file, name))
        if local and local.binding == PRIVATE:
            if local.kind == VARIABLE:
                self.constraints.setdefault(Constraint(ConstraintKind.STATIC, user.file, name), user)
            return []
        if name in self.inside or name in self.imports:
            return []
        if name not in program.definers:
            if local is None:
                self.undefined.add(name)
            return []
        if program.owner(name) not in self.own and (program.is_owned_data(name) or self._calls.is_separate(name)):
            self.imports.add(name)
            self._visit_weak_constants(name)
            return [name]
        self.inside.add(name)
        for file in self._source_files(name):
            self._pending.append(Node(file, name))
            self._add_file(file)
        return []

    def _visit_weak_constants(self, name: str) -> None:
        """Visit the copies of an imported variable in the partition's files.

        The optimiser may read a weak constant in any of those files, and so come to call what the constant points at.
        """
        if self._program.winning(name).kind == VARIABLE:
            definers = (file for file in self._definers_here(name) if self._has_equivalent(file, name))
            self._pending += [Node(file, name) for file in definers]

    def _definers_here(self, name: str) -> list[int]:
        """Return those of the partition's files that define a global name."""
        definers = self._program.definers[name]
        if len(definers) <= len(self.files):
            return [file for file in definers if file in self.files]
        return [file for file in sorted(self.files) if self._program.is_global(file, name)]

    def _source_files(self, name: str) -> list[int]:
        """Return the files whose definition of a name may be compiled into this partition."""
        if self.keeps_link_order:
            return [self._program.winners[name]]
        candidates = [file for file in self._definers_here(name) if self._has_equivalent(file, name)]
        own_files = [file for file in candidates if file in self.own]
        if own_files:
            return own_files
        self._borrowed.add(name)
        return candidates or [self._program.owner(name)]
