"""nvcc's objects. They register their own kernels; under -rdc=true they await a device link."""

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
from pylinkwrap.producers.nvcc.objects import awaited_by, code_of
from pylinkwrap.system.places import is_installed

_REGISTER, _CONSTRUCTOR, _PRELINKED = b"__cudaRegisterFatBinary", b"__sti____cudaRegisterAll", b"__cudaPrelinkedFatbins"
_WITHOUT_LTO = "Give nvcc -Xcompiler=-fno-lto; the other objects can keep their LTO"


class Nvcc(Producer):
    registers_by_itself = True

    def scan(self, object_id: ObjectId, reader: ObjectFile) -> OffloadInfo | None:
        if reader.container != ELF or (reader.is_bitcode and not reader.may_name(_CONSTRUCTOR)):
            return None
        awaits = awaited_by(reader)
        is_ours = awaits or reader.may_name(_REGISTER) or reader.mentions(_CONSTRUCTOR)
        if not is_ours:
            return None

        # `ld -r` may have merged relocatable objects with their device link, which may be stale.
        is_merged = not awaits and reader.mentions(fatbin.RELOCATABLE_SECTION.encode())
        needs_check = is_merged and not reader.mentions(ENTRIES_MARKER) and not is_installed(object_id.path, [])
        return OffloadInfo(registers_with=("cuda",), registration_symbols=awaits, has_own_linker=needs_check)

    def check(self, taken: list[HostObject], link: Link) -> None:
        for host_object in taken if link.inputs.has_lto and link.command.output_kind != RELOCATABLE else ():
            reader = reader_of(host_object.id.byte_range.view())
            is_hidden = host_object.is_bitcode or (reader and not reader.mentions(fatbin.RELOCATABLE_SECTION.encode()))
            if (
                host_object.registration_symbols
                and is_hidden
                and not link.inputs.symbols.defined(set(host_object.registration_symbols))
            ):
                raise Unsupported(
                    f"{host_object.label}: nvcc compiled it with -rdc=true and the host compiler's -flto,"
                    " which hides its"
                    f" device code from any device link. {_WITHOUT_LTO}"
                )

    def code_linked_by_its_compiler(self, host_object: HostObject, machine: str = "") -> list[DeviceObject]:
        """It is compressed, so it is read only when it is asked for."""
        return code_of(host_object) if machine in ("", "nvptx64") else []

    def linked_already(self, objects: list[HostObject], link: Link) -> list[HostObject]:
        """Return the objects that an earlier device link serves. `own_device_link` checks that the link is current.

        A shared library that has its own copy of an object serves only that copy.
        """
        waiting = [host_object for host_object in objects if host_object.registration_symbols]
        if not waiting:
            return []
        in_libraries = {
            name for library in libraries.device_link_libraries(link.inputs) for name in library.linked_for_others
        }
        served = [host_object for host_object in waiting if in_libraries.intersection(host_object.registration_symbols)]
        return served + super().linked_already(waiting, link)

    def run_device_link(
        self, taken: list[HostObject], left: list[HostObject], dead: frozenset[str], link: Link
    ) -> VendorLinkResult:
        if link.command.output_kind == RELOCATABLE:
            return VendorLinkResult()
        from pylinkwrap.producers.nvcc.completion import Completer  # most of nvcc's objects need no device link

        return Completer(taken, left, dead, link).completion(may_guess=link.lessons.may_guess)


def advice_on_failure(objects: list[HostObject]) -> list[str]:
    readers = ((host_object, reader_of(host_object.id.byte_range.view())) for host_object in objects)
    labels = [
        host_object.label
        for host_object, reader in readers
        if reader and (reader.is_bitcode or reader.mentions(GCC_LTO))
    ]
    if len(labels) < 2:
        return []
    problem = f"nvcc compiled {labels[0]} and {labels[1]} with the host compiler's -flto, and each defines fatbinData"
    return [f"{problem} in assembly, which LTO cannot merge. {_WITHOUT_LTO}"]


def is_device_link(host_object: HostObject) -> bool:
    """Tell whether an object is the result of `nvcc -dlink`."""
    return not host_object.lazy and contains(host_object.id.byte_range.view(), _PRELINKED)


def has_link_work(inputs: Inputs) -> bool:
    """Tell whether an input has relocatable code, whose earlier device link may need a check or some help."""
    own = [host_object for host_object in inputs.objects if "nvcc" in host_object.producers]
    if any(host_object.registration_symbols for host_object in own) or libraries.libraries_to_keep(inputs):
        return True
    return bool(own) and bool(libraries.libraries_with_objects(inputs))  # one of them may be the device link


PRODUCER = Nvcc()
