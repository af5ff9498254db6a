"""Rewrites the fat binaries in one finished file of any type, checks the result, and says what it has left alone."""

from __future__ import annotations

from pylinkwrap.errors import InputError
from pylinkwrap.formats import archive, bundle, identify
from pylinkwrap.formats.binary import ByteRange, read_file, write_ranges
from pylinkwrap.formats.elf import ElfFile
from pylinkwrap.runtimes.base import FatBinary
from pylinkwrap.runtimes.stored_images import fat_binaries_of, outside_fat_binaries
from pylinkwrap.runtimes.table import HIP, RUNTIMES, runtime_for, runtime_of_container
from pylinkwrap.shrinking.linked_files import LinkedFileRewriter
from pylinkwrap.shrinking.objects import rewrite_object
from pylinkwrap.shrinking.read_back import check_fat_binaries, check_images, check_linked_file, check_object
from pylinkwrap.shrinking.rewriter import Rewriter, Rewritten, Source
from pylinkwrap.shrinking.sections import lay_out, size_of, write_section
from pylinkwrap.shrinking.tally import Tally
from pylinkwrap.verification.files.linked import LinkedFile
from pylinkwrap.verification.files.other_places import notes_on_other_places
from pylinkwrap.verification.files.parts import DeviceFile, FilePart, ShowProgress, errors_of, parts_of

_NOT_ELF = "its fat binaries stay as they are, because pylinkwrap can edit only ELF files"
_NOT_IN_FAT_BINARIES = (
    "its device code for OpenMP or SYCL, or from -fgpu-rdc, stays as it is. Only a link can drop GPUs from that"
)
_LOADED_BY_THE_PACKAGE = "it stays as it is, because the package's own code loads it, and may expect its present form"


