"""The program's GPUs. A library that was built for more adds none."""

from __future__ import annotations

from pylinkwrap.devices.table import lacking_gpu, may_serve, parse_gpu
from pylinkwrap.formats.binary import ObjectId
from pylinkwrap.host.arguments.options import OFFLOAD_ARCH
from pylinkwrap.model.code import DeviceObject
from pylinkwrap.model.link import Link
from pylinkwrap.model.target import Target
from pylinkwrap.runtimes.table import can_run, users_definitions


def for_the_programs_gpus(code: list[DeviceObject], link: Link) -> list[DeviceObject]:
    if not any(device_object.target.traits.is_gpu for device_object in code):
        return code
    code = _for_listed_vendors(code, link.options.offload_archs)
    named = _with_code(() if link.options.offload_archs else link.options.device_archs, code, link)
    kinds = {
        device_object.runtime
        for device_object in code
        if not device_object.lazy and any(map(device_object.target.serves, named))
    }
    code = [
        each
        for device_object in code
        for each in _for_named_gpus(device_object, named if device_object.runtime in kinds else [])
    ]
    chosen = {
        *named,
        *(
            device_object.target
            for device_object in code
            if not device_object.lazy and not device_object.origin.archive
        ),
    }
    of_members = {device_object.target for device_object in code if not device_object.lazy} - chosen
    if not chosen or all(_fits(target, chosen) for target in of_members):
        return code
    # A member that has nothing for the program's own GPUs is meant for another GPU of the same machine.
    served = {device_object.origin for device_object in code if _fits(device_object.target, chosen)}
    chosen |= {
        device_object.target for device_object in code if not device_object.lazy and device_object.origin not in served
    }
    return [
        device_object
        for device_object in code
        if not device_object.target.traits.is_gpu or _fits(device_object.target, chosen)
    ]


def _for_listed_vendors(code: list[DeviceObject], archs: tuple[str, ...]) -> list[DeviceObject]:
    """Each object needs code for every GPU of --offload-arch that its runtime can run, and for at least one."""
    if not archs:
        return code
    gpus, objects = [parse_gpu(arch, OFFLOAD_ARCH) for arch in archs], dict[tuple[ObjectId, str], list[DeviceObject]]()
    for device_object in (
        device_object
        for device_object in code
        if device_object.target.traits.is_gpu and device_object.runtime and not device_object.lazy
    ):
        objects.setdefault((device_object.origin, device_object.runtime), []).append(device_object)
    for (origin, kind), pieces in objects.items():
        for gpu in [gpu for gpu in gpus if can_run(kind, gpu)] or gpus:
            if not any(may_serve(device_object.target, gpu) for device_object in pieces) and any(
                map(users_definitions, pieces)
            ):
                raise lacking_gpu(origin.label, gpu.arch, [device_object.target.arch for device_object in pieces])
    kept = (
        device_object
        for device_object in code
        if not device_object.target.traits.is_gpu or any(may_serve(device_object.target, gpu) for gpu in gpus)
    )
    return list(kept)


def _with_code(archs: tuple[str, ...], code: list[DeviceObject], link: Link) -> list[Target]:
    """The named GPUs for which there is code. If a vendor has none, its GPUs are chosen as if none were named."""
    targets = {device_object.target for device_object in code if not device_object.lazy or device_object.is_plain}
    gpus = [parse_gpu(arch, "--device-arch") for arch in archs]
    served = [gpu for gpu in gpus if any(target.serves(gpu) for target in targets)]
    if link.options.as_hip_link and targets and (lacking := [gpu.arch for gpu in gpus if gpu not in served]):
        link.diagnostics.warn(f"no object has code for {', '.join(lacking)}; compile with that --offload-arch too")
    return served


def _for_named_gpus(device_object: DeviceObject, named: list[Target]) -> list[DeviceObject]:
    """Code for gfx90a goes into an image for gfx90a:xnack+ if that is what was named."""
    own = [gpu for gpu in named if gpu.system == device_object.target.system]
    if not own or not device_object.target.processor or not device_object.target.traits.is_gpu:
        return [device_object]
    features = dict.fromkeys(gpu.features for gpu in own if device_object.target.serves(gpu))
    return [device_object._replace(target=device_object.target._replace(features=each)) for each in features]


def _fits(target: Target, chosen: set[Target]) -> bool:
    return any(target.serves(other) or (other.processor and other.serves(target)) for other in chosen)
