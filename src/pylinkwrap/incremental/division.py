"""Reads the bitcode of a device link and divides it into partitions. Each device compiles those in its own way."""

from __future__ import annotations

import os
from collections.abc import Generator
from typing import NamedTuple

from pylinkwrap.device_link.request import DeviceLink
from pylinkwrap.formats.binary import ByteRange, ObjectId
from pylinkwrap.host.arguments.line import RELOCATABLE, SHARED_LIBRARY
from pylinkwrap.incremental.calls import Calls, Separation
from pylinkwrap.incremental.choice import NO_KERNELS, OFF
from pylinkwrap.incremental.ids import choose_ids, layer_of, stable_name
from pylinkwrap.incremental.parts import CannotDivide, Partition, divide
from pylinkwrap.incremental.program import BitcodeFile, WholeProgram
from pylinkwrap.incremental.sources import Source, read_sources
from pylinkwrap.jobs.job import Job, Outcome
from pylinkwrap.model.code import DeviceObject
from pylinkwrap.symbols.mangling import demangle

# The label of a file that we add. It gets the strings with the sources' paths, so that no other partition depends on
# them.
PATHS = "the paths of the sources"


class Division(NamedTuple):
    """A device link's files, divided into partitions. Files are known by their position in `sources`."""

    sources: list[Source]
    program: WholeProgram
    calls: Calls
    partitions: list[Partition]
    renamed: dict[str, str]  # maps an input's name to the name that the image keeps instead
    restored: dict[str, str]  # maps a partition's name to the input's name that the image must get back

    def labels(self, files: list[int]) -> tuple[str, ...]:
        """Return the names of these files for messages."""
        return tuple(self.program.files[file].label for file in files)


def read_and_divide(
    code: list[DeviceObject], link: DeviceLink, *, can_separate: bool = True, is_alone: bool = False
) -> Generator[list[Job], list[Outcome], Division]:
    """Read the code, and divide it into partitions. Raise CannotDivide if the link has to be a full one.

    Without `can_separate`, no partition calls another. With `is_alone`, each file is a partition as it is, and the
    device's linker sees to the rest.
    """
    names = list(map(stable_name, code))
    is_exported = link.parent.options.export_device_code and link.command.output_kind == SHARED_LIBRARY
    ids = choose_ids(code, names, is_exported=is_exported)
    sources = [
        Source(device_object, f"{link.name}-file{at}", ids.replacements[at], ids.tags[at], link, is_alone=is_alone)
        for at, device_object in enumerate(code)
    ]
    graphs = yield from read_sources(sources, link)
    if any(source.needs_agprs for source in sources):
        for source in sources:
            source.allow_agprs()

    if text := _module_of_paths(sources):
        device_object = DeviceObject(ObjectId.named(PATHS), link.target, "", ByteRange.of_bytes(text), False)
        sources.append(Source(device_object, f"{link.name}-paths", {}, "", link, is_alone=is_alone))
        graphs += yield from read_sources(sources[-1:], link)
        code = [*code, device_object]
        names.append(PATHS)

    files = [
        BitcodeFile(
            graph,
            device_object.label,
            (layer_of(device_object), name, device_object.label),
            os.path.basename(device_object.origin.archive) in link.plan.runtime_archives,
            name != PATHS,
            device_object.library,
            is_exported or bool(device_object.library),
        )
        for graph, device_object, name in zip(graphs, code, names, strict=True)
    ]
    program = WholeProgram(files, link.plan.internalisable)
    if program.duplicate:
        raise CannotDivide(f"{demangle(program.duplicate)} is defined more than once")

    if not can_separate:
        separation = Separation.NONE
    elif link.parent.options.device_lto == OFF:
        separation = Separation.ALL
    else:
        separation = Separation.LARGE
    calls = Calls(program, separation)

    text_hashes = [source.text_hash for source in sources]
    parts = _each_alone(program) if is_alone else divide(program, calls, text_hashes)
    if not parts:
        raise CannotDivide(NO_KERNELS)
    if _may_keep_new_names(code, link):
        return Division(sources, program, calls, parts, ids.names, {})
    return Division(sources, program, calls, parts, {}, {new: old for old, new in ids.names.items()})


def _module_of_paths(sources: list[Source]) -> bytes | None:
    """Return the IR of one module that defines the path strings taken out of all sources, or None if there are none.

    Each source's `paths` start with a module header, which is needed only once.
    """
    path_lists = [source.paths for source in sources if source.paths]
    if not path_lists:
        return None
    path_lists.sort(key=lambda paths: paths[1])

    lines = [path_lists[0][0]]
    for _header, *definitions in path_lists:
        lines += definitions
    return b"\n".join(lines) + b"\n"


def _each_alone(program: WholeProgram) -> list[Partition]:
    """Return one partition for each file, with nothing copied from other files."""
    partitions = []
    for file, graph in enumerate(program.graphs):
        instructions = sum(definition.size for definition in graph.definitions.values())
        partition = Partition(
            own=[file],
            files=[file],
            defined=[],
            external=[],
            imports=[],
            calls=[],
            is_called=False,
            cost=1 + instructions,
            causes=[],
        )
        partitions.append(partition)
    return partitions


def _may_keep_new_names(code: list[DeviceObject], link: DeviceLink) -> bool:
    """Tell whether the image may keep its names without the files' ids.

    It may not if another link will look for them.
    """
    is_final = link.command.output_kind != RELOCATABLE and not link.parent.options.export_device_code
    return link.plan.may_rename and is_final and not any(device_object.library for device_object in code)
