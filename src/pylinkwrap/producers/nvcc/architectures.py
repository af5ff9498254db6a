"""The architectures of a device link. nvcc is told them; we read them from the program's own objects."""

from __future__ import annotations

from functools import cache
from itertools import pairwise

from pylinkwrap.devices.table import is_served, lacking_gpu, outline, parse_gpu, parse_target, read_contents
from pylinkwrap.formats import fatbin
from pylinkwrap.formats.fatbin import SUFFIXES, is_more_specific, suffix_level
from pylinkwrap.formats.ptx import TRIPLE
from pylinkwrap.host.arguments.options import Options
from pylinkwrap.host.inputs.objects import HostObject
from pylinkwrap.producers.nvcc.objects import LINKED_SECTION, Offer, Relocatable, code_of, offers_of

_LARGEST_EMPTY = 1 << 14
_WITHOUT_SUCCESSOR = "sm_90"  # its cubins run on no other GPU than those of sm_90a


def choose_architectures(needed: list[Relocatable], others: list[HostObject], options: Options) -> list[str]:
    """`needed` are the objects that the host takes by itself. `others` are the rest of nvcc's that it takes."""
    named = [gpu.arch for gpu in (parse_gpu(arch, "--device-arch") for arch in options.device_archs)]
    if chosen := [arch for arch in named if arch.startswith("sm_") and any(can_serve(each, arch) for each in needed)]:
        return _in_order(set(chosen))
    if (
        len({frozenset(_meant_for([each.offers])) for each in needed}) > 1
    ):  # a file of host code may well be compiled without -arch
        needed = list(filter(has_device_code, needed)) or needed
    own = [each.offers for each in needed if not each.host.lazy]
    archs = _meant_for(own) if own else _for_libraries_alone(needed, others)
    for each in needed:
        if not any(can_serve(each, arch) for arch in archs):  # it is for another GPU of the same machine
            archs |= _meant_for([each.offers])
    return _in_order(archs)


def refuse_lacking(needed: list[Relocatable], options: Options) -> None:
    listed = [arch for arch in options.offload_archs if arch.startswith("sm_")] or options.offload_archs
    for each, arch in ((each, arch) for each in needed for arch in listed):
        if (not arch.startswith("sm_") or not can_serve(each, arch)) and has_device_code(each):
            raise lacking_gpu(each.label, arch, [offer.arch for offer in each.offers])


def has_device_code(relocatable: Relocatable) -> bool:
    if sum(offer.size for offer in relocatable.offers) > _LARGEST_EMPTY * len(relocatable.offers):
        return True
    code = code_of(relocatable.host)
    symbols = (symbol for device_object in code for symbol in device_object.symbols())
    has_kernels = any(read_contents(device_object.content.view(), device_object.target).names for device_object in code)
    return not code or has_kernels or any(symbol.defined for symbol in symbols)


def raised_to_fit(archs: list[str], objects: list[Relocatable]) -> list[str]:
    """Code for sm_80 that needs code for sm_86 makes an image for sm_86. Empty if an architecture has no such heir."""
    offered = {*archs, *_meant_for([each.offers for each in objects])}
    usable = _in_order({arch for arch in offered if all(can_serve(each, arch) for each in objects)})
    heirs = [next((each for each in usable if _runs_on(arch, fatbin.CUBIN, each)), "") for arch in archs]
    return _in_order(set(heirs)) if all(heirs) else []


def with_specific_variants(archs: list[str], objects: list[Relocatable], options: Options) -> list[str]:
    """Add the `a` and `f` architectures whose code the objects would run on these GPUs.

    For example, an object from -arch=sm_90a turns sm_90 into sm_90a. A link for sm_90 would take the object's portable
    fallback instead, or label the specific code as portable.
    """
    binaries = [binary.offers for relocatable in objects for binary in relocatable.binaries]
    chosen = set()
    for arch in archs:
        best_archs = filter(None, (_best_arch_for(arch, offers) for offers in binaries))
        levels = {suffix_level(best) for best in best_archs if is_more_specific(best, arch)}
        variants = [arch] + [_without_suffix(arch) + SUFFIXES[level] for level in sorted(levels)]

        chosen.add(variants[-1])
        for variant, next_variant in pairwise(variants):
            # A less specific image stays if the objects were compiled for it too, or if it serves more GPUs.
            is_asked_for = [variant in _meant_for([offers]) for offers in binaries if _best_arch_for(arch, offers)]
            serves_more_gpus = next_variant.endswith("a") and variant != _WITHOUT_SUCCESSOR
            if all(is_asked_for) or (any(is_asked_for) and serves_more_gpus and not options.device_archs):
                chosen.add(variant)
    return _in_order(chosen)


