"""Checks that the images have the kernels and variables that host code registers by its own calls.

The link and `verify` both use this. They differ in how they find the calls.
"""

from __future__ import annotations

from fnmatch import fnmatchcase

from pylinkwrap.devices.table import is_served
from pylinkwrap.model.findings import ERROR, Finding, summary_of
from pylinkwrap.model.image import Image
from pylinkwrap.model.target import Target
from pylinkwrap.record import Record
from pylinkwrap.runtimes import cuda
from pylinkwrap.runtimes.table import HIP
from pylinkwrap.symbols.mangling import describe_briefly, has_internal_linkage
from pylinkwrap.system.wording import counted, first_few
from pylinkwrap.verification.checks.bindings import is_unused_static_variable
from pylinkwrap.verification.files.fat_binaries import FatBinaryContents
from pylinkwrap.verification.files.registered import RegisteredSymbol

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from pylinkwrap.formats.sections import Sections

MISSING = (
    "is missing from its device images. Its device code was not compiled: a template may be used only under #ifndef"
    " __HIP_DEVICE_COMPILE__ or __CUDA_ARCH__, or with other arguments there"
)
SAME_SIZE = "Give it a type that has one size on both sides; long double does not"
_SAME_GPUS = "Compile that file for every GPU of the program"
_STALE_LINK = "is missing from its device link, which may be older than its object. Run nvcc -dlink again"
_IN_UNREADABLE_CODE = "they may be in code that pylinkwrap cannot read, such as NVIDIA's IR for LTO"
_IN_UNKNOWN_FAT_BINARY = "another object has a symbol of the same name, and the host code does not show which is meant"
_MOST_REPORTED = 6
_MOST_NAMED = 2


class SymbolFault(Record):
    """A registered symbol that could not be used, and the end of a sentence that says why."""

    symbol: RegisteredSymbol
    problem: str
    only_for: tuple[Target, ...] = ()  # the targets that have the fault, if others do not


class LinkedCode(Record):
    """The device code of one file and one runtime, in which the registered symbols are looked up."""

    runtime: str
    file: Sections
    fat_binaries: list[FatBinaryContents]
    read_unlinked: Callable[[], list[FatBinaryContents]]  # nvcc's relocatable code, which a linked file keeps
    is_linked_elsewhere: bool = False  # another module has the image for some of its objects


