"""Checks, for `verify`, the kernels and variables that a file's host code registers and launches.

In a program or a library the calls have to be read from machine code. Whatever that leaves uncertain is recorded as not
checked, and never as a fault.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field

from pylinkwrap.formats.host_calls import HostCode
from pylinkwrap.formats.object_calls import ElfObjectCode
from pylinkwrap.formats.x86_calls import X86Code
from pylinkwrap.model.findings import ERROR, WARN, Finding
from pylinkwrap.producers.table import registration_symbols_among
from pylinkwrap.runtimes import cuda
from pylinkwrap.runtimes.base import RegistrationFunctions
from pylinkwrap.runtimes.table import CUDA, HIP
from pylinkwrap.symbols.mangling import demangle, describe
from pylinkwrap.system.wording import first_few
from pylinkwrap.verification.checks.null_launches import NVCC_STUB, findings_for_stubs, null_stubs_in_object
from pylinkwrap.verification.checks.registered import MISSING, LinkedCode, SymbolCheck, findings_for
from pylinkwrap.verification.files.host_code import open_host_code, registrations_in
from pylinkwrap.verification.files.inspected import InspectedFile
from pylinkwrap.verification.files.registered import RegisteredSymbol, Registrations, runtimes_with_registration_calls
from pylinkwrap.verification.results import Results, Topic

_MOST_REPORTED = 10


@dataclass
class RegisteredKernels:
    """What the check of one file has learned about its kernels, for the checks that involve other modules."""

    all: set[str] | None = field(default_factory=set)  # None unless we have read every registration
    absent: dict[str, set[str]] = field(default_factory=dict)  # by runtime, those that no image has
    dropped: list[str] = field(default_factory=list)  # nvlink has removed them, and this file does not launch them
    elsewhere: list[RegisteredSymbol] = field(default_factory=list)  # symbols for another module's image


def check_host_code(inspected: InspectedFile, results: Results) -> RegisteredKernels:
    """Check that the images have what the file's host code registers with each runtime."""
    kernels = RegisteredKernels()
    if inspected.entries or not inspected.has_host_code:
        kernels.all = None
    for runtime, functions in runtimes_with_registration_calls().items():
        has_code = any(runtime in fat_binary.runtimes for fat_binary in (*inspected.fat_binaries, *inspected.emptied))
        has_unlinked_code = runtime == CUDA and bool(registration_symbols_among(inspected.imports))
        if inspected.has_host_code and (has_code or has_unlinked_code or inspected.is_deferred):
            _check_runtime(runtime, functions, inspected, results, kernels)
    return kernels


def _check_runtime(
    runtime: str,
    functions: RegistrationFunctions,
    inspected: InspectedFile,
    results: Results,
    kernels: RegisteredKernels,
) -> None:
    """Check the symbols that a file registers with one runtime, and add what is learned to `kernels`."""
    code = open_host_code(inspected)
    registrations = registrations_in(inspected, code, runtime) if code else Registrations([], [], 0)
    if reason := _why_incomplete(runtime, functions, inspected, code, registrations):
        results.skip(Topic.KERNELS, None, inspected.label, reason)
        kernels.all = None
        if any(runtime in fat_binary.runtimes for fat_binary in inspected.emptied):
            results.skip(Topic.FAT_BINARIES, len(inspected.emptied), inspected.label, "every image has been pruned")
    if code is None:
        return

    linked_code = LinkedCode(
        runtime,
        inspected.sections,
        [fat_binary for fat_binary in inspected.fat_binaries if runtime in fat_binary.runtimes],
        inspected.read_unlinked if runtime == CUDA else list,
        is_linked_elsewhere=inspected.is_deferred or bool(registration_symbols_among(inspected.imports)),
    )
    # Pruning empties a fat binary that is only for other GPUs. The table of GPUs shows that its kernels have no code.
    symbols: list[RegisteredSymbol] = []
    pruned: list[RegisteredSymbol] = []
    for symbol in registrations.symbols:
        is_pruned = symbol.fat_binary is not None and symbol.fat_binary.runtime_if_empty
        (pruned if is_pruned else symbols).append(symbol)
    check = SymbolCheck(symbols, linked_code)
    _record(check, symbols, inspected.label, results)

    if kernels.all is not None:
        kernels.all.update(symbol.name for symbol in registrations.symbols)
    absent = pruned + [fault.symbol for fault in check.faults if fault.problem == MISSING]
    kernels.absent[runtime] = {symbol.name for symbol in absent if symbol.is_kernel}
    kernels.elsewhere += check.elsewhere
    if runtime == CUDA:
        _check_null_launches(code, inspected.label, results)
        dropped = list(dict.fromkeys(symbol.name for symbol in check.dropped if symbol.is_kernel))
        kernels.dropped += _check_dropped_kernels(dropped, code, inspected.label, results)


