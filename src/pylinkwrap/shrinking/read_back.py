"""Checks a file that we have rewritten, before it becomes the user's output.

lief reads the ELF structure, so a mistake in our own reader cannot hide a mistake in our writer.
"""

from __future__ import annotations

import warnings
from collections.abc import Iterator

import lief

from pylinkwrap.errors import LinkError
from pylinkwrap.formats.binary import forget_pages
from pylinkwrap.formats.elf import DT_NEEDED, ElfFile
from pylinkwrap.formats.elf_sections import SHT_NOBITS
from pylinkwrap.runtimes.base import FatBinary, StoredImage
from pylinkwrap.runtimes.table import fat_binary_sections
from pylinkwrap.shrinking.rewriter import Rewriter, Rewritten
from pylinkwrap.shrinking.sections import fat_sections

_BUILD_ID = (b"GNU", 3)  # the owner and the type of that note
_KEY_SIZE = 256  # so many bytes tell which fat binary a pointer leads to, since they include its size

# lief warns of each type of section or note that it does not know, and then gives the number.
warnings.filterwarnings("ignore", r"\d+ is not a valid ", RuntimeWarning, __name__)


class WrongResult(LinkError):
    """The rewritten file is not what it should be. That is a bug of ours."""

    def __init__(self, label: str, problem: str) -> None:
        super().__init__(
            f"{label}: nothing was written, because the result failed its check: {problem}. This is a bug in"
            " pylinkwrap. Please report it, with the input if you can"
        )


def check_images(file: ElfFile, label: str, results: list[Rewritten], rewriter: Rewriter) -> None:
    """Raise WrongResult unless the file has every image that was to stay, with the same content."""
    fat_binaries: list[FatBinary] = []
    for fat_section in fat_sections(file):
        fat_binaries += [source.fat_binary for source in fat_section.sources(file, label)]
    check_fat_binaries(fat_binaries, label, results, rewriter)
    forget_pages(file.view)


def check_fat_binaries(fat_binaries: list[FatBinary], label: str, results: list[Rewritten], rewriter: Rewriter) -> None:
    """Raise WrongResult unless each fat binary has the images that its result says."""
    if len(fat_binaries) != len(results):
        raise WrongResult(label, f"it has {len(fat_binaries)} fat binaries instead of {len(results)}")
    for lost in rewriter.in_parallel(_lost_image, zip(results, fat_binaries, strict=True)):
        if lost is not None:
            raise WrongResult(label, f"an image for {lost.arch} is missing or has changed")


def _lost_image(pair: tuple[Rewritten, FatBinary]) -> StoredImage | None:
    """Return an image that should be in the new fat binary and is not, or None. The images keep their order."""
    result, fat_binary = pair
    if not result.has_changed and bytes(fat_binary.content) == bytes(result.content):
        return None

    # All old images are loaded first, since a compressed bundle is decompressed anew whenever another one was read.
    unchanged = {bytes(image.stored) for image in fat_binary.images if image.stored is not None}
    expected = []
    for image in result.kept:
        if image.stored is None or bytes(image.stored) not in unchanged:
            expected.append((image, bytes(image.load()) if image.load else None))

    candidates = iter(fat_binary.images)
    for image, content in expected:
        same_target = (other for other in candidates if other.arch == image.arch)
        if not any(content == (bytes(other.load()) if other.load else None) for other in same_target):
            return image
    return None


def check_object(content: bytes, original: ElfFile, label: str) -> None:
    """Raise WrongResult unless lief finds the object's other sections unchanged in size, and its fat binaries."""
    binary = _parse(content, label)
    for section, old in zip(binary.sections, original.sections, strict=False):
        is_changed = section.size != old.size and old.number and old.name not in fat_binary_sections()
        if is_changed or section.file_offset + (section.size if old.type != SHT_NOBITS else 0) > len(content):
            raise WrongResult(label, f"its section {old.name} is damaged")


def check_linked_file(path: str, original: ElfFile, label: str, by_pointer: dict[int, Rewritten]) -> None:
    """Raise WrongResult unless the loader would find the file's sections, notes and fat binaries where they belong."""
    binary = _parse(path, label)
    problems = [*_layout_problems(binary), *_dynamic_problems(binary, original), *_pointer_problems(binary, by_pointer)]
    if problems:
        raise WrongResult(label, problems[0])


def _parse(source: str | bytes, label: str) -> lief.ELF.Binary:
    lief.logging.disable()
    settings = lief.ELF.ParserConfig()
    settings.parse_symtab_symbols = False
    settings.parse_relocations = isinstance(source, str)
    binary = lief.ELF.parse(source, settings)
    if binary is None:
        raise WrongResult(label, "it is not a valid ELF file")
    return binary


def _layout_problems(binary: lief.ELF.Binary) -> Iterator[str]:
    """Describe each segment that the loader could not map, and each section that it would not map at its address."""
    loads = [segment for segment in binary.segments if segment.type == lief.ELF.Segment.TYPE.LOAD]
    previous_end = 0
    for load in loads:
        if (load.virtual_address - load.file_offset) % max(load.alignment, 1) or load.virtual_address < previous_end:
            yield f"its segment at {load.virtual_address:#x} is misplaced"
        previous_end = load.virtual_address + load.virtual_size

    for section in binary.sections:
        is_stored = section.size and section.type != lief.ELF.Section.TYPE.NOBITS
        if not is_stored or not section.has(lief.ELF.Section.FLAGS.ALLOC):
            continue
        for load in loads:
            offset = section.virtual_address - load.virtual_address
            if 0 <= offset <= load.physical_size - section.size and load.file_offset + offset == section.file_offset:
                break
        else:
            yield f"its section {section.name!s} is in no segment"


def _dynamic_problems(binary: lief.ELF.Binary, original: ElfFile) -> Iterator[str]:
    """Describe how the libraries and the build id differ from the original's. lief finds them as the loader does."""
    if len(binary.libraries) != len(original.dynamic_strings(DT_NEEDED)):
        yield "its list of libraries has changed"

    old_ids = {bytes(content) for owner, note_type, content in original.notes() if (owner, note_type) == _BUILD_ID}
    new_ids = {bytes(note.description) for note in binary.notes if note.type == lief.ELF.Note.TYPE.GNU_BUILD_ID}
    if not old_ids <= new_ids:
        yield "its build id has changed"


def _pointer_problems(binary: lief.ELF.Binary, by_pointer: dict[int, Rewritten]) -> Iterator[str]:
    """Describe each pointer that would not lead to its fat binary once the file is loaded."""
    targets = {}
    for relocation in binary.dynamic_relocations:
        if relocation.address in by_pointer and relocation.is_rela:
            symbol = relocation.symbol
            symbol_value = symbol.value if symbol is not None else 0
            targets[relocation.address] = symbol_value + relocation.addend

    for address, result in by_pointer.items():
        target = targets.get(address) or int.from_bytes(binary.get_content_from_virtual_address(address, 8), "little")
        start = bytes(result.content[:_KEY_SIZE])
        if bytes(binary.get_content_from_virtual_address(target, len(start))) != start:
            yield f"the pointer at {address:#x} does not lead to its fat binary"
