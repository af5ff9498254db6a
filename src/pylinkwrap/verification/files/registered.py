"""Finds the kernels and variables that host code registers by calls of its own, without offload entries.

That is how nvcc, HIP without -fgpu-rdc and HIP's default driver do it. The constructor of each source file registers
its fat binary, and then each symbol. With optimisation, all those calls are in one function:

    __hipRegisterFatBinary, __hipRegisterFunction..., __hipRegisterVar...

Without optimisation, the calls for the symbols are in a function of their own, which comes just before the constructor.
A linker may move the two apart. For nvcc's relocatable code, the device link registers the one fat binary.
"""

from __future__ import annotations

from pylinkwrap.formats.host_calls import Call, HostCode, Signature
from pylinkwrap.formats.stored.device_names import DROPPED_SECTION, read_names
from pylinkwrap.record import Record
from pylinkwrap.runtimes.base import RegistrationFunctions
from pylinkwrap.runtimes.table import RUNTIMES, runtime_for
from pylinkwrap.verification.files.fat_binaries import FatBinaryContents

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pylinkwrap.formats.sections import Sections

_LONGEST_GAP = 320  # bytes of code between two calls of one constructor
_WRAPPED = "__wrap_"  # --gc-kernels and --export-device-code route some of the calls through our registration


class RegisteredSymbol(Record):
    """A kernel or a variable that one call registers."""

    name: str
    is_kernel: bool
    registrant: str  # the name of the file that has the call
    size: int | None = None  # of a variable on the host, if we could read it
    fat_binary: FatBinaryContents | None = None  # the one that it is registered with, if we could tell
    is_surely_in_it: bool = False  # one function registers both; else `fat_binary` is only the likely one


class Registrations(Record):
    """All that a file's own calls register with one runtime."""

    symbols: list[RegisteredSymbol]
    unread: list[Call]  # the calls whose symbol's name we could not read
    fat_binary_calls: int


def runtimes_with_registration_calls() -> dict[str, RegistrationFunctions]:
    """Map each runtime with which objects can register their own symbols to the functions for that."""
    runtimes = {}
    for runtime, row in RUNTIMES.items():
        if row.magic_numbers and (functions := runtime_for(runtime).registration_functions):
            runtimes[runtime] = functions
    return runtimes


def dropped_kernels(file: Sections) -> set[str]:
    """Return the kernels that --gc-kernels has removed from a linked file. Their registrations are skipped."""
    names: set[str] = set()
    for section in file.sections_named(DROPPED_SECTION):
        names.update(read_names(section))
    return names


def read_registrations(
    code: HostCode, functions: RegistrationFunctions, fat_binaries: list[FatBinaryContents], label: str
) -> Registrations:
    """Read the calls by which host code registers symbols. `fat_binaries` are the file's own, for that runtime."""
    calls = code.calls_to(_signatures(functions))
    by_offset = {fat_binary.offset: fat_binary for fat_binary in fat_binaries}

    symbols = []
    unread = []
    for run, constructor, is_sure in _runs_of(calls, functions):
        fat_binary = None
        if constructor and constructor.fat_binary is not None:
            fat_binary = by_offset.get(constructor.fat_binary)
        for call in run:
            if call.name is None:
                unread.append(call)
            else:
                is_kernel = call.function.endswith(functions.kernel)
                symbols.append(RegisteredSymbol(call.name, is_kernel, label, call.size, fat_binary, is_sure))
    return Registrations(symbols, unread, sum(call.function == functions.fat_binary for call in calls))


def _signatures(functions: RegistrationFunctions) -> dict[str, Signature]:
    """Return the arguments to read from the calls of each function."""
    return {
        functions.fat_binary: Signature(wrapper=0),
        functions.kernel: Signature(name=3),
        _WRAPPED + functions.kernel: Signature(name=3),
        functions.variable: Signature(name=3, size=5, is_size_of_host=functions.passes_host_size),
        functions.managed_variable: Signature(name=3),  # its host symbol is only a pointer
        functions.end: Signature(),
        _WRAPPED + functions.end: Signature(),
    }


def _runs_of(calls: list[Call], functions: RegistrationFunctions) -> list[tuple[list[Call], Call | None, bool]]:
    """Divide the calls that register symbols into runs of neighbours.

    Each run comes with the call that registers its fat binary, or None. The flag tells that this call comes right
    before the run, and so is in the same function.
    """

    def registers_a_symbol(call: Call) -> bool:
        return call.function != functions.fat_binary and not call.function.endswith(functions.end)

    def constructor_next_to(position: int, neighbour: int) -> Call | None:
        if not 0 <= neighbour < len(calls) or calls[neighbour].function != functions.fat_binary:
            return None
        is_near = abs(calls[neighbour].address - calls[position].address) <= _LONGEST_GAP
        return calls[neighbour] if is_near else None

    bounds: list[list[int]] = []  # the positions of the first and the last call of each run
    for position, call in enumerate(calls):
        if not registers_a_symbol(call):
            continue
        if bounds and bounds[-1][1] == position - 1 and call.address - calls[position - 1].address <= _LONGEST_GAP:
            bounds[-1][1] = position
        else:
            bounds.append([position, position])

    starts = {first for first, _ in bounds}
    runs = []
    for first, last in bounds:
        before = constructor_next_to(first, first - 1)
        after = constructor_next_to(last, last + 1) if last + 2 not in starts else None
        runs.append((calls[first : last + 1], before or after, before is not None))
    return runs
