"""One piece of device code, and which pieces others need."""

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
    origin: ObjectId  # the host object or plain file that it came from
    target: Target
    runtime: str  # its runtime; empty for plain code, which serves whichever runtimes have entries
    content: ByteRange
    lazy: bool  # linked only if other device code needs it
    is_plain: bool = False
    is_library: bool = False  # plain code from an archive
    library: str = ""  # the id of the shared library that offered it
    depth: int = 0  # how many libraries that one took in

    @property
    def label(self) -> str:
        return self.origin.label

    @property
    def is_bitcode(self) -> bool:
        return identify.is_bitcode(self.content.view())

    def query(self, question: Callable[[ObjectFile], Answer], otherwise: Answer) -> Answer:
        """`otherwise` is for code in a form that we do not read."""
        try:
            reader = identify.open_device_code(self.content.view())
            return question(reader) if reader else otherwise
        except FormatError as error:
            raise InputError(f"{self.label}: damaged device code for {self.target}: {error}") from None

    def symbols(self) -> list[Symbol]:
        return self.query(lambda reader: reader.symbols(), list[Symbol]())

    def mutable_variables(self) -> list[str]:
        return self.query(lambda reader: reader.mutable_variables(), list[str]())

    def may_name(self, *texts: bytes) -> bool:
        return self.query(lambda reader: any(map(reader.may_name, texts)), False)


def code_in_file(path: str, target: Target, is_for_target: Callable[[str], bool]) -> list[DeviceObject]:
    """A file of plain device code; an archive's members are lazy. `is_for_target` judges a machine's name."""
    code = []
    try:
        for object_id, view in objects_in(path):
            reader = identify.open_device_code(view)
            if reader is None or object_id.member.endswith((".rmeta", ".rmeta-link")):
                continue
            if not is_for_target(reader.machine):
                given_as = f"was given as code for {target.triple}"
                raise InputError(f"{object_id.label}: it is code for {reader.machine}, and {given_as}")
            content, is_member = object_id.byte_range.part(0, view), bool(object_id.archive)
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
    """A CPU runs one image, whatever -march each object had. So code for several processors becomes generic."""
    specific = {target for target in {device_object.target for device_object in code} if target.processor}
    rivals = {
        target
        for target in specific
        if not target.traits.chooses_by_processor
        and any(other.same_triple(target) and other.key != target.key for other in specific)
    }
    if not rivals:
        return code
    merged, chosen = [], dict[tuple[ObjectId, str, str], Target]()
    for device_object in code:
        if device_object.target not in rivals:
            merged.append(device_object)
        elif (
            chosen.setdefault(
                (device_object.origin, device_object.library, device_object.target.machine), device_object.target
            )
            == device_object.target
        ):
            # An object that was compiled for several of them gives only its first piece.
            merged.append(device_object._replace(target=device_object.target._replace(processor="", features=())))
    return merged
