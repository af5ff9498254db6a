"""Defines the producer for Intel's compilers, which decides whether we or Intel's driver link the device code."""

from __future__ import annotations

import os

from pylinkwrap.errors import ToolchainError, Unsupported
from pylinkwrap.formats import intel_sections
from pylinkwrap.formats.binary import ObjectId
from pylinkwrap.formats.object_file import ELF, OFFLOAD_SECTION, ObjectFile
from pylinkwrap.formats.sections import Sections
from pylinkwrap.host.arguments.line import RELOCATABLE, SHARED_LIBRARY
from pylinkwrap.host.inputs.collect import Inputs
from pylinkwrap.host.inputs.index import open_elf, reader_of
from pylinkwrap.host.inputs.objects import HostObject, OffloadInfo
from pylinkwrap.model.code import DeviceObject
from pylinkwrap.model.image import Image
from pylinkwrap.model.link import Link
from pylinkwrap.model.selection import ExtraInputs
from pylinkwrap.producers.base import OwnRuntime, Producer, VendorLinkResult
from pylinkwrap.producers.intel.icpx import find_icpx, link_with_icpx
from pylinkwrap.producers.intel.modules import has_imports, libraries_with_images
from pylinkwrap.producers.intel.objects import (
    TRIPLE_PREFIXES,
    code_in,
    code_of,
    images_in,
    images_of,
    kernels_of,
    needed_code,
    unlinked_code,
)
from pylinkwrap.symbols.mangling import kernel_name
from pylinkwrap.system.places import calling_program

_HOST_ARCHIVES = ("sycl-devicelib-host", "svml", "irng", "imf", "irc", "irc_s")
_RUNTIME_LIBRARIES = {"sycl": ("sycl",), "openmp": ("omptarget", "iomp5")}
_DEVICE_LINK_OPTIONS = ("-fsycl", "-sycl-device-librar", "-fopenmp-targets=spir")  # prefixes, for Intel's driver


class Intel(Producer):
    """The producer of objects with SYCL or OpenMP code from Intel's compilers."""

    def scan(self, object_id: ObjectId, reader: ObjectFile) -> OffloadInfo | None:
        if reader.container == ELF and (reader.sections_named(intel_sections.FINISHED) or code_in(object_id, reader)):
            return OffloadInfo(has_own_linker=True)
        return None

    def merge(self, earlier: OffloadInfo, scanned: OffloadInfo, reader: ObjectFile) -> OffloadInfo:
        """Take the code for Intel's targets from the other producers, since Intel's tools link and register it."""
        other_code = tuple(code for code in earlier.code if not code.triple.startswith(TRIPLE_PREFIXES))
        if other_code or earlier.registration_symbols or earlier.registers_with:
            return earlier._replace(code=other_code).merged(scanned)
        return scanned

    def check(self, extracted: list[HostObject], link: Link) -> None:
        """Refuse unlinked OpenMP kernels, which only icx can link."""
        if link.command.output_kind == RELOCATABLE or _is_left_to_intel(link.inputs):
            return
        for code in unlinked_code(extracted, "openmp"):
            if kernels_of(code):
                raise Unsupported(
                    f"{code.label}: only icx can link its OpenMP code for {code.target.machine}. Compile without"
                    f" --offload-new-driver, and finish all such objects with `icx -fiopenmp -fopenmp-targets="
                    f"{code.target.machine} -r -fPIC OBJECTS -o all.o`. Link that in their place"
                )

    def code_linked_by_its_compiler(self, host_object: HostObject, machine: str = "") -> list[DeviceObject]:
        reader = reader_of(host_object.id.byte_range.view())
        if machine or reader is None or reader.sections_named(OFFLOAD_SECTION):
            return []
        return code_in(host_object.id, reader, lazy=True)

    def lost_code(self, file: Sections, images: list[Image], imports: frozenset[str]) -> str | None:
        sycl_images = [image for image in images if "sycl" in image.runtimes]
        lost_kernels = set(intel_sections.named_kernels(file))
        for image in sycl_images:
            lost_kernels.difference_update(image.contents.kernels)

        has_unread_images = intel_sections.image_count(file) > len(images)  # as for other vendors' GPUs
        if not lost_kernels or has_unread_images or any(image.contents.is_opaque for image in sycl_images):
            return None
        return (
            f"has no image with the SYCL kernel {kernel_name(min(lost_kernels))}. Link it with pylinkwrap, or with"
            " icpx -fsycl and the options that it was compiled with"
        )

    def extra_inputs(self, objects: list[HostObject], link: Link) -> ExtraInputs:
        """Add a check that the output has an image for each SYCL kernel that its host code names."""

        def check_output(output: str) -> list[str]:
            file = None if _is_intels_trial_link(link.inputs) else open_elf(output)
            if not file:
                return []
            problem = self.lost_code(file, images_in(file), frozenset())
            return [f"{output} {problem}"] if problem else []

        return ExtraInputs(checks=(check_output,))

    def run_device_link(
        self, extracted: list[HostObject], unextracted: list[HostObject], dead_kernels: frozenset[str], link: Link
    ) -> VendorLinkResult:
        """Link the unlinked SYCL code with icpx, and add Intel's libraries to the host link."""
        runtimes = _runtimes_of(extracted)
        if _is_left_to_intel(link.inputs):
            return VendorLinkResult()

        code = unlinked_code(extracted, "sycl")
        icpx = find_icpx(link)
        libraries = libraries_with_images(link.inputs)
        is_exported = link.options.export_device_code and link.command.output_kind == SHARED_LIBRARY
        may_be_imported = is_exported or any(has_imports(library) for library in libraries)

        first_to_link = _first_to_link(code, functions_count=may_be_imported and not _is_called_by_intel())
        if first_to_link is None:
            if not icpx or _is_called_by_intel():
                return VendorLinkResult()
            return _host_libraries(icpx, runtimes)
        if not icpx:
            raise ToolchainError(
                f"{first_to_link.label} has SYCL code that only Intel's tools can link, and icpx was not found. Put it"
                " on PATH, as oneAPI's setvars.sh does, or name its lib folder with -L"
            )

        code += [lazy_code for lazy_code in code_of(unextracted, lazy=True) if lazy_code.runtime == "sycl"]
        registration_object = link_with_icpx(
            needed_code(code), icpx, libraries, link, is_exported=is_exported, may_be_imported=may_be_imported
        )
        return _host_libraries(icpx, runtimes)._replace(objects=(registration_object,))


