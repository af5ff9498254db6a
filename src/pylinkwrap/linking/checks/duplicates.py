"""Finds different kernels that have one name. Kernels are weak, so the device link would silently keep the first.

OpenMP names a kernel after its file, function and line. A static function that is compiled twice, with
different macros, gives two kernels of one name. Templates and inline functions share names by design.
"""

from __future__ import annotations

from pylinkwrap.formats.entries import Entry
from pylinkwrap.model.code import DeviceObject
from pylinkwrap.model.findings import ERROR, WARN, Finding
from pylinkwrap.model.image import BITCODE, ELF
from pylinkwrap.model.link import Link
from pylinkwrap.model.plan import Plan
from pylinkwrap.model.selection import Selection
from pylinkwrap.record import Record
from pylinkwrap.runtimes.table import EntryRuntimes
from pylinkwrap.symbols.mangling import (
    TARGET_REGION,
    describe,
    function_of_region,
    has_internal_linkage,
    is_target_region,
)

_UNNAMED_TYPE = "$_"  # how clang begins the name of a lambda or class that no other file can refer to


class Clash(Record):
    """Two objects that have different kernels under one name."""

    name: str
    first: str  # the labels of two objects whose kernels differ
    second: str
    is_imported: bool = False  # one of them is from a shared library, and cannot be renamed
    is_certain: bool = True  # false if one is bitcode and the other machine code, which we cannot compare

    @property
    def problem(self) -> str:
        """Return the sentence that describes the clash to the user."""
        if self.first == self.second:
            kernel = describe(self.name)
            return f"{self.first} was merged from objects that have different kernels under one name, {kernel}"
        return f"{self.first} and {self.second} have different kernels under one name, {describe(self.name)}"


def find_clashes(selection: Selection, plans: list[Plan], link: Link) -> list[Clash]:
    """Return a clash for each kernel name whose definitions differ in their code, or cannot be compared."""
    imported, repeated = _imported_kernels(plans, selection)
    suspects = sorted(filter(may_differ, _repeated_kernels(selection) | repeated))
    if not suspects or not plans:
        return []

    clashes: dict[str, Clash] = {}
    for plan in plans:
        unsettled = [name for name in suspects if name not in clashes]
        variants = _kernel_variants(unsettled, plan, link)
        for (name, _), labels in variants.items():
            if len(labels) > 1:
                clashes[name] = Clash(name, labels[0], labels[1], name in imported)

        # Bitcode cannot be compared with machine code, so an OpenMP kernel that comes in both forms may differ.
        for name in filter(is_target_region, suspects):
            if name not in clashes and (name, BITCODE) in variants and (name, ELF) in variants:
                in_bitcode = variants[name, BITCODE][0]
                in_machine_code = variants[name, ELF][0]
                clashes[name] = Clash(name, in_bitcode, in_machine_code, name in imported, is_certain=False)
    return list(clashes.values())


def _kernel_variants(kernels: list[str], plan: Plan, link: Link) -> dict[tuple[str, str], list[str]]:
    """Map a kernel's name and form (bitcode or ELF) to the label of the first object with each different definition."""
    from pylinkwrap.linking.checks.fingerprint import fingerprints  # few links define a kernel twice

    kernels_by_object: dict[DeviceObject, list[str]] = {}
    for name in kernels:
        for code, _ in plan.symbols.definitions.get(name, ()):
            if not code.lazy:
                kernels_by_object.setdefault(code, []).append(name)

    variants: dict[tuple[str, str], dict[str, str]] = {}
    for code in plan.required:
        for name, fingerprint in fingerprints(code, kernels_by_object.get(code, []), link).items():
            labels_by_digest = variants.setdefault((name, fingerprint.form), {})
            labels_by_digest.setdefault(fingerprint.digest, code.label)
    return {key: list(labels_by_digest.values()) for key, labels_by_digest in variants.items()}


def private_handles(entries: list[Entry]) -> list[str]:
    """Return the host handles of those OpenMP kernels of which another module may have a different one.

    The handles are weak. Unless we hide them, the linker or the loader merges them with that module's.
    """
    return [
        f".{entry.name}.region_id"
        for entry in entries
        if entry.name.startswith(TARGET_REGION) and may_differ(entry.name)
    ]


def refusal_of(clash: Clash) -> Finding:
    """Report a clash that renaming could not resolve."""
    fix = "Give the functions different names, or compile both files with the same macros and options"
    if clash.is_certain:
        return Finding(ERROR, f"{clash.problem}; both would run the first. {fix}")
    problem = f"{clash.first} and {clash.second} both run the first one's kernel {describe(clash.name)}"
    return Finding(WARN, f"{problem}. Only one has device LTO, so their kernels cannot be compared. {fix}")


def _repeated_kernels(selection: Selection) -> set[str]:
    """Return the names of the kernels that have more than one entry."""
    runtimes = EntryRuntimes()
    seen = set()
    repeated = set()
    for host_object in selection.extracted:
        for entry in host_object.entries:
            if entry.name not in seen:
                seen.add(entry.name)
            elif entry.is_kernel and runtimes.runtime_if_bound(entry):
                repeated.add(entry.name)
    return repeated


def _imported_kernels(plans: list[Plan], selection: Selection) -> tuple[set[str], set[str]]:
    """Return the OpenMP kernels of the imported libraries, and those of them that another object has too."""
    imported: set[str] = set()
    repeated: set[str] = set()
    for plan in plans:
        names = []
        for device_object in plan.required:
            if device_object.library:
                symbols = plan.symbols.symbols_of(device_object)
                names += [symbol.name for symbol in symbols if symbol.defined and symbol.function]
        kernels = [name for name in names if name.startswith(TARGET_REGION)]
        if not kernels:
            continue

        seen = {entry.name for entry in selection.entries}
        for name in kernels:
            if name in seen:
                repeated.add(name)
            seen.add(name)
        imported.update(kernels)
    return imported, repeated


def may_differ(name: str) -> bool:
    """Tell whether two objects may have different kernels under this name.

    They may not if it is a C++ function with external linkage, whose definitions the language requires to agree.
    """
    function = function_of_region(name) if is_target_region(name) else name
    return not function.startswith(("_Z", "?")) or _UNNAMED_TYPE in function or has_internal_linkage(function)
