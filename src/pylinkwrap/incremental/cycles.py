"""Finds the cycles of a call graph."""

from __future__ import annotations

from collections.abc import Callable, Container, Hashable, Iterable, Iterator
from typing import TypeVar

Vertex = TypeVar("Vertex", bound=Hashable)


def strongly_connected_components(
    start: Vertex, successors: Callable[[Vertex], Iterable[Vertex]], done: Container[Vertex]
) -> Iterator[list[Vertex]]:
    """Yield each group of vertices that reach each other, after the groups that it reaches. This is Tarjan's algorithm.

    Vertices in `done` are skipped. The caller has to add each group to `done` before it takes the next.
    """
    if start in done:
        return
    waiting = [start]  # the vertices whose group is not complete yet
    indices = {start: 0}  # in `waiting`
    lowest = {start: 0}  # the lowest index that each vertex reaches
    path = [(start, iter(successors(start)))]
    while path:
        vertex, remaining = path[-1]
        for successor in remaining:
            if successor in done:
                continue
            if successor not in indices:
                indices[successor] = lowest[successor] = len(waiting)
                waiting.append(successor)
                path.append((successor, iter(successors(successor))))
                break
            lowest[vertex] = min(lowest[vertex], indices[successor])
        else:
            path.pop()
            if lowest[vertex] == indices[vertex]:
                yield waiting[indices[vertex] :]
                del waiting[indices[vertex] :]
            else:
                lowest[path[-1][0]] = min(lowest[path[-1][0]], lowest[vertex])
