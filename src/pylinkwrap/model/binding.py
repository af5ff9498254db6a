"""A host entry and the symbols of an image that it leads to. The first rule that has candidates decides."""

from __future__ import annotations

from pylinkwrap.formats.entries import Entry
from pylinkwrap.model.image import Image
from pylinkwrap.record import Record
from pylinkwrap.symbols.mangling import demangle, parse_name

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection
BY_OPTION, EXACT, BY_PATH, BY_LAST_SEGMENT = "--kernel", "exact name", "same path", "last path segment"
WITHOUT_ID = "without its file's id"
_FEW_NAMES = 256


class Binding(Record):
    entry: Entry
    match: Match

    @property
    def device_name(self) -> str:
        """Empty unless there is exactly one candidate."""
        return self.match.candidates[0] if len(self.match.candidates) == 1 else ""


class BoundImage(Record):
    image: Image
    runtime: str
    bindings: list[Binding]  # one for each entry of the kind, in the entries' order


class Bindings(Record):
    entries: list[Entry]  # with those that only the images could tell
    images: list[BoundImage]


def bind_entries(entries: list[Entry], images: list[Image]) -> list[BoundImage]:
    bound = []
    for image in images:
        kernels, variables = (
            SymbolIndex(each, image.renamed) for each in (image.contents.kernels, image.contents.variables)
        )
        if image.contents.is_opaque:
            kernels = variables = SymbolIndex({entry.device_name or entry.name for entry in entries})
        for kind in image.runtimes:
            own = (entry for entry in entries if entry.runtime == kind)
            bindings = [Binding(entry, (kernels if entry.is_kernel else variables).match(entry)) for entry in own]
            bound.append(BoundImage(image, kind, bindings))
    return bound


def bind_as_registered(entries: list[Entry], image: Image, kind: str, renames: dict[str, str]) -> BoundImage:
    """What the runtime will do with a finished binary: look up exactly the name it is given."""
    bindings = []
    for entry in entries:
        name = renames.get(entry.name) or entry.name
        present = name in (image.contents.kernels if entry.is_kernel else image.contents.variables)
        bindings.append(Binding(entry, Match(EXACT, [name] if present or image.contents.is_opaque else [])))
    return BoundImage(image, kind, bindings)


class Match(Record):
    rule: str
    candidates: list[str]


class SymbolIndex:
    """Demangles nothing until a name fails to match exactly."""

    def __init__(self, symbols: Collection[str], renamed: dict[str, str] | None = None) -> None:
        self.symbols, self._renamed = symbols, renamed or {}
        self._tables: tuple[dict[str, list[str]], ...] = ()

    def match(self, entry: Entry) -> Match:
        name = entry.device_name or entry.name
        if name in self._renamed and self._renamed[name] in self.symbols:
            return Match(WITHOUT_ID, [self._renamed[name]])
        found = Match(EXACT, [name]) if name in self.symbols else self._match_demangled(name, entry)
        return Match(BY_OPTION, found.candidates) if entry.device_name else found

    def _match_demangled(self, name: str, entry: Entry) -> Match:
        if not self._tables:
            self._tables = ({}, {}, {})
            for symbol in sorted(self.symbols):
                for table, key in zip(self._tables, parse_name(symbol), strict=True):
                    table.setdefault(key, []).append(symbol)
        by_signature, by_path, by_last = self._tables
        wanted, is_mangled = parse_name(name), demangle(name) != name
        if is_mangled or wanted.signature != wanted.last:
            # A mangled C++ name has parameters, and another overload is not the same function.
            loosely = [] if is_mangled else by_path.get(wanted.signature, [])
            return Match(BY_PATH, by_signature.get(wanted.signature) or loosely)
        # A compiler names its own globals exactly, and `x` is then not `space::x`.
        return Match(
            BY_LAST_SEGMENT,
            by_last.get(name, []) if entry.is_kernel or not entry.is_paired or entry.device_name else [],
        )


def candidates_among(symbols: Collection[str], entries: list[Entry]) -> list[list[str]]:
    """For each entry. Of a library's many symbols, only those that spell an item's own name are demangled."""
    names = [entry.device_name or entry.name for entry in entries]
    inexact = {name for name in names if name not in symbols}
    if len(inexact) <= _FEW_NAMES:
        items = {parse_name(name).path.partition("<")[0].rpartition("::")[2] for name in inexact}
        if all(item.isascii() and item.isidentifier() for item in items):
            likely = {symbol for item in items for symbol in symbols if item in symbol}
            symbols = likely.union(name for name in names if name not in inexact)
    index = SymbolIndex(symbols)
    return [index.match(entry).candidates for entry in entries]
