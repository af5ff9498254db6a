"""Chooses the architectures of a device link. nvcc gets them as options, but we read them from the objects."""

from __future__ import annotations

from functools import cache
from itertools import pairwise

from pylinkwrap.devices.table import is_served, lacking_gpu, outline, parse_gpu, parse_target, read_contents
from pylinkwrap.formats import fatbin
from pylinkwrap.formats.fatbin import SUFFIXES, is_more_specific, number_of, suffix_level
from pylinkwrap.formats.ptx import TRIPLE
from pylinkwrap.host.arguments.options import Options
from pylinkwrap.host.inputs.objects import HostObject
from pylinkwrap.producers.nvcc.objects import LINKED_SECTION, EntrySummary, Relocatable, code_of, entries_of

_LARGEST_EMPTY_ENTRY = 1 << 14  # A larger entry of a fat binary surely holds some code.
_WITHOUT_SUCCESSOR = "sm_90"  # Its cubins run on no other GPU than those of sm_90a.


def choose_architectures(objects: list[Relocatable], extracted: list[HostObject], options: Options) -> list[str]:
    """Return the architectures for which to link `objects`. docs/nvcc.md gives the rules.

    `extracted` holds all of nvcc's objects that the host link uses, including those that need no device link.
    """
    requested = set()
    for name in options.device_archs:
        arch = parse_gpu(name, "--device-arch").arch
        if arch.startswith("sm_") and any(can_serve(relocatable, arch) for relocatable in objects):
            requested.add(arch)
    if requested:
        return _in_order(requested)

    # If the objects disagree, ignore those with only host code, which may well have been compiled without -arch.
    arch_sets = {frozenset(_compiled_archs([relocatable.entries])) for relocatable in objects}
    if len(arch_sets) > 1:
        objects = list(filter(has_device_code, objects)) or objects

    outside_archives = [relocatable.entries for relocatable in objects if not relocatable.host_object.lazy]
    archs = _compiled_archs(outside_archives) if outside_archives else _choose_for_archives(objects, extracted)

    for relocatable in objects:
        if not any(can_serve(relocatable, arch) for arch in archs):  # It is for another GPU of the same machine.
            archs |= _compiled_archs([relocatable.entries])
    return _in_order(archs)


def refuse_missing_architectures(objects: list[Relocatable], options: Options) -> None:
    """Raise an error if an object has device code, but none for a GPU that --offload-arch lists."""
    nvidia_archs = [arch for arch in options.offload_archs if arch.startswith("sm_")]
    for relocatable in objects:
        for arch in nvidia_archs or options.offload_archs:
            has_code_for_arch = arch.startswith("sm_") and can_serve(relocatable, arch)
            if not has_code_for_arch and has_device_code(relocatable):
                raise lacking_gpu(relocatable.label, arch, [entry.arch for entry in relocatable.entries])


def has_device_code(relocatable: Relocatable) -> bool:
    """Tell whether an object may define a device symbol. nvcc gives a fat binary even to a file of host code."""
    total_size = sum(entry.size for entry in relocatable.entries)
    if total_size > _LARGEST_EMPTY_ENTRY * len(relocatable.entries):
        return True

    device_objects = code_of(relocatable.host_object)
    if not device_objects:
        return True  # It has only NVIDIA's IR, which we cannot read.
    for device_object in device_objects:
        if read_contents(device_object.content.view(), device_object.target).names:
            return True
        if any(symbol.defined for symbol in device_object.symbols()):
            return True
    return False


def raised_to_fit(archs: list[str], objects: list[Relocatable]) -> list[str]:
    """Replace each architecture by the earliest compatible one for which all objects have code.

    For example, sm_80 becomes sm_86 if an object has code only for sm_86. The result is empty if some architecture has
    no such replacement.
    """
    candidates = set(archs) | _compiled_archs([relocatable.entries for relocatable in objects])
    usable = _in_order(_served_by_all(candidates, objects))

    raised = set()
    for arch in archs:
        compatible = [candidate for candidate in usable if _runs_on(arch, fatbin.CUBIN, candidate)]
        if not compatible:
            return []
        raised.add(compatible[0])
    return _in_order(raised)


def with_specific_variants(archs: list[str], objects: list[Relocatable], options: Options) -> list[str]:
    """Add the `a` and `f` architectures whose code the objects would run on these GPUs.

    For example, an object from -arch=sm_90a turns sm_90 into sm_90a. A link for sm_90 would take the object's portable
    fallback instead, or label the specific code as portable.
    """
    binaries = _entries_by_binary(objects)
    chosen = set()
    for arch in archs:
        binaries_with_code = []
        levels = set()
        for entries in binaries:
            best_arch = best_arch_for(arch, entries)
            if best_arch:
                binaries_with_code.append(entries)
                if is_more_specific(best_arch, arch):
                    levels.add(suffix_level(best_arch))
        variants = [arch] + [_without_suffix(arch) + SUFFIXES[level] for level in sorted(levels)]

        chosen.add(variants[-1])
        for variant, next_variant in pairwise(variants):
            # A less specific image stays if the objects were compiled for it too, or if it serves more GPUs.
            is_asked_for = [variant in _compiled_archs([entries]) for entries in binaries_with_code]
            serves_more_gpus = next_variant.endswith("a") and variant != _WITHOUT_SUCCESSOR
            if all(is_asked_for) or (any(is_asked_for) and serves_more_gpus and not options.device_archs):
                chosen.add(variant)
    return _in_order(chosen)


