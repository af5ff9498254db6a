"""Makes the report of `inspect`, for the command and for the library."""

from __future__ import annotations

from collections import Counter
from functools import cache, partial

from pylinkwrap.commands.schema import (
    EntryInfo,
    FileInfo,
    GlobalInfo,
    ImageInfo,
    InspectReport,
    KernelInfo,
    SharedCodeInfo,
)
from pylinkwrap.formats.object_file import Symbol
from pylinkwrap.formats.stored.shared_units import SharedUnit
from pylinkwrap.host.inputs.index import unless_damaged
from pylinkwrap.model.binding import Binding
from pylinkwrap.model.image import ELF, Image
from pylinkwrap.runtimes.openmp import is_device_runtime
from pylinkwrap.runtimes.table import users_definitions
from pylinkwrap.shared_libraries.device_objects import device_objects_of
from pylinkwrap.shared_libraries.modules import read_module
from pylinkwrap.symbols.mangling import demangle, kernel_name, openmp_region
from pylinkwrap.verification.files.fat_binaries import runtimes_of
from pylinkwrap.verification.files.host_code import open_host_code, registrations_in
from pylinkwrap.verification.files.inspected import InspectedFile, read_for_inspection
from pylinkwrap.verification.files.other_places import notes_on_other_places
from pylinkwrap.verification.files.pairing import Pairings, pair_entries
from pylinkwrap.verification.files.parts import ShowProgress
from pylinkwrap.verification.files.registered import runtimes_with_registration_calls
from pylinkwrap.verification.files.wheels import OpenedInput, open_input


def inspect_files(paths: list[str], progress: ShowProgress | None = None) -> InspectReport:
    """Describe the images, kernels and variables of these files. Raise InputError if one cannot be read."""
    files = []
    for path in dict.fromkeys(paths):
        with open_input(path) as opened:
            files += _describe_input(opened, progress)
    return InspectReport(files=files)


def _describe_input(opened: OpenedInput, progress: ShowProgress | None) -> list[FileInfo]:
    """Describe a file.

    Of an archive or a wheel, describe only the members that have something to do with offloading.
    """
    descriptions = []
    for path in opened.files:
        notes: list[str] = []
        with opened.noting_unreadable_members(notes):
            for inspected in read_for_inspection(path, progress):
                info = _describe_inspected(inspected)
                info.path = opened.with_users_names(info.path)
                is_member = bool(inspected.origin.archive or opened.folder)
                if info.images or info.entries or info.notes or not is_member:
                    descriptions.append(info)
        for note in notes:
            label = opened.with_users_names(path)
            note = note.removeprefix(f"{path}: ")
            descriptions.append(FileInfo(path=label, type="binary", images=[], entries=[], notes=[note]))
    return descriptions or [FileInfo(path=opened.path, type="object", images=[], entries=[])]


def _describe_inspected(inspected: InspectedFile) -> FileInfo:
    """Describe one program, shared library, object or archive member."""
    module = read_module(inspected.origin.path) if inspected.is_binary else None
    notes = notes_on_other_places(inspected.as_elf())
    if inspected.has_gcc_code:
        notes.append("it has GCC's offload code, which GCC links and registers by itself")
    return FileInfo(
        offers=_describe_shared(module.own) if module and module.own.is_exported else None,
        took_in=list(map(_describe_shared, module.imported)) if module else [],
        path=inspected.label,
        type="binary" if inspected.is_binary else "object",
        images=_describe_images(inspected),
        entries=[EntryInfo(name=entry.name, kind=entry.runtime, size=entry.size) for entry in inspected.entries],
        notes=notes,
    )


def _describe_images(inspected: InspectedFile) -> list[ImageInfo]:
    """Describe each image of a file, with the entries and the registered kernels that it serves."""
    bindings = _BindingFinder(pair_entries(inspected))
    sizes = {entry.name: entry.size for entry in inspected.entries}
    registered = _registered_kernels(inspected)
    alike = Counter((image.target, image.form) for image in inspected.images)

    descriptions = []
    for image in inspected.images:
        # With several fat binaries we cannot tell which should have had a kernel.
        is_alone = len(inspected.fat_binaries) == alike[image.target, image.form] == 1 and not image.contents.is_opaque
        absent = registered - image.contents.kernels.keys() if is_alone else set()
        image_bindings = bindings.of(image)
        info = {
            "kind": image.runtimes[0],
            "triple": image.target.triple,
            "arch": image.target.arch,
            "format": image.form,
            "size": image.content.size,
            "linked": image.is_linked_elf or (inspected.is_binary and image.form != ELF),
            "kernels": _describe_kernels(image, image_bindings, registered, absent),
            "globals": _describe_variables(image_bindings, sizes),
        }
        descriptions.append(ImageInfo.model_validate(info))
    return descriptions


def _registered_kernels(inspected: InspectedFile) -> set[str]:
    """Return the kernels that the host code registers by calls of its own, and not through entries."""
    runtimes = runtimes_of(inspected.images) & runtimes_with_registration_calls().keys()
    code = open_host_code(inspected) if runtimes else None
    names: set[str] = set()
    for runtime in runtimes:
        if code and (registrations := unless_damaged(partial(registrations_in, inspected, code, runtime), None)):
            names.update(symbol.name for symbol in registrations.symbols if symbol.is_kernel)
    return names


def _describe_shared(unit: SharedUnit) -> SharedCodeInfo:
    """Describe the device code that a library exports."""
    code = [device_object for device_object in device_objects_of(unit, None) if not is_device_runtime(device_object)]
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


class _BindingFinder:
    """Finds the bindings of the entries that each image of a file serves."""

    def __init__(self, pairings: Pairings) -> None:
        self._by_image: dict[int, list[Binding]] = {}
        for pairing in pairings.all:
            for bound in pairing.bound:
                self._by_image.setdefault(id(bound.image), bound.bindings)

        self._by_symbol: dict[tuple[object, ...], list[tuple[int, Binding]]] = {}
        for bound in pairings.rest.bound:
            for position, binding in enumerate(bound.bindings):
                key = bound.image.runtimes, bound.image.target.key, binding.device_name
                self._by_symbol.setdefault(key, []).append((position, binding))

    def of(self, image: Image) -> list[Binding]:
        """Return an image's bindings, in the order of the entries."""
        if id(image) in self._by_image:
            return self._by_image[id(image)]

        # The image is one part of a merged image. It has some of the entries, and the other parts have the rest.
        numbered: list[tuple[int, Binding]] = []
        for name in image.contents.names:
            numbered += self._by_symbol.get((image.runtimes, image.target.key, name), ())
        return [binding for _, binding in sorted(numbered, key=lambda pair: pair[0])]


def _describe_variables(bindings: list[Binding], sizes: dict[str, int]) -> list[GlobalInfo]:
    """List the variables that entries name. `sizes` has the size of each entry."""
    return [
        GlobalInfo(
            host_name=binding.entry.name,
            device_name=binding.device_name or None,
            demangled=demangle(binding.entry.name),
            size=sizes.get(binding.entry.name),
        )
        for binding in bindings
        if not binding.entry.is_kernel
    ]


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


@cache
def _display_name(symbol: str) -> str:
    """Return a kernel's name as the user knows it. For an OpenMP kernel that is its function and line."""
    region = openmp_region(symbol)
    return f"{demangle(region.function)}, line {region.line}" if region else kernel_name(symbol)
