"""Host entries: one for each kernel and global that the host can name on the device.

LLVM 20 and later, and rustc (56 bytes; section `llvm_offload_entries` from LLVM 21):

    u64 0, u16 version, u16 kind, u32 flags, ptr address, ptr name, u64 size, u64 data, ptr aux

LLVM 19, called legacy here (32 bytes; one section per kind):

    ptr address, ptr name, u64 size, i32 flags, i32 data

Size 0 is a kernel. COFF adds `$OE` to the section's name.
"""

from __future__ import annotations

from struct import Struct

from pylinkwrap.errors import FormatError
from pylinkwrap.record import Record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

OPENMP, CUDA, HIP, SYCL = "openmp", "cuda", "hip", "sycl"
KIND_NUMBERS = {OPENMP: 1, CUDA: 2, HIP: 4, SYCL: 8}
KINDS = {1: OPENMP, 2: CUDA, 3: HIP, 4: HIP, 8: SYCL}  # LLVM 19 numbers HIP 3

SECTION = "llvm_offload_entries"
KIND_SECTIONS = {"omp_offloading_entries": OPENMP, "cuda_offloading_entries": CUDA, "hip_offloading_entries": HIP}
SECTIONS = frozenset({SECTION, *KIND_SECTIONS})

LAYOUT = Struct("<QHHIQQQQQ")
LEGACY_LAYOUT = Struct("<QQQII")
_OPENMP_REQUIRES = 16
_GPU_EXTERN = 8


class Entry(Record):
    name: str
    kind: str
    size: int
    flags: int
    section: str
    legacy: bool

    @property
    def is_kernel(self) -> bool:
        return self.size == 0

    @property
    def needs_device_symbol(self) -> bool:
        return not self.flags & (_OPENMP_REQUIRES if self.kind == OPENMP else _GPU_EXTERN)


def holds_entries(section: str) -> bool:
    return section.startswith(tuple(SECTIONS))


def kind_of(section: str, number: int) -> str:
    """An entry's kind; a relocatable link adds a suffix to the section's name."""
    for name, kind in KIND_SECTIONS.items():
        if section.startswith(name):
            return kind
    return KINDS.get(number, f"kind {number}")


def read_entries(section: str, data: memoryview, name_at: Callable[[int], str | None]) -> list[Entry]:
    """`name_at(offset)` follows the pointer at that offset of the section; None if it is null."""
    legacy = not section.startswith(SECTION) and bytes(data[:10]) != bytes(8) + b"\1\0"
    layout = LEGACY_LAYOUT if legacy else LAYOUT
    if len(data) % layout.size:
        raise FormatError(f"{section} has {len(data)} bytes, not a multiple of the entry size {layout.size}")
    entries = []
    for index, fields in enumerate(layout.iter_unpack(data)):
        name = name_at(index * layout.size + (8 if legacy else 24))
        if name is None:
            continue
        if legacy:
            entries.append(Entry(name, kind_of(section, 0), fields[2], fields[3], section, True))
        elif fields[1] == 1:
            entries.append(Entry(name, kind_of(section, fields[2]), fields[6], fields[3], section, False))
        else:
            raise FormatError(f"the entry for {name} has version {fields[1]}; only version 1 is known")
    return entries
