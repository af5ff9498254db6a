"""The phase that runs the device links which only a compiler's own tools can do: nvcc's nvlink, and Intel's icpx."""

from __future__ import annotations

from pylinkwrap.host.arguments.line import RELOCATABLE
from pylinkwrap.model.link import Link
from pylinkwrap.model.selection import Selection
from pylinkwrap.producers.base import VendorLinkResult
from pylinkwrap.producers.table import NVCC, producer_named


def run_vendor_links(link: Link, selection: Selection) -> VendorLinkResult:
    """Run those links, and return what the host link gets from all of them."""
    result = VendorLinkResult()
    if link.command.output_kind == RELOCATABLE and not link.linker.invocation.is_wrapper:
        return result  # the final link will do them

    names = [name for host_object in (*selection.extracted, *selection.unextracted) for name in host_object.producers]
    if link.inputs.rdc_libraries:
        names.append(NVCC)
    for name in dict.fromkeys(names):
        extracted = [host_object for host_object in selection.extracted if name in host_object.producers]
        unextracted = [host_object for host_object in selection.unextracted if name in host_object.producers]
        if any(host_object.registration_symbols or host_object.has_own_linker for host_object in extracted) or (
            name == NVCC and _has_work_for_nvcc(link)
        ):
            producer = producer_named(name)
            own = producer.run_device_link(extracted, unextracted, selection.dead_kernels, link)
            result = result.merged(own)
    return result


def _has_work_for_nvcc(link: Link) -> bool:
    from pylinkwrap.producers.nvcc.producer import has_link_work

    return has_link_work(link.inputs)
