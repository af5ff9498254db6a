"""Holds the one rule that says whether two modules may each keep their own image.

They may if no symbol of one image would have been resolved to a definition in the other. To tell that, an image has a
*summary* for each name in it, with two sets of bits. `definitions` says whether the image defines the name, and whether
it does so strongly. `references` says which definitions a static link could have preferred to the image's own. Two
summaries of one name *clash* if the references of one meet the definitions of the other, and their code differs.

Three more things are summarised as if they were names:

- An object with mutable variables, since a second copy of that object would have variables of its own.
- The address of an inline definition, if code takes it.
- Function pointers. On a GPU, a call through a pointer refers to every function whose address is taken, because a
  kernel has the registers only for the functions of its own image.

The link, `verify` and `runtimes/sharing.h` all compare summaries in the same way.
"""

from __future__ import annotations

from _blake2 import blake2b
from collections.abc import Iterable

from pylinkwrap.formats.binary import encode
from pylinkwrap.formats.object_file import Symbol
from pylinkwrap.formats.stored.shared_units import SymbolSummary
from pylinkwrap.model.code import DeviceObject
from pylinkwrap.model.link import Link
from pylinkwrap.runtimes.openmp import is_device_runtime
from pylinkwrap.shared_libraries.contents import (
    INLINE,
    STRONG,
    UNDEFINED,
    WEAK,
    WEAK_VARIABLE,
    ObjectSummary,
    summarise_object,
)
from pylinkwrap.symbols.table import SymbolTable

POINTERS = "function pointers"
# The precedence of a strong definition. The lowest wins, and two firm ones are a duplicate symbol.
OVERRIDING, FIRM, PREEMPTIBLE, OPTIONAL = range(4)
_ANY, _STRONG, _UNLESS_A_PLUGIN = 1, 2, 4  # the bits of `definitions` and `references`
_DEFINITIONS_AND_REFERENCES = {
    STRONG: (_ANY | _STRONG, 0),
    WEAK: (_ANY, _ANY),
    INLINE: (_ANY, _STRONG),
    WEAK_VARIABLE: (_ANY, _ANY),
}
_LONGEST_TITLE = 120