class SymbolCheck:
    """Looks up each registered symbol in a file's device code. The results are in the four public fields."""

    def __init__(self, symbols: list[RegisteredSymbol], code: LinkedCode) -> None:
        self.faults: list[SymbolFault] = []
        self.unchecked: list[tuple[RegisteredSymbol, str]] = []  # each with the reason
        self.dropped: list[RegisteredSymbol] = []  # nvlink has removed them, because it saw no host code use them
        self.elsewhere: list[RegisteredSymbol] = []  # they have to be in another module's image
        self._code = code
        self._holders = _holders_of({symbol.name for symbol in symbols}, code.fat_binaries)
        self._claimed = {(id(symbol.fat_binary), symbol.name) for symbol in symbols}
        self._first_fat_binary: dict[str, FatBinaryContents] = {}

        absent = [symbol for symbol in symbols if not self._check(symbol)]
        if absent:
            self._explain_absence(absent)

    def _check(self, symbol: RegisteredSymbol) -> bool:
        """Check a symbol against the fat binary that it is registered with. Return False if we find none for it."""
        own = symbol.fat_binary
        if own and self._is_repeated(symbol, own):
            return True

        holders = self._holders.get(symbol.name, [])
        unclaimed = [holder for holder in holders if (id(holder), symbol.name) not in self._claimed]
        if own and (symbol.is_surely_in_it or not unclaimed or any(holder is own for holder in holders)):
            if self._code.is_linked_elsewhere and not holders:
                return False
            self._check_in(symbol, own)
        elif unclaimed:
            self._check_in(symbol, unclaimed[0])
        elif holders:
            self.unchecked.append((symbol, _IN_UNKNOWN_FAT_BINARY))
        return bool(own or holders)

    def _is_repeated(self, symbol: RegisteredSymbol, fat_binary: FatBinaryContents) -> bool:
        """Tell whether an earlier object has registered the symbol, and add a fault if that one has fewer GPUs.

        All objects share one handle for a template, and HIP ignores all but its first registration.
        """
        if self._code.runtime != HIP or has_internal_linkage(symbol.name):
            return False
        if symbol.name not in self._first_fat_binary:
            self._first_fat_binary[symbol.name] = fat_binary
            return False

        first_archs = {image.target.arch for image in self._first_fat_binary[symbol.name].images}
        lost = [image.target for image in fat_binary.images if image.target.arch not in first_archs]
        if lost and symbol.is_kernel:
            archs = ", ".join(sorted({target.arch for target in lost}))
            problem = f"an earlier object registers it without code for {archs}, and only that one counts"
            self.faults.append(SymbolFault(symbol, f"{problem}. Compile both for the same GPUs", tuple(lost)))
        return True

    def _check_in(self, symbol: RegisteredSymbol, fat_binary: FatBinaryContents) -> None:
        """Check that each image of a fat binary has the symbol, and a variable with the host's size."""
        having = [image for image in fat_binary.images if _has(image, symbol)]
        lacking = [image for image in fat_binary.images if not image.contents.is_opaque and not _has(image, symbol)]
        if lacking and not symbol.is_kernel and is_unused_static_variable(symbol.name, self._code.runtime):
            return
        if lacking and len(lacking) < len(fat_binary.images):
            targets = tuple(dict.fromkeys(image.target for image in lacking))
            verb = "launched" if symbol.is_kernel else "used"
            names = ", ".join([str(targets[0]), *(target.arch for target in targets[1:])])
            problem = f"is missing from the image for {names}, so it cannot be {verb} there"
            self.faults.append(SymbolFault(symbol, f"{problem}. {_SAME_GPUS}", targets))
        elif lacking:
            self.faults.append(SymbolFault(symbol, MISSING))
        elif not having:
            self.unchecked.append((symbol, _IN_UNREADABLE_CODE))

        for image in having if symbol.size else ():
            size = image.contents.sizes.get(symbol.name)
            if size and size != symbol.size:
                problem = f"has {symbol.size} bytes on the host and {size} in the image for {image.target}"
                self.faults.append(SymbolFault(symbol, f"{problem}. {SAME_SIZE}"))
                break

    def _explain_absence(self, symbols: list[RegisteredSymbol]) -> None:
        """Decide about the symbols that no image has. nvcc's unlinked code shows whether they were ever compiled."""
        code = self._code
        unlinked = code.read_unlinked()
        definers = _holders_of({symbol.name for symbol in symbols}, unlinked)
        has_opaque_code = any(fat_binary.is_opaque for fat_binary in (*code.fat_binaries, *unlinked))
        targets = {image.target for fat_binary in self._device_links() for image in fat_binary.images}
        kernel_patterns = cuda.referenced_kernel_patterns(code.file) if unlinked else []
        variable_patterns = cuda.referenced_variable_patterns(code.file) if unlinked else []

        for symbol in symbols:
            patterns = kernel_patterns if symbol.is_kernel else variable_patterns
            is_used = any(fnmatchcase(symbol.name, pattern) for pattern in patterns)
            images = [image for fat_binary in definers.get(symbol.name, ()) for image in fat_binary.images]
            if code.is_linked_elsewhere and (images or not unlinked):
                self.elsewhere.append(symbol)
            elif images and targets and not any(is_served(target, images) for target in targets):
                archs = ", ".join(dict.fromkeys(image.target.arch for image in images))
                self.faults.append(SymbolFault(symbol, f"its object has code only for {archs}. {_SAME_GPUS}"))
            elif images and targets and is_used and symbol.is_kernel:
                self.faults.append(SymbolFault(symbol, _STALE_LINK))
            elif images or (unlinked and has_opaque_code and not is_used):  # an emptied fat binary counts as opaque
                self.dropped.append(symbol)
            elif has_opaque_code:
                self.unchecked.append((symbol, _IN_UNREADABLE_CODE))
            elif symbol.is_kernel or not is_unused_static_variable(symbol.name, code.runtime):
                self.faults.append(SymbolFault(symbol, MISSING))

    def _device_links(self) -> list[FatBinaryContents]:
        """Return the fat binaries that no object's own constructor registers."""
        registered = {fat_binary_id for fat_binary_id, _ in self._claimed}
        return [fat_binary for fat_binary in self._code.fat_binaries if id(fat_binary) not in registered]


def findings_for(faults: list[SymbolFault]) -> list[Finding]:
    """Return one error for all symbols of a file that have the same problem. Only the first errors are spelled out."""
    groups: dict[tuple[str, bool, str, tuple[Target, ...]], dict[str, None]] = {}
    for symbol, problem, only_for in faults:
        groups.setdefault((symbol.registrant, symbol.is_kernel, problem, only_for), {})[symbol.name] = None

    findings = []
    for (registrant, is_kernel, problem, only_for), (first, *others) in groups.items():
        noun = "kernel" if is_kernel else "variable"
        message = f"{registrant}: {noun} {describe_briefly(first)} is registered, but {problem}"
        if others:
            message += f". The same holds for {_others_in_words(first, others, noun)}"
        findings.append(Finding(ERROR, message, only_for=only_for))

    if rest := findings[_MOST_REPORTED:]:
        findings[_MOST_REPORTED:] = [summary_of(rest, f"{len(rest)} more such problems were found")]
    return findings


def _others_in_words(first: str, others: list[str], noun: str) -> str:
    """Name the first few other symbols. If their short names would not tell them apart, only count them."""
    names = [describe_briefly(name) for name in others[:_MOST_NAMED]]
    if len({describe_briefly(first), *names}) <= len(names):
        return counted(len(others), f"more {noun}")
    return first_few(names + others[_MOST_NAMED:], _MOST_NAMED)


def _has(image: Image, symbol: RegisteredSymbol) -> bool:
    return symbol.name in (image.contents.kernels if symbol.is_kernel else image.contents.variables)


def _holders_of(names: set[str], fat_binaries: list[FatBinaryContents]) -> dict[str, list[FatBinaryContents]]:
    """Map each of the names to the fat binaries in which some image defines it."""
    holders: dict[str, list[FatBinaryContents]] = {}
    for fat_binary in fat_binaries:
        defined: set[str] = set()
        for image in fat_binary.images:
            defined |= names.intersection(image.contents.kernels)
            defined |= names.intersection(image.contents.variables)
        for name in defined:
            holders.setdefault(name, []).append(fat_binary)
    return holders
