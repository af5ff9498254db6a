"""The phase that runs the device links which only a compiler's own tools can do: nvcc's nvlink, and Intel's icpx."""

from __future__ import annotations

from pylinkwrap.host.arguments.line import RELOCATABLE
from pylinkwrap.linking.select.objects import producers_of
from pylinkwrap.model.imported_code import ImportedCode
from pylinkwrap.model.link import Link
from pylinkwrap.model.selection import Selection
from pylinkwrap.producers.base import VendorLinkResult
from pylinkwrap.producers.table import NVCC, producer_named


def run_vendor_links(link: Link, selection: Selection, imported: ImportedCode) -> VendorLinkResult:
    """Run the device links that only a vendor's tools can do, and return what the host link gets from all of them."""
    result = VendorLinkResult()
    if link.command.output_kind == RELOCATABLE and not link.linker.invocation.is_wrapper:
        return result  # the final link will do them

    names = producers_of([*selection.extracted, *selection.unextracted])
    if (link.inputs.rdc_libraries or imported.nvcc) and NVCC not in names:
        names.append(NVCC)

    for name in names:
        extracted = [host_object for host_object in selection.extracted if name in host_object.producers]
        unextracted = [host_object for host_object in selection.unextracted if name in host_object.producers]
        needs_link = any(host_object.registration_symbols or host_object.has_own_linker for host_object in extracted)
        if name == NVCC and imported.nvcc:
            from pylinkwrap.producers.nvcc.shared_image import SharingCompleter  # few links share nvcc's code

            completer = SharingCompleter(extracted, unextracted, selection.dead_kernels, imported.nvcc, link)
            result = result.merged(completer.complete(may_guess=link.lessons.may_guess))
        elif needs_link or (name == NVCC and _has_work_for_nvcc(link)):
            vendor_result = producer_named(name).run_device_link(extracted, unextracted, selection.dead_kernels, link)
            result = result.merged(vendor_result)
    return result


def _has_work_for_nvcc(link: Link) -> bool:
    """Tell whether an input has nvcc's relocatable code, whose earlier device link may need a check."""
    from pylinkwrap.producers.nvcc.producer import has_link_work

    return has_link_work(link.inputs)
