"""Decides whether an object from `nvcc -dlink` still matches the objects that it was made from.

File times prove nothing after `cp` or inside an archive. So we run nvlink again as nvcc ran it, and compare the images.
That job is cached like any other.
"""

from __future__ import annotations

from pylinkwrap.errors import InputError, JobFailed, LinkError, ToolchainError, Undefined
from pylinkwrap.formats import cubin, fatbin
from pylinkwrap.producers.nvcc.device_link import DeviceLinker
from pylinkwrap.producers.nvcc.earlier_links import EarlierLink, is_part_of_a_package, settings_of
from pylinkwrap.producers.nvcc.image_comparison import has_other_code
from pylinkwrap.producers.nvcc.linking import NvlinkRequest


def request_like(link: EarlierLink, name: str, linker: DeviceLinker) -> NvlinkRequest | None:
    """Return a request with the link's objects, architectures and options, or None if the link is not to be checked."""
    if link.missing() or is_part_of_a_package(link, linker.inputs):
        return None
    if any(host_object.is_bitcode for host_object in link.served):
        return None

    try:
        archs = link.archs()
        settings = settings_of(link)
        objects = linker.read(link.served)
    except InputError:
        return None  # a newer nvcc has stored code in a form that we do not know
    if not objects or not all(relocatable.binaries for relocatable in objects):
        return None
    if not archs:
        return None  # without an image, the driver links the objects' PTX when the program starts

    all_have_ir = len(objects) == len(link.served) and all(relocatable.archs(fatbin.LTO_IR) for relocatable in objects)
    if settings.uses_ir and all_have_ir:
        objects.reverse()  # if all code goes through LTO, nvlink lists the ids from the last to the first
    request = linker.request_for(objects, archs)
    return request._replace(name=name, options=settings.options, uses_ir=settings.uses_ir)


def gives_the_same_images(request: NvlinkRequest, link: EarlierLink, linker: DeviceLinker) -> bool:
    """Tell whether nvlink makes the link's images from today's objects.

    The images do not record whether nvlink was allowed to drop unused kernels, so both ways are tried.
    """
    images = link.images()
    name = f"{request.name}-check"
    for keeps_all_kernels in (request.keeps_all_kernels, not request.keeps_all_kernels):
        try:
            linked = linker.link(request._replace(keeps_all_kernels=keeps_all_kernels, is_replay=True, name=name))
        except (JobFailed, ToolchainError):
            continue
        pairs = zip(linked.outcomes, images, strict=False)
        if all(cubin.are_equal(outcome.content, image) for outcome, image in pairs):
            return True
    return False


def may_stay_after(failure: LinkError, link: EarlierLink, request: NvlinkRequest) -> bool:
    """Tell whether to keep the link although we failed to link its objects again.

    The build must go on working where this machine lacks a suitable nvlink, unless something shows that the link is
    stale. An undefined symbol shows that. But a shared library may have lost the list of the kernels that it uses, so
    there the symbol may be in a kernel that `nvcc -dlink` dropped.
    """
    if isinstance(failure, Undefined) and not any(relocatable.is_library for relocatable in request.objects):
        return False
    return not has_other_code(link)
