"""What the part for some files reaches in the program, and what ties it to other parts."""

from __future__ import annotations

from pylinkwrap.incremental.calls import Calls
from pylinkwrap.incremental.program import Node, WholeProgram
from pylinkwrap.ir.graph import AVAILABLE_EXTERNALLY, CALLS_POINTER, PRIVATE, VARIABLE
from pylinkwrap.record import Record

POINTERS, ODD, STATIC = "pointers", "odd", "static"


class Tie(Record):
    """Something that must not be copied. All parts that have the same tie become one."""

    kind: str
    file: int = -1
    name: str = ""


class Reach:
    """With `follows_the_line`, the part has each name's winner, and gets its files in the order that makes it win."""

    def __init__(self, program: WholeProgram, calls: Calls, own: frozenset[int], *, follows_the_line: bool) -> None:
        self._program, self._calls = program, calls
        self.own, self.follows_the_line = own, follows_the_line
        self.files: set[int] = set()  # those that its definitions come from
        self.nodes: set[Node] = set()
        self.inside: set[str] = set()  # the global names that are compiled here
        self.imports: set[str] = set()  # those that other parts own
        self.exports: set[str] = set()  # those that it was asked for
        self.undefined: set[str] = set()
        self.ties: dict[Tie, Node] = {}  # each with a definition that causes it
        self._borrowed: set[str] = set()  # the names inside that none of its own files, which come first, defines
        self._pending: list[Node] = []
        for file in sorted(own):
            self._add_file(file)

    def provide(self, file: int, name: str) -> list[str]:
        """Makes the part define a name of one of its own files. Returns what it now has to import besides."""
        if self._program.is_global(file, name):
            self.exports.add(name)
        new_imports = self._use(Node(file, name), name)
        while self._pending:
            if (node := self._pending.pop()) not in self.nodes:
                new_imports += self._visit(node)
        return new_imports

    def _visit(self, node: Node) -> list[str]:
        self.nodes.add(node)
        program, definition = self._program, self._program.definition(node)
        has_pointer = definition.flags & CALLS_POINTER or program.function_addressed_by(node)
        if has_pointer and not program.files[node.file].is_of_a_runtime:
            self.ties.setdefault(Tie(POINTERS), node)  # a pointer can travel through memory to any kernel
        return [imported for name in definition.uses for imported in self._use(node, name)]

    def _add_file(self, file: int) -> None:
        if file in self.files:
            return
        self.files.add(file)
        graph = self._program.graphs[file]
        if not self.follows_the_line:  # the linker may take this file's definition of what is already here
            shared = sorted(graph.definitions.keys() & self._borrowed)
            self._pending += [Node(file, name) for name in shared if self._has_fitting(file, name)]
        if graph.reason_not_to_split:
            self.ties.setdefault(Tie(ODD), Node(file, ""))

    def _has_fitting(self, file: int, name: str) -> bool:
        return self._program.is_global(file, name) and self._program.will_do(file, name)

    def _use(self, user: Node, name: str) -> list[str]:
        program = self._program
        local = program.graphs[user.file].definitions.get(name)
        if local and local.binding in (PRIVATE, AVAILABLE_EXTERNALLY):
            self._pending.append(Node(user.file, name))
        if local and local.binding == PRIVATE:
            if local.kind == VARIABLE:
                self.ties.setdefault(Tie(STATIC, user.file, name), user)
            return []
        if name in self.inside or name in self.imports:
            return []
        if name not in program.definers:
            self.undefined.update(() if local else (name,))
            return []
        if program.owner(name) not in self.own and (program.is_owned_data(name) or self._calls.is_separate(name)):
            self.imports.add(name)
            self._visit_previews(name)
            return [name]
        self.inside.add(name)
        for home in self._homes(name):
            self._pending.append(Node(home, name))
            self._add_file(home)
        return []

    def _visit_previews(self, name: str) -> None:
        """The optimiser may read a weak constant in any of the part's files, and so come to call what it names."""
        if self._program.winning(name).kind == VARIABLE:
            holders = (file for file in self._holders(name) if self._has_fitting(file, name))
            self._pending += [Node(file, name) for file in holders]

    def _holders(self, name: str) -> list[int]:
        definers = self._program.definers[name]
        if len(definers) <= len(self.files):
            return [file for file in definers if file in self.files]
        return [file for file in sorted(self.files) if self._program.is_global(file, name)]

    def _homes(self, name: str) -> list[int]:
        """The files whose definition may be compiled into this part."""
        if self.follows_the_line:
            return [self._program.winners[name]]
        fitting = [file for file in self._holders(name) if self._has_fitting(file, name)]
        if own := [file for file in fitting if file in self.own]:
            return own
        self._borrowed.add(name)
        return fitting or [self._program.owner(name)]
