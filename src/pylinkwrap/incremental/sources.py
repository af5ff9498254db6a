"""Each bitcode file in the form in which the partitions get it, and its graph.

clang has to print a file as text and read it back for that. So the results are cached in two stages. The file's content
leads to a hash of its normalised text, which has no ids and no paths and is therefore the same in another checkout.
That hash leads to the graph and to the rewritten bitcode. A partition's job is keyed by the hash too, and the bitcode
is made only if the partition has to be compiled.
"""

from __future__ import annotations

from _thread import allocate_lock
from collections.abc import Generator

from pylinkwrap.device_link.request import DeviceLink
from pylinkwrap.formats.binary import ByteRange
from pylinkwrap.ir.graph import Graph
from pylinkwrap.ir.graph_reader import read_graph
from pylinkwrap.ir.module import Module
from pylinkwrap.ir.partitioning import (
    apply_promotions,
    leave_to_other_partitions,
    needs_agprs,
    with_no_agprs,
    without_origin,
    without_paths,
)
from pylinkwrap.jobs.cache import Slot
from pylinkwrap.jobs.job import Argument, Extracted, Job, Outcome
from pylinkwrap.model.code import DeviceObject
from pylinkwrap.system.digests import digest, stable_hash
from pylinkwrap.system.workspace import remove_quietly

_FORMAT = "4"
_FILES_AT_ONCE = 64  # the text is ten times the size of the bitcode
_BYTES_OF_A_RUN = 1 << 18  # starting clang takes longer than converting a small file, so one run gets several


class Source:
    """One bitcode file of an incremental link.

    `ids` maps the pieces of names that differ between compilations to their replacements. `tag` is unique in the link,
    and lasts through edits. `is_alone` is for a device whose partitions are single files, so that no file has to be
    rewritten for sharing.
    """

    def __init__(
        self, code: DeviceObject, name: str, ids: dict[str, str], tag: str, link: DeviceLink, *, is_alone: bool
    ) -> None:
        self.code = code
        self.name = name
        self.text_hash = ""  # of the normalised text; it also orders the files of a partition
        self.paths: list[bytes] = []  # the strings that `without_paths` took out
        self.needs_agprs = False  # assembly in this file uses AMD's accumulation registers
        self.graph: Graph | None = None  # None until `learn` is called, unless the cache has the graph

        self._allows_agprs = False
        self._ids = ids
        self._tag = tag
        self._link = link
        self._is_alone = is_alone
        self._runner = link.parent.runner
        self._clang = link.parent.toolchain.program("clang")
        self._made: dict[frozenset[str], ByteRange] = {}  # the bitcode, for each set of foreign definitions
        self._making = allocate_lock()

        inputs = _FORMAT, is_alone, tag, code.content, sorted(ids.items())
        self._text_slot = self._runner.slot("hash of normalised text", inputs, [self._clang])
        if stored := self._text_slot.load():
            self.text_hash, self.paths, self.needs_agprs = stored
            self._load_graph()

    @property
    def original(self) -> Extracted:
        """Return the unedited bitcode as the input of a job."""
        return Extracted(f"{self.name}-given.bc", self.code.content, self.code.label)

    def learn(self, printed: bytes) -> bytes | None:
        """Work out the hash and the graph from the text that clang printed.

        If the cache does not know that hash, the file's partitions will have to be compiled. Return their text then.
        """
        module, self.paths = self._normalised(printed)
        fields = {"format": _FORMAT, "alone": str(self._is_alone), "text": digest(ByteRange.of_bytes(module.text))}
        self.text_hash = stable_hash("source text", fields)
        self.needs_agprs = needs_agprs(module)
        self._text_slot.save((self.text_hash, self.paths, self.needs_agprs))

        self._load_graph()
        if self.graph:
            return None
        self.graph = read_graph(module)
        self._graph_slot().save(self.graph.as_plain_values())
        return self._text_for_partitions(module, frozenset())

    def keep(self, bitcode: ByteRange) -> None:
        """Store the bitcode that clang made of the text which `learn` returned."""
        self._made[frozenset()] = bitcode
        self._bitcode_slot(frozenset()).save_file(bitcode)

    def allow_agprs(self) -> None:
        """Let this file's functions use AGPRs, because they may inline assembly that needs them."""
        self._allows_agprs = True
        self._made.clear()

    def bitcode(self, foreign: frozenset[str] = frozenset()) -> Extracted:
        """Return the file as an input of a partition. The `foreign` definitions are left to other partitions."""
        slot = self._bitcode_slot(foreign)
        name = f"{self.name}-{slot.key[:12]}" if foreign or self._allows_agprs else self.name

        def make() -> ByteRange:
            with self._making:
                if foreign not in self._made:
                    path = self._runner.workspace.path(f"{name}.bc")
                    self._made[foreign] = slot.file_or(lambda: self._convert(name, foreign), path)
                return self._made[foreign]

        return Extracted.on_demand(f"{name}.bc", self.code.label, [slot.key], make)

    def _graph_slot(self) -> Slot:
        """Return the cache slot for the graph of this file's normalised text."""
        return self._runner.slot("graph", [self.text_hash], [])

    def _bitcode_slot(self, foreign: frozenset[str]) -> Slot:
        """Return the cache slot for the bitcode in which the `foreign` definitions are left to other partitions."""
        inputs = self.text_hash, sorted(foreign), self._allows_agprs
        return self._runner.slot("bitcode for partitions", inputs, [self._clang])

    def _load_graph(self) -> None:
        """Set `graph` from the cache, if the cache has it."""
        if stored := self._graph_slot().load():
            self.graph = Graph.from_plain_values(stored)

    def _normalised(self, printed: bytes) -> tuple[Module, list[bytes]]:
        """Return the module without its ids and paths, and the paths that were taken out."""
        return without_paths(without_origin(Module(printed), self._ids), self._tag)

    def _text_for_partitions(self, module: Module, foreign: frozenset[str]) -> bytes:
        """Return the IR that a partition compiles, in which the `foreign` definitions are left to others."""
        if self.graph and not self._is_alone:
            module = apply_promotions(module, self.graph)
        if foreign:
            module = leave_to_other_partitions(module, set(foreign))
        return module.text if self._allows_agprs else with_no_agprs(module.text)

    def _convert(self, name: str, foreign: frozenset[str]) -> ByteRange:
        """Make the bitcode for the partitions from the original file, outside any batch."""
        self._runner.perform(_conversion([self.original], ".ll", self._link))
        module, _ = self._normalised(_take_printed_text(self.original, self._link))
        text = self._text_for_partitions(module, foreign)
        rewritten = Extracted(f"{name}.ll", ByteRange.of_bytes(text), self.code.label)
        return self._runner.perform(_conversion([rewritten], ".bc", self._link)).content