class Summariser:
    """Makes the symbol summaries of images, resolving symbols as a static link of all modules would.

    `preemptible` maps the id of each library to those of its names that another module may preempt. The key "" stands
    for the link's own code. With `is_library`, the link's own code is judged as a later link will judge it.
    """

    def __init__(self, link: Link, preemptible: dict[str, set[str]], *, is_library: bool = False) -> None:
        self._link = link
        self._preemptible = preemptible
        self._is_library = is_library
        self._objects: dict[DeviceObject, ObjectSummary] = {}

    def summary_of(self, device_object: DeviceObject) -> ObjectSummary:
        """Return what one object defines and uses."""
        if device_object not in self._objects:
            self._objects[device_object] = summarise_object(device_object, self._link)
        return self._objects[device_object]

    def precedence(self, device_object: DeviceObject, name: str) -> int:
        """Return the precedence of an object's strong definition.

        It depends on whether the object came from an archive, since a static link does not extract a member for a name
        that is already defined.
        """
        is_preemptible = name in self._preemptible.get(device_object.library, ())
        is_member = bool(device_object.origin.archive)
        is_imported = bool(device_object.library)
        if device_object.lazy or (is_preemptible and is_member and not is_imported):
            return OPTIONAL
        if is_member:
            return PREEMPTIBLE if is_imported or self._is_library else OVERRIDING
        return PREEMPTIBLE if is_preemptible and is_imported else FIRM

    def symbol_table(self, code: list[DeviceObject]) -> SymbolTable[DeviceObject]:
        """Return the table of an image with this code, which ranks definitions as a static link of all modules does."""

        def read_symbols(device_object: DeviceObject) -> list[Symbol]:
            names = self.summary_of(device_object).names
            return [Symbol(name, binding != UNDEFINED, binding != STRONG, False) for name, binding in names.items()]

        def rank(device_object: DeviceObject, symbol: Symbol) -> tuple[int, ...]:
            binding = self.summary_of(device_object).names[symbol.name]
            return binding, self.precedence(device_object, symbol.name) if binding == STRONG else FIRM

        users_code = [device_object for device_object in code if not is_device_runtime(device_object)]
        users_code.sort(key=lambda device_object: device_object.target)
        return SymbolTable(users_code, read_symbols, precedence=rank)

    def winners(self, code: list[DeviceObject]) -> dict[str, str]:
        """Return what the order of this code decides: a hash of each winning definition that is not inline."""
        table = self.symbol_table(code)
        hashes = {}
        for name in table.definitions:
            winner = self.summary_of(table.winner(name)[0])
            if winner.names[name] != INLINE:
                hashes[name] = winner.bodies.get(name, winner.content_hash)
        return hashes

    def summaries(self, code: list[DeviceObject]) -> dict[int, SymbolSummary]:
        """Return the summaries of an image with this code, by their keys. The code is in the order of its link."""
        table = self.symbol_table(code)
        summaries = [self._for_definition(name, table.winner(name)[0]) for name in table.definitions]
        summaries += [SymbolSummary(_number(name), 0, 0, _ANY, name[:_LONGEST_TITLE]) for name in table.undefined()]

        objects = [self.summary_of(device_object) for device_object in table.objects]
        for summary in objects:
            if summary.variable:
                summaries.append(SymbolSummary(_number(summary.content_hash), 0, _ANY, _ANY, summary.variable))
        return by_key(summaries + _for_addresses(objects) + _for_pointers(objects))

    def _for_definition(self, name: str, device_object: DeviceObject) -> SymbolSummary:
        """Return the summary of a name whose winning definition is in this object."""
        summary = self.summary_of(device_object)
        binding = summary.names[name]
        definitions, references = _DEFINITIONS_AND_REFERENCES[binding]
        if binding == STRONG and self.precedence(device_object, name) >= PREEMPTIBLE:
            references = _STRONG
        origin = 0 if binding == WEAK_VARIABLE else _number(summary.bodies.get(name, summary.content_hash))
        return SymbolSummary(_number(name), origin, definitions, references, name[:_LONGEST_TITLE])


def _for_addresses(objects: list[ObjectSummary]) -> list[SymbolSummary]:
    """Return a summary for each inline definition whose address is taken. It would have another address in each image.

    Passing a constant by reference takes its address too. That is so common that it does not stop a plugin.
    """
    summaries = []
    for summary in objects:
        for name, is_function in summary.addressed.items():
            bits = _ANY if is_function else _UNLESS_A_PLUGIN
            summaries.append(SymbolSummary(_number("&" + name), 0, bits, bits, name[:_LONGEST_TITLE]))
    return summaries


def _for_pointers(objects: list[ObjectSummary]) -> list[SymbolSummary]:
    """Return the summary of an image's function pointers, if it takes the address of a function or calls through one.

    Two images that take the addresses in the same objects do not clash, since they have the same functions.
    """
    taking_addresses = sorted({summary.content_hash for summary in objects if summary.takes_addresses})
    definitions = _ANY if taking_addresses else 0
    calls_pointers = any(summary.calls_pointers for summary in objects)
    references = _ANY if calls_pointers else 0
    if not definitions and not references:
        return []
    return [SymbolSummary(_number(POINTERS), _number(" ".join(taking_addresses)), definitions, references, POINTERS)]


def _number(text: str) -> int:
    """Hash a text to a 64-bit number that is not 0.

    Modules from different releases compare these, so it must never change.
    """
    return int.from_bytes(blake2b(encode(text), digest_size=8).digest(), "little") or 1


def by_key(summaries: Iterable[SymbolSummary]) -> dict[int, SymbolSummary]:
    """Index symbol summaries by their key, which is a hash of the symbol's name."""
    return {summary.key: summary for summary in summaries}


def first_clash(one: dict[int, SymbolSummary], other: dict[int, SymbolSummary]) -> SymbolSummary | None:
    """Return a summary of the first image that clashes with the second image, or None if both may stay as they are."""
    for key in sorted(one.keys() & other.keys()):
        if one[key].clashes_with(other[key]):
            return one[key]
    return None