def without_unlinkable_variants(archs: list[str], objects: list[Relocatable]) -> list[str]:
    """Leave out sm_100, for example, if sm_100a is in the list too and an object has code only for that."""
    binaries = _entries_by_binary(objects)
    kept = []
    for arch in archs:
        more_specific_suffixes = SUFFIXES[suffix_level(arch) + 1 :]
        has_variant = any(_without_suffix(arch) + suffix in archs for suffix in more_specific_suffixes)
        if not has_variant or not any(has_only_specific_code(entries, arch) for entries in binaries):
            kept.append(arch)
    return kept


def has_only_specific_code(entries: tuple[EntrySummary, ...], arch: str) -> bool:
    """Tell whether a fat binary has code for a GPU, but none that belongs in an image for `arch`."""
    usable = [entry for entry in entries if _runs_on(entry.arch, entry.kind, arch)]
    return bool(usable) and all(is_too_specific(entry.arch, entry.kind, arch) for entry in usable)


def is_too_specific(entry_arch: str, entry_kind: int, arch: str) -> bool:
    """Tell whether code runs on the GPU that `arch` names, but not on every GPU that an image for `arch` may meet."""
    return is_more_specific(entry_arch, arch) and _runs_on(entry_arch, entry_kind, arch)


def can_serve(relocatable: Relocatable, arch: str) -> bool:
    """Tell whether an object has any code that runs on a GPU."""
    return any(_runs_on(entry.arch, entry.kind, arch) for entry in relocatable.entries)


def _served_by_all(archs: set[str], objects: list[Relocatable]) -> set[str]:
    """Return those of the architectures for which every object has code."""
    for relocatable in objects:
        archs = {arch for arch in archs if can_serve(relocatable, arch)}
    return archs


def _entries_by_binary(objects: list[Relocatable]) -> list[tuple[EntrySummary, ...]]:
    """Return the entries of each fat binary of the objects."""
    entries = []
    for relocatable in objects:
        entries += [binary.entries for binary in relocatable.binaries]
    return entries


def best_arch_for(gpu: str, entries: tuple[EntrySummary, ...]) -> str | None:
    """Return the architecture of the entry that a GPU prefers: a cubin, then the latest, then the most specific."""
    usable = [entry for entry in entries if _runs_on(entry.arch, entry.kind, gpu)]
    if not usable:
        return None
    return max(usable, key=lambda entry: (entry.kind == fatbin.CUBIN, _sort_key(entry.arch))).arch


def _choose_for_archives(members: list[Relocatable], extracted: list[HostObject]) -> set[str]:
    """Choose the architectures if all relocatable code is in archives.

    The program's finished fat binaries are the best guide. Next comes the first archive, which is the nearest to the
    program, because a library comes before those that it uses.
    """
    finished = [entries_of(host_object, LINKED_SECTION) for host_object in extracted if not host_object.lazy]
    program_archs = _compiled_archs(finished)

    first_archive = members[0].host_object.id.archive
    in_first_archive = [member.entries for member in members if member.host_object.id.archive == first_archive]
    archive_archs = _compiled_archs(in_first_archive)

    return _served_by_all(program_archs, members) or _served_by_all(archive_archs, members) or archive_archs


def _compiled_archs(entry_lists: list[tuple[EntrySummary, ...]]) -> set[str]:
    """Return the architectures that some objects were compiled for, given the entries of each.

    PTX is for GPUs yet to come, and counts only where there is nothing else.
    """
    archs: set[str] = set()
    ptx_archs: set[str] = set()
    for entries in entry_lists:
        archs |= _archs_of_kind(entries, fatbin.CUBIN) | _archs_of_kind(entries, fatbin.LTO_IR)
        ptx_archs |= _archs_of_kind(entries, fatbin.PTX)
    return archs or ptx_archs


def _archs_of_kind(entries: tuple[EntrySummary, ...], kind: int) -> set[str]:
    """Return the architectures of the cubins, of the PTX or of the IR among the entries."""
    archs = {entry.arch for entry in entries if entry.kind == kind}
    if kind == fatbin.CUBIN:
        return archs

    # -arch=sm_90a also gives portable PTX and IR for sm_90, which the user has not asked for.
    fallbacks = {arch[:-1] for arch in archs if not arch[-1].isdigit()}
    return archs - fallbacks


@cache
def _runs_on(entry_arch: str, entry_kind: int, gpu: str) -> bool:
    """Tell whether a fat binary entry for this architecture, such as a cubin or PTX, runs on the GPU."""
    image = outline(parse_target(TRIPLE, entry_arch), is_machine_code=entry_kind == fatbin.CUBIN)
    return is_served(parse_target(TRIPLE, gpu), [image])


def _without_suffix(arch: str) -> str:
    """Return `sm_90` for `sm_90a` or `sm_90f`."""
    return arch.rstrip("af")


def _sort_key(arch: str) -> tuple[int, int]:
    """Return a key that sorts architectures by their number, and then by their suffix."""
    return number_of(arch), suffix_level(arch)


def _in_order(archs: set[str]) -> list[str]:
    return sorted(archs, key=_sort_key)
