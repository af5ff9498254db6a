"""Separates the entries of objects that each register their own image with the whole link's entries.

rustc's `std::offload` and LLVM's llvm-offload-wrapper make such objects. Each works if it is the only one that
offloads. If the link has other entries too, `runtimes/own_entries.c` hides those from it.
"""

from __future__ import annotations

from pylinkwrap.errors import LaunchError
from pylinkwrap.formats.binary import encode
from pylinkwrap.formats.data_object import DataObject
from pylinkwrap.formats.object_file import ELF
from pylinkwrap.host.arguments.line import RELOCATABLE
from pylinkwrap.host.inputs.collect import Inputs
from pylinkwrap.linking.checks.duplicates import may_differ
from pylinkwrap.model.image import Image
from pylinkwrap.model.selection import Selection, SelfRegistration
from pylinkwrap.record import Record
from pylinkwrap.runtimes.table import OPENMP
from pylinkwrap.symbols.mangling import describe, is_legacy_rust

_SAMPLE_SIZE = 32
_LARGEST_HEADER = 4096  # of a container in front of an image
_CANNOT_SEPARATE = (
    "{} registers its own image with all of the link's entries, and other objects have entries too, so their kernels"
    " would not launch. Link it into a shared library of its own"
)


class KnownImage(Record):
    """An image that another object registers, as `runtimes/own_entries.c` recognises it."""

    sample: bytes
    sample_offset: int
    entry_names: list[str]


def images_to_separate(selection: Selection, own_images: list[Image], inputs: Inputs) -> list[KnownImage]:
    """Return the other objects' images if one of them would be given an entry that is not its own, and else none.

    Raises LaunchError where we cannot keep the entries apart.
    """
    registrations = selection.self_registrations
    if not registrations or inputs.command.output_kind == RELOCATABLE:
        return []
    _refuse_duplicate_kernels(selection)

    every_image = list(own_images)
    for registration in registrations:
        every_image += registration.images

    known = []
    has_other_entries = False
    for registration in registrations:
        runtime = registration.images[0].runtimes[0]
        if runtime != OPENMP:  # we can redirect only the calls to that runtime
            _refuse_second_fat_binary(registration, runtime, registrations)
            continue
        for image in registration.images:
            names = _served_by(image, registration, selection)
            has_other_entries = has_other_entries or _has_other_entries(names, runtime, selection)
            device_names = sorted(names.values())
            known.append(KnownImage(*_sample_of(image, every_image), device_names))

    if has_other_entries and inputs.command.container != ELF:
        raise LaunchError(_CANNOT_SEPARATE.format(registrations[0].label))
    return known if has_other_entries else []


def _served_by(image: Image, registration: SelfRegistration, selection: Selection) -> dict[str, str]:
    """Map the host name of each entry that the image serves to its name there."""
    renamed = {}
    for bound_image in selection.renamed:
        for binding in bound_image.bindings:
            renamed[binding.entry.name] = binding.device_name

    in_image = image.contents.names
    served = {}
    for name in registration.entry_names:
        device_name = renamed.get(name, name)
        if device_name in in_image:
            served[name] = device_name
    return served


def _has_other_entries(served: dict[str, str], runtime: str, selection: Selection) -> bool:
    """Tell whether the section that an image is registered with has an entry that the image does not serve."""
    for entry in (*selection.entries, *selection.self_registered, *selection.unused):
        is_in_its_section = entry.runtime == runtime or selection.layout.has_shared_section
        if is_in_its_section and entry.name not in served:
            return True
    return False


def _sample_of(image: Image, every_image: list[Image]) -> tuple[bytes, int]:
    """Return the first bytes that no other image has near that offset, and the offset."""
    content = image.content.view()
    others = [other.content.view() for other in every_image if other.content.view() != content]
    for offset in range(0, len(content), _SAMPLE_SIZE):
        sample = bytes(content[offset : offset + _SAMPLE_SIZE])
        if any(other[offset : offset + _SAMPLE_SIZE] == sample for other in others):
            continue
        if not any(sample in bytes(other[: offset + _LARGEST_HEADER + _SAMPLE_SIZE]) for other in others):
            return sample, offset
    raise LaunchError(_CANNOT_SEPARATE.format(f"the object with the image for {image.target}"))


def _refuse_second_fat_binary(
    registration: SelfRegistration, runtime: str, registrations: tuple[SelfRegistration, ...]
) -> None:
    """Raise LaunchError for two such objects of HIP or CUDA, where the first to start would take all entries."""
    for other in registrations:
        if other is not registration and runtime in other.images[0].runtimes and other.entry_names:
            raise LaunchError(_CANNOT_SEPARATE.format(registration.label))


def _refuse_duplicate_kernels(selection: Selection) -> None:
    """Raise LaunchError if two of the objects have entries of one name, whose kernels need not be the same."""
    labels = {registration.label for registration in selection.self_registrations}
    first_with: dict[str, str] = {}
    for host_object in selection.extracted:
        if host_object.label not in labels:
            continue
        for entry in host_object.entries:
            first = first_with.setdefault(entry.name, host_object.label)
            is_rust = entry.name.startswith("_R") or is_legacy_rust(entry.name)  # its name has the crate's hash
            is_repeated_kernel = first != host_object.label and entry.is_kernel and not entry.flags
            if is_repeated_kernel and not is_rust and may_differ(entry.name):
                raise LaunchError(
                    f"{first} and {host_object.label} each register their own kernel {describe(entry.name)},"
                    " and both would run the first. Give the kernels different names"
                )


def wrapping_options() -> list[str]:
    """Return the linker options that send the objects' calls to `runtimes/own_entries.c`."""
    return ["--wrap=__tgt_register_lib", "--wrap=__tgt_unregister_lib"]


def add_known_images(images: list[KnownImage], data: DataObject) -> None:
    """Write the count of the images and then their `struct known_image`s, at the end of the object's variables."""
    constants = data.constants
    variables = data.variables

    def constant(content: bytes) -> str:
        label = f"pylinkwrap.name.{len(constants.labels)}"
        constants.label(label)
        constants.add(content)
        return label

    variables.add_words(len(images))
    for number, image in enumerate(images):
        variables.add_pointer(constant(image.sample))
        variables.add_words(len(image.sample), image.sample_offset + _LARGEST_HEADER)
        variables.add_pointer(f"pylinkwrap.entry_names.{number}")
        variables.add_words(len(image.entry_names))
    for number, image in enumerate(images):
        variables.label(f"pylinkwrap.entry_names.{number}")
        for name in image.entry_names:
            variables.add_pointer(constant(encode(name) + b"\0"))
        variables.add_words(0)
