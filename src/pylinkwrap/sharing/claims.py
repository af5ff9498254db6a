"""The one rule for shared device code: two images may stay apart only if neither wants what the other offers.

An image makes a claim for each name in it. It *offers* a definition, which may be strong. It *wants* the definitions
that a static link could have preferred to its own. Two more kinds of claim have no symbol. An object with mutable
variables claims itself. And on a GPU, a call through a pointer wants every function whose address is taken, because a
kernel has the registers only for the functions of its own image.

The link, `verify` and `runtimes/sharing.h` all compare claims in the same way.
"""

from __future__ import annotations

from _blake2 import blake2b

from pylinkwrap.context import Context
from pylinkwrap.formats.binary import encode
from pylinkwrap.formats.shared_units import Claim
from pylinkwrap.model.code import DeviceCode
from pylinkwrap.runtimes.table import is_of_a_runtime
from pylinkwrap.sharing.contents import INLINE, STRONG, UNDEFINED, WEAK, WEAK_VARIABLE, Contents, contents_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

POINTERS = "function pointers"
_ANY, _STRONG = 1, 2
_OFFERS_AND_WANTS = {
    STRONG: (_ANY | _STRONG, 0),
    WEAK: (_ANY, _ANY),
    INLINE: (_ANY, _STRONG),
    WEAK_VARIABLE: (_ANY, _ANY),
    UNDEFINED: (0, _ANY),
}
_LONGEST_TITLE = 120


class Claimant:
    """`interposable` has, for a library's id, those of its definitions that the host's loader may replace.

    With `is_library`, the link's own code is judged as a later link will judge it.
    """

    def __init__(self, context: Context, interposable: dict[str, set[str]], *, is_library: bool = False) -> None:
        self._context, self._interposable, self._is_library = context, interposable, is_library
        self._contents: dict[DeviceCode, Contents] = {}

    def contents(self, code: DeviceCode) -> Contents:
        if code not in self._contents:
            self._contents[code] = contents_of(code, self._context)
        return self._contents[code]

    def may_yield(self, code: DeviceCode, name: str) -> bool:
        """Of a strong definition. A static link does not take an archive's member for a name that it has already."""
        is_optional = code.lazy or bool(code.origin.archive and (code.library or self._is_library))
        return is_optional or name in self._interposable.get(code.library, ())

    def addresses(self, code: list[DeviceCode]) -> dict[int, Claim]:
        """An inline definition has an address in each image. Few programs compare those, so only links go by this."""
        names = (name for piece in code if not is_of_a_runtime(piece) for name in self.contents(piece).addressed)
        return by_key(Claim(_number("&" + name), 0, _ANY, _ANY, name) for name in names)

    def claims(self, code: list[DeviceCode]) -> dict[int, Claim]:
        """Of an image with this code, in the order of its link."""
        pieces = sorted((piece for piece in code if not is_of_a_runtime(piece)), key=lambda piece: piece.target)
        winners: dict[str, tuple[tuple[int, bool], DeviceCode]] = {}
        for piece in pieces:
            for name, how in self.contents(piece).names.items():
                rank = how, how == STRONG and self.may_yield(piece, name)
                if name not in winners or rank < winners[name][0]:
                    winners[name] = rank, piece
        claims = [self._claim(name, *rank, piece) for name, (rank, piece) in winners.items()]
        contents = list(map(self.contents, pieces))
        claims += [Claim(_number(each.fingerprint), 0, _ANY, _ANY, each.variable) for each in contents if each.variable]
        return {claim.key: claim for claim in claims + _for_pointers(contents)}

    def _claim(self, name: str, how: int, yields: bool, piece: DeviceCode) -> Claim:
        contents, (offers, wants) = self.contents(piece), _OFFERS_AND_WANTS[how]
        origin = 0 if how in (WEAK_VARIABLE, UNDEFINED) else _number(contents.bodies.get(name, contents.fingerprint))
        return Claim(_number(name), origin, offers, _STRONG if yields else wants, name[:_LONGEST_TITLE])


def _for_pointers(contents: list[Contents]) -> list[Claim]:
    """Two images with the same functions can call each other's."""
    offering = sorted({each.fingerprint for each in contents if each.takes_addresses})
    offers, wants = _ANY * bool(offering), _ANY * any(each.calls_pointers for each in contents)
    return [Claim(_number(POINTERS), _number(" ".join(offering)), offers, wants, POINTERS)] if offers or wants else []


def _number(text: str) -> int:
    """Modules from different releases compare these, so it is no cache key."""
    return int.from_bytes(blake2b(encode(text), digest_size=8).digest(), "little") or 1


def by_key(claims: Iterable[Claim]) -> dict[int, Claim]:
    return {claim.key: claim for claim in claims}


def first_clash(one: dict[int, Claim], other: dict[int, Claim]) -> Claim | None:
    return next((one[key] for key in sorted(one.keys() & other.keys()) if one[key].clashes_with(other[key])), None)
