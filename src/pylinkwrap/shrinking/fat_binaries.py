"""`--offload-arch`: leaving other GPUs out of the finished fat binaries in objects, which the linker gets copies of."""

from __future__ import annotations

import os

from pylinkwrap.host.arguments.options import OFFLOAD_ARCH
from pylinkwrap.context import Context
from pylinkwrap.devices.table import (
    is_served,
    lacking_gpu,
    may_serve,
    outline,
    parse_gpu,
    parse_target,
    read_contents,
)
from pylinkwrap.errors import FormatError, InputError
from pylinkwrap.formats.binary import CHUNK, Place, contains, encode, read_file
from pylinkwrap.formats.elf import ElfFile
from pylinkwrap.formats.elf_edit import shrink_section
from pylinkwrap.formats.elf_sections import Section
from pylinkwrap.formats.object_file import OFFLOAD_SECTION, ObjectFile
from pylinkwrap.model.target import Target
from pylinkwrap.linking.read import Attempt, with_members_edited
from pylinkwrap.producers.table import PRODUCERS
from pylinkwrap.record import Record
from pylinkwrap.runtimes.base import FatBinary, Stored
from pylinkwrap.runtimes.table import RUNTIMES, can_run, runtime_for

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable


class _Lack(Record):
    content: memoryview  # of a fat binary that stays whole, so that the output shows whether the linker took it
    error: InputError


def for_the_listed_gpus(attempt: Attempt, context: Context) -> tuple[Attempt, Callable[[str], None]]:
    """Also returns the check of the output."""
    gpus = [parse_gpu(arch, OFFLOAD_ARCH) for arch in context.options.offload_archs]
    edits, lacks, unchanged = dict[Place, "Callable[[memoryview], None]"](), list[_Lack](), []
    for place, reader in attempt.inputs.symbols.objects():
        try:
            kinds = _kinds_to_prune(place, reader, gpus, lacks)
        except FormatError as error:
            raise InputError(f"{place.label}: {error}") from None
        if kinds and isinstance(reader, ElfFile) and (place.offset or not place.archive):
            edits[place] = _pruning(kinds, gpus)
        elif kinds:
            unchanged.append(place.label)
    if unchanged:
        reason = "we can change only ELF objects, and none in a thin archive"
        context.diagnostics.warn(f"{', '.join(unchanged[:3])} keeps its code for other GPUs: {reason}")

    def check(output: str) -> None:
        for lack in lacks if os.path.isfile(output) else ():
            if contains(read_file(output), bytes(lack.content[:CHUNK])):
                raise lack.error

    return with_members_edited(attempt, edits, context) if edits else attempt, check


def _kinds_to_prune(place: Place, reader: ObjectFile, gpus: list[Target], lacks: list[_Lack]) -> list[str]:
    """Adds to `lacks`."""
    kinds = []
    for kind, row in RUNTIMES.items():
        has_some = row.image_section != OFFLOAD_SECTION and reader.mentions(encode(row.image_section))
        sections = reader.sections_named(row.image_section) if has_some and not _is_a_reference(reader) else []
        for binary in (binary for section in sections for binary in runtime_for(kind).each_fat_binary(section)):
            if not (lacking := _lacking(kind, binary, gpus)):
                kinds += [kind] if not all(_is_wanted(image, gpus) for image in binary.images) else []
            elif any(map(_has_names, binary.images)):
                offered = [image.arch for image in binary.images]
                lacks.append(_Lack(binary.content, lacking_gpu(place.label, lacking, offered)))
        for section in (each for name in _unfinished_sections(kind, reader) for each in reader.sections_named(name)):
            images = (image for binary in runtime_for(kind).each_fat_binary(section) for image in binary.images)
            kinds += [kind] if not all(_is_wanted(image, gpus) for image in images) else []
    return list(dict.fromkeys(kinds))


def _unfinished_sections(kind: str, reader: ObjectFile) -> tuple[str, ...]:
    """The output keeps those too. What they lack is for their device link to say."""
    return runtime_for(kind).other_sections if reader.mentions(b"fatbin") else ()


def _is_a_reference(reader: ObjectFile) -> bool:
    """Bitcode names the section for a fat binary that is elsewhere too."""
    awaited = tuple(row.awaited for row in PRODUCERS.values() if row.awaited)
    return reader.is_bitcode and any(not each.defined and each.name.startswith(awaited) for each in reader.symbols())


def _lacking(kind: str, binary: FatBinary, gpus: list[Target]) -> str:
    """A listed GPU that it does not serve. Those of other vendors count only if none is listed of its own."""
    images = [
        outline(parse_target(each.triple, each.arch), is_machine_code=each.is_machine_code) for each in binary.images
    ]
    own = [gpu for gpu in gpus if can_run(kind, gpu)] or gpus
    return next((gpu.arch for gpu in own if not is_served(gpu, images)), "")


def _has_names(stored: Stored) -> bool:
    """A file of host code has an empty fat binary, for whatever GPU is its compiler's default."""
    return not stored.content or bool(read_contents(stored.content(), parse_target(stored.triple, stored.arch)).names)


def _is_wanted(stored: Stored, gpus: list[Target]) -> bool:
    target = parse_target(stored.triple, stored.arch)
    return any(may_serve(target, gpu, is_machine_code=stored.is_machine_code) for gpu in gpus)


def _pruning(kinds: list[str], gpus: list[Target]) -> Callable[[memoryview], None]:
    def edit(content: memoryview) -> None:
        for kind in kinds:
            for name in (RUNTIMES[kind].image_section, *runtime_for(kind).other_sections):
                file = ElfFile(memoryview(bytes(content)))
                for section in (each for each in file.sections if each.name == name):
                    _prune(content, file, section, kind, gpus)

    return edit


def _prune(content: memoryview, file: ElfFile, section: Section, kind: str, gpus: list[Target]) -> None:
    """Nothing grows, so an archive's index stays true."""
    runtime, new, moves = runtime_for(kind), bytearray(), {}
    for binary in runtime.each_fat_binary(file.content(section)):
        smaller = (
            b"" if _lacking(kind, binary, gpus) else runtime.with_images_of(binary, lambda each: _is_wanted(each, gpus))
        )
        new += bytes(min(-len(new) % runtime.alignment, binary.offset - len(new)))
        moves[binary.offset] = len(new)
        new += smaller if 0 < len(smaller) <= len(binary.content) else binary.content
    shrink_section(content, file, section, bytes(new), moves)
