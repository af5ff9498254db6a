"""Applies `--offload-arch`, `--no-ptx` and `--compress` to the fat binaries of a link's inputs.

The real linker gets edited copies of the objects, so the user's files do not change.
"""

from __future__ import annotations

from functools import partial

from pylinkwrap.cores import usable_cores
from pylinkwrap.devices.table import may_serve, parse_target
from pylinkwrap.errors import FormatError, InputError
from pylinkwrap.formats.binary import ObjectId, encode
from pylinkwrap.formats.elf import ElfFile
from pylinkwrap.formats.object_file import ObjectFile
from pylinkwrap.formats.ptx import TRIPLE
from pylinkwrap.host.inputs.index import reader_of
from pylinkwrap.host.inputs.objects import HostObject
from pylinkwrap.host.trials import extracted_members
from pylinkwrap.jobs.cache import NO_SLOT, Slot
from pylinkwrap.model.link import Link
from pylinkwrap.model.target import Target
from pylinkwrap.producers.table import NVCC, registration_symbols_among
from pylinkwrap.runtimes.stored_images import fat_binaries_of
from pylinkwrap.runtimes.table import RUNTIMES, fat_binary_sections, folders_the_line_lacks
from pylinkwrap.shrinking.choice import Settings
from pylinkwrap.shrinking.objects import rewrite_object
from pylinkwrap.shrinking.rewriter import Rewriter, Source
from pylinkwrap.shrinking.tally import Tally, ptx_name
from pylinkwrap.system.wording import counted, in_bytes

_SMALL_OBJECT = 256 << 10
_CANNOT_EDIT = (
    "its fat binaries stay as they are, because pylinkwrap can edit only ELF objects, and none that a nested thin"
    " archive or the compiler driver names"
)


def with_fat_binaries_rewritten(link: Link) -> Link:
    """Return the link with rewritten copies of the objects that it uses. Raise InputError for a GPU without code."""
    options = link.options
    archs = options.offload_archs + options.ptx_archs
    settings = Settings.parse(archs, removes_ptx=options.no_ptx, compression=options.compression)
    slot_for = partial(link.runner.slot, "rewritten fat binary", tools=[])
    rewriter = Rewriter(settings, options.job_limit or usable_cores(), slot_for)

    tally = _tally_of_relocatable_code(link, settings)
    contents = {}
    for object_id, (content, object_tally) in _rewrite_all(_objects_in_the_output(link), rewriter, link).items():
        tally.add(object_tally)
        if content is not None:
            contents[object_id] = content
    tally.refuse_unserved_gpus(settings, link.inputs.output)

    if contents:
        link = link.with_objects_replaced(contents)
        still_read = {file.path for file in link.inputs.files}
        for object_id in contents:
            if (object_id.archive or object_id.path) in still_read:
                tally.remarks.append((object_id.label, _CANNOT_EDIT))
    for warning in tally.warnings(settings):
        link.diagnostics.warn(warning)
    if tally.bytes_before:
        link.explanation.summarise_preparation(_summary(tally))
    return link


def _rewrite_all(
    object_ids: list[ObjectId], rewriter: Rewriter, link: Link
) -> dict[ObjectId, tuple[bytes | None, Tally]]:
    """Return the result of `_rewrite` for each object, in order.

    The rewriter caches each fat binary. For a small object, finding the fat binary takes most of the time, so such an
    object is also cached whole.
    """
    results = {}
    slots = {}
    for object_id in object_ids:
        slot = _slot_for_whole_object(object_id, link)
        if stored := slot.load():
            results[object_id] = stored[0], Tally.from_plain_values(stored[1])
        else:
            slots[object_id] = slot

    outcomes = rewriter.in_parallel(partial(_rewrite, rewriter), slots)
    for (object_id, slot), (content, tally) in zip(slots.items(), outcomes, strict=True):
        results[object_id] = content, tally
        slot.save((content, tally.as_plain_values()))
    return {object_id: results[object_id] for object_id in object_ids}


def _slot_for_whole_object(object_id: ObjectId, link: Link) -> Slot:
    """Return the place in the cache for a small object's result. For a large object, it is always empty."""
    if object_id.size > _SMALL_OBJECT:
        return NO_SLOT
    options = link.options
    settings = ascii((options.offload_archs, options.ptx_archs, options.no_ptx, options.compression))
    return link.runner.slot("rewritten object", [object_id.byte_range, object_id.label, settings], [])


