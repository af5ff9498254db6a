"""The one rule for shared device code: two images may stay apart only if neither wants what the other offers.

An image makes a claim for each name in it. It *offers* a definition, which may be strong. It *wants* the definitions
that a static link could have preferred to its own. There are three more kinds of claim. An object with mutable
variables claims itself. Code that takes the address of an inline definition claims that address. And on a GPU, a call
through a pointer wants every function whose address is taken, because a kernel has the registers only for the
functions of its own image.

The link, `verify` and `runtimes/sharing.h` all compare claims in the same way.
"""

from __future__ import annotations

from _blake2 import blake2b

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
    contents_of,
)
from pylinkwrap.symbols.table import SymbolTable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

POINTERS = "function pointers"
# The standing of a strong definition. The lowest wins, and two firm ones are a duplicate.
OVERRIDING, FIRM, YIELDING, OPTIONAL = range(4)
_ANY, _STRONG, _UNLESS_A_PLUGIN = 1, 2, 4  # the bits of what a claim offers and wants
_OFFERS_AND_WANTS = {
    STRONG: (_ANY | _STRONG, 0),
    WEAK: (_ANY, _ANY),
    INLINE: (_ANY, _STRONG),
    WEAK_VARIABLE: (_ANY, _ANY),
}
_LONGEST_TITLE = 120


class Claimant:
    """`displaced` has the names that another module may take over, by their library's id. The link's own is empty.

    With `is_library`, the link's own code is judged as a later link will judge it.
    """

    def __init__(self, link: Link, displaced: dict[str, set[str]], *, is_library: bool = False) -> None:
        self._link, self._displaced, self._is_library = link, displaced, is_library
        self._contents: dict[DeviceObject, ObjectSummary] = {}

    def contents(self, code: DeviceObject) -> ObjectSummary:
        if code not in self._contents:
            self._contents[code] = contents_of(code, self._link)
        return self._contents[code]

    def standing(self, code: DeviceObject, name: str) -> int:
        """Of a strong definition. A static link does not take an archive's member for a name that it has already."""
        is_displaced = name in self._displaced.get(code.library, ())
        if code.lazy or (is_displaced and code.origin.archive and not code.library):
            return OPTIONAL
        if code.origin.archive:
            return YIELDING if code.library or self._is_library else OVERRIDING
        return YIELDING if is_displaced and code.library else FIRM

    def symbol_table(self, code: list[DeviceObject]) -> SymbolTable[DeviceObject]:
        """Return the table of an image with this code, which ranks definitions as a static link of all modules does."""

        def read_symbols(device_object: DeviceObject) -> list[Symbol]:
            names = self.contents(device_object).names
            return [Symbol(name, how != UNDEFINED, how != STRONG, False) for name, how in names.items()]

        def precedence(device_object: DeviceObject, symbol: Symbol) -> tuple[int, ...]:
            how = self.contents(device_object).names[symbol.name]
            return how, self.standing(device_object, symbol.name) if how == STRONG else FIRM

        return SymbolTable(_users_pieces(code), read_symbols, precedence=precedence)

    def choices(self, code: list[DeviceObject]) -> dict[str, str]:
        """Return what the order of this code decides: a digest of each winning definition that is not inline."""
        table = self.symbol_table(code)
        chosen = {}
        for name in table.definitions:
            contents = self.contents(table.winner(name)[0])
            if contents.names[name] != INLINE:
                chosen[name] = contents.bodies.get(name, contents.fingerprint)
        return chosen

    def claims(self, code: list[DeviceObject]) -> dict[int, SymbolSummary]:
        """Return the claims of an image with this code, which is in the order of its link, by their keys."""
        table = self.symbol_table(code)
        claims = [self._claim(name, table.winner(name)[0]) for name in table.definitions]
        claims += [SymbolSummary(_number(name), 0, 0, _ANY, name[:_LONGEST_TITLE]) for name in table.undefined()]
        contents = [self.contents(device_object) for device_object in table.objects]
        claims += [
            SymbolSummary(_number(each.fingerprint), 0, _ANY, _ANY, each.variable) for each in contents if each.variable
        ]
        return by_key(claims + _for_addresses(contents) + _for_pointers(contents))

    def _claim(self, name: str, device_object: DeviceObject) -> SymbolSummary:
        """Return the claim for a name whose winning definition is in this piece."""
        contents = self.contents(device_object)
        how = contents.names[name]
        offers, wants = _OFFERS_AND_WANTS[how]
        if how == STRONG and self.standing(device_object, name) >= YIELDING:
            wants = _STRONG
        origin = 0 if how == WEAK_VARIABLE else _number(contents.bodies.get(name, contents.fingerprint))
        return SymbolSummary(_number(name), origin, offers, wants, name[:_LONGEST_TITLE])


def _users_pieces(code: list[DeviceObject]) -> list[DeviceObject]:
    return sorted(
        (device_object for device_object in code if not is_device_runtime(device_object)),
        key=lambda device_object: device_object.target,
    )


def _for_addresses(contents: list[ObjectSummary]) -> list[SymbolSummary]:
    """Claim each inline definition whose address is taken. It would have another address in each image.

    Passing a constant by reference takes its address too. That is so common that it does not stop a plugin.
    """
    claims = []
    for piece in contents:
        for name, is_function in piece.addressed.items():
            bits = _ANY if is_function else _UNLESS_A_PLUGIN
            claims.append(SymbolSummary(_number("&" + name), 0, bits, bits, name[:_LONGEST_TITLE]))
    return claims


def _for_pointers(contents: list[ObjectSummary]) -> list[SymbolSummary]:
    """Two images with the same functions can call each other's."""
    offering = sorted({each.fingerprint for each in contents if each.takes_addresses})
    offers, wants = _ANY * bool(offering), _ANY * any(each.calls_pointers for each in contents)
    return (
        [SymbolSummary(_number(POINTERS), _number(" ".join(offering)), offers, wants, POINTERS)]
        if offers or wants
        else []
    )


def _number(text: str) -> int:
    """Modules from different releases compare these, so it is no cache key."""
    return int.from_bytes(blake2b(encode(text), digest_size=8).digest(), "little") or 1


def by_key(claims: Iterable[SymbolSummary]) -> dict[int, SymbolSummary]:
    return {claim.key: claim for claim in claims}


def first_clash(one: dict[int, SymbolSummary], other: dict[int, SymbolSummary]) -> SymbolSummary | None:
    return next((one[key] for key in sorted(one.keys() & other.keys()) if one[key].clashes_with(other[key])), None)
