"""The runtimes. To add one, write a module that has a `RUNTIME`, with its C source, and add its row.

A row has what it takes to recognise the runtime's code and entries. Its key is called a kind.
"""

from __future__ import annotations

from pylinkwrap.formats.entries import SHARED_SECTION, Entry, Layout
from pylinkwrap.formats.object_file import OFFLOAD_SECTION
from pylinkwrap.record import Record
from pylinkwrap.tables import load

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pylinkwrap.runtimes.base import Runtime


class Row(Record):
    module: str
    title: str
    numbers: tuple[int, ...]  # in offload binaries and entries; the first is today's
    register_function: str
    entry_section: str = ""  # up to LLVM 20
    image_section: str = OFFLOAD_SECTION  # of linked images
    magic_numbers: tuple[bytes, ...] = ()  # of its fat binaries

    @property
    def number(self) -> int:
        return self.numbers[0]


# A kernel that could go to several runtimes goes to the first.
RUNTIMES = {
    "openmp": Row("pylinkwrap.runtimes.openmp", "OpenMP", (1,), "__tgt_register_lib", "omp_offloading_entries"),
    "cuda": Row("pylinkwrap.runtimes.cuda", "CUDA", (2,), "__cudaRegisterFatBinary", "cuda_offloading_entries",
                ".nv_fatbin", (b"\x50\xed\x55\xba",)),
    "hip": Row("pylinkwrap.runtimes.hip", "HIP", (4, 3), "__hipRegisterFatBinary", "hip_offloading_entries",
               ".hip_fatbin", (b"__CL", b"CCOB")),
    "sycl": Row("pylinkwrap.runtimes.sycl", "SYCL", (8,), "__sycl_register_lib", "sycl_offloading_entries"),
}  # fmt: skip


def runtime_for(kind: str) -> Runtime:
    runtime: Runtime = load(RUNTIMES[kind].module, "RUNTIME")
    return runtime


def preferred_kind(kinds: set[str]) -> str:
    """The first of these in the table, or else the table's first."""
    return next((kind for kind in RUNTIMES if kind in kinds), next(iter(RUNTIMES)))


def kind_numbered(number: int) -> str:
    for kind, row in RUNTIMES.items():
        if number in row.numbers:
            return kind
    return f"kind {number}"


def shifted_kind(kinds: list[str]) -> str:
    """Of the kinds of a section's entries, the one that would run the wrong kernels if it got them all."""
    for kind in set(kinds) & RUNTIMES.keys():
        if runtime_for(kind).pairs_by_position and set(kinds[: kinds.count(kind)]) != {kind}:
            return kind
    return ""


def entry_section(kind: str, layout: Layout) -> str:
    return SHARED_SECTION if layout.has_shared_section else RUNTIMES[kind].entry_section


class EntryKinds:
    """Tells entries' runtimes. It remembers its answers, because a link can have very many entries."""

    def __init__(self) -> None:
        self._known: dict[tuple[str, int], tuple[str, int]] = {}

    def kind(self, entry: Entry) -> str:
        kind, _ = self._look_up(entry)
        return kind

    def kind_if_bound(self, entry: Entry) -> str:
        """Empty for an entry that names nothing on the device."""
        kind, symbolless_flags = self._look_up(entry)
        return "" if entry.flags & symbolless_flags else kind

    def _look_up(self, entry: Entry) -> tuple[str, int]:
        key = entry.section, entry.kind_number
        if key not in self._known:
            own = (
                kind
                for kind, row in RUNTIMES.items()
                if row.entry_section and entry.section.startswith(row.entry_section)
            )
            kind = next(own, "") or kind_numbered(entry.kind_number)
            self._known[key] = kind, runtime_for(kind).symbolless_flags if kind in RUNTIMES else 0
        return self._known[key]
