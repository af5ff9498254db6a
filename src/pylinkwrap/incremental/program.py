"""All bitcode files of an image as one program, and which definition of each name wins.

Kernels and variables exist once, in the part that owns them. Functions and LDS are copied into each part that reaches
them, because a kernel's registers, scratch and LDS are worked out from the functions that are compiled with it.
"""

from __future__ import annotations

from pylinkwrap.formats.ir_graph import (
    FUNCTION,
    INTERCHANGEABLE,
    KERNEL,
    PREVIEW,
    PRIVATE,
    STRONG,
    VARIABLE,
    Definition,
    Graph,
)
from pylinkwrap.record import Record


class Node(Record):
    file: int
    name: str


class Program:
    def __init__(self, graphs: list[Graph], labels: list[str], dispensable: frozenset[str]) -> None:
        self.graphs, self.labels, self._dispensable = graphs, labels, dispensable
        self.definers: dict[str, list[int]] = {}  # in the order of the line
        for file, graph in enumerate(graphs):
            for name, definition in graph.definitions.items():
                if definition.binding not in (PRIVATE, PREVIEW):
                    self.definers.setdefault(name, []).append(file)
        self.pinned = {name for graph in graphs for name in graph.pinned}
        self.duplicate = ""
        self.winners = {name: self._winner(name, files) for name, files in self.definers.items()}

    def definition(self, node: Node) -> Definition:
        return self.graphs[node.file].definitions[node.name]

    def _winner(self, name: str, files: list[int]) -> int | None:
        """None if any will do. Such a kernel goes by the files' names, so that their order does not move it."""
        definitions = {file: self.graphs[file].definitions[name] for file in files}
        strong = [file for file, definition in definitions.items() if definition.binding == STRONG]
        if len(strong) > 1:
            self.duplicate = name
        if strong or any(definition.binding != INTERCHANGEABLE for definition in definitions.values()):
            return (strong or files)[0]
        return min(files, key=self.labels.__getitem__) if definitions[files[0]].kind == KERNEL else None

    def is_owned(self, name: str) -> bool:
        """Whether exactly one part defines it, and the others refer to that."""
        winner = self.winners.get(name)
        return winner is not None and self.graphs[winner].definitions[name].kind in (KERNEL, VARIABLE)

    def exists_once(self, node: Node) -> bool:
        """In the image. A weak constant whose address means nothing may stay local to each part."""
        definition = self.definition(node)
        is_needed_by_name = definition.has_identity or definition.is_visible or self.is_owned(node.name)
        return definition.kind in (KERNEL, VARIABLE) and is_needed_by_name

    def order_decides(self, name: str, files: set[int]) -> bool:
        """Whether a linker that gets these files picks the right definition only in the line's order."""
        winner = self.winners.get(name)
        is_weak = winner is not None and self.graphs[winner].definitions[name].binding != STRONG
        definers = self.definers[name] if is_weak else []
        is_promised_alike = all(self.graphs[file].definitions[name].binding == INTERCHANGEABLE for file in definers)
        return not is_promised_alike and len(files.intersection(definers)) > 1

    def is_private(self, file: int, name: str) -> bool:
        definition = self.graphs[file].definitions.get(name)
        return definition is not None and definition.binding == PRIVATE

    def roots(self, file: int, used: set[str]) -> list[str]:
        """What the file's part has to define. `used` are the names that any code in the image needs."""
        graph = self.graphs[file]
        roots = [name for name in graph.pinned if not self.is_private(file, name)] + list(graph.started)
        for name, definition in graph.definitions.items():
            if definition.kind in (KERNEL, VARIABLE) and definition.binding not in (PRIVATE, PREVIEW):
                is_exported = definition.is_visible and name not in self._dispensable
                if self.winners[name] in (file, None) and (is_exported or (name in used and self.is_owned(name))):
                    roots.append(name)
        return roots

    def function_addressed_by(self, node: Node) -> str:
        """One whose address the definition takes; empty if there is none."""
        for name in self.definition(node).addresses:
            homes = [node.file] if name in self.graphs[node.file].definitions else self.definers.get(name, [])
            if any(self.graphs[home].definitions[name].kind == FUNCTION for home in homes[:1]):
                return name
        return ""
