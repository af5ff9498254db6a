"""Binds each host entry to the symbol of an image that it stands for.

The rules are tried in order, and the first that has candidates decides: the exact name, then the same demangled path,
then the same last segment of a path. Only plain device code, such as Rust's, needs more than the first rule.
"""

from __future__ import annotations

from pylinkwrap.formats.entries import Entry
from pylinkwrap.model.image import Image
from pylinkwrap.record import Record
from pylinkwrap.symbols.mangling import demangle, parse_name

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection

# The rules, as `--explain` prints them.
BY_OPTION = "--kernel"
EXACT = "exact name"
BY_PATH = "same path"
BY_LAST_SEGMENT = "last path segment"
WITHOUT_ID = "without its file's id"
_FEW_NAMES = 256


class Binding(Record):
    """An entry, and the symbols of one image that match it."""

    entry: Entry
    match: Match

    @property
    def device_name(self) -> str:
        """Return the symbol that the entry is bound to, or "" unless exactly one symbol matches."""
        return self.match.candidates[0] if len(self.match.candidates) == 1 else ""


class BoundImage(Record):
    """An image, with a binding for each entry of one of its runtimes."""

    image: Image
    runtime: str
    bindings: list[Binding]  # in the order of the entries


class Bindings(Record):
    """The result of binding every entry in every image."""

    entries: list[Entry]  # including SYCL's, which we make from the images
    images: list[BoundImage]


def bind_entries(entries: list[Entry], images: list[Image]) -> list[BoundImage]:
    """Match the entries against each image. An image that serves two runtimes is bound once for each."""
    bound = []
    for image in images:
        if image.contents.is_opaque:  # we trust that it has what the entries name
            kernels = variables = SymbolIndex({entry.device_name or entry.name for entry in entries})
        else:
            kernels = SymbolIndex(image.contents.kernels, image.renamed)
            variables = SymbolIndex(image.contents.variables, image.renamed)

        for runtime in image.runtimes:
            bindings = []
            for entry in entries:
                if entry.runtime == runtime:
                    index = kernels if _is_kernel(entry, image) else variables
                    bindings.append(Binding(entry, index.match(entry)))
            bound.append(BoundImage(image, runtime, bindings))
    return bound


def bind_as_registered(entries: list[Entry], image: Image, runtime: str, renames: dict[str, str]) -> BoundImage:
    """Bind the entries of a linked file as its runtime will: by exact name, after our registration's `renames`."""
    bindings = []
    for entry in entries:
        name = renames.get(entry.name) or entry.name
        symbols = image.contents.kernels if _is_kernel(entry, image) else image.contents.variables
        candidates = [name] if name in symbols or image.contents.is_opaque else []
        bindings.append(Binding(entry, Match(EXACT, candidates)))
    return BoundImage(image, runtime, bindings)


def _is_kernel(entry: Entry, image: Image) -> bool:
    """Tell whether an entry is for a kernel. The entry of an array without elements looks the same as a kernel's."""
    return entry.is_kernel and entry.name not in image.contents.variables


class Match(Record):
    """The symbols that match an entry, and the rule that found them."""

    rule: str
    candidates: list[str]


class SymbolIndex:
    """Finds the symbols that match an entry. It demangles nothing until a name fails to match exactly."""

    def __init__(self, symbols: Collection[str], renamed: dict[str, str] | None = None) -> None:
        self.symbols = symbols
        self._renamed = renamed or {}  # maps the name in an object to the name in the image
        self._tables: tuple[dict[str, list[str]], ...] = ()  # the symbols by each field of their demangled `Name`

    def match(self, entry: Entry) -> Match:
        """Return the symbols that match an entry, or that match the device name which `--kernel` gave it."""
        name = entry.device_name or entry.name
        if name in self._renamed and self._renamed[name] in self.symbols:
            return Match(WITHOUT_ID, [self._renamed[name]])

        match = Match(EXACT, [name]) if name in self.symbols else self._match_demangled(name, entry)
        return Match(BY_OPTION, match.candidates) if entry.device_name else match

    def _match_demangled(self, name: str, entry: Entry) -> Match:
        """Match a name that no symbol has exactly, by its demangled path or by the last segment of that path."""
        if not self._tables:
            self._tables = ({}, {}, {})
            for symbol in sorted(self.symbols):
                for table, key in zip(self._tables, parse_name(symbol), strict=True):
                    table.setdefault(key, []).append(symbol)
        by_signature, by_path, by_last_segment = self._tables

        parsed = parse_name(name)
        if demangle(name) != name:
            # A mangled C++ name has parameters, and another overload is not the same function.
            return Match(BY_PATH, by_signature.get(parsed.signature, []))
        if parsed.signature != parsed.last:
            return Match(BY_PATH, by_signature.get(parsed.signature) or by_path.get(parsed.signature, []))
        if entry.is_paired and not entry.is_kernel and not entry.device_name:
            # A compiler names its own variables exactly, and `x` is then not `space::x`.
            return Match(BY_LAST_SEGMENT, [])
        return Match(BY_LAST_SEGMENT, by_last_segment.get(name, []))


def candidates_among(symbols: Collection[str], entries: list[Entry]) -> list[list[str]]:
    """Return, for each entry, the symbols that match it.

    A library may have very many symbols. So only those are demangled that contain the identifier of some entry.
    """
    names = {entry.device_name or entry.name for entry in entries}
    inexact = {name for name in names if name not in symbols}
    if len(inexact) <= _FEW_NAMES:
        identifiers = {parse_name(name).path.partition("<")[0].rpartition("::")[2] for name in inexact}
        if all(identifier.isascii() and identifier.isidentifier() for identifier in identifiers):
            likely: set[str] = set()
            for identifier in identifiers:
                likely.update(symbol for symbol in symbols if identifier in symbol)
            symbols = likely | (names - inexact)

    index = SymbolIndex(symbols)
    return [index.match(entry).candidates for entry in entries]
