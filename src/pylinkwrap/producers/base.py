"""What we need to know of a kind of input that brings device code."""

from __future__ import annotations

from pylinkwrap.devices.table import parse_target
from pylinkwrap.errors import Unsupported
from pylinkwrap.formats import identify
from pylinkwrap.formats.binary import ObjectId
from pylinkwrap.formats.bitcode_tables import llvm_version
from pylinkwrap.formats.object_file import Embedded, ObjectFile
from pylinkwrap.host.inputs.collect import Inputs
from pylinkwrap.host.inputs.objects import HostObject, OffloadInfo
from pylinkwrap.host.inputs.search import InputFile
from pylinkwrap.model.code import DeviceObject
from pylinkwrap.model.link import Link
from pylinkwrap.model.selection import ExtraInputs
from pylinkwrap.model.target import Target
from pylinkwrap.record import Record
from pylinkwrap.runtimes.table import refuse_unsupported

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pylinkwrap.formats.sections import Sections
    from pylinkwrap.model.image import Image

_BITCODE_SECTION = ".llvmbc"


class OwnRuntime(Record):
    """A compiler's own build of a runtime, which takes the place of the toolchain's."""

    runtime: str
    folder: str
    libraries: tuple[str, ...]


class VendorLinkResult(Record):
    """What the host link gets from such a device link."""

    objects: tuple[str, ...] = ()
    options: tuple[str, ...] = ()
    runtimes: tuple[str, ...] = ()  # the runtimes that the objects call
    advice: tuple[str, ...] = ()  # for a host link that fails, and has no image of ours
    dropped: tuple[str, ...] = ()  # the paths of earlier device links, which this one replaces
    is_tentative: bool = False  # it makes the host take members that the program can do without
    own_runtimes: tuple[OwnRuntime, ...] = ()
    needed: tuple[str, ...] = ()  # the shared libraries that the output has to load, even under --as-needed

    def merged(self, other: VendorLinkResult) -> VendorLinkResult:
        return VendorLinkResult(
            self.objects + other.objects,
            self.options + other.options,
            self.runtimes + other.runtimes,
            self.advice + other.advice,
            self.dropped + other.dropped,
            self.is_tentative or other.is_tentative,
            self.own_runtimes + other.own_runtimes,
            self.needed + other.needed,
        )


class Producer:
    registers_by_itself = False  # its objects have no entries, and await symbols instead

    def scan(self, place: ObjectId, reader: ObjectFile) -> OffloadInfo | None:
        """Of an object that shows one of the row's signs; None if it is not ours after all. Raises FormatError."""
        return None

    def merge(self, earlier: OffloadInfo, own: OffloadInfo, reader: ObjectFile) -> OffloadInfo:
        """Combine our findings with what the producers before us in the table have found in the same object."""
        return earlier.merged(own)

    def lost_code(self, file: Sections, images: list[Image], imports: frozenset[str]) -> str:
        """For a finished file whose device code nothing has linked: the rest of a sentence about it, and the cure."""
        return ""

    def check(self, taken: list[HostObject], link: Link) -> None:
        """Refuses a link that takes these objects of ours, if it must."""

    def linked_already(self, objects: list[HostObject], link: Link) -> list[HostObject]:
        """Those of ours whose device link another input holds."""
        defined = link.inputs.symbols.defined(
            {name for host_object in objects for name in host_object.registration_symbols}, _unshared(link.inputs)
        )
        return [host_object for host_object in objects if defined.intersection(host_object.registration_symbols)]

    def run_device_link(
        self, taken: list[HostObject], left: list[HostObject], dead: frozenset[str], link: Link
    ) -> VendorLinkResult:
        """Run the device link that only this compiler's tools can do, without the `dead` kernels.

        `taken` and `left` are its objects that the host link does and does not extract. The result may be tentative
        only if `link.lessons.may_guess` is set.
        """
        return VendorLinkResult()

    def code_linked_by_its_compiler(self, host: HostObject, machine: str = "") -> list[DeviceObject]:
        """What an object of ours has for `own_device_link`, for that kind of machine or for any. It is lazy."""
        return []

    def extra_inputs(self, objects: list[HostObject], link: Link) -> ExtraInputs:
        """For objects of ours that have neither their device code nor their entries in them."""
        return ExtraInputs()

    def loose_code(self, link: Link) -> list[DeviceObject]:
        """Device code that is in no host object, if one of the row's options is given."""
        return []


def _unshared(inputs: Inputs) -> list[InputFile]:
    return [file for file in inputs.files if file.file_type != identify.SHARED]


def embedded_code(objects: list[HostObject], *, lazy: bool) -> list[DeviceObject]:
    targets: dict[tuple[str, str, str], Target] = {}
    code = []
    for host_object in objects:
        for piece in host_object.code:
            key = piece.runtime, piece.triple, piece.arch
            if key not in targets:
                targets[key] = parse_target(piece.triple, piece.arch)
                if not lazy:
                    refuse_unsupported(host_object.label, piece.runtime, targets[key])
            if piece.unsupported and not lazy:
                advice = "link it with LLVM's clang-linker-wrapper"
                raise Unsupported(f"{host_object.label}: {piece.unsupported} is not supported; {advice}")
            code.append(
                DeviceObject(host_object.id, targets[key], piece.runtime, piece.content, lazy, False, False, "")
            )
    return code


def as_bitcode(code: DeviceObject, link: Link) -> DeviceObject:
    """rustc's objects for a GPU embed their bitcode, and rustc links that. So do we, if our linker can read it.

    Machine code cannot lose what a panic would format, and its kernels cannot know what their callees need of the GPU.
    """
    if code.is_bitcode or not code.target.traits.is_gpu:
        return code
    sections = code.query(
        lambda reader: reader.embedded(_BITCODE_SECTION) if reader.is_relocatable else [], list[Embedded]()
    )
    if len(sections) != 1:
        return code
    ((offset, content),) = sections
    inner = code._replace(content=code.content.part(offset or 0, content))
    version = inner.query(lambda _: llvm_version(content), 0) if inner.is_bitcode else 0
    return inner if 0 < version <= link.toolchain.llvm and _defines_as_much(inner, code) else code


def _defines_as_much(bitcode: DeviceObject, machine_code: DeviceObject) -> bool:
    """After a partial link it may not."""
    functions = {symbol.name for symbol in machine_code.symbols() if symbol.defined and symbol.function}
    return functions <= {symbol.name for symbol in bitcode.symbols() if symbol.defined}
