"""Recognises nvcc's objects. They register their own kernels, and under -rdc=true they need a device link."""

from __future__ import annotations

from pylinkwrap.errors import Unsupported
from pylinkwrap.formats import fatbin
from pylinkwrap.formats.binary import ObjectId, contains
from pylinkwrap.formats.elf import ENTRIES_MARKER
from pylinkwrap.formats.object_file import ELF, ObjectFile
from pylinkwrap.host.arguments.line import RELOCATABLE
from pylinkwrap.host.inputs.collect import GCC_LTO, Inputs
from pylinkwrap.host.inputs.index import reader_of
from pylinkwrap.host.inputs.objects import HostObject, OffloadInfo
from pylinkwrap.model.code import DeviceObject
from pylinkwrap.model.link import Link
from pylinkwrap.producers.base import Producer, VendorLinkResult
from pylinkwrap.producers.nvcc import libraries
from pylinkwrap.producers.nvcc.objects import code_of, undefined_registration_functions
from pylinkwrap.system.places import is_installed

_REGISTER = b"__cudaRegisterFatBinary"
_CONSTRUCTOR = b"__sti____cudaRegisterAll"
PRELINKED_LIST = b"__cudaPrelinkedFatbins"
_HOST_LTO_FIX = "Give nvcc -Xcompiler=-fno-lto; the other objects can keep their LTO"


class Nvcc(Producer):
    """The producer of objects from NVIDIA's nvcc, whose relocatable device code only nvlink can link."""

    registers_by_itself = True

    def scan(self, object_id: ObjectId, reader: ObjectFile) -> OffloadInfo | None:
        if reader.container != ELF or (reader.is_bitcode and not reader.may_name(_CONSTRUCTOR)):
            return None
        functions = undefined_registration_functions(reader)
        is_from_nvcc = functions or reader.may_name(_REGISTER) or reader.mentions(_CONSTRUCTOR)
        if not is_from_nvcc:
            return None

        # `ld -r` may have merged relocatable objects with their device link, which may be stale.
        is_merged = not functions and reader.mentions(fatbin.RELOCATABLE_SECTION.encode())
        needs_check = is_merged and not reader.mentions(ENTRIES_MARKER) and not is_installed(object_id.path, [])
        return OffloadInfo(registers_with=("cuda",), registration_symbols=functions, has_own_linker=needs_check)

    def check(self, extracted: list[HostObject], link: Link) -> None:
        """Refuse an object that needs a device link, but whose device code is hidden in the host compiler's IR."""
        if not link.inputs.has_lto or link.command.output_kind == RELOCATABLE:
            return
        for host_object in extracted:
            reader = reader_of(host_object.id.byte_range.view())
            is_hidden = host_object.is_bitcode or (reader and not reader.mentions(fatbin.RELOCATABLE_SECTION.encode()))
            functions = set(host_object.registration_symbols)
            if functions and is_hidden and not link.inputs.symbols.defined(functions):
                raise Unsupported(
                    f"{host_object.label}: nvcc compiled it with -rdc=true and the host compiler's -flto, which hides"
                    f" its device code from any device link. {_HOST_LTO_FIX}"
                )

    def code_linked_by_its_compiler(self, host_object: HostObject, machine: str = "") -> list[DeviceObject]:
        """Return an object's relocatable code. It is compressed, so it is read only when it is asked for."""
        return code_of(host_object) if machine in ("", "nvptx64") else []

    def linked_already(self, objects: list[HostObject], link: Link) -> list[HostObject]:
        """Return the objects that an earlier device link serves. `run_device_link` checks that the link is current.

        A shared library that has its own copy of an object serves only that copy. An earlier link does not count
        if an option such as `--gc-kernels` makes us do it again.
        """
        relocatable = [host_object for host_object in objects if host_object.registration_symbols]
        if not relocatable:
            return []

        in_libraries: set[str] = set()
        for library in libraries.device_link_libraries(link.inputs):
            in_libraries |= library.linked_for_others
        served = []
        for host_object in relocatable:
            if in_libraries.intersection(host_object.registration_symbols):
                served.append(host_object)
        served += super().linked_already(relocatable, link)
        if not link.options.changes_nvlinks_image:
            return served
        from pylinkwrap.producers.nvcc.earlier_links import can_be_done_again, earlier_links

        not_lazy = {host_object.id for host_object in objects if not host_object.lazy}
        redone: set[str] = set()
        for earlier in earlier_links(link.inputs, not_lazy, libraries.libraries_with_objects(link.inputs)):
            if can_be_done_again(earlier, link.inputs):
                redone.update(earlier.defines)
        return [
            host_object
            for host_object in served
            if (redone - in_libraries).isdisjoint(host_object.registration_symbols)
        ]

    def run_device_link(
        self, extracted: list[HostObject], unextracted: list[HostObject], dead_kernels: frozenset[str], link: Link
    ) -> VendorLinkResult:
        if link.command.output_kind == RELOCATABLE:
            return VendorLinkResult()
        from pylinkwrap.producers.nvcc.completion import Completer  # most of nvcc's objects need no device link

        return Completer(extracted, unextracted, dead_kernels, link).complete(may_guess=link.lessons.may_guess)


def advice_on_failure(objects: list[HostObject]) -> list[str]:
    """Return a note for a failed host link if several of nvcc's objects were compiled for the host's LTO."""
    labels = []
    for host_object in objects:
        reader = reader_of(host_object.id.byte_range.view())
        if reader and (reader.is_bitcode or reader.mentions(GCC_LTO)):
            labels.append(host_object.label)
    if len(labels) < 2:
        return []
    problem = f"nvcc compiled {labels[0]} and {labels[1]} with the host compiler's -flto, and each defines fatbinData"
    return [f"{problem} in assembly, which LTO cannot merge. {_HOST_LTO_FIX}"]


def is_device_link(host_object: HostObject) -> bool:
    """Tell whether an object is the result of `nvcc -dlink`."""
    return not host_object.lazy and contains(host_object.id.byte_range.view(), PRELINKED_LIST)


def has_link_work(inputs: Inputs) -> bool:
    """Tell whether an input has relocatable code, whose earlier device link may need a check or some help."""
    nvcc_objects = [host_object for host_object in inputs.objects if "nvcc" in host_object.producers]
    if any(host_object.registration_symbols for host_object in nvcc_objects) or libraries.libraries_to_keep(inputs):
        return True
    return bool(nvcc_objects) and bool(libraries.libraries_with_objects(inputs))  # one of them may be the device link


PRODUCER = Nvcc()
