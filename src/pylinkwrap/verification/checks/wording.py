"""Writes the messages about entries that cannot be bound. Each message names the entry, its object, and a fix."""

from __future__ import annotations

from pylinkwrap.formats import elf, elf_sections
from pylinkwrap.formats.entries import Entry
from pylinkwrap.formats.identify import is_elf
from pylinkwrap.model.image import Image
from pylinkwrap.runtimes.table import RUNTIMES
from pylinkwrap.symbols.mangling import demangle, describe, is_legacy_rust, parse_name

_USE_V0 = "legacy Rust names do not tell generic instances apart: compile both sides with -Csymbol-mangling-version=v0"
_MOST_COMPARED = 2000


def _subject(entry: Entry) -> str:
    """Return the start of a message: the object's name, and the kernel or variable."""
    wanted = f", bound by --kernel to {entry.device_name}," if entry.device_name else ""
    return f"{entry.label}: {'kernel' if entry.is_kernel else 'variable'} {describe(entry.name)}{wanted}"


def _listed(symbols: list[str]) -> str:
    """Return the first symbols, each on an indented line."""
    return "".join(f"\n  {describe(symbol)}" for symbol in symbols[:20])


def ambiguous(entry: Entry, image: Image, candidates: list[str]) -> str:
    """Return the message for an entry that matches several device symbols."""
    is_generic = len(set(map(demangle, candidates))) < len(candidates) and any(map(is_legacy_rust, candidates))
    fix = f"choose one with --kernel={entry.name}=DEVICE_NAME"
    if is_generic:
        fix += f"; {_USE_V0}"
    return f"{_subject(entry)} is ambiguous in the image for {image.target}; it could be:{_listed(candidates)}\n{fix}"


def indistinguishable(entry: Entry, host_names: list[str]) -> str:
    """Return the message for several host entries that match one device kernel."""
    return (
        f"{_subject(entry)} is ambiguous; these host entries lead to one device kernel:{_listed(host_names)}\n{_USE_V0}"
    )


def named_differently(entry: Entry, names: list[str]) -> str:
    """Return the message for an entry that matches a different name in each image."""
    reason = f"the {RUNTIMES[entry.runtime].title} runtime takes one name for all images; mangle it alike for every GPU"
    return f"{_subject(entry)} has different names in different images:{_listed(names)}\n{reason}"


def wrong_size(entry: Entry, image: Image, size: int) -> str:
    """Return the message for a variable whose host and device copies differ in size."""
    sizes = f"has {entry.size} bytes on the host and {size} in the image for {image.target}"
    return f"{_subject(entry)} {sizes}; declare it with one type on both sides"


def undefined(image: Image, symbols: tuple[str, ...]) -> str:
    """Return the message for an image that has undefined symbols."""
    fix = "link it with their definitions. If it was linked elsewhere, give pylinkwrap its objects and libraries"
    return f"the image for {image.target} will not load; it has undefined symbols:{_listed(list(symbols))}\n{fix}"


def missing(entry: Entry, lacking: list[Image], everywhere: bool) -> str:
    """Return the message for an entry that the images in `lacking` do not define."""
    if not lacking:
        return (
            f"{_subject(entry)} has a host entry, but there is no {entry.runtime} device code at all. The object's"
            " .llvm.offloading section may have been stripped; plain device code is given with --device-input="
        )
    targets = ", ".join(str(image.target) for image in lacking)
    if not everywhere:
        problem = f"{_subject(entry)} is missing from the image for {targets}, so it cannot be used there"
        return f"{problem}. Compile that file for every GPU of the program"
    cause = _cause(entry, lacking[0]) or "compile its device code for that target, or name it with --kernel=HOST=DEVICE"
    problem = f"{_subject(entry)} has a host entry but is missing from every device image ({targets})"
    return f"{problem}; {cause}{_nearest(entry, lacking[0])}"


def _cause(entry: Entry, image: Image) -> str | None:
    """Return the likely reason why the image lacks the entry's symbol, or None if we see none."""
    name = entry.device_name or entry.name
    path = parse_name(name).path
    functions = image.contents.not_kernels
    if name in functions or any(path in (other.path, other.last) for other in map(parse_name, functions)):
        return "the function of that name is not a kernel, and has no descriptor"
    view = image.content.view()
    if is_elf(view) and any(
        symbol.name == name and symbol.section for symbol in elf.ElfFile(view).symbol_table(elf_sections.SHT_SYMTAB)
    ):
        return "the image defines that name, but does not export it as such: it is hidden, local or of another type"
    for kernel in image.contents.kernels:
        same_item = parse_name(kernel).path.partition("<")[0] == path.partition("<")[0]
        if same_item and (is_legacy_rust(kernel) or is_legacy_rust(name)):
            return _USE_V0
    return None


def _nearest(entry: Entry, image: Image) -> str:
    """Return lines that list the image's three symbols whose names are most like the entry's."""
    import difflib  # only a failing link gets here

    symbols = sorted(image.contents.kernels if entry.is_kernel else image.contents.variables)
    wanted = parse_name(entry.device_name or entry.name).path

    def likeness(symbol: str) -> float:
        path = parse_name(symbol).path
        spellings = (path, path.partition("<")[0].rpartition("::")[2])
        return max(difflib.SequenceMatcher(None, wanted[:200], spelling[:200]).ratio() for spelling in spellings)

    compared = [symbol for symbol in symbols if not symbol.startswith(".offloading.")][:_MOST_COMPARED]
    nearest = sorted(compared, key=likeness, reverse=True)[:3]
    return f"\nthe nearest names are:{_listed(nearest)}" if nearest else ""
