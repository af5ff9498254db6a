"""This module reads host entries. There is one for each kernel and global that the host can name on the device.

LLVM 20 and later, and rustc (56 bytes):

    u64 0, u16 version, u16 kind, u32 flags, ptr address, ptr name, u64 size, u64 data, ptr aux

LLVM 19 (32 bytes):

    ptr address, ptr name, u64 size, i32 flags, i32 data

From LLVM 21 all are in the section `llvm_offload_entries`; before, each kind has `NAME_offloading_entries`.
Size 0 is a kernel. COFF adds `$OE` to the section's name, and a relocatable link of ours a suffix.
"""

from __future__ import annotations

from struct import Struct

from pylinkwrap.errors import FormatError
from pylinkwrap.formats.binary import ObjectId
from pylinkwrap.record import Record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

SHARED_SECTION = "llvm_offload_entries"
_KIND_SECTION_ENDING = "_offloading_entries"
_WIDE = Struct("<QHHI16xQ16x")
_NARROW = Struct("<16xQI4x")
_WIDE_START = bytes(8) + b"\1\0"


class EntryLayout(Record):
    """The layout of an entry in some versions of LLVM."""

    writers: str  # the compilers that write it, for messages
    llvm: int  # the one version that writes it, or 0 if several do
    size: int
    address_offset: int  # where the entry has the host address; the pointer to the name follows that
    has_shared_section: bool = False  # the entries of all runtimes are in one section

    @property
    def has_kind(self) -> bool:
        """Tell whether an entry has a field for its offload kind, which names its runtime."""
        return self.address_offset > 0

    def head(self, kind_number: int) -> bytes:
        """Return the bytes that come before the address in an entry of this offload kind."""
        return (_WIDE_START + kind_number.to_bytes(2, "little") + bytes(4))[: self.address_offset]


LLVM_19 = EntryLayout("LLVM 19 or older", 19, 32, 0)
LLVM_20 = EntryLayout("LLVM 20", 20, 56, 16)
CURRENT = EntryLayout("LLVM 22 or its like (LLVM 21 and later, rustc)", 0, 56, 16, has_shared_section=True)
LAYOUTS = {layout.llvm: layout for layout in (CURRENT, LLVM_19, LLVM_20)}


class Entry(Record):
    """One host entry. A reader fills in the fields up to `address`. The link or `verify` works out the rest."""

    name: str
    kind_number: int = 0  # LLVM's number for the runtime; 0 where only the section tells
    size: int = 0
    flags: int = 0
    section: str = ""  # empty if no object has it in a table
    layout: EntryLayout = CURRENT
    address: int = 0  # the address of the kernel's handle or the host's variable; known only in a finished file
    runtime: str = ""  # the runtime that gets it
    origin: ObjectId = ObjectId.named("")  # the first object that has it
    is_paired: bool = True  # a compiler made it together with its device copy, so their names and sizes agree
    device_name: str = ""  # the device name that --kernel gave
    is_created: bool = False  # --kernel has created it, so we have to write it

    @property
    def is_kernel(self) -> bool:
        return self.size == 0

    @property
    def label(self) -> str:
        """Return the name of the entry's object, for messages."""
        return self.origin.label

    def found_in(self, origin: ObjectId, runtime: str, *, is_paired: bool = True) -> Entry:
        """Return a copy that records the entry's object and its runtime."""
        return Entry._make((*self[:READ_FIELDS], runtime, origin, is_paired, "", False))


READ_FIELDS = Entry._fields.index("runtime")
UNREAD = Entry("")[READ_FIELDS:]


def is_entry_section(name: str) -> bool:
    """Tell whether a section of this name holds entries."""
    return name == SHARED_SECTION or (name.endswith(_KIND_SECTION_ENDING) and name.isidentifier())


def is_finalised_section(name: str) -> bool:
    """Tell whether a relocatable link renamed this section of entries, so that no other registration uses it."""
    return (name.startswith(SHARED_SECTION + "_") or _KIND_SECTION_ENDING + "_" in name) and name.isidentifier()


def layout_of(section: str, is_wide: bool) -> EntryLayout:
    """Return the layout of the entries in a section. `is_wide` says that they have 56 bytes."""
    if section.startswith(SHARED_SECTION):
        return CURRENT
    return LLVM_20 if is_wide else LLVM_19


def read_entries(
    section: str, data: memoryview, name_at: Callable[[int], str | None], pointer_at: Callable[[int], int] | None = None
) -> list[Entry]:
    """Return the entries in the `data` of a section, skipping those without a name.

    `name_at(offset)` returns the string that the pointer at that offset of the section leads to, or None if the
    pointer is null. `pointer_at(offset)` returns the pointer's value, which only a finished file has.
    """
    first_two = bytes(data[:10]), bytes(data[_WIDE.size :][:10])  # a PE file's first is a marker of zeros
    layout = layout_of(section, is_wide=_WIDE_START in first_two)
    if len(data) % layout.size:
        raise FormatError(f"{section} has {len(data)} bytes, not a multiple of the entry size {layout.size}")
    entries = []
    for offset in range(0, len(data), layout.size):
        name = name_at(offset + layout.address_offset + 8)
        if name is None:
            continue
        if layout is LLVM_19:
            version = 1
            kind_number = 0
            size, flags = _NARROW.unpack_from(data, offset)
        else:
            _, version, kind_number, flags, size = _WIDE.unpack_from(data, offset)
        if version != 1:
            raise FormatError(f"the entry for {name} has version {version}; only version 1 is known")
        address = pointer_at(offset + layout.address_offset) if pointer_at else 0
        entries.append(Entry._make((name, kind_number, size, flags, section, layout, address, *UNREAD)))
    return entries
