"""Handles objects from clang's new offloading driver, flang and rustc, which hold offload binaries and entries."""

from __future__ import annotations

import os

from pylinkwrap.errors import FormatError, InputError, TooNew
from pylinkwrap.formats import entries, identify, offload
from pylinkwrap.formats.binary import ByteRange, ObjectId, read_file
from pylinkwrap.formats.elf import ENTRIES_MARKER
from pylinkwrap.formats.object_file import OFFLOAD_SECTION, SEALED_OFFLOAD_SECTION, ObjectFile
from pylinkwrap.formats.offload import read_offload_binaries
from pylinkwrap.host.inputs.objects import EmbeddedCode, HostObject, OffloadInfo
from pylinkwrap.model.code import DeviceObject
from pylinkwrap.model.link import Link
from pylinkwrap.producers.base import Producer, embedded_code
from pylinkwrap.runtimes.table import REGISTER_MARKER, RUNTIMES, SYCL, runtime_numbered

_UNSUPPORTED = {offload.FATBINARY: "a nested fat binary"}


class LlvmOffload(Producer):
    """The producer of objects that embed their device code in the section `.llvm.offloading`."""

    def scan(self, object_id: ObjectId, reader: ObjectFile) -> OffloadInfo | None:
        names = reader.section_names(OFFLOAD_SECTION.encode()) + reader.section_names(ENTRIES_MARKER)
        if not any(name.startswith(OFFLOAD_SECTION) or _holds_entries(name) for name in names):
            return None

        code = []
        for section in reader.embedded(OFFLOAD_SECTION):
            code += _read_code(object_id, section.offset, section.content)

        registers_with = []
        if reader.may_name(REGISTER_MARKER):
            registers_with = [runtime for runtime, row in RUNTIMES.items() if _calls(reader, row.register_function)]
        registers_all = bool(registers_with) and _registers_all_entries(reader, names)

        # An object that registers images itself may keep them in the same section. Those are not input for us.
        sharing_our_section = [
            runtime for runtime in registers_with if RUNTIMES[runtime].image_section == OFFLOAD_SECTION
        ]
        if sharing_our_section:
            is_from_a_wrapper = registers_all and all(embedded.triple for embedded in code)  # rustc's images are bare
            own_images = [
                embedded
                for embedded in code
                if not embedded.triple or _is_finished(embedded.content.view(), is_from_a_wrapper)
            ]
            code = [embedded for embedded in code if embedded not in own_images]
            # rustc's host code registers an empty descriptor, and may embed plain input beside it.
            if not own_images and not registers_all and SEALED_OFFLOAD_SECTION not in names:
                registers_with = [runtime for runtime in registers_with if runtime not in sharing_our_section]

        if not all(embedded.triple for embedded in code):
            raise FormatError(f"its {OFFLOAD_SECTION} has a bare image, which it does not register")
        return OffloadInfo(tuple(code), tuple(reader.entries()), tuple(registers_with), registers_all)

    def loose_code(self, link: Link) -> list[DeviceObject]:
        """Return the code of the offload binaries that are inputs of their own.

        clang passes such files with --emit-fatbin-only.
        """
        holders = []
        for file in link.inputs.files:
            if file.file_type == identify.OFFLOAD_BINARY:
                view = read_file(file.path)
                object_id = ObjectId(file.path, 0, len(view))
                try:
                    holders.append(HostObject(object_id, False, code=tuple(_read_code(object_id, 0, view))))
                except FormatError as error:
                    raise InputError(f"{file.path}: {error}") from None
        return embedded_code(holders, lazy=False)


def _holds_entries(section: str) -> bool:
    """Tell whether an ELF or COFF section of that name holds offload entries."""
    name = section.partition("$")[0]
    return entries.is_entry_section(name) or entries.is_finalised_section(name)


def _read_code(object_id: ObjectId, offset: int | None, section: memoryview) -> list[EmbeddedCode]:
    """Return the device code in one section.

    `offset` is the section's offset in the object, or None if the object does not store it byte for byte.
    """
    try:
        images = offload.read_offload_binaries(section)
    except TooNew:
        raise
    except FormatError as error:
        raise FormatError(f"damaged {OFFLOAD_SECTION}: {error}") from None
    code = []
    for image in images:
        if offset is None or image.offset is None:
            content = ByteRange.of_bytes(bytes(image.content))
        else:
            content = object_id.byte_range.part(offset + image.offset, image.content)
        runtime = runtime_numbered(image.kind_number) if image.kind_number else ""
        code.append(EmbeddedCode(runtime, image.triple, image.arch, content, _UNSUPPORTED.get(image.image_kind, "")))
    return code


def _is_finished(image: memoryview, is_from_a_wrapper: bool) -> bool:
    """Tell whether an image is ready for a runtime, and so is not input for a device link."""
    return (
        identify.is_linked_elf(image) or identify.is_spirv(image) or (is_from_a_wrapper and identify.is_bitcode(image))
    )


def _calls(reader: ObjectFile, function: str) -> bool:
    """Tell whether the object has an undefined reference to the function."""
    if not reader.may_name(function.encode()):
        return False
    return any(symbol.name.removeprefix("__imp_") == function and not symbol.defined for symbol in reader.symbols())


def _registers_all_entries(reader: ObjectFile, names: list[str]) -> bool:
    """Tell whether the object refers to the bounds of a whole entry section, as a linker wrapper's object does."""
    if any(name.endswith("$OA") for name in names):
        return True
    starts = (symbol.name for symbol in reader.symbols() if symbol.name.startswith("__start_"))
    return any(entries.is_entry_section(name.removeprefix("__start_")) for name in starts)


def is_from_llvm_wrapper(host_object: HostObject) -> bool:
    """Tell whether this is the registration object that clang-linker-wrapper made of this link's device code.

    Such an object has no entries, except those that the wrapper makes from a SYCL image.
    """
    makes_entries = all(runtime == SYCL for runtime in host_object.registers_with)
    if host_object.id.archive or not (makes_entries or (host_object.registers_all_entries and not host_object.entries)):
        return False
    reader = identify.open_object(host_object.id.byte_range.view())
    sections = reader.sections_named(OFFLOAD_SECTION) if reader else []
    for section in sections:
        if any(not image.triple for image in read_offload_binaries(section)):
            return False  # a bare image was not linked from this link's objects, so nothing could replace it

    has_wrappers_name = ".image.wrapper" in os.path.basename(host_object.id.path)
    return has_wrappers_name or (reader is not None and reader.may_name(b"offload.wrapper.module"))


PRODUCER = LlvmOffload()