def _rewrite(rewriter: Rewriter, object_id: ObjectId) -> tuple[bytes | None, Tally]:
    """Return an object's new content, or None if it stays as it is, and the tally of its fat binaries."""
    reader = reader_of(object_id.byte_range.view())
    content = None
    results = []
    try:
        if isinstance(reader, ElfFile):
            rewritten = rewrite_object(reader, object_id.label, rewriter)
            content = rewritten.content
            results = rewritten.results
        elif reader is not None:
            for runtime in RUNTIMES:
                for fat_binary in fat_binaries_of(runtime, reader):
                    source = Source(object_id.label, runtime, fat_binary)
                    result = rewriter.rewrite(source)
                    results.append(rewriter.leave(source, _CANNOT_EDIT) if result.has_changed else result)
    except FormatError as error:
        raise InputError(f"{object_id.label}: {error}") from None

    tally = Tally()
    for result in results:
        tally.add(result.tally)
    return content, tally


def _objects_in_the_output(link: Link) -> list[ObjectId]:
    """Return the objects with fat binaries that the link uses. A trial link tells which archive members those are."""
    inputs = link.inputs
    object_ids = []
    lazy = []
    for file in inputs.files_with_wrappers:
        for object_id, reader in inputs.symbols.objects([file]):
            if _has_fat_binaries(reader):
                object_ids.append(object_id)
                if not file.whole if object_id.archive else file.lazy:
                    lazy.append(object_id)

    # nvlink gets every member with relocatable code, and the host link then extracts the members that nvlink has used.
    relocatable = [host for host in inputs.objects if NVCC in host.producers and host.registration_symbols]
    unused = set(lazy) - _extracted_among(lazy, link)
    if any(host_object.id not in unused for host_object in relocatable):
        unused -= {host_object.id for host_object in relocatable}
    return [object_id for object_id in object_ids if object_id not in unused]


def _extracted_among(lazy: list[ObjectId], link: Link) -> set[ObjectId]:
    """Return those of the lazy objects that the real linker extracts."""
    if not lazy:
        return set()
    known = {host_object.id for host_object in link.inputs.objects}
    others = [HostObject(object_id, lazy=True) for object_id in lazy if object_id not in known]
    inputs = link.inputs._replace(objects=link.inputs.objects + others)
    wanted = [host_object.id for host_object in inputs.objects if host_object.lazy]
    return set(extracted_members(wanted, inputs, link.linker, folders_the_line_lacks(link), may_guess=False).extracted)


def _has_fat_binaries(reader: ObjectFile) -> bool:
    """Tell whether an object holds a fat binary. Bitcode also names the section if it only refers to one elsewhere."""
    if not any(reader.mentions(encode(name)) for name in fat_binary_sections()):
        return False
    if not reader.is_bitcode:
        return True
    return not registration_symbols_among(symbol.name for symbol in reader.symbols() if not symbol.defined)


def _tally_of_relocatable_code(link: Link, settings: Settings) -> Tally:
    """Return a tally that marks a listed GPU as served if we will link an image for it from clang's device code."""
    tally = Tally()
    targets: set[Target] = set()
    for host_object in link.inputs.objects:
        targets.update(parse_target(code.triple, code.arch) for code in host_object.code)
    for gpu in settings.gpus:
        if any(target.traits.is_gpu and may_serve(target, gpu) for target in targets):
            tally.served.add(gpu.arch)
    if any(target.triple == TRIPLE for target in targets):  # the link of that image keeps its PTX, or warns
        tally.served.update(ptx_name(gpu.arch) for gpu in settings.ptx_gpus)
    return tally


def _summary(tally: Tally) -> str:
    """Return the line for `--explain`."""
    if not tally.rewritten:
        return "linked fat binaries: there is nothing to prune or to compress"
    sizes = f"{in_bytes(tally.bytes_before.total())} to {in_bytes(tally.bytes_after.total())}"
    count = counted(tally.rewritten, "linked fat binary", "linked fat binaries")
    return f"{count} pruned or compressed, from {sizes}; {tally.from_cache:,} from the cache"
