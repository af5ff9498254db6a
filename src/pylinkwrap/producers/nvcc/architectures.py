"""The architectures of a device link. nvcc is told them; we read them from the program's own objects."""

from __future__ import annotations

from pylinkwrap.cmdline.options import Options
from pylinkwrap.devices.table import is_served, lacking_gpu, outline, parse_gpu, parse_target, read_contents
from pylinkwrap.formats import fatbin
from pylinkwrap.formats.ptx import TRIPLE
from pylinkwrap.inputs.objects import HostObject
from pylinkwrap.producers.nvcc.objects import LINKED_SECTION, Offer, Relocatable, code_of, offers_of

_LARGEST_EMPTY = 1 << 14


def choose_architectures(needed: list[Relocatable], others: list[HostObject], options: Options) -> list[str]:
    """`needed` are the objects that the host takes by itself. `others` are the rest of nvcc's that it takes."""
    named = [gpu.arch for gpu in (parse_gpu(arch, "--device-arch") for arch in options.device_archs)]
    if chosen := [arch for arch in named if arch.startswith("sm_") and any(can_serve(each, arch) for each in needed)]:
        return _in_order(set(chosen))
    if (
        len({frozenset(_meant_for([each.offers])) for each in needed}) > 1
    ):  # a file of host code may well be compiled without -arch
        needed = list(filter(_has_device_code, needed)) or needed
    own = [each.offers for each in needed if not each.host.lazy]
    archs = _meant_for(own) if own else _for_libraries_alone(needed, others)
    for each in needed:
        if not any(can_serve(each, arch) for arch in archs):  # it is for another GPU of the same machine
            archs |= _meant_for([each.offers])
    return _in_order(archs)


def refuse_lacking(needed: list[Relocatable], options: Options) -> None:
    listed = [arch for arch in options.offload_archs if arch.startswith("sm_")] or options.offload_archs
    for each, arch in ((each, arch) for each in needed for arch in listed):
        if (not arch.startswith("sm_") or not can_serve(each, arch)) and _has_device_code(each):
            raise lacking_gpu(each.label, arch, [offer.arch for offer in each.offers])


def _has_device_code(relocatable: Relocatable) -> bool:
    if sum(offer.size for offer in relocatable.offers) > _LARGEST_EMPTY * len(relocatable.offers):
        return True
    code = code_of(relocatable.host)
    symbols = (symbol for piece in code for symbol in piece.symbols())
    has_kernels = any(read_contents(piece.content.view(), piece.target).names for piece in code)
    return not code or has_kernels or any(symbol.defined for symbol in symbols)


def raised_to_fit(archs: list[str], objects: list[Relocatable]) -> list[str]:
    """Code for sm_80 that needs code for sm_86 makes an image for sm_86. Empty if an architecture has no such heir."""
    offered = {*archs, *_meant_for([each.offers for each in objects])}
    usable = _in_order({arch for arch in offered if all(can_serve(each, arch) for each in objects)})
    heirs = [next((each for each in usable if _runs_on(arch, fatbin.CUBIN, each)), "") for arch in archs]
    return _in_order(set(heirs)) if all(heirs) else []


def _for_libraries_alone(members: list[Relocatable], others: list[HostObject]) -> set[str]:
    """A library comes before those that it uses, so the first is the nearest to the program."""
    first = members[0].host.place.archive
    of_programs = _meant_for([offers_of(host, LINKED_SECTION) for host in others if not host.lazy])
    of_the_first = _meant_for([each.offers for each in members if each.host.place.archive == first])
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


def _runs_on(built: str, kind: int, gpu: str) -> bool:
    image = outline(parse_target(TRIPLE, built), is_machine_code=kind == fatbin.CUBIN)
    return is_served(parse_target(TRIPLE, gpu), [image])


def _in_order(archs: set[str]) -> list[str]:
    return sorted(archs, key=lambda arch: (len(arch.rstrip("af")), arch))