def without_unlinkable_variants(archs: list[str], objects: list[Relocatable]) -> list[str]:
    """Leave out sm_100, for example, if sm_100a is in the list too and an object has code only for that."""
    binaries = [binary.offers for relocatable in objects for binary in relocatable.binaries]
    kept = []
    for arch in archs:
        has_variant = any(_without_suffix(arch) + suffix in archs for suffix in SUFFIXES[suffix_level(arch) + 1 :])
        if not has_variant or not any(has_only_specific_code(offers, arch) for offers in binaries):
            kept.append(arch)
    return kept


def has_only_specific_code(offers: tuple[Offer, ...], arch: str) -> bool:
    """Tell whether a fat binary has code for a GPU, but none that belongs in an image for `arch`."""
    usable = [offer for offer in offers if _runs_on(offer.arch, offer.kind, arch)]
    return bool(usable) and all(is_too_specific(offer.arch, offer.kind, arch) for offer in usable)


def is_too_specific(built: str, kind: int, arch: str) -> bool:
    """Tell whether code runs on the GPU that `arch` names, but not on every GPU that an image for `arch` may meet."""
    return is_more_specific(built, arch) and _runs_on(built, kind, arch)


def _best_arch_for(gpu: str, offers: tuple[Offer, ...]) -> str | None:
    """Return the architecture of the entry that a GPU prefers: a cubin, then the latest, then the most specific."""
    usable = [offer for offer in offers if _runs_on(offer.arch, offer.kind, gpu)]
    if not usable:
        return None
    return max(usable, key=lambda offer: (offer.kind == fatbin.CUBIN, _sort_key(offer.arch))).arch


def _for_libraries_alone(members: list[Relocatable], others: list[HostObject]) -> set[str]:
    """A library comes before those that it uses, so the first is the nearest to the program."""
    first = members[0].host.id.archive
    of_programs = _meant_for([offers_of(host_object, LINKED_SECTION) for host_object in others if not host_object.lazy])
    of_the_first = _meant_for([each.offers for each in members if each.host.id.archive == first])
    usable = (
        {arch for arch in archs if all(can_serve(each, arch) for each in members)}
        for archs in (of_programs, of_the_first)
    )
    return next(filter(None, usable), of_the_first)


def _meant_for(objects: list[tuple[Offer, ...]]) -> set[str]:
    """PTX is for GPUs yet to come, and counts only where there is nothing else."""
    archs = {arch for offers in objects for arch in _of_kind(offers, fatbin.CUBIN) | _of_kind(offers, fatbin.LTO_IR)}
    return archs or {arch for offers in objects for arch in _of_kind(offers, fatbin.PTX)}


def _of_kind(offers: tuple[Offer, ...], kind: int) -> set[str]:
    """-arch=sm_90a also gives general PTX and IR for sm_90, which is no architecture of its own."""
    archs = {offer.arch for offer in offers if offer.kind == kind}
    return archs if kind == fatbin.CUBIN else archs - {arch[:-1] for arch in archs if not arch[-1].isdigit()}


def can_serve(relocatable: Relocatable, arch: str) -> bool:
    return any(_runs_on(offer.arch, offer.kind, arch) for offer in relocatable.offers)


@cache
def _runs_on(built: str, kind: int, gpu: str) -> bool:
    image = outline(parse_target(TRIPLE, built), is_machine_code=kind == fatbin.CUBIN)
    return is_served(parse_target(TRIPLE, gpu), [image])


def _without_suffix(arch: str) -> str:
    return arch.rstrip("af")


def _sort_key(arch: str) -> tuple[int, int]:
    return int(_without_suffix(arch).removeprefix("sm_")), suffix_level(arch)


def _in_order(archs: set[str]) -> list[str]:
    return sorted(archs, key=_sort_key)
