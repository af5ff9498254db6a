"""nvcc's objects. They register their own kernels; under -rdc=true they await a device link."""

from __future__ import annotations

from pylinkwrap.cmdline.line import RELOCATABLE
from pylinkwrap.context import Context
from pylinkwrap.errors import Unsupported
from pylinkwrap.formats import fatbin
from pylinkwrap.formats.binary import Place, contains
from pylinkwrap.formats.object_file import ELF, ObjectFile
from pylinkwrap.inputs.collect import GCC_LTO, Inputs
from pylinkwrap.inputs.index import reader_of
from pylinkwrap.inputs.objects import Holdings, HostObject
from pylinkwrap.model.code import DeviceCode
from pylinkwrap.producers.base import Completion, Producer
from pylinkwrap.producers.nvcc.earlier_links import earlier_links, is_outdated, served_by_a_library
from pylinkwrap.producers.nvcc.objects import awaited_by, code_of

_REGISTER, _CONSTRUCTOR, _PRELINKED = b"__cudaRegisterFatBinary", b"__sti____cudaRegisterAll", b"__cudaPrelinkedFatbins"
_WITHOUT_LTO = "Give nvcc -Xcompiler=-fno-lto; the other objects can keep their LTO"


class Nvcc(Producer):
    registers_by_itself = True

    def scan(self, place: Place, reader: ObjectFile) -> Holdings | None:
        if reader.container != ELF or (reader.is_bitcode and not reader.may_name(_CONSTRUCTOR)):
            return None
        awaits = awaited_by(reader)
        is_ours = awaits or reader.may_name(_REGISTER) or reader.mentions(_CONSTRUCTOR)
        return Holdings(registers=("cuda",), awaits=awaits) if is_ours else None

    def check(self, taken: list[HostObject], inputs: Inputs, context: Context) -> None:
        for host in taken if inputs.has_lto and inputs.line.output_kind != RELOCATABLE else ():
            reader = reader_of(host.place.extent.view())
            is_hidden = host.is_bitcode or (reader and not reader.mentions(fatbin.RELOCATABLE_SECTION.encode()))
            if host.awaits and is_hidden and not inputs.symbols.defined(set(host.awaits)):
                raise Unsupported(
                    f"{host.label}: nvcc compiled it with -rdc=true and the host compiler's -flto, which hides its"
                    f" device code from any device link. {_WITHOUT_LTO}"
                )

    def advice_on_failure(self, objects: list[HostObject]) -> list[str]:
        readers = ((host, reader_of(host.place.extent.view())) for host in objects)
        labels = [host.label for host, reader in readers if reader and (reader.is_bitcode or reader.mentions(GCC_LTO))]
        if len(labels) < 2:
            return []
        problem = (
            f"nvcc compiled {labels[0]} and {labels[1]} with the host compiler's -flto, and each defines fatbinData"
        )
        return [f"{problem} in assembly, which LTO cannot merge. {_WITHOUT_LTO}"]

    def code_linked_by_its_compiler(self, host: HostObject, machine: str = "") -> list[DeviceCode]:
        """It is compressed, so it is read only when it is asked for."""
        return code_of(host) if machine in ("", "nvptx64") else []

    def is_device_link(self, host: HostObject) -> bool:
        return not host.lazy and contains(host.place.extent.view(), _PRELINKED)

    def linked_already(self, objects: list[HostObject], inputs: Inputs, context: Context) -> list[HostObject]:
        """An outdated device link serves none, so it is done again."""
        waiting = [host for host in objects if host.awaits]
        links = earlier_links(inputs) if waiting else []
        outdated = {name for link in links if is_outdated(link, inputs, context.cache) for name in link.defines}
        served = super().linked_already(waiting, inputs, context) + served_by_a_library(waiting, inputs)
        return [host for host in served if outdated.isdisjoint(host.awaits)]

    def own_device_link(
        self,
        taken: list[HostObject],
        left: list[HostObject],
        dead: frozenset[str],
        inputs: Inputs,
        context: Context,
        *,
        may_guess: bool,
    ) -> Completion:
        from pylinkwrap.producers.nvcc.device_link import complete  # most of nvcc's objects need none

        return complete(taken, left, dead, inputs, context, may_guess=may_guess)


PRODUCER = Nvcc()
