"""Defines `Plan`, which the planning phase makes and a device's linker follows."""

from __future__ import annotations

from pylinkwrap.model.code import DeviceObject
from pylinkwrap.model.target import Target
from pylinkwrap.record import Record
from pylinkwrap.symbols.table import SymbolTable


class Plan(Record):
    """Everything that goes into the image for one target."""

    target: Target
    symbols: SymbolTable[DeviceObject]  # its objects are the code, with the lazy code last
    runtimes: tuple[str, ...] = ()  # the runtimes that get the image
    host_options: tuple[str, ...] = ()  # the host's --wrap and --defsym options that apply to this code
    borrowable: tuple[DeviceObject, ...] = ()  # nvcc's code, from which we may copy the functions that ours calls
    compiler_arguments: tuple[str, ...] = ()  # the user's device options that are meant for this target
    linker_arguments: tuple[str, ...] = ()
    is_prelinked: bool = False  # its only object is already the image, as with --override-image
    may_rename: bool = False  # its runtimes can be told that the image has other names than the host
    runtime_archives: tuple[str, ...] = ()  # the names of the archives that hold its runtimes' own device code
    linker_role: str = ""  # the tool that links it, if one of its runtimes has its own
    variables: tuple[str, ...] = ()  # those that have entries, so the host may ask for them by name
    internalisable: frozenset[str] = frozenset()  # definitions that stay only if other device code reaches them
    dropped: frozenset[str] = frozenset()  # the kernels in machine code that the linker has to leave out

    @property
    def required(self) -> list[DeviceObject]:
        """Return the code that is linked in any case."""
        return [device_object for device_object in self.symbols.objects if not device_object.lazy]

    @property
    def lazy(self) -> list[DeviceObject]:
        """Return the code that is linked only if other code needs it."""
        return [device_object for device_object in self.symbols.objects if device_object.lazy]

    def with_code(self, code: list[DeviceObject]) -> Plan:
        """Return the plan with this code in the place of its own."""
        return self._replace(symbols=self.symbols.with_objects(code))
