"""The start of every link: reading its inputs, and choosing between a plain link and the pipeline for device code.

Most links have no device code. So that they stay quick, the pipeline is imported only here, and only when it is needed.
"""

from __future__ import annotations

from pylinkwrap.errors import FormatError, InputError, JobFailed
from pylinkwrap.formats.identify import BUNDLE
from pylinkwrap.formats.object_file import COFF
from pylinkwrap.host.arguments.line import RELOCATABLE
from pylinkwrap.host.inputs.collect import Inputs, collect_inputs
from pylinkwrap.host.inputs.objects import HostObject
from pylinkwrap.host.inputs.versions import llvm_of
from pylinkwrap.host.real import RealLinker
from pylinkwrap.linking.host.run import link_host, room_for_images
from pylinkwrap.model.link import Link, Restart
from pylinkwrap.producers.table import HIP_BUNDLES, NVCC, scanner


def read_inputs(linker: RealLinker) -> Inputs:
    """Find every file that the linker will read, and scan it for device code."""
    return collect_inputs(linker.command, linker, scanner(), linker.runner.cache)


def run_link(link: Link) -> None:
    """Perform the whole link, and check its output."""
    link = _with_bundles_unpacked(link)
    if link.options.rewrite_fat_binaries and link.inputs.files_with_wrappers:
        from pylinkwrap.shrinking.link_inputs import with_fat_binaries_rewritten

        link = with_fat_binaries_rewritten(link)
    may_share_code = link.inputs.sharing_libraries or link.options.export_device_code
    if may_share_code and link.command.output_kind != RELOCATABLE and _has_nvcc_objects(link.inputs):
        from pylinkwrap.producers.nvcc.constructors import with_constructors_named

        link = with_constructors_named(link)
    _link_all_code(link)


def _has_nvcc_objects(inputs: Inputs) -> bool:
    return any(NVCC in host_object.producers for host_object in inputs.objects)


def _link_all_code(link: Link) -> None:
    """Link the device code, if there is any, and the host code. Start again whenever a phase raises Restart."""
    if not _has_device_work(link):
        _link_host_only(link)
        return
    from pylinkwrap.linking.pipeline import link_device_code

    link.children.import_meanwhile("pylinkwrap.linking.checks.output")
    while True:
        try:
            link_device_code(link)
            return
        except Restart as restart:
            link.explanation.restart(restart.reason)
            link = restart.link.following(0)
        except JobFailed as failure:
            from pylinkwrap.linking.failure_notes import explain_cuda_version

            explain_cuda_version(failure, link)
            raise


def _has_device_work(link: Link) -> bool:
    """Tell whether the link needs the pipeline."""
    inputs = link.inputs
    if link.options.ask_for_device_work or _bundles_in(inputs) or len(inputs.sharing_libraries) > 1:
        return True
    if inputs.objects:
        # A partial link for Windows leaves the device code embedded for the final link.
        return not (link.command.output_kind == RELOCATABLE and link.command.container == COFF)
    if inputs.rdc_libraries:
        from pylinkwrap.producers.nvcc.producer import has_link_work

        return has_link_work(inputs)
    return False


def _bundles_in(inputs: Inputs) -> list[str]:
    """Return the paths of the inputs that are whole offload bundles, each once."""
    return list(dict.fromkeys(file.path for file in inputs.files if file.file_type == BUNDLE))


def _link_host_only(link: Link) -> None:
    """Run the real linker for a link without device code, and check its output."""
    # If it was given for the whole build, it does not concern this link.
    if "--explain" in link.options.spelled and not link.inputs.origins:
        link.explanation.summarise("there is no device code to link, so the real linker gets the arguments as they are")
    if link.inputs.files_with_wrappers and (link.options.gc_kernels or link.options.device_lto):
        from pylinkwrap.linking.checks.idle_options import warn_of_options_for_relocatable_code

        warn_of_options_for_relocatable_code(link)
    link.children.import_meanwhile("pylinkwrap.linking.host.outcome")
    host = link_host(link, room_for_images({}, link))
    from pylinkwrap.linking.host.outcome import finish_host_link  # it was imported while the linker ran

    finish_host_link(link, host, None)


def _with_bundles_unpacked(link: Link) -> Link:
    """Replace each input that no host linker reads, such as a whole offload bundle, by its host object."""
    unpacked = {}
    for path in _bundles_in(link.inputs):
        if host_object := _unpack(path, link.runner.workspace.path_for_copy(path)):
            unpacked[path] = host_object
    if not unpacked:
        return link
    link = link._replace(inputs=link.inputs._replace(unpacked=tuple(unpacked.values())))
    return link.with_files_replaced({path: host_object.id.path for path, host_object in unpacked.items()})


def _unpack(path: str, copy: str) -> HostObject | None:
    """Write the host object of an offload bundle to `copy`, and return it with the bundle's device code, or None."""
    from pylinkwrap.producers.hip_bundles import unpack_bundle

    try:
        host_object = unpack_bundle(path, copy)
    except FormatError as error:
        raise InputError(f"{path}: {error}") from None
    if host_object is None:
        return None
    return host_object._replace(producers=(HIP_BUNDLES,), llvm=llvm_of(host_object.id.byte_range.view()))
