"""The phase that runs the device links which only a compiler's own tools can do: nvcc's nvlink, and Intel's icpx."""

from __future__ import annotations

from pylinkwrap.host.arguments.line import RELOCATABLE
from pylinkwrap.model.link import Link
from pylinkwrap.model.selection import Selection
from pylinkwrap.producers.base import VendorLinkResult
from pylinkwrap.producers.table import producer_named, producers_of_libraries


def run_vendor_links(link: Link, selection: Selection) -> VendorLinkResult:
    """Run those links, and return what the host link gets from all of them."""
    result = VendorLinkResult()
    if link.command.output_kind == RELOCATABLE and not link.linker.invocation.is_wrapper:
        return result  # the final link will do them

    names = [name for host in (*selection.taken, *selection.left) for name in host.producers]
    for name in dict.fromkeys([*names, *producers_of_libraries(link.inputs)]):
        producer = producer_named(name)
        taken = [host for host in selection.taken if name in host.producers]
        left = [host for host in selection.left if name in host.producers]
        if any(host.awaits or host.has_own_linker for host in taken) or producer.has_link_work(link.inputs):
            own = producer.own_device_link(taken, left, selection.dead_kernels, link, may_guess=link.lessons.may_guess)
            result = result.merged(own)
    return result
