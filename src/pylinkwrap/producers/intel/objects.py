"""Reads the device code in objects from Intel's compilers, and chooses the part of it that a link needs."""

from __future__ import annotations

from pylinkwrap.devices.table import parse_target
from pylinkwrap.errors import LaunchError
from pylinkwrap.formats import intel_sections, offload
from pylinkwrap.formats.binary import ByteRange, ObjectId, contains, encode
from pylinkwrap.formats.object_file import OFFLOAD_SECTION, ObjectFile
from pylinkwrap.host.inputs.index import reader_of
from pylinkwrap.host.inputs.objects import HostObject
from pylinkwrap.model.code import DeviceObject, symbol_table
from pylinkwrap.model.image import Image
from pylinkwrap.model.target import Target
from pylinkwrap.runtimes.base import read_images
from pylinkwrap.runtimes.stored_images import finished_by_intel
from pylinkwrap.runtimes.table import runtime_numbered
from pylinkwrap.symbols.mangling import describe

TRIPLE_PREFIXES = ("spir64", "spir-")


def code_in(object_id: ObjectId, reader: ObjectFile, *, lazy: bool = False) -> list[DeviceObject]:
    """Return the unlinked device code for Intel's targets in an object from either of its offload drivers."""
    modules = []
    for section in reader.sections_named(OFFLOAD_SECTION):  # the new driver's
        for image in offload.read_offload_binaries(section):
            if image.triple.startswith(TRIPLE_PREFIXES):
                runtime = runtime_numbered(image.kind_number)
                modules.append(intel_sections.IntelModule(runtime, image.triple, image.arch, image.content))
    modules += intel_sections.unlinked_modules(reader)  # the default driver's

    return [
        DeviceObject(object_id, parse_target(triple, arch), runtime, ByteRange.of_view(content), lazy)
        for runtime, triple, arch, content in modules
    ]


def code_of(host_objects: list[HostObject], *, lazy: bool = False) -> list[DeviceObject]:
    """Return the unlinked device code for Intel's targets in these host objects."""
    code = []
    for host_object in host_objects:
        if reader := reader_of(host_object.id.byte_range.view()):
            code += code_in(host_object.id, reader, lazy=lazy)
    return code


def images_in(reader: ObjectFile) -> list[Image]:
    """Return the images that Intel's tools have already linked and stored in a file."""
    return read_images(finished_by_intel(reader))


def images_of(host_objects: list[HostObject]) -> list[Image]:
    """Return the images that Intel's tools have already linked and stored in these host objects."""
    images = []
    for host_object in host_objects:
        if reader := reader_of(host_object.id.byte_range.view()):
            images += images_in(reader)
    return images


def kernels_of(code: DeviceObject) -> list[str]:
    """Return the names of a device object's kernels."""
    return code.query(lambda reader: reader.kernels(), list[str]())


def unlinked_code(host_objects: list[HostObject], runtime: str) -> list[DeviceObject]:
    """Return the objects' device code for one runtime, except code whose kernels an earlier device link already has."""
    images = [image.content.view() for image in images_of(host_objects)]
    return [code for code in code_of(host_objects) if code.runtime == runtime and not _is_linked_into(images, code)]


def _is_linked_into(images: list[memoryview], code: DeviceObject) -> bool:
    """Tell whether the code has kernels, and the name of each of them occurs in one of the images."""
    if not images:
        return False

    kernels = kernels_of(code)
    for kernel in kernels:
        if not any(contains(image, encode(kernel) + b"\0") for image in images):
            return False
    return bool(kernels)


def needed_code(code: list[DeviceObject]) -> list[DeviceObject]:
    """Return the device objects that each target needs.

    If a function was not compiled for one target, that target is left out, provided another target has all its kernels.
    """
    tables = {}
    for target in dict.fromkeys(device_object.target for device_object in code if not device_object.lazy):
        tables[target] = symbol_table([device_object for device_object in code if device_object.target == target])

    defined_for_any_target: set[str] = set()
    kernels: dict[Target, set[str]] = {}
    for target, table in tables.items():
        defined_for_any_target.update(table.definitions)
        kernels[target] = set()
        for device_object in table.linked:
            kernels[target].update(kernels_of(device_object))

    missing = {target: defined_for_any_target.intersection(table.undefined()) for target, table in tables.items()}
    complete_targets = [target for target in tables if not missing[target]]

    needed = []
    for target, table in tables.items():
        if not missing[target]:
            needed += table.linked
        elif not any(kernels[target] <= kernels[other] for other in complete_targets):
            raise LaunchError(
                f"the SYCL code of {table.linked[0].label} for {target.machine} uses"
                f" {describe(min(missing[target]))}, which was compiled only for other targets."
                " Compile all files with the same -fsycl-targets="
            )
    return needed