class FileShrinker:
    """Shrinks files one by one, and adds up the results in `tally`."""

    def __init__(self, rewriter: Rewriter, progress: ShowProgress | None) -> None:
        self.tally = Tally()
        self._rewriter = rewriter
        self._progress = progress

    def shrink(self, path: str, label: str, destination: str, *, is_in_wheel: bool = False) -> bool:
        """Write the smaller copy of a file, which messages call `label`. Return False if it would be the same."""
        try:
            parts = parts_of(path)
            first = next(parts, None)
        except InputError as error:
            message = error.message.replace(path, label)
            if not is_in_wheel:
                raise InputError(message) from None
            self.tally.remarks.append((label, f"it stays as it is, because {message.removeprefix(label + ': ')}"))
            return False
        if first is None:
            return False

        with errors_of(label):
            if first.origin.archive:
                return self._shrink_archive(path, label, destination)
            if isinstance(first.file, DeviceFile):
                return self._shrink_device_file(first.file, label, destination, is_in_wheel=is_in_wheel)
            view = read_file(path)
            if isinstance(first.file, LinkedFile) and first.file.sections and identify.is_elf(view):
                return self._shrink_linked_file(first, ElfFile(view), label, destination)
            content = self._shrunk_object(first, label)
        if content is not None:
            write_ranges(destination, [ByteRange.of_bytes(content)])
        return content is not None

    def _shrink_linked_file(self, part: FilePart, file: ElfFile, label: str, destination: str) -> bool:
        """Shrink a program or a shared library."""
        self._remark_on_other_code(part, file, label)
        rewriter = LinkedFileRewriter(file, label, self._rewriter, lambda done: self._show(label, done, len(file.view)))
        has_changed = rewriter.write(part.origin.path, destination)
        self._count(rewriter.results)
        self.tally.remarks += [(label, remark) for remark in rewriter.remarks]
        if has_changed:
            check_images(ElfFile(read_file(destination)), label, rewriter.results, self._rewriter)
            check_linked_file(destination, file, label, rewriter.by_pointer)
        return has_changed

    def _shrink_archive(self, path: str, label: str, destination: str) -> bool:
        """Shrink each member of an archive."""
        whole = ByteRange.of_file(path)
        if archive.is_thin(whole.view()):
            raise InputError("it is a thin archive, which only lists the paths of its members. Shrink those files")

        def shrink_member(part: FilePart) -> tuple[int, bytes | None, Tally]:
            shrinker = FileShrinker(self._rewriter, None)
            member_label = f"{label}({part.origin.member})"
            with errors_of(member_label):
                return part.origin.offset, shrinker._shrunk_object(part, member_label), shrinker.tally

        contents = {}
        for offset, content, tally in self._rewriter.in_parallel(shrink_member, parts_of(path)):
            self.tally.add(tally)
            self._show(label, offset, whole.size)
            if content is not None:
                contents[offset] = content
        if contents:
            write_ranges(destination, archive.with_members_replaced(whole, contents))
        return bool(contents)

    def _shrunk_object(self, part: FilePart, label: str) -> bytes | None:
        """Return an object's new content, or None if it stays as it is, as does any file that is not ELF."""
        file = part.file
        if not isinstance(file, ElfFile) or not file.is_relocatable:
            self._remark_on_other_code(part, None, label)
            for runtime, fat_binary in _fat_binaries_of_runtimes(part):
                self._count([self._rewriter.leave(Source(label, runtime, fat_binary), _NOT_ELF)])
            return None

        self._remark_on_other_code(part, file, label)
        rewritten = rewrite_object(file, label, self._rewriter)
        self._count(rewritten.results)
        if rewritten.content is not None:
            check_images(ElfFile(memoryview(rewritten.content)), label, rewritten.results, self._rewriter)
            check_object(rewritten.content, file, label)
        return rewritten.content

    def _shrink_device_file(self, file: DeviceFile, label: str, destination: str, *, is_in_wheel: bool) -> bool:
        """Shrink a file that is only a fat binary, as `nvcc -fatbin` or `hipcc --genco` writes it."""
        runtime = runtime_of_container(bytes(file.content[: identify.HEAD_SIZE]))
        if runtime is None:
            self.tally.remarks.append((label, "it stays as it is, because it is not a fat binary of CUDA or HIP"))
            return False
        sources = [Source(label, runtime, binary) for binary in runtime_for(runtime).fat_binaries_in(file.content)]
        if is_in_wheel:
            self._count([self._rewriter.leave(source, _LOADED_BY_THE_PACKAGE) for source in sources])
            return False
        if runtime == HIP and _has_host_code(file):
            self._count([self._rewriter.leave(source, _NOT_IN_FAT_BINARIES) for source in sources])
            return False

        results = list(self._rewriter.in_parallel(self._rewriter.rewrite, sources))
        self._count(results)
        places = lay_out(results) or {}
        content = memoryview(bytearray(size_of(places)))
        write_section(content, results, places)
        check_fat_binaries(list(runtime_for(runtime).fat_binaries_in(content)), label, results, self._rewriter)
        write_ranges(destination, [ByteRange.of_view(content)])
        return True

    def _remark_on_other_code(self, part: FilePart, file: ElfFile | None, label: str) -> None:
        """Say that the device code stays which is not in the usual sections of fat binaries."""
        if any(fat_binary.images for fat_binary in outside_fat_binaries(part.file)):
            self.tally.remarks.append((label, _NOT_IN_FAT_BINARIES))
        for note in notes_on_other_places(file):
            self.tally.remarks.append((label, f"{note}. That code stays as it is"))

    def _count(self, results: list[Rewritten]) -> None:
        for result in results:
            self.tally.add(result.tally)

    def _show(self, label: str, done: int, total: int) -> None:
        if self._progress:
            self._progress(label, done, total)


def _fat_binaries_of_runtimes(part: FilePart) -> list[tuple[str, FatBinary]]:
    """Return the linked fat binaries of CUDA and HIP in a file, each with its runtime."""
    fat_binaries = []
    for runtime in RUNTIMES:
        fat_binaries += [(runtime, fat_binary) for fat_binary in fat_binaries_of(runtime, part.file)]
    return fat_binaries


def _has_host_code(file: DeviceFile) -> bool:
    """Tell whether a bundle holds a host object too, as it does if HIP's default driver wrote it under -flto."""
    host_part, _ = bundle.read_fat_object(file.content)
    return len(host_part) > 0
