"""Lets a full LTO link reuse its last result after an edit of host code.

Such an edit still changes the device's bitcode in two ways. Debug information has a checksum of each source file, and
inline assembly has its offset in the preprocessed source. Neither changes the machine code.

So each link stores its bitcode. The next one that misses the cache compares the files that have changed with the stored
ones. If they have the same device code, its result is the last one with new checksums.
"""

from __future__ import annotations

import os

from pylinkwrap.device_link.editing import printed_text
from pylinkwrap.device_link.request import DeviceLink
from pylinkwrap.errors import FormatError, JobFailed, ToolchainError
from pylinkwrap.formats.binary import ByteRange, contains
from pylinkwrap.jobs.job import Argument, Extracted, Job, Program, Recipe, just
from pylinkwrap.model.image import BITCODE, form_of
from pylinkwrap.system.digests import digest

# An offset in a source file may take a few more bits than before. A larger change is one of the device code.
_MOST_GROWTH = 64
# Comparing one file takes about as long as LTO takes for this much bitcode. Many tiny files are quicker to link again.
_BYTES_WORTH_A_COMPARISON = 32 << 10
_FEW_FILES = 8


def surviving_host_edits(job: Job, link: DeviceLink) -> Recipe:
    """Return a recipe that runs an LTO job, unless only host code has changed since the job last ran."""
    runner = link.parent.runner
    bitcode = []
    if job.cacheable and runner.uses_cache and not link.keeps_bitcode:
        bitcode = [file for file in job.inputs if not file.make and form_of(file.content) == BITCODE]
    if not bitcode:
        return (yield from just(job))

    last = LastLto(job, bitcode, link)
    if not runner.has_stored(job):
        last.reuse_if_possible()
    (outcome,) = yield [job]
    last.record()
    return outcome


class LastLto:
    """The cache's record of the last run of a job: its key, and the hash, size and content of each bitcode file.

    Two jobs count as the same if they are for the same output, and differ only in the contents of `bitcode`.
    """

    def __init__(self, job: Job, bitcode: list[Extracted], link: DeviceLink) -> None:
        self._job = job
        self._bitcode = bitcode
        self._link = link
        self._runner = link.parent.runner
        self._stored: ByteRange | None = None

        names = {file.name for file in bitcode}
        arguments: list[Argument] = []
        for argument in job.arguments:
            is_bitcode = isinstance(argument, Extracted) and argument.name in names
            arguments.append("bitcode" if is_bitcode else argument)
        same_job = [self._runner.keys.of_job(job._replace(arguments=arguments)), os.path.abspath(link.inputs.output)]
        self._slot = self._runner.slot("last LTO", same_job, [])

    def record(self) -> None:
        """Record this job as the last one, unless it is that already."""
        keys = self._runner.keys
        key = keys.of_job(self._job)
        if (record := self._slot.load()) and record[0] == key:
            return
        files = [(keys.digest(file.content), file.content.size) for file in self._bitcode]
        self._slot.save_file(*(file.content for file in self._bitcode))
        self._slot.save((key, files))

    def reuse_if_possible(self) -> None:
        """Put this job's result into the cache, if its device code is the same as in the last run."""
        record = self._slot.load()
        if record is None:
            return
        last_key, last_files = record

        changed = []
        unchanged = []
        offset = 0
        for file, (last_hash, last_size) in zip(self._bitcode, last_files, strict=True):
            if abs(file.content.size - last_size) > _MOST_GROWTH:
                return
            if self._runner.keys.digest(file.content) == last_hash:
                unchanged.append(file.content)
            else:
                changed.append((last_size, offset, last_hash, file))
            offset += last_size
        if len(changed) > _FEW_FILES and offset < len(changed) * _BYTES_WORTH_A_COMPARISON:
            return

        try:
            new_checksums = self._new_checksums(sorted(changed))  # a small file shows a real edit soonest
        except (JobFailed, ToolchainError, FormatError):
            return
        if new_checksums is None:
            return
        if (
            new_checksums
            and self._job.output_folder
            and "type-units" in " ".join(word for word in self._job.arguments if isinstance(word, str))
        ):
            return  # the .dwo files then have checksums too
        for old in new_checksums:
            if any(contains(content.view(), old) for content in unchanged):
                return  # a file that was not compiled again still has the old checksum
        self._runner.derive_result(self._job, last_key, lambda image: _with_checksums(image, new_checksums))

    def _new_checksums(self, changed: list[tuple[int, int, str, Extracted]]) -> dict[bytes, bytes] | None:
        """Map each source's checksum that has changed to the new one. Return None if any device code has changed.

        `changed` has the size, the offset and the hash of each stored file, with the file that is now in its place.
        """
        replacements: dict[bytes, bytes] = {}
        for size, offset, last_hash, file in changed:
            last_code, last_checksums = self._summary_of_stored(offset, size, last_hash, file.label)
            code, checksums = self._summary_of(file.content, file.label)
            if code != last_code:
                return None
            for old, new in zip(last_checksums, checksums, strict=True):
                if replacements.setdefault(old, new) != new:
                    return None
        return {old: new for old, new in replacements.items() if old != new}

    def _summary_of_stored(self, offset: int, size: int, last_hash: str, label: str) -> tuple[str, list[bytes]]:
        """Return `_summary_of` a stored file. Raise FormatError if the cache no longer has that file."""

        def summarise() -> tuple[str, list[bytes]]:
            stored = self._stored_files()
            content = ByteRange(stored.path, offset, size) if stored and offset + size <= stored.size else None
            if content is None or digest(content) != last_hash:
                raise FormatError("another link has replaced the stored bitcode")
            return self._summary_of(content, label)

        return self._runner.memo("bitcode without positions", [last_hash], [self._clang], summarise)

    def _summary_of(self, content: ByteRange, label: str) -> tuple[str, list[bytes]]:
        """Return a hash of the bitcode's text without its checksums and source offsets, and those checksums."""

        def summarise() -> tuple[str, list[bytes]]:
            from pylinkwrap.ir.source_positions import checksums_in, without_source_positions  # slow to import

            text = printed_text(content, label, self._link.target, self._link.parent)
            return digest(ByteRange.of_bytes(without_source_positions(text))), checksums_in(text)

        return self._runner.memo("bitcode without positions", [content], [self._clang], summarise)

    def _stored_files(self) -> ByteRange | None:
        """Return the last run's bitcode files, one after the other, or None if the cache has lost them."""
        if self._stored is None:
            self._stored = self._slot.load_file(self._runner.workspace.scratch(f"bitcode-for-{self._job.output}"))
        return self._stored

    @property
    def _clang(self) -> Program:
        return self._link.parent.toolchain.program("clang")


def _with_checksums(image: ByteRange, new_checksums: dict[bytes, bytes]) -> ByteRange | None:
    """Return the image with the new checksums in its line tables, or None if we cannot edit it."""
    if not new_checksums:
        return image
    from pylinkwrap.formats.line_tables import with_checksums_replaced

    edited = with_checksums_replaced(image.view(), new_checksums)
    return ByteRange.of_bytes(edited) if edited else None
