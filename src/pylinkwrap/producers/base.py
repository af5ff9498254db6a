"""What we need to know of a kind of input that brings device code."""

from __future__ import annotations

from pylinkwrap.context import Context
from pylinkwrap.formats import identify
from pylinkwrap.formats.binary import Place
from pylinkwrap.formats.object_file import ObjectFile
from pylinkwrap.inputs.collect import Inputs
from pylinkwrap.inputs.objects import Holdings, HostObject
from pylinkwrap.inputs.search import InputFile
from pylinkwrap.record import Record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pylinkwrap.model.code import DeviceCode


class Completion(Record):
    """What the host link gets from such a device link."""

    objects: tuple[str, ...] = ()
    archives: tuple[str, ...] = ()
    kinds: tuple[str, ...] = ()  # the runtimes that the objects call


class Producer:
    registers_by_itself = False  # its objects have no entries, and await symbols instead

    def scan(self, place: Place, reader: ObjectFile) -> Holdings | None:
        """Of an object that shows one of the row's signs; None if it is not ours after all. Raises FormatError."""
        return None

    def registration_of(self, reader: ObjectFile) -> Holdings:
        """What an object's own registration awaits and launches."""
        return Holdings()

    def check(self, taken: list[HostObject], inputs: Inputs) -> None:
        """Refuses a link that takes these objects of ours, if it must."""

    def linked_already(self, objects: list[HostObject], inputs: Inputs) -> list[HostObject]:
        """Those of ours whose device link another input holds."""
        defined = inputs.symbols.defined({name for host in objects for name in host.awaits}, _unshared(inputs))
        return [host for host in objects if defined.intersection(host.awaits)]

    def own_device_link(
        self, taken: list[HostObject], left: list[HostObject], inputs: Inputs, context: Context
    ) -> Completion:
        """For objects of ours that await a device link which only their compiler can do."""
        return Completion()

    def loose_code(self, inputs: Inputs, context: Context) -> list[DeviceCode]:
        """Device code that is in no host object, if one of the row's options is given."""
        return []


def _unshared(inputs: Inputs) -> list[InputFile]:
    return [file for file in inputs.files if file.kind != identify.SHARED]
