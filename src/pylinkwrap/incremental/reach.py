"""What the part for some files reaches in the program, and what ties it to other parts."""

from __future__ import annotations

from pylinkwrap.formats.ir_graph import FUNCTION, KERNEL, PREVIEW, PRIVATE
from pylinkwrap.incremental.program import Node, Program
from pylinkwrap.record import Record

POINTERS, STARTING, STATIC, PINNED, WHOLE_FILE = "pointers", "starting", "static", "pinned", "whole file"


class Tie(Record):
    """Something that must not be copied. All parts that have the same tie become one."""

    kind: str
    file: int = -1
    name: str = ""


class Reach:
    def __init__(self, program: Program, own: set[int], used: set[str]) -> None:
        self._program, self.own = program, own
        self.files: set[int] = set()  # those that its definitions come from
        self.nodes: set[Node] = set()
        self.ties: dict[Tie, Node] = {}  # each with a definition that causes it
        self._either: set[str] = set()  # the linker may take any of these files' definitions of such a name
        self._pending: list[Node] = []
        for file in sorted(own):
            self._add_file(file)
        for file in sorted(own):
            for name in program.roots(file, used):
                self._use(Node(file, name), name)
        while self._pending:
            if (node := self._pending.pop()) not in self.nodes:
                self._visit(node)

    def _visit(self, node: Node) -> None:
        self.nodes.add(node)
        definition = self._program.definition(node)
        for name in definition.uses:
            self._use(node, name)
        if definition.calls_pointer or self._program.function_addressed_by(node):
            self.ties.setdefault(Tie(POINTERS), node)  # a pointer can travel through memory to any kernel
        if definition.kind == KERNEL and definition.binding == PRIVATE:
            self.ties.setdefault(Tie(WHOLE_FILE, node.file), node)

    def _add_file(self, file: int) -> None:
        """Some of a file is emitted by whichever part reads it."""
        if file in self.files:
            return
        self.files.add(file)
        program, graph = self._program, self._program.graphs[file]
        shared = (name for name in self._either.intersection(graph.definitions) if not program.is_private(file, name))
        pinned = (name for name in graph.pinned if program.is_private(file, name))
        self._pending += [Node(file, name) for name in (*sorted(shared), *pinned)]
        if graph.started:
            self.ties.setdefault(Tie(STARTING), Node(file, ""))
        if graph.has_assembly:
            self.ties.setdefault(Tie(WHOLE_FILE, file), Node(file, ""))

    def _use(self, user: Node, name: str) -> None:
        program = self._program
        local = program.graphs[user.file].definitions.get(name)
        if local and local.binding in (PRIVATE, PREVIEW):
            self._pending.append(Node(user.file, name))
        if local and local.binding == PRIVATE:
            if local.has_identity:
                self.ties.setdefault(Tie(STATIC, user.file, name), user)
            return
        for home in self._homes(name):
            self._pending.append(Node(home, name))
            self._add_file(home)
            if name in program.pinned and program.graphs[home].definitions[name].kind == FUNCTION:
                self.ties.setdefault(Tie(PINNED, name=name), user)  # LTO will not make a copy of it local

    def _homes(self, name: str) -> list[int]:
        """The files whose definition may be compiled into this part."""
        program = self._program
        if name not in program.definers or name in self._either:
            return []
        if (winner := program.winners[name]) is not None:
            return [winner] if winner in self.own or not program.is_owned(name) else []
        self._either.add(name)
        present = [file for file in sorted(self.files) if file in program.definers[name]]
        return present or [min(program.definers[name], key=program.labels.__getitem__)]