def _runtimes_of(host_objects: list[HostObject]) -> set[str]:
    """Return the runtimes of the objects' images and of their unlinked code."""
    runtimes: set[str] = set()
    for image in images_of(host_objects):
        runtimes.update(image.runtimes)
    runtimes.update(code.runtime for code in code_of(host_objects))
    return runtimes


def _first_to_link(code: list[DeviceObject], *, functions_count: bool) -> DeviceObject | None:
    """Return the first device object that makes a device link necessary, or None.

    A kernel always does. With `functions_count` any symbol does, because another module may use it.
    """
    for device_object in code:
        if kernels_of(device_object) or (functions_count and device_object.symbols()):
            return device_object
    return None


def _host_libraries(icpx: str, runtimes: set[str]) -> VendorLinkResult:
    """Return the archives and the builds of these runtimes that the host link needs from icpx's installation."""
    folder = os.path.join(os.path.dirname(os.path.dirname(icpx)), "lib")
    archives = [os.path.join(folder, f"lib{name}.a") for name in _HOST_ARCHIVES]
    # -L is needed because the objects name one of these archives themselves, and lld looks for it.
    options = ("--start-group", *filter(os.path.isfile, archives), "--end-group", f"-L{folder}")

    names = tuple(runtime for runtime in _RUNTIME_LIBRARIES if runtime in runtimes)
    builds = tuple(OwnRuntime(runtime, folder, _RUNTIME_LIBRARIES[runtime]) for runtime in names)
    return VendorLinkResult(options=options, runtimes=names, own_runtimes=builds)


def _is_called_by_intel() -> bool:
    """Tell whether Intel's compiler driver runs this link. Then we link only the device code that it has left."""
    caller = calling_program()
    return caller is not None and os.path.exists(os.path.join(os.path.dirname(caller), "sycl-post-link"))


def _is_intels_trial_link(inputs: Inputs) -> bool:
    """Tell whether this is the link that Intel's driver first runs without images, to learn which members it needs."""
    return _is_called_by_intel() and inputs.command.unresolved_symbols == "ignore-all"


def _is_left_to_intel(inputs: Inputs) -> bool:
    """Tell whether Intel's driver will link the device code after this link."""
    if _is_intels_trial_link(inputs):
        return True
    words = (*inputs.command.words, *inputs.command.driver_words)
    return any(word.startswith(_DEVICE_LINK_OPTIONS) for word in words)


PRODUCER = Intel()
