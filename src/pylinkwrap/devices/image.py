"""A device image, and what a runtime can find in it."""

from __future__ import annotations

from pylinkwrap.devices.target import Target
from pylinkwrap.formats import identify
from pylinkwrap.formats.binary import Extent
from pylinkwrap.record import Record

ELF, BITCODE, PTX = "elf", "bitcode", "ptx"


class Resources(Record):
    """What a kernel needs of a GPU."""

    kernel: str
    vgprs: int
    sgprs: int
    lds: int
    scratch: int


class Contents(Record):
    kernels: dict[str, str]  # each with its descriptor symbol, if the device has such a thing
    variables: frozenset[str]
    not_kernels: frozenset[str] = frozenset()  # functions that cannot be launched
    faults: tuple[str, ...] = ()
    resources: tuple[Resources, ...] = ()
    marks_kernels: bool = True  # false where any function can be launched
    undefined: tuple[str, ...] = ()  # symbols that no loader will supply
    sizes: dict[str, int] = {}  # of the variables, where the image tells  # noqa: RUF012  it is never changed

    @property
    def names(self) -> set[str]:
        return {*self.kernels, *self.variables}


NOTHING = Contents({}, frozenset())


class Image(Record):
    target: Target
    kinds: tuple[str, ...]  # its runtimes
    content: Extent
    contents: Contents
    cached: bool = False
    file_name: str = ""  # in the workspace
    is_real: bool = True  # false if its link was only shown
    is_known_to_be_complete: bool = False  # its link would have failed on an undefined symbol

    @property
    def form(self) -> str:
        return form_of(self.content)


def form_of(code: Extent) -> str:
    view = code.view()
    return ELF if identify.is_elf(view) else BITCODE if identify.is_bitcode(view) else PTX
