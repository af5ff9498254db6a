"""Different kernels under one name. Kernels are weak, so the device link silently keeps the first.

OpenMP names a kernel after its file, function and line. A static function that is compiled twice, with
different macros, gives two kernels of one name. Templates and inline functions share names by design.
"""

from __future__ import annotations

from pylinkwrap.formats.entries import Entry
from pylinkwrap.model.code import DeviceObject
from pylinkwrap.model.findings import ERROR, Finding
from pylinkwrap.model.link import Link
from pylinkwrap.model.plan import Plan
from pylinkwrap.model.selection import Selection
from pylinkwrap.record import Record
from pylinkwrap.runtimes.table import EntryRuntimes
from pylinkwrap.symbols.mangling import TARGET_REGION, describe, has_internal_linkage

_UNNAMED_TYPE = "$_"  # how clang begins the name of a lambda or class that no other file can refer to


class Clash(Record):
    name: str
    first: str  # the labels of two objects whose kernels differ
    second: str
    is_offered: bool = False  # a library has one of them, and that one cannot be renamed

    @property
    def problem(self) -> str:
        return f"{self.first} and {self.second} have different kernels under one name, {describe(self.name)}"


def find_clashes(selection: Selection, plans: list[Plan], link: Link) -> list[Clash]:
    offered, repeated = _offered_kernels(plans, selection)
    suspects = sorted(filter(may_differ, _repeated_kernels(selection) | repeated))
    if not suspects or not plans:
        return []
    from pylinkwrap.linking.checks.fingerprint import fingerprints  # few links have a suspect

    clashes: dict[str, Clash] = {}
    for plan in plans:
        variants: dict[tuple[str, str], dict[str, str]] = {}  # by name and form: the first object with each digest
        suspects_by_code: dict[DeviceObject, list[str]] = {}
        for name in suspects:
            for code, _ in plan.symbols.definitions.get(name, ()):
                if not code.lazy and name not in clashes:
                    suspects_by_code.setdefault(code, []).append(name)
        for code in plan.required:
            own = suspects_by_code.get(code, [])
            for name, fingerprint in fingerprints(code, own, link).items():
                variants.setdefault((name, fingerprint.form), {}).setdefault(fingerprint.digest, code.label)
        for (name, _), labels in variants.items():
            if len(labels) > 1:
                first, second, *_ = labels.values()
                clashes[name] = Clash(name, first, second, name in offered)
    return list(clashes.values())


def private_handles(entries: list[Entry]) -> list[str]:
    """The host symbols that stand for kernels which another module may have a different one of.

    They are weak, so the linker or the loader would otherwise merge them with that module's.
    """
    return [
        f".{entry.name}.region_id"
        for entry in entries
        if entry.name.startswith(TARGET_REGION) and may_differ(entry.name)
    ]


def refusal_of(clash: Clash) -> Finding:
    """For one that renaming could not settle."""
    cure = "Give the functions different names, or compile both files with the same macros and options"
    return Finding(ERROR, f"{clash.problem}; both would run the first. {cure}")


def _repeated_kernels(selection: Selection) -> set[str]:
    seen, repeated, kinds = set(), set(), EntryRuntimes()
    for host_object in selection.extracted:
        for entry in host_object.entries:
            if entry.name not in seen:
                seen.add(entry.name)
            elif entry.is_kernel and kinds.runtime_if_bound(entry):
                repeated.add(entry.name)
    return repeated


def _offered_kernels(plans: list[Plan], selection: Selection) -> tuple[set[str], set[str]]:
    """The OpenMP kernels of the libraries that were taken in, and those of them that another object has too."""
    offered, repeated = set[str](), set[str]()
    for plan in plans:
        symbols = (symbol for code in plan.required if code.library for symbol in plan.symbols.symbols_of(code))
        names = [
            symbol.name
            for symbol in symbols
            if symbol.defined and symbol.function and symbol.name.startswith(TARGET_REGION)
        ]
        seen = {entry.name for entry in selection.entries} if names else set()
        for name in names:
            (repeated if name in seen else seen).add(name)
        offered.update(names)
    return offered, repeated


def may_differ(name: str) -> bool:
    """Tell whether two objects may have different kernels under this name.

    They may not if it is a C++ function with external linkage, whose definitions the language requires to agree.
    """
    function = name.removeprefix(TARGET_REGION).split("_", 2)[-1] if name.startswith(TARGET_REGION) else name
    return not function.startswith(("_Z", "?")) or _UNNAMED_TYPE in function or has_internal_linkage(function)
