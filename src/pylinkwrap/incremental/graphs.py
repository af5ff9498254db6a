"""The graph of each bitcode file. clang has to print the file for that, so each is remembered by its content."""

from __future__ import annotations

from pylinkwrap.device_link.editing import conversion_job
from pylinkwrap.device_link.request import DeviceLink
from pylinkwrap.formats.ir_graph import Definition, Graph, read_graph
from pylinkwrap.jobs.cache import SCANS
from pylinkwrap.jobs.job import Extracted
from pylinkwrap.system.digests import make_key
from pylinkwrap.system.workspace import remove_quietly

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Generator

    from pylinkwrap.jobs.job import Job, Outcome

_FORMAT = "1"
_AT_ONCE = 64  # the text is ten times the size of the bitcode


def graphs_of(files: list[Extracted], link: DeviceLink) -> Generator[list[Job], list[Outcome], list[Graph]]:
    """Empty if they are not known, because the runner gave no text."""
    cache, runner = link.context.cache, link.context.runner
    keys = [make_key("graph", [("format", _FORMAT), ("code", runner.keys.digest(file.content))]) for file in files]
    graphs = {key: _restored(*stored) for key in keys if runner.uses_cache and (stored := cache.recall(key, SCANS))}
    unread = list({key: file for key, file in zip(keys, files, strict=True) if key not in graphs}.items())
    for start in range(0, len(unread), _AT_ONCE):
        batch = unread[start : start + _AT_ONCE]
        jobs = [conversion_job(file, "-S", file.name + ".ll", link.target, link.context) for _, file in batch]
        outcomes = yield [job._replace(cacheable=False) for job in jobs]
        for (key, _), outcome in zip(batch, outcomes, strict=True):
            if (graph := outcome.read(lambda text: read_graph(bytes(text.view())), None)) is None:
                return []
            graphs[key] = graph
            remove_quietly(outcome.content.path)
            if runner.uses_cache:
                cache.remember(key, graphs[key].as_plain_values(), SCANS)
    return [graphs[key] for key in keys]


def _restored(
    definitions: dict[str, tuple[object, ...]],
    pinned: tuple[str, ...],
    started: tuple[str, ...],
    has_assembly: bool,
    oddity: str,
) -> Graph:
    restored = {name: Definition._make(fields) for name, fields in definitions.items()}
    return Graph(restored, pinned, started, has_assembly, oddity)