def read_sources(sources: list[Source], link: DeviceLink) -> Generator[list[Job], list[Outcome], list[Graph]]:
    """Return the graph of each source, after converting those that the cache does not have."""
    unread = [source for source in sources if source.graph is None]
    for start in range(0, len(unread), _FILES_AT_ONCE):
        yield from _read_batch(unread[start : start + _FILES_AT_ONCE], link)
    return [source.graph for source in sources if source.graph]


def _read_batch(batch: list[Source], link: DeviceLink) -> Generator[list[Job], list[Outcome], None]:
    """Print the sources as text, read their graphs, and turn the texts that are new into bitcode again."""
    runner = link.parent.runner
    printing_jobs = []
    for run in _runs(batch):
        originals = [source.original for source in run]
        printing_jobs.append(_conversion(originals, ".ll", link))
    yield printing_jobs

    texts = {}
    for source in batch:
        if text := source.learn(_take_printed_text(source.original, link)):
            path = runner.write(f"{source.name}.ll", [ByteRange.of_bytes(text)])
            texts[source] = Extracted(f"{source.name}.ll", ByteRange.of_file(path), source.code.label)

    assembling_jobs = []
    for run in _runs(list(texts)):
        new_texts = [texts[source] for source in run]
        assembling_jobs.append(_conversion(new_texts, ".bc", link))
    yield assembling_jobs

    for source, written in texts.items():
        source.keep(ByteRange.of_file(runner.workspace.path(f"{source.name}.bc")))
        if not runner.workspace.kept_in:
            remove_quietly(written.content.path)


def _runs(sources: list[Source]) -> list[list[Source]]:
    """Group the sources so that each run of clang gets enough work."""
    runs: list[list[Source]] = []
    size = _BYTES_OF_A_RUN
    for source in sources:
        if size >= _BYTES_OF_A_RUN:
            runs.append([])
            size = 0
        runs[-1].append(source)
        size += source.code.content.size
    return runs


def _conversion(files: list[Extracted], extension: str, link: DeviceLink) -> Job:
    """Return a job that converts the files to text (.ll) or to bitcode (.bc).

    Each result is written beside its file. The last result counts as the output of the job.
    """
    action = "-emit-llvm" if extension == ".ll" else "-emit-llvm-bc"
    arguments: list[Argument] = ["-cc1", "-triple", link.target.triple, action, "-disable-llvm-passes", "-w"]
    arguments += ["-x", "ir", *files]
    return Job(
        link.parent.toolchain.program("clang"),
        arguments,
        files[-1].name[:-3] + extension,
        f"converting the bitcode of {files[0].label}",
        cacheable=False,
        files=tuple(file.label for file in files),
    )


def _take_printed_text(original: Extracted, link: DeviceLink) -> bytes:
    """Return the text that clang has printed for a file, and remove it from the workspace."""
    path = link.parent.runner.workspace.path(original.name[:-3] + ".ll")
    text = bytes(ByteRange.of_file(path).view())
    remove_quietly(path)
    return text
