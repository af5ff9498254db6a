"""What we need to know of a kind of input that brings device code."""

from __future__ import annotations

from pylinkwrap.cmdline.options import Options
from pylinkwrap.formats.object_file import ObjectFile
from pylinkwrap.inputs.archives import Place
from pylinkwrap.inputs.collect import Inputs
from pylinkwrap.inputs.objects import Holdings, HostObject

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pylinkwrap.devices.code import DeviceCode


class Producer:
    def scan(self, place: Place, reader: ObjectFile) -> Holdings | None:
        """Of an object that shows one of the row's signs; None if it is not ours after all. Raises FormatError."""
        return None

    def check(self, taken: list[HostObject], inputs: Inputs) -> None:
        """Refuses a link that takes these objects of ours, if it must."""

    def loose_code(self, inputs: Inputs, options: Options) -> list[DeviceCode]:
        """Device code that is in no host object, if one of the row's options is given."""
        return []
