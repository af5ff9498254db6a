"""The program's GPUs. A library that was built for more adds none."""

from __future__ import annotations

from pylinkwrap.devices.table import lacking_gpu, may_serve, parse_gpu
from pylinkwrap.formats.binary import Place
from pylinkwrap.host.arguments.options import OFFLOAD_ARCH
from pylinkwrap.model.code import DeviceCode
from pylinkwrap.model.link import Link
from pylinkwrap.model.target import Target
from pylinkwrap.runtimes.table import can_run, users_definitions


def for_the_programs_gpus(code: list[DeviceCode], link: Link) -> list[DeviceCode]:
    if not any(piece.target.traits.is_gpu for piece in code):
        return code
    code = _for_listed_vendors(code, link.options.offload_archs)
    named = _with_code(() if link.options.offload_archs else link.options.device_archs, code, link)
    kinds = {piece.kind for piece in code if not piece.lazy and any(map(piece.target.serves, named))}
    code = [each for piece in code for each in _for_named_gpus(piece, named if piece.kind in kinds else [])]
    chosen = {*named, *(piece.target for piece in code if not piece.lazy and not piece.origin.archive)}
    of_members = {piece.target for piece in code if not piece.lazy} - chosen
    if not chosen or all(_fits(target, chosen) for target in of_members):
        return code
    # A member that has nothing for the program's own GPUs is meant for another GPU of the same machine.
    served = {piece.origin for piece in code if _fits(piece.target, chosen)}
    chosen |= {piece.target for piece in code if not piece.lazy and piece.origin not in served}
    return [piece for piece in code if not piece.target.traits.is_gpu or _fits(piece.target, chosen)]


def _for_listed_vendors(code: list[DeviceCode], archs: tuple[str, ...]) -> list[DeviceCode]:
    """Each object needs code for every GPU of --offload-arch that its runtime can run, and for at least one."""
    if not archs:
        return code
    gpus, objects = [parse_gpu(arch, OFFLOAD_ARCH) for arch in archs], dict[tuple[Place, str], list[DeviceCode]]()
    for piece in (piece for piece in code if piece.target.traits.is_gpu and piece.kind and not piece.lazy):
        objects.setdefault((piece.origin, piece.kind), []).append(piece)
    for (origin, kind), pieces in objects.items():
        for gpu in [gpu for gpu in gpus if can_run(kind, gpu)] or gpus:
            if not any(may_serve(piece.target, gpu) for piece in pieces) and any(map(users_definitions, pieces)):
                raise lacking_gpu(origin.label, gpu.arch, [piece.target.arch for piece in pieces])
    kept = (
        piece for piece in code if not piece.target.traits.is_gpu or any(may_serve(piece.target, gpu) for gpu in gpus)
    )
    return list(kept)


def _with_code(archs: tuple[str, ...], code: list[DeviceCode], link: Link) -> list[Target]:
    """The named GPUs for which there is code. If a vendor has none, its GPUs are chosen as if none were named."""
    targets = {piece.target for piece in code if not piece.lazy or piece.plain}
    gpus = [parse_gpu(arch, "--device-arch") for arch in archs]
    served = [gpu for gpu in gpus if any(target.serves(gpu) for target in targets)]
    if link.options.as_hip_link and targets and (lacking := [gpu.arch for gpu in gpus if gpu not in served]):
        link.diagnostics.warn(f"no object has code for {', '.join(lacking)}; compile with that --offload-arch too")
    return served


def _for_named_gpus(piece: DeviceCode, named: list[Target]) -> list[DeviceCode]:
    """Code for gfx90a goes into an image for gfx90a:xnack+ if that is what was named."""
    own = [gpu for gpu in named if gpu.system == piece.target.system]
    if not own or not piece.target.processor or not piece.target.traits.is_gpu:
        return [piece]
    features = dict.fromkeys(gpu.features for gpu in own if piece.target.serves(gpu))
    return [piece._replace(target=piece.target._replace(features=each)) for each in features]


def _fits(target: Target, chosen: set[Target]) -> bool:
    return any(target.serves(other) or (other.processor and other.serves(target)) for other in chosen)
