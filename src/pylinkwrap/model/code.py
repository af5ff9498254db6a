"""Defines `DeviceObject`, the input of a device link.

Device code is *plain* if it comes in a file of its own, as with `--device-input`, and not inside a host object.
"""

from __future__ import annotations

from pylinkwrap.errors import FormatError, InputError
from pylinkwrap.formats import identify
from pylinkwrap.formats.binary import ByteRange, ObjectId
from pylinkwrap.formats.object_file import Symbol
from pylinkwrap.host.inputs.archives import objects_in
from pylinkwrap.model.target import Target
from pylinkwrap.record import Record
from pylinkwrap.symbols.table import SymbolTable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import TypeVar

    from pylinkwrap.formats.object_file import ObjectFile

    Answer = TypeVar("Answer")


class DeviceObject(Record):
    """The device code of one source file for one target, as bitcode, ELF, PTX or SPIR-V."""

    origin: ObjectId  # the host object or plain file that it came from
    target: Target
    runtime: str  # empty for plain code, which serves whichever runtimes have entries
    content: ByteRange
    lazy: bool  # linked only if other device code needs it
    is_plain: bool = False
    is_library: bool = False  # it is plain code from an archive
    library: str = ""  # the id of the shared library that exported it
    depth: int = 0  # how many other libraries that library had imported

    @property
    def label(self) -> str:
        return self.origin.label

    @property
    def is_bitcode(self) -> bool:
        return identify.is_bitcode(self.content.view())

    def query(self, question: Callable[[ObjectFile], Answer], otherwise: Answer) -> Answer:
        """Open the object, and return `question(reader)`. Return `otherwise` if we cannot read its form."""
        try:
            reader = identify.open_device_code(self.content.view())
            return question(reader) if reader else otherwise
        except FormatError as error:
            raise InputError(f"{self.label}: damaged device code for {self.target}: {error}") from None

    def symbols(self) -> list[Symbol]:
        """Return the object's global symbols, defined and undefined."""
        return self.query(lambda reader: reader.symbols(), list[Symbol]())

    def mutable_variables(self) -> list[str]:
        """Return the names of the variables that the object defines and can change."""
        return self.query(lambda reader: reader.mutable_variables(), list[str]())

    def may_name(self, *texts: bytes) -> bool:
        """Tell quickly whether one of the texts may be part of a symbol's name. False is certain."""
        return self.query(lambda reader: any(map(reader.may_name, texts)), False)


def code_in_file(path: str, target: Target, is_for_target: Callable[[str], bool]) -> list[DeviceObject]:
    """Read a file of plain device code. The members of an archive become lazy objects.

    `is_for_target` is given the machine of each object. If it returns false, InputError is raised.
    """
    code = []
    try:
        for object_id, view in objects_in(path):
            reader = identify.open_device_code(view)
            if reader is None or object_id.member.endswith((".rmeta", ".rmeta-link")):
                continue
            if not is_for_target(reader.machine):
                given_as = f"was given as code for {target.triple}"
                raise InputError(f"{object_id.label}: it is code for {reader.machine}, and {given_as}")
            content = object_id.byte_range.part(0, view)
            is_member = bool(object_id.archive)
            code.append(DeviceObject(object_id, target, "", content, is_member, is_plain=True, is_library=is_member))
    except FormatError as error:
        raise InputError(f"{path}: {error}") from None
    except OSError as error:
        raise InputError(f"{path}: cannot read the device code: {error.strerror}") from None
    return code


def symbol_table(code: list[DeviceObject]) -> SymbolTable[DeviceObject]:
    """Return the symbol table of a device link of this code. A plan has its own already."""
    return SymbolTable(code, DeviceObject.symbols, is_lazy=lambda device_object: device_object.lazy)


def with_one_processor(code: list[DeviceObject]) -> list[DeviceObject]:
    """Make CPU code generic if the objects were compiled for different processors.

    The runtime runs one image on the CPU, whatever `-march` each object had.
    """
    targets = {device_object.target for device_object in code}
    specific = [target for target in targets if target.processor]
    conflicting = set()
    for target in specific:
        has_rival = any(other.same_triple(target) and other.key != target.key for other in specific)
        if has_rival and not target.traits.chooses_by_processor:
            conflicting.add(target)
    if not conflicting:
        return code

    merged = []
    first_targets: dict[tuple[ObjectId, str, str], Target] = {}
    for device_object in code:
        target = device_object.target
        if target not in conflicting:
            merged.append(device_object)
            continue
        # A host object that was compiled for several of these processors contributes only its first.
        source = device_object.origin, device_object.library, target.machine
        if first_targets.setdefault(source, target) == target:
            merged.append(device_object._replace(target=target._replace(processor="", features=())))
    return merged