def _why_incomplete(
    runtime: str,
    functions: RegistrationFunctions,
    inspected: InspectedFile,
    code: HostCode | None,
    registrations: Registrations,
) -> str | None:
    """Return why some of the file's registrations could not be read, or None if all that matter were read."""
    fat_binaries = [fat_binary for fat_binary in inspected.fat_binaries if runtime in fat_binary.runtimes]
    # A linker wrapper registers all entries in a loop, and `check_entries` has checked those.
    loops = len(inspected.tables) or int(any(entry.runtime == runtime for entry in inspected.entries))
    has_only_entries = bool(loops) and len(fat_binaries) <= loops
    has_kernels = False
    for fat_binary in fat_binaries:
        has_kernels = has_kernels or fat_binary.is_opaque or any(image.contents.kernels for image in fat_binary.images)
    may_register = has_kernels and not has_only_entries

    if code is None and not inspected.is_binary:
        return "its host code is bitcode" if may_register else None
    if code is None:
        return "pylinkwrap reads the host code of linked files only for ELF on x86-64" if may_register else None
    if not code.knows(functions.fat_binary) and not code.knows(functions.kernel):
        return "it has a static runtime and no symbols, so the calls to that cannot be found" if may_register else None

    unread = Counter(call.function for call in registrations.unread)
    if any(count > 2 * loops for count in unread.values()):  # a compiler may duplicate the call in a loop
        return "some calls to the runtime pass a name that is not a constant"
    if isinstance(code, X86Code):
        has_hidden_calls = runtime == HIP and registrations.fat_binary_calls < len(code.wrappers_of(b"hip"))
        lacks_calls = may_register and code.knows(functions.kernel) and not registrations.symbols and not unread
        if has_hidden_calls or lacks_calls:
            return "some calls to the runtime cannot be found, as under -mcmodel=large"
    return None


def _record(check: SymbolCheck, symbols: list[RegisteredSymbol], label: str, results: Results) -> None:
    """Record how many kernels, variables and sizes were checked, and what was found."""
    skipped = {symbol.name for symbol in check.elsewhere} | {symbol.name for symbol, _ in check.unchecked}
    for topic, is_kernel in ((Topic.KERNELS, True), (Topic.VARIABLES, False)):
        names = {symbol.name for symbol in symbols if symbol.is_kernel == is_kernel}
        faults = [fault for fault in check.faults if fault.symbol.is_kernel == is_kernel]
        results.add(topic, len(names - skipped), label, findings_for(faults))

        reasons = {symbol.name: reason for symbol, reason in check.unchecked if symbol.is_kernel == is_kernel}
        for reason, count in Counter(reasons.values()).items():
            results.skip(topic, count, label, reason)

    skipped.update(symbol.name for symbol in check.dropped)
    variables = [symbol for symbol in symbols if not symbol.is_kernel and symbol.name not in skipped]
    unsized = {symbol.name for symbol in variables if symbol.size is None}
    results.skip(Topic.SIZES, len(unsized), label, "the host code does not show them, as in a stripped file from nvcc")


def _check_null_launches(code: HostCode, label: str, results: Results) -> None:
    """Report the places where nvcc's host code launches a null kernel.

    nvcc does that for a kernel that it never compiled for the device. If the kernel's stub was inlined, the program
    itself may be passing the null pointer. Such a launch gets a warning, and counts as not checked.
    """
    stubs: list[str] = []
    if isinstance(code, ElfObjectCode):
        stubs = null_stubs_in_object(code)
    elif isinstance(code, X86Code):
        callers = []
        for _, address, (kernel, *_, parameters) in code.calls_with_arguments(list(cuda.NULL_LAUNCHERS)):
            if kernel == 0 and parameters == 0:
                callers.append(code.function_at(address))
        stubs = [caller for caller in dict.fromkeys(callers) if NVCC_STUB in caller]
        if others := [demangle(caller) or "host code" for caller in dict.fromkeys(callers) if NVCC_STUB not in caller]:
            results.skip(Topic.LAUNCHES, len(others), label, "the kernel is a null pointer")
            message = f"{label}: {first_few(others)} launches a null pointer. Unless it means to, the kernel {MISSING}"
            results.findings.append(Finding(WARN, message))
    results.add(Topic.LAUNCHES, len(stubs), label, findings_for_stubs(stubs, label))


def _check_dropped_kernels(kernels: list[str], code: HostCode, label: str, results: Results) -> list[str]:
    """Report the kernels that nvlink has removed, although host code uses them. Return the others.

    nvlink sees only the launches in nvcc's relocatable objects.
    """
    if not kernels or not isinstance(code, X86Code):
        return kernels
    if not code.has_symbols or code.has_large_code_model:
        obstacle = "under -mcmodel=large" if code.has_symbols else "without symbols"
        reason = f"nvlink has removed the code, and {obstacle} pylinkwrap cannot tell whether host code launches it"
        results.skip(Topic.KERNELS, len(kernels), label, reason)
        return kernels

    findings = []
    unused = []
    for kernel, users in code.users_of(kernels).items():
        launchers = sorted(user for user in users if user and user != kernel and not _is_generated_by_nvcc(user))
        if launchers:
            findings.append(Finding(ERROR, removed_kernel(kernel, label, f"{demangle(launchers[0])} uses it")))
        else:
            unused.append(kernel)
    results.add(Topic.LAUNCHES, len(findings), label, findings[:_MOST_REPORTED])
    return unused


def removed_kernel(kernel: str, label: str, use: str) -> str:
    """Return the error for a kernel that nvlink has removed. `use` says who needs the kernel."""
    problem = f"{label}: nvlink has removed the kernel {describe(kernel)}, but {use}"
    return f"{problem}. Link it with pylinkwrap, or give nvcc -dlink all objects of the program"


def _is_generated_by_nvcc(function: str) -> bool:
    """Tell whether nvcc has written this function, to launch or to register a kernel."""
    return any(
        marker in function for marker in ("__device_stub_", "__nv_cudaEntityRegisterCallback", "__cudaRegisterAll")
    )
