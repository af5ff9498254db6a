"""Defines the interface of a producer, which handles one kind of input that brings device code."""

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
    """What the host link needs after a device link by a vendor's own tools, such as nvlink or icpx."""

    objects: tuple[str, ...] = ()
    options: tuple[str, ...] = ()
    runtimes: tuple[str, ...] = ()  # the runtimes that the objects call
    advice: tuple[str, ...] = ()  # notes to print if the host link fails and has no image of ours
    dropped: tuple[str, ...] = ()  # the paths of earlier device links, which this one replaces
    is_tentative: bool = False  # it makes the host link extract members that the program can do without
    own_runtimes: tuple[OwnRuntime, ...] = ()
    needed: tuple[str, ...] = ()  # the shared libraries that the output has to load, even under --as-needed
    shared_objects: tuple[HostObject, ...] = ()  # the link's own objects in an image that other modules may share
    undefined_symbol: str = ""  # a library has no such image, because it leaves this symbol to its program

    def merged(self, other: VendorLinkResult) -> VendorLinkResult:
        """Return the results of two vendors' device links together."""
        return VendorLinkResult(
            self.objects + other.objects,
            self.options + other.options,
            self.runtimes + other.runtimes,
            self.advice + other.advice,
            self.dropped + other.dropped,
            self.is_tentative or other.is_tentative,
            self.own_runtimes + other.own_runtimes,
            self.needed + other.needed,
            self.shared_objects + other.shared_objects,
            self.undefined_symbol or other.undefined_symbol,
        )


class Producer:
    """The interface that each producer implements. The methods do nothing by default."""

    registers_by_itself = False  # its objects have no entries, and leave registration symbols undefined instead

    def scan(self, object_id: ObjectId, reader: ObjectFile) -> OffloadInfo | None:
        """Return what an object holds that shows one of this producer's markers, or None if it is not ours after all.

        Raise FormatError if the object is damaged.
        """
        return None

    def merge(self, earlier: OffloadInfo, scanned: OffloadInfo, reader: ObjectFile) -> OffloadInfo:
        """Combine the result of our `scan` with what the producers before us in the table found in the same object."""
        return earlier.merged(scanned)

    def lost_code(self, file: Sections, images: list[Image], imports: frozenset[str]) -> str | None:
        """Return the problem and its fix if a linked file has this producer's host code and lacks its device code.

        The text is the rest of a sentence that begins with the file's name. Return None if nothing is lost.
        """
        return None

    def check(self, extracted: list[HostObject], link: Link) -> None:
        """Raise an error if the link cannot work with these extracted objects of this producer."""

    def linked_already(self, objects: list[HostObject], link: Link) -> list[HostObject]:
        """Return those of the objects whose device code is already linked in another input."""
        wanted: set[str] = set()
        for host_object in objects:
            wanted.update(host_object.registration_symbols)

        defined = link.inputs.symbols.defined(wanted, _unshared(link.inputs))
        return [host_object for host_object in objects if defined.intersection(host_object.registration_symbols)]

    def run_device_link(
        self, extracted: list[HostObject], unextracted: list[HostObject], dead_kernels: frozenset[str], link: Link
    ) -> VendorLinkResult:
        """Run the device link that only this compiler's tools can do, leaving out the dead kernels.

        `extracted` and `unextracted` are this producer's objects that the host link does and does not use. The result
        may be tentative only if `link.lessons.may_guess` is set.
        """
        return VendorLinkResult()

    def code_linked_by_its_compiler(self, host_object: HostObject, machine: str = "") -> list[DeviceObject]:
        """Return, as lazy code, what `run_device_link` would link from this object.

        `machine` selects one kind of device.
        """
        return []

    def extra_inputs(self, objects: list[HostObject], link: Link) -> ExtraInputs:
        """Return the device code, entries and checks that these objects need and do not hold themselves."""
        return ExtraInputs()

    def loose_code(self, link: Link) -> list[DeviceObject]:
        """Return the device code that is in no host object.

        This is called only if one of the producer's options is given.
        """
        return []


def _unshared(inputs: Inputs) -> list[InputFile]:
    """Return the link's inputs that are not shared libraries."""
    return [file for file in inputs.files if file.file_type != identify.SHARED]


def embedded_code(objects: list[HostObject], *, lazy: bool) -> list[DeviceObject]:
    """Return the device objects that are embedded in these host objects.

    Unsupported code is refused unless it is lazy.
    """
    targets: dict[tuple[str, str, str], Target] = {}
    code = []
    for host_object in objects:
        for embedded in host_object.code:
            key = embedded.runtime, embedded.triple, embedded.arch
            if key not in targets:
                targets[key] = parse_target(embedded.triple, embedded.arch)
                if not lazy:
                    refuse_unsupported(host_object.label, embedded.runtime, targets[key])
            if embedded.unsupported and not lazy:
                advice = "link it with LLVM's clang-linker-wrapper"
                raise Unsupported(f"{host_object.label}: {embedded.unsupported} is not supported; {advice}")
            code.append(
                DeviceObject(host_object.id, targets[key], embedded.runtime, embedded.content, lazy, False, False, "")
            )
    return code


def as_bitcode(code: DeviceObject, link: Link) -> DeviceObject:
    """Return the bitcode that a GPU object embeds if our linker can read it, and otherwise the object itself.

    rustc links that bitcode too. Machine code cannot lose the code that formats a panic's message, and its kernels
    cannot know which GPU resources their callees need.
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
    """Tell whether the bitcode defines every function of the machine code. After a partial link it may not."""
    functions = {symbol.name for symbol in machine_code.symbols() if symbol.defined and symbol.function}
    return functions <= {symbol.name for symbol in bitcode.symbols() if symbol.defined}
