"""A device image, and what a runtime can find in it."""

from __future__ import annotations

from pylinkwrap.formats import elf, identify
from pylinkwrap.formats.binary import ByteRange, ObjectId
from pylinkwrap.formats.data_object import Pointer
from pylinkwrap.formats.offload import is_offload_binary
from pylinkwrap.model.target import Target
from pylinkwrap.record import Record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pylinkwrap.formats.needed_names import NeededName

ELF, BITCODE, PTX, SPIRV = "elf", "bitcode", "ptx", "spirv"


class Resources(Record):
    """What a kernel needs of a GPU."""

    kernel: str
    vgprs: int
    sgprs: int
    lds: int
    scratch: int


class Cost(Record):
    """What a kernel takes in an image and on a GPU. None where the device or the image does not tell."""

    kernel: str
    code: int
    registers: int | None = None
    scalar_registers: int | None = None
    spills: int | None = None
    shared: int | None = None
    stack: int | None = None


class ImageContents(Record):
    kernels: dict[str, str]  # each with its descriptor symbol, if the device has such a thing
    variables: frozenset[str]
    not_kernels: frozenset[str] = frozenset()  # functions that cannot be launched
    faults: tuple[str, ...] = ()
    resources: tuple[Resources, ...] = ()
    marks_kernels: bool = True  # false where any function can be launched
    undefined: tuple[str, ...] = ()  # symbols that no loader will supply
    is_opaque: bool = False  # we cannot read it, and trust that it has what the entries name
    sizes: dict[str, int] = {}  # of the variables, where the image tells  # noqa: RUF012  it is never changed

    @property
    def names(self) -> set[str]:
        return {*self.kernels, *self.variables}


NOTHING = ImageContents({}, frozenset())
OPAQUE = NOTHING._replace(is_opaque=True)


def exports_of(library: elf.ElfFile) -> ImageContents:
    """Of a CPU's image, in which any function can be launched."""
    exported = [symbol for symbol in library.symbol_table() if symbol.section and symbol.binding != elf.STB_LOCAL]
    kernels = {symbol.name: "" for symbol in exported if symbol.type != elf.STT_OBJECT}
    variables = frozenset(symbol.name for symbol in exported if symbol.type != elf.STT_FUNC)
    sizes = {symbol.name: symbol.size for symbol in exported if symbol.type == elf.STT_OBJECT}
    return ImageContents(kernels, variables, marks_kernels=False, sizes=sizes)


class Import(Record):
    """A symbol that an image takes from a static library of the program that it is part of."""

    name: str
    is_function: bool
    is_weak: bool = False  # the image does without it
    library: str = ""
    host_name: str = ""  # by which the host link finds it; that differs under --wrap
    is_thread_local: bool = False  # so it has no one address, and the loader has to find it
    constant: bytes = b""  # its value, if a copy serves as well
    is_inline: bool = False  # the device code defines it too, and that definition must not be used
    member: ObjectId | None = None  # in place of a symbol: a whole member that the image gets a copy of


class Image(Record):
    target: Target
    runtimes: tuple[str, ...]  # its runtimes
    content: ByteRange
    contents: ImageContents
    cached: bool = False
    file_name: str = ""  # in the workspace
    is_known_to_be_complete: bool = False  # its link would have failed on an undefined symbol
    imports: tuple[Import, ...] = ()
    renamed: dict[str, str] = {}  # its names for those of its inputs  # noqa: RUF012  it is never changed
    pointers: tuple[Pointer, ...] = ()  # the places in it where the host link puts those symbols' addresses
    libraries: tuple[tuple[NeededName, str], ...] = ()  # of the host that it needs, each with a symbol to know it by
    is_left_out: bool = False  # it was not linked: its code needs that of another module, whose image will have both
    stated_form: str | None = None  # what its container says, if its content was not read

    @property
    def form(self) -> str:
        return self.stated_form or form_of(self.content)


def form_of(code: ByteRange) -> str:
    view = code.view()
    if identify.is_elf(view):
        return ELF
    if identify.is_spirv(view) or is_offload_binary(view):  # only SPIR-V comes in such a container
        return SPIRV
    return BITCODE if identify.is_bitcode(view) else PTX
