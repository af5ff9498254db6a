"""Chooses the GPUs that the output gets images for.

For example, if the program's objects are built for gfx90a and an archive also has gfx1100 code, the program gets only a
gfx90a image. `--offload-arch` and `--device-arch` narrow the choice.
"""

from __future__ import annotations

from pylinkwrap.devices.table import lacking_gpu, may_serve, parse_gpu
from pylinkwrap.formats.binary import ObjectId
from pylinkwrap.host.arguments.options import OFFLOAD_ARCH
from pylinkwrap.model.code import DeviceObject
from pylinkwrap.model.link import Link
from pylinkwrap.model.target import Target
from pylinkwrap.runtimes.table import can_run, users_definitions


def for_the_programs_gpus(code: list[DeviceObject], link: Link) -> list[DeviceObject]:
    """Return the device code without the objects for GPUs that the output does not need."""
    if not any(device_object.target.traits.is_gpu for device_object in code):
        return code

    named: list[Target] = []
    if link.options.offload_archs:
        code = _for_listed_gpus(code, link.options.offload_archs)
    else:
        named = _named_gpus_with_code(code, link)
        code = _for_named_gpus(code, named)
    return _without_extra_gpus_of_archives(code, named)


def _without_extra_gpus_of_archives(code: list[DeviceObject], named: list[Target]) -> list[DeviceObject]:
    """Drop the code for GPUs that only archive members have, unless a member has code for no other GPU."""
    required = [device_object for device_object in code if not device_object.lazy]
    chosen = set(named)
    chosen.update(device_object.target for device_object in required if not device_object.origin.archive)
    only_in_members = {device_object.target for device_object in required} - chosen
    if not chosen or all(_fits(target, chosen) for target in only_in_members):
        return code

    # A member that has nothing for the program's own GPUs is meant for another GPU of the same machine.
    served = {device_object.origin for device_object in code if _fits(device_object.target, chosen)}
    chosen |= {device_object.target for device_object in required if device_object.origin not in served}

    kept = []
    for device_object in code:
        if not device_object.target.traits.is_gpu or _fits(device_object.target, chosen):
            kept.append(device_object)
    return kept


def _for_listed_gpus(code: list[DeviceObject], archs: tuple[str, ...]) -> list[DeviceObject]:
    """Keep only the GPU code for the architectures of `--offload-arch`."""
    gpus = [parse_gpu(arch, OFFLOAD_ARCH) for arch in archs]
    _refuse_lacking_gpus(code, gpus)

    kept = []
    for device_object in code:
        target = device_object.target
        if not target.traits.is_gpu or any(may_serve(target, gpu) for gpu in gpus):
            kept.append(device_object)
    return kept


def _refuse_lacking_gpus(code: list[DeviceObject], gpus: list[Target]) -> None:
    """Raise InputError unless each host object has code for every listed GPU that its runtime can run, and for one."""
    by_source: dict[tuple[ObjectId, str], list[DeviceObject]] = {}
    for device_object in code:
        if device_object.target.traits.is_gpu and device_object.runtime and not device_object.lazy:
            by_source.setdefault((device_object.origin, device_object.runtime), []).append(device_object)

    for (origin, runtime), device_objects in by_source.items():
        targets = [device_object.target for device_object in device_objects]
        needed_gpus = [gpu for gpu in gpus if can_run(runtime, gpu)] or gpus
        for gpu in needed_gpus:
            is_served = any(may_serve(target, gpu) for target in targets)
            if not is_served and any(map(users_definitions, device_objects)):
                raise lacking_gpu(origin.label, gpu.arch, [target.arch for target in targets])


def _named_gpus_with_code(code: list[DeviceObject], link: Link) -> list[Target]:
    """Return the GPUs of `--device-arch` for which there is code.

    If there is none for a vendor, that vendor's GPUs are chosen as if the option were not given.
    """
    targets = {device_object.target for device_object in code if not device_object.lazy or device_object.is_plain}
    gpus = [parse_gpu(arch, "--device-arch") for arch in link.options.device_archs]
    served = []
    for gpu in gpus:
        if any(target.serves(gpu) for target in targets):
            served.append(gpu)

    lacking = [gpu.arch for gpu in gpus if gpu not in served]
    if link.options.as_hip_link and targets and lacking:
        link.diagnostics.warn(f"no object has code for {', '.join(lacking)}; compile with that --offload-arch too")
    return served


def _for_named_gpus(code: list[DeviceObject], named: list[Target]) -> list[DeviceObject]:
    """Keep only the code for the named GPUs, in each runtime that has code for one of them."""
    runtimes = set()
    for device_object in code:
        if not device_object.lazy and any(map(device_object.target.serves, named)):
            runtimes.add(device_object.runtime)

    kept = []
    for device_object in code:
        if device_object.runtime in runtimes:
            kept += _copies_for(device_object, named)
        else:
            kept.append(device_object)
    return kept


def _copies_for(device_object: DeviceObject, named: list[Target]) -> list[DeviceObject]:
    """Return a copy of the object for each named GPU that it serves, with the features of that GPU.

    For example, code for gfx90a goes into an image for gfx90a:xnack+ if that is what was named.
    """
    target = device_object.target
    of_its_vendor = [gpu for gpu in named if gpu.system == target.system]
    if not of_its_vendor or not target.processor or not target.traits.is_gpu:
        return [device_object]
    feature_sets = dict.fromkeys(gpu.features for gpu in of_its_vendor if target.serves(gpu))
    return [device_object._replace(target=target._replace(features=features)) for features in feature_sets]


def _fits(target: Target, chosen: set[Target]) -> bool:
    """Tell whether code for this target can share an image with the code for one of the chosen targets."""
    return any(target.serves(other) or (other.processor and other.serves(target)) for other in chosen)
