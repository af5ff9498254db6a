"""The groups of a graph's vertices that reach each other."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Container, Hashable, Iterable, Iterator
    from typing import TypeVar

    Vertex = TypeVar("Vertex", bound=Hashable)


def groups_from(
    start: Vertex, successors: Callable[[Vertex], Iterable[Vertex]], done: Container[Vertex]
) -> Iterator[list[Vertex]]:
    """Each after those that it reaches, by Tarjan's method. The caller adds each to `done` before taking the next."""
    if start in done:
        return
    places, lowest, waiting = {start: 0}, {start: 0}, [start]
    path = [(start, iter(successors(start)))]
    while path:
        vertex, remaining = path[-1]
        for successor in (each for each in remaining if each not in done):
            if successor not in places:
                places[successor] = lowest[successor] = len(waiting)
                waiting.append(successor)
                path.append((successor, iter(successors(successor))))
                break
            lowest[vertex] = min(lowest[vertex], places[successor])
        else:
            path.pop()
            if lowest[vertex] == places[vertex]:
                yield waiting[places[vertex] :]
                del waiting[places[vertex] :]
            else:
                lowest[path[-1][0]] = min(lowest[path[-1][0]], lowest[vertex])
