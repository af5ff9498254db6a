"""Writes the table through which the crate pylinkwrap-launch finds its runtime and its kernels.

    table   u64 the runtime's number, ptr functions, ptr the control block's handle, ptr rows, u64 row count
    row     ptr name, u64 id, ptr handle

The functions are in the order of the fields in the crate's structures. The table has no version of its own: its layout
belongs to the version of the records.
"""

from __future__ import annotations

from typing import NamedTuple

from pylinkwrap.formats.binary import encode
from pylinkwrap.formats.data_object import HIDDEN, DataSection
from pylinkwrap.formats.object_file import COFF
from pylinkwrap.runtimes.table import RUNTIMES

CONTROL = "__pylinkwrap_rust_control"

# The table's symbol is worded as advice, because any other linker prints it as an undefined symbol.
_SYMBOL = """kernels need linker = "pylinkwrap" under [target.'cfg(all())'] in .cargo/config.toml"""
_VENDOR_FUNCTIONS = """GetErrorString GetDeviceCount GetDevice SetDevice Malloc Free Memcpy GetSymbolAddress
LaunchKernel DeviceSynchronize""".split()
_OPENMP_FUNCTIONS = """omp_get_num_devices omp_get_default_device omp_get_initial_device omp_target_alloc
omp_target_free omp_target_memcpy omp_get_mapped_ptr __tgt_target_kernel""".split()


class RustTableRow(NamedTuple):
    """One kernel instance or static in the table."""

    name: str
    id: int
    entry: str  # the entry's name, which is also the symbol of the host handle


def write_table(runtime: str, rows: list[RustTableRow], container: str) -> DataSection:
    """Return the section that holds the table, for a COFF or an ELF registration object."""
    section = DataSection(".data$rust" if container == COFF else ".data.rel.ro.rust", writable=True)
    section.label(_SYMBOL, HIDDEN)
    section.add_words(RUNTIMES[runtime].number)
    for target in ("rust.functions", CONTROL, "rust.rows"):
        section.add_pointer(target)
    section.add_words(len(rows))

    section.label("rust.functions")
    if runtime == "openmp":
        for function in _OPENMP_FUNCTIONS:
            section.add_pointer(function)
    else:
        for function in _VENDOR_FUNCTIONS:
            section.add_pointer(runtime + function)

    section.label("rust.rows")
    for number, row in enumerate(rows):
        section.add_pointer(f"rust.name{number}")
        section.add_words(row.id)
        section.add_pointer(row.entry)
    for number, row in enumerate(rows):
        section.label(f"rust.name{number}")
        section.add(encode(row.name) + b"\0")
    return section
