"""Defines `Image`, the result of a device link, and what a runtime can find in an image."""

from __future__ import annotations

from pylinkwrap.formats import elf, elf_symbols, identify
from pylinkwrap.formats.binary import ByteRange
from pylinkwrap.formats.data_object import Pointer
from pylinkwrap.formats.offload import is_offload_binary
from pylinkwrap.model.target import Target
from pylinkwrap.record import Record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pylinkwrap.formats.needed_names import NeededName

ELF = "elf"
BITCODE = "bitcode"
PTX = "ptx"
SPIRV = "spirv"
TILE_IR = "tile-ir"


class Resources(Record):
    """The registers and the memory that a kernel needs of an AMD GPU."""

    kernel: str
    vgprs: int
    sgprs: int
    lds: int
    scratch: int


class Cost(Record):
    """The size of a kernel's code, and what it needs of a GPU. A figure is None if the image does not tell."""

    kernel: str
    code: int
    registers: int | None = None
    scalar_registers: int | None = None
    spills: int | None = None
    shared: int | None = None
    stack: int | None = None
    omits_callees: bool = False  # it calls functions that `code` and `spills` do not include


class ImageContents(Record):
    """The kernels and variables that a runtime can look up in an image."""

    kernels: dict[str, str]  # maps each kernel to its descriptor symbol, or to "" if the device has none
    variables: frozenset[str]
    not_kernels: frozenset[str] = frozenset()  # functions that cannot be launched
    faults: tuple[str, ...] = ()  # reasons why the image would not load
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
    """Return the contents of a CPU image, in which any exported function can be launched."""
    exported = [
        symbol for symbol in library.symbol_table() if symbol.section and symbol.binding != elf_symbols.STB_LOCAL
    ]
    kernels = {symbol.name: "" for symbol in exported if symbol.type != elf_symbols.STT_OBJECT}
    variables = frozenset(symbol.name for symbol in exported if symbol.type != elf_symbols.STT_FUNC)
    sizes = {symbol.name: symbol.size for symbol in exported if symbol.type == elf_symbols.STT_OBJECT}
    return ImageContents(kernels, variables, marks_kernels=False, sizes={} if library.pads_variables() else sizes)


class Import(Record):
    """A symbol that a CPU image uses from a static library of the host program."""

    name: str
    is_function: bool
    is_weak: bool = False  # the image also works without it
    library: str = ""
    host_name: str = ""  # its name in the host link, which differs under --wrap
    is_thread_local: bool = False  # it has no single address, so the loader has to find it
    constant: bytes = b""  # its value, if a copy serves as well
    is_inline: bool = False  # the device code defines it too, and that definition must not be used


class Image(Record):
    """The linked device code for one target."""

    target: Target
    runtimes: tuple[str, ...]
    content: ByteRange
    contents: ImageContents
    cached: bool = False
    file_name: str = ""  # in the workspace
    is_known_to_be_complete: bool = False  # its link would have failed on an undefined symbol
    imports: tuple[Import, ...] = ()
    renamed: dict[str, str] = {}  # maps a name in an input to its name here  # noqa: RUF012  never changed
    pointers: tuple[Pointer, ...] = ()  # where in the image the host link writes the addresses of the imports
    libraries: tuple[tuple[NeededName, str], ...] = ()  # the shared libraries that it needs, each with one symbol
    is_left_out: bool = False  # it was not linked: its code needs that of another module, whose image will have both
    stated_form: str | None = None  # this and the next are set if the content is not at hand
    stated_is_linked_elf: bool | None = None
    needs: str | None = None  # the oldest driver or runtime that can decompress it, if some cannot
    ptx: ByteRange | None = None  # the same code as PTX, from which a driver can compile it for a later GPU

    @property
    def form(self) -> str:
        """Return ELF, BITCODE, PTX, SPIRV or TILE_IR."""
        return self.stated_form or form_of(self.content)

    @property
    def is_linked_elf(self) -> bool:
        """Tell whether the image is an ELF file other than an object."""
        if self.stated_is_linked_elf is not None:
            return self.stated_is_linked_elf
        return identify.is_linked_elf(self.content.view())


def form_of(code: ByteRange) -> str:
    """Return the form of some device code: ELF, BITCODE, PTX, SPIRV or TILE_IR."""
    view = code.view()
    if identify.is_elf(view):
        return ELF
    if identify.is_spirv(view) or is_offload_binary(view):  # only SPIR-V comes in such a container
        return SPIRV
    if identify.is_tile_ir(view):
        return TILE_IR
    return BITCODE if identify.is_bitcode(view) else PTX
