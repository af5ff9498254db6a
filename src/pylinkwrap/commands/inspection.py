"""Makes the report of `inspect`, for the command and for the library."""

from __future__ import annotations

from functools import partial

from pylinkwrap.commands.schema import (
    EntryInfo,
    FileInfo,
    GlobalInfo,
    ImageInfo,
    InspectReport,
    KernelInfo,
    SharedCodeInfo,
)
from pylinkwrap.formats.identify import is_linked_elf
from pylinkwrap.formats.object_file import Symbol
from pylinkwrap.formats.stored.shared_units import SharedUnit
from pylinkwrap.host.inputs.index import unless_damaged
from pylinkwrap.model.binding import Binding
from pylinkwrap.model.image import ELF, Image
from pylinkwrap.runtimes.openmp import is_device_runtime
from pylinkwrap.runtimes.table import RUNTIMES, runtime_for, users_definitions
from pylinkwrap.shared_libraries.device_objects import device_objects_of
from pylinkwrap.shared_libraries.modules import read_module
from pylinkwrap.symbols.mangling import demangle, kernel_name, openmp_region
from pylinkwrap.verification.files.inspected import InspectedFile, read_for_inspection, runtimes_of
from pylinkwrap.verification.files.pairing import Pairings, pair_entries
from pylinkwrap.verification.files.registered import registered_kernels


def inspect_files(paths: list[str]) -> InspectReport:
    """Describe the images, kernels and variables of these files. Raise InputError if one cannot be read."""
    files = []
    for path in dict.fromkeys(paths):
        files += _describe_file(path)
    return InspectReport(files=files)


def _describe_file(path: str) -> list[FileInfo]:
    """Describe a file. For an archive, describe only the members that have something to do with offloading."""
    descriptions = []
    for inspected in read_for_inspection(path):
        if inspected.images or inspected.entries or inspected.has_gcc_code or not inspected.origin.archive:
            descriptions.append(_describe_inspected(inspected))
    return descriptions or [FileInfo(path=path, type="object", images=[], entries=[])]


def _describe_inspected(inspected: InspectedFile) -> FileInfo:
    """Describe one program, shared library, object or archive member."""
    pairings = pair_entries(inspected)
    module = read_module(inspected.origin.path) if inspected.is_binary else None
    registered = _registered_names(inspected)
    return FileInfo(
        offers=_describe_shared(module.own) if module and module.own.is_exported else None,
        took_in=list(map(_describe_shared, module.imported)) if module else [],
        path=inspected.label,
        type="binary" if inspected.is_binary else "object",
        images=[
            _describe_image(image, inspected, _bindings(image, pairings), registered) for image in inspected.images
        ],
        entries=[EntryInfo(name=entry.name, kind=entry.runtime, size=entry.size) for entry in inspected.entries],
        notes=["it has GCC's offload code, which GCC links and registers by itself"] if inspected.has_gcc_code else [],
    )


def _registered_names(inspected: InspectedFile) -> set[str]:
    """Return the kernels that the host code registers by calls of its own, and not through entries."""
    if not inspected.is_binary and not inspected.origin.size:
        return set()  # it has no host code
    names: set[str] = set()
    for runtime in runtimes_of(inspected.images) & RUNTIMES.keys():
        if not runtime_for(runtime).kernel_registrar:
            continue
        registered = unless_damaged(partial(registered_kernels, runtime, inspected.host_code()), None)
        if registered:
            names.update(registered.names)
    return names


def _describe_shared(unit: SharedUnit) -> SharedCodeInfo:
    """Describe the device code that a library exports."""
    code = [device_object for device_object in device_objects_of(unit) if not is_device_runtime(device_object)]
    definitions: list[Symbol] = []
    for device_object in code:
        definitions += users_definitions(device_object)
    return SharedCodeInfo(
        library=unit.name,
        build=unit.id,
        has_mutable_state=unit.has_state,
        targets=sorted({f"{device_object.runtime} {device_object.target}" for device_object in code}),
        functions=sorted({_display_name(symbol.name) for symbol in definitions if symbol.function}),
        globals=sorted({demangle(symbol.name) for symbol in definitions if not symbol.function}),
    )


def _bindings(image: Image, pairings: Pairings) -> list[Binding]:
    """Return the bindings of the entries that one image serves."""
    for pairing in pairings.all:
        for bound in pairing.bound:
            if bound.image is image:
                return bound.bindings

    # The image is one part of a merged image. It has some of the entries, and the other parts have the rest.
    defined_names = image.contents.names
    bindings = []
    for bound in pairings.rest.bound:
        if bound.image.runtimes == image.runtimes and bound.image.target.key == image.target.key:
            bindings += [binding for binding in bound.bindings if binding.device_name in defined_names]
    return bindings


def _describe_image(image: Image, inspected: InspectedFile, bindings: list[Binding], registered: set[str]) -> ImageInfo:
    """Describe one image. `registered` are the kernels that the host code registers without entries."""
    sizes = {entry.name: entry.size for entry in inspected.entries}
    # With several fat binaries we cannot tell which should have had a kernel.
    alike = sum((other.target, other.form) == (image.target, image.form) for other in inspected.images)
    is_alone = len(inspected.fat_binaries) == alike == 1 and not image.contents.is_opaque
    absent = registered - image.contents.kernels.keys() if is_alone else set()
    variables = [
        GlobalInfo(
            host_name=binding.entry.name,
            device_name=binding.device_name or None,
            demangled=demangle(binding.entry.name),
            size=sizes.get(binding.entry.name),
        )
        for binding in bindings
        if not binding.entry.is_kernel
    ]
    return ImageInfo.model_validate(
        {
            "kind": image.runtimes[0],
            "triple": image.target.triple,
            "arch": image.target.arch,
            "format": image.form,
            "size": image.content.size,
            "linked": is_linked_elf(image.content.view()) or (inspected.is_binary and image.form != ELF),
            "kernels": _describe_kernels(image, bindings, registered, absent),
            "globals": variables,
        }
    )


def _describe_kernels(
    image: Image, bindings: list[Binding], registered: set[str], absent: set[str]
) -> list[KernelInfo]:
    """List the kernels that entries name, then the image's others, and then the `absent` ones that the image lacks."""
    contents = image.contents
    names: list[tuple[str | None, str]] = [
        (binding.entry.name, binding.device_name) for binding in bindings if binding.entry.is_kernel
    ]
    unbound = sorted(contents.kernels.keys() - {device for _, device in names})
    names += [
        (name if name in registered else None, name)
        for name in unbound
        if contents.marks_kernels or openmp_region(name)
    ]
    names += [(name, "") for name in sorted(absent - {host for host, _ in names})]
    resources = {needs.kernel: needs for needs in contents.resources}
    kernels = []
    for host, device in names:
        kernel = KernelInfo(
            host_name=host,
            device_name=device or None,
            demangled=_display_name(device or host or ""),
            descriptor=contents.kernels.get(device) or None,
        )
        if needs := resources.get(device):
            kernel.vgprs, kernel.sgprs = needs.vgprs, needs.sgprs
            kernel.lds_bytes, kernel.scratch_bytes = needs.lds, needs.scratch
        kernels.append(kernel)
    return kernels


def _display_name(symbol: str) -> str:
    """Return a kernel's name as the user knows it. For an OpenMP kernel that is its function and line."""
    region = openmp_region(symbol)
    return f"{demangle(region.function)}, line {region.line}" if region else kernel_name(symbol)
