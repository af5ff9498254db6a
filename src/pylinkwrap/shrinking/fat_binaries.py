"""Implements `--offload-arch` for finished fat binaries, by giving the linker copies that lack the other GPUs' code."""

from __future__ import annotations

import os
from itertools import chain
from typing import NamedTuple

from pylinkwrap.devices.table import (
    is_served,
    lacking_gpu,
    may_serve,
    outline,
    parse_gpu,
    parse_target,
)
from pylinkwrap.errors import FormatError, InputError
from pylinkwrap.formats.binary import CHUNK, ObjectId, contains, encode, read_file
from pylinkwrap.formats.elf import ElfFile
from pylinkwrap.formats.elf_edit import shrink_section
from pylinkwrap.formats.elf_sections import ElfSection
from pylinkwrap.formats.object_file import ObjectFile
from pylinkwrap.host.arguments.options import OFFLOAD_ARCH
from pylinkwrap.model.link import Link
from pylinkwrap.model.target import Target
from pylinkwrap.producers.table import PRODUCERS
from pylinkwrap.runtimes.base import FatBinary, StoredImage
from pylinkwrap.runtimes.stored_images import fat_binaries_of, unlinked_fat_binaries_of
from pylinkwrap.runtimes.table import RUNTIMES, can_run, fat_binary_sections, runtime_for

_MOST_NAMED = 3


class LackingGpu(NamedTuple):
    """A fat binary that has no code for one of the listed GPUs. That is an error if the linker extracts its object."""

    content: memoryview  # it stays whole, so that the output shows whether the linker took it
    error: InputError


def prune_fat_binaries(link: Link) -> tuple[Link, list[LackingGpu]]:
    """Return the link with copies that have only the listed GPUs, and the fat binaries that lack a listed GPU."""
    gpus = [parse_gpu(arch, OFFLOAD_ARCH) for arch in link.options.offload_archs]
    contents: dict[ObjectId, bytes] = {}
    lacking: list[LackingGpu] = []
    unchanged = []
    for object_id, reader in link.inputs.symbols.objects():
        try:
            runtime_names = _runtimes_to_prune(object_id, reader, gpus, lacking)
        except FormatError as error:
            raise InputError(f"{object_id.label}: {error}") from None
        if runtime_names and isinstance(reader, ElfFile):
            contents[object_id] = _pruned(reader, runtime_names, gpus)
        elif runtime_names:
            unchanged.append(object_id)

    if contents:
        link = link.with_objects_replaced(contents)
        still_read = {file.path for file in link.inputs.files}
        unchanged += [object_id for object_id in contents if (object_id.archive or object_id.path) in still_read]
    if unchanged:
        labels = ", ".join(object_id.label for object_id in unchanged[:_MOST_NAMED])
        reason = (
            "pylinkwrap can edit only ELF objects, and none that a nested thin archive or the compiler driver names"
        )
        link.diagnostics.warn(f"{labels} keeps its code for other GPUs: {reason}")
    return link, lacking


def refuse_lacking_gpus(link: Link, lacking: list[LackingGpu]) -> None:
    """Raise InputError if one of these fat binaries is in the output."""
    output = link.inputs.output
    if not link.runner.writes_output or not os.path.isfile(output):
        return
    for fat_binary in lacking:
        if contains(read_file(output), bytes(fat_binary.content[:CHUNK])):
            raise fat_binary.error


def _runtimes_to_prune(
    object_id: ObjectId, reader: ObjectFile, gpus: list[Target], lacks: list[LackingGpu]
) -> list[str]:
    """Return the runtimes for which an object has unwanted images. Add its fat binaries with too few to `lacks`."""
    if not any(reader.mentions(encode(name)) for name in fat_binary_sections()):
        return []

    runtime_names = []
    for runtime_name in RUNTIMES:
        # their device link reports a GPU that they lack
        prunable = list(unlinked_fat_binaries_of(runtime_name, reader))
        finished = [] if _is_a_reference(reader) else fat_binaries_of(runtime_name, reader)
        for binary in finished:
            lacking = _lacking(runtime_name, binary, gpus)
            if not lacking:
                prunable.append(binary)
            elif any(map(_has_names, binary.images)):
                archs = [image.arch for image in binary.images]
                lacks.append(LackingGpu(binary.content, lacking_gpu(object_id.label, lacking, archs)))
        images = chain.from_iterable(binary.images for binary in prunable)
        if not all(_is_wanted(image, gpus) for image in images):
            runtime_names.append(runtime_name)
    return runtime_names


def _is_a_reference(reader: ObjectFile) -> bool:
    """Tell whether this is bitcode that names the fat binary section only to refer to a fat binary elsewhere."""
    prefixes = tuple(row.registration_symbol for row in PRODUCERS.values() if row.registration_symbol)
    return reader.is_bitcode and any(
        not symbol.defined and symbol.name.startswith(prefixes) for symbol in reader.symbols()
    )


def _lacking(runtime_name: str, binary: FatBinary, gpus: list[Target]) -> str:
    """Return a listed GPU that the fat binary cannot serve, or an empty string.

    The GPUs of other vendors count only if no GPU of the fat binary's own vendor is listed.
    """
    images = [
        outline(parse_target(image.triple, image.arch), is_machine_code=image.is_machine_code)
        for image in binary.images
    ]
    vendor_gpus = [gpu for gpu in gpus if can_run(runtime_name, gpu)] or gpus
    return next((gpu.arch for gpu in vendor_gpus if not is_served(gpu, images)), "")


def _has_names(stored: StoredImage) -> bool:
    """Tell whether the image defines anything.

    A file with only host code has an empty image, for its compiler's default GPU.
    """
    image = stored.read()
    return image is None or bool(image.contents.names)


def _is_wanted(stored: StoredImage, gpus: list[Target]) -> bool:
    """Tell whether the image may run on one of the listed GPUs."""
    target = parse_target(stored.triple, stored.arch)
    return any(may_serve(target, gpu, is_machine_code=stored.is_machine_code) for gpu in gpus)


def _pruned(file: ElfFile, runtime_names: list[str], gpus: list[Target]) -> bytes:
    """Return the object's bytes with only the listed GPUs in the fat binaries of these runtimes."""
    content = memoryview(bytearray(file.view))
    for runtime_name in runtime_names:
        for name in RUNTIMES[runtime_name].fat_binary_sections:
            file = ElfFile(memoryview(bytes(content)))
            for section in file.sections:
                if section.name == name:
                    _prune(content, file, section, runtime_name, gpus)
    return bytes(content)


def _prune(content: memoryview, file: ElfFile, section: ElfSection, runtime_name: str, gpus: list[Target]) -> None:
    """Shrink the section in `content`, which holds the bytes of the file."""
    runtime = runtime_for(runtime_name)
    new = bytearray()
    moves = {}  # from each fat binary's old offset to its new one
    for binary in runtime.fat_binaries_in(file.content(section)):
        smaller = b""
        if not _lacking(runtime_name, binary, gpus):
            smaller = runtime.with_images_of(binary, lambda image: _is_wanted(image, gpus))
        new += bytes(min(-len(new) % runtime.alignment, binary.offset - len(new)))
        moves[binary.offset] = len(new)
        new += smaller if 0 < len(smaller) <= len(binary.content) else binary.content
    shrink_section(content, file, section, bytes(new), moves)
