"""Each bitcode file as the parts get it, and its graph.

clang has to print a file and read it back for that. So the results are remembered twice: by the file's content, and by
its text without ids, which is the same in another checkout. A part is keyed by that text, and the bitcode is made only
if the part has to be compiled.
"""

from __future__ import annotations

from _thread import allocate_lock

from pylinkwrap.device_link.request import DeviceLink
from pylinkwrap.formats.binary import Extent
from pylinkwrap.ir.graph import Definition, Graph, read_graph
from pylinkwrap.ir.partitioning import as_its_graph_says, with_previews, without_origin, without_paths
from pylinkwrap.jobs.cache import SCANS
from pylinkwrap.jobs.job import Argument, Extracted, Job
from pylinkwrap.model.code import DeviceCode
from pylinkwrap.system.digests import digest, make_key
from pylinkwrap.system.workspace import remove_quietly

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Generator
    from typing import Any

    from pylinkwrap.jobs.job import Outcome

_FORMAT = "3"
_AT_ONCE = 64  # the text is ten times the size of the bitcode
_BYTES_OF_A_RUN = 1 << 18  # starting clang takes longer than converting a small file, so one run gets several


class Source:
    """`is_alone` is for a device whose parts are single files, so that none has to be rewritten for sharing.

    `tag` is unique in the link, and lasts through edits.
    """

    def __init__(
        self, code: DeviceCode, name: str, ids: dict[str, str], tag: str, link: DeviceLink, *, is_alone: bool
    ) -> None:
        self.code, self.name, self._ids, self._link, self._is_alone = code, name, ids, link, is_alone
        runner, self._tag = link.parent.runner, tag
        self._setting = [("format", _FORMAT), ("alone", str(is_alone))]
        self._own_key = make_key(
            "source", [*self._setting, (tag, runner.keys.digest(code.content)), *sorted(ids.items())]
        )
        known: tuple[str, list[bytes]] = self._recall(self._own_key) or ("", [])
        self.key, self.paths = known
        self.graph = self._recall_graph()
        self._made: dict[str, Extent] = {}
        self._making = allocate_lock()

    def _recall(self, key: str) -> Any:
        parent = self._link.parent
        return parent.cache.recall(key, SCANS) if key and parent.runner.uses_cache else None

    def _remember(self, key: str, value: Any) -> None:
        if self._link.parent.runner.uses_cache:
            self._link.parent.cache.remember(key, value, SCANS)

    def _recall_graph(self) -> Graph | None:
        if (stored := self._recall(self.key)) is None:
            return None
        return Graph({name: Definition._make(fields) for name, fields in stored[0].items()}, *stored[1:])

    def learn(self, printed: bytes) -> bytes | None:
        """From clang's text. Returns that for the parts if it is new, since they will then have to be compiled."""
        text, self.paths = without_paths(without_origin(printed, self._ids), self._tag)
        self.key = make_key("source text", [*self._setting, ("text", digest(Extent.of_bytes(text)))])
        self._remember(self._own_key, (self.key, self.paths))
        self.graph = self._recall_graph()
        if self.graph:
            return None
        self.graph = read_graph(text)
        self._remember(self.key, self.graph.as_plain_values())
        return self._for_the_parts(text, frozenset())

    def _for_the_parts(self, text: bytes, previews: frozenset[str]) -> bytes:
        text = text if self._is_alone or self.graph is None else as_its_graph_says(text, self.graph)
        return with_previews(text, set(previews)) if previews else text

    def keep(self, bitcode: Extent, key: str) -> None:
        self._made[key] = bitcode
        if self._link.parent.runner.uses_cache:
            self._link.parent.cache.store(key, bitcode, "")

    def bitcode(self, previews: frozenset[str] = frozenset()) -> Extracted:
        """The definitions named in `previews` are left to other parts."""
        key = (
            make_key("source with previews", [(self.key, name) for name in sorted(previews)]) if previews else self.key
        )
        name = f"{self.name}-{key[:12]}" if previews else self.name
        return Extracted.on_demand(f"{name}.bc", self.code.label, key, lambda: self._make(name, key, previews))

    def _make(self, name: str, key: str, previews: frozenset[str]) -> Extent:
        parent = self._link.parent
        with self._making:
            path = parent.runner.workspace.path(f"{name}.bc")
            if key not in self._made and parent.runner.uses_cache and parent.cache.fetch(key, path) is not None:
                self._made[key] = Extent.of_file(path)
            if key not in self._made:
                parent.runner.perform(_conversion([self.original], ".ll", self._link))
                text, _ = without_paths(without_origin(_taken(self.original, self._link), self._ids), self._tag)
                text = self._for_the_parts(text, previews)
                source = Extracted(f"{name}.ll", Extent.of_bytes(text), self.code.label)
                self.keep(parent.runner.perform(_conversion([source], ".bc", self._link)).content, key)
            return self._made[key]

    @property
    def original(self) -> Extracted:
        return Extracted(f"{self.name}-given.bc", self.code.content, self.code.label)


def read_sources(sources: list[Source], link: DeviceLink) -> Generator[list[Job], list[Outcome], list[Graph]]:
    """Return the graph of each source, after converting those that the cache does not have."""
    unread, runner = [source for source in sources if source.graph is None], link.parent.runner
    for start in range(0, len(unread), _AT_ONCE):
        batch = unread[start : start + _AT_ONCE]
        yield [_conversion([each.original for each in run], ".ll", link) for run in _runs(batch)]
        texts = {}
        for source in batch:
            if text := source.learn(_taken(source.original, link)):
                path = runner.write(f"{source.name}.ll", [Extent.of_bytes(text)])
                texts[source] = Extracted(f"{source.name}.ll", Extent.of_file(path), source.code.label)
        yield [_conversion([texts[source] for source in run], ".bc", link) for run in _runs(list(texts))]
        for source, written in texts.items():
            source.keep(Extent.of_file(runner.workspace.path(f"{source.name}.bc")), source.key)
            if not runner.workspace.kept_in:
                remove_quietly(written.content.path)
    return [source.graph for source in sources if source.graph]


def _runs(sources: list[Source]) -> list[list[Source]]:
    runs, size = list[list[Source]](), _BYTES_OF_A_RUN
    for source in sources:
        if size >= _BYTES_OF_A_RUN:
            runs.append([])
            size = 0
        runs[-1].append(source)
        size += source.code.content.size
    return runs


def _conversion(files: list[Extracted], extension: str, link: DeviceLink) -> Job:
    """Each result is written beside its file. The job's own is the last."""
    action = "-emit-llvm" if extension == ".ll" else "-emit-llvm-bc"
    arguments: list[Argument] = [
        "-cc1",
        "-triple",
        link.target.triple,
        action,
        "-disable-llvm-passes",
        "-w",
        "-x",
        "ir",
    ]
    output, subject = files[-1].name[:-3] + extension, f"converting the bitcode of {files[0].label}"
    job = Job(link.parent.toolchain.program("clang"), [*arguments, *files], output, subject, cacheable=False)
    return job._replace(files=tuple(file.label for file in files))


def _taken(original: Extracted, link: DeviceLink) -> bytes:
    path = link.parent.runner.workspace.path(original.name[:-3] + ".ll")
    text = bytes(Extent.of_file(path).view())
    remove_quietly(path)
    return text
