"""Prunes and compresses one fat binary, for CUDA or HIP. The link and `pylinkwrap shrink` both use this."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice
from typing import TypeVar

from pylinkwrap.formats.binary import ByteRange
from pylinkwrap.jobs.cache import NO_SLOT, Slot
from pylinkwrap.runtimes.base import FatBinary, StoredImage
from pylinkwrap.runtimes.table import can_run, runtime_for
from pylinkwrap.shrinking.choice import ImageChoice, Settings
from pylinkwrap.shrinking.tally import Tally, ptx_name

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
_BATCH = 64  # each item may hold a file open
_LARGEST_EMPTY_IMAGE = 16 << 10


@dataclass(frozen=True)
class Source:
    """A fat binary to rewrite, with what its file tells about it."""

    label: str
    runtime: str
    fat_binary: FatBinary
    is_unlinked: bool = False  # it has nvcc's relocatable code
    is_device_link: bool = False  # nvlink has made it. For a GPU that it lacks, the driver links the relocatable code.
    spent_cubins: frozenset[str] = frozenset()  # the architectures whose unlinked cubins nothing can use any more


@dataclass(frozen=True)
class Rewritten:
    """The result for one fat binary."""

    source: Source
    content: bytes | memoryview
    kept: list[StoredImage]  # the images of the source that have to be in `content`
    tally: Tally

    @property
    def has_changed(self) -> bool:
        return self.content is not self.source.fat_binary.content


class Rewriter:
    """Applies the user's settings to fat binaries. Its methods may be called from several threads.

    `slot_for` returns the place in the cache for a result, given all that the result depends on.
    """

    def __init__(
        self, settings: Settings, threads: int, slot_for: Callable[[list[str | ByteRange]], Slot] | None = None
    ) -> None:
        self.settings = settings
        self._threads = threads
        self._slot_for = slot_for

    def in_parallel(self, function: Callable[[_Item], _Result], items: Iterable[_Item]) -> Iterator[_Result]:
        """Yield the function's result for each item, in order. The compressors run without Python's global lock."""
        pending = iter(items)
        threads = ThreadPoolExecutor(self._threads)
        try:
            while batch := list(islice(pending, _BATCH)):
                yield from threads.map(function, batch)
        finally:
            threads.shutdown(cancel_futures=True)

    def rewrite(self, source: Source) -> Rewritten:
        """Return the fat binary with only the images that stay, and compressed if the settings ask for that."""
        images = source.fat_binary.images
        choice = ImageChoice(images)
        kept = choice.kept(self.settings, is_unlinked=source.is_unlinked)
        for position, image in enumerate(images):
            if image.is_machine_code and image.arch in source.spent_cubins:
                kept.discard(position)

        tally = self._survey(source, choice)
        content = self._new_content(source, sorted(kept), tally)
        old_content = source.fat_binary.content
        if content is None or (len(content) == len(old_content) and content == bytes(old_content)):
            tally.from_cache = 0
            tally.bytes_after = tally.bytes_before.copy()
            return Rewritten(source, old_content, images, tally)

        tally.rewritten = 1
        tally.bytes_after = _bytes_by_gpu(runtime_for(source.runtime).fat_binary_at(memoryview(content), 0).images)
        return Rewritten(source, content, [images[position] for position in sorted(kept)], tally)

    def leave(self, source: Source, remark: str) -> Rewritten:
        """Return a fat binary as it is, with a remark that says why."""
        tally = self._survey(source, ImageChoice(source.fat_binary.images))
        tally.bytes_after = tally.bytes_before.copy()
        tally.remarks.append((source.label, remark))
        return Rewritten(source, source.fat_binary.content, source.fat_binary.images, tally)

    def _survey(self, source: Source, choice: ImageChoice) -> Tally:
        """Return a tally with the fat binary's present sizes, and with the listed GPUs that it serves and lacks."""
        settings = self.settings
        images = source.fat_binary.images
        tally = Tally(bytes_before=_bytes_by_gpu(images))
        if not settings.lists_targets or not _may_define_something(images):
            return tally

        tally.runtimes.add(source.runtime)
        tally.served = {gpu.arch for gpu in settings.gpus if choice.serves(gpu)}
        tally.served |= {ptx_name(gpu.arch) for gpu in settings.ptx_gpus if choice.has_ptx_for(gpu)}

        # The GPUs of other vendors count only if none of the fat binary's own vendor is listed.
        gpus = [gpu for gpu in settings.gpus if can_run(source.runtime, gpu)] or settings.gpus
        lacking = [gpu.arch for gpu in gpus if gpu.arch not in tally.served]
        if lacking and not source.is_unlinked and not source.is_device_link:
            tally.lacking.append((source.label, lacking))
        return tally

    def _new_content(self, source: Source, kept: Collection[int], tally: Tally) -> bytes | None:
        """Return the new fat binary, from the cache if it is there. Return None if there is nothing to do."""
        fat_binary = source.fat_binary
        compression = self.settings.compression
        if compression is None and len(kept) == len(fat_binary.images):
            return None

        slot = NO_SLOT
        if self._slot_for:
            content = ByteRange("", 0, len(fat_binary.content), fat_binary.content)
            slot = self._slot_for([content, ascii((source.runtime, kept, compression))])
        result: tuple[bytes, str | None] | None = slot.load()
        if result is None:
            result = runtime_for(source.runtime).rewritten(fat_binary, kept, compression)
            slot.save(result)
        else:
            tally.from_cache = 1

        new_content, remark = result
        if remark:
            tally.remarks.append((source.label, remark))
        return new_content


def _bytes_by_gpu(images: list[StoredImage]) -> Counter[tuple[str, bool]]:
    """Add up the stored bytes of the images, by their GPU and whether they are PTX."""
    sizes: Counter[tuple[str, bool]] = Counter()
    for image in images:
        sizes[image.arch, image.is_ptx] += image.size
    return sizes


def _may_define_something(images: list[StoredImage]) -> bool:
    """Tell whether the images have a kernel or a variable. A file with only host code has empty images."""
    for stored in images:
        if stored.size > _LARGEST_EMPTY_IMAGE:
            return True
        image = stored.read()
        if image is None or image.contents.names or image.contents.is_opaque:
            return True
    return False
