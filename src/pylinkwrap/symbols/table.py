"""`SymbolTable`, the one answer to "which objects are linked, and whose definition of a name wins?".

It follows the rules of a static ELF link. A lazy object, such as an archive's member, is extracted if it is the first
to define a name that a linked object needs. A strong definition beats a common one, which beats a weak one. Among
equals the first wins. Shared device code and some host linkers rank definitions otherwise, and pass their own rule.
"""

from __future__ import annotations

from pylinkwrap.formats.object_file import Symbol
from pylinkwrap.record import Generic, TypeVar

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

Object = TypeVar("Object")
STRONG, COMMON, WEAK = range(3)


def strength(symbol: Symbol) -> int:
    """Return STRONG, COMMON or WEAK for a definition. The lowest wins."""
    if symbol.common:
        return COMMON
    return WEAK if symbol.weak else STRONG


class SymbolTable(Generic[Object]):
    """The symbols of some objects, in link order. Nothing is read until a question needs it, and nothing twice."""

    def __init__(
        self,
        objects: list[Object],
        read_symbols: Callable[[Object], list[Symbol]],
        is_lazy: Callable[[Object], bool] = lambda _: False,
        precedence: Callable[[Object, Symbol], tuple[int, ...]] = lambda _, symbol: (strength(symbol),),
    ) -> None:
        """Of the definitions of one name, the one with the lowest `precedence` wins."""
        self.objects = objects
        self._read_symbols = read_symbols
        self._is_lazy = is_lazy
        self._precedence = precedence
        self._symbols: dict[Object, list[Symbol]] = {}
        self._linked: list[Object] | None = None
        self._definitions: dict[str, list[tuple[Object, Symbol]]] | None = None

    def with_objects(self, objects: list[Object]) -> SymbolTable[Object]:
        """Return a table of other objects under the same rules. What this table has read is not read again."""
        table = SymbolTable(objects, self._read_symbols, self._is_lazy, self._precedence)
        table._symbols = self._symbols
        return table

    def symbols_of(self, owner: Object) -> list[Symbol]:
        """Return the global symbols of one object."""
        symbols = self._symbols.get(owner)
        if symbols is None:
            symbols = self._symbols[owner] = self._read_symbols(owner)
        return symbols

    @property
    def linked(self) -> list[Object]:
        """Return the objects that are not lazy, and the lazy ones that get extracted, in link order."""
        if self._linked is None:
            self._linked = self._extract()
        return self._linked

    @property
    def definitions(self) -> dict[str, list[tuple[Object, Symbol]]]:
        """Map each name that the linked objects define to its definitions, in link order."""
        if self._definitions is None:
            self._definitions = {}
            for owner in self.linked:
                for symbol in self.symbols_of(owner):
                    if symbol.defined:
                        self._definitions.setdefault(symbol.name, []).append((owner, symbol))
        return self._definitions

    def ranked(self, name: str) -> list[tuple[Object, Symbol]]:
        """Return the linked objects' definitions of a name, with the winner first."""
        return sorted(self.definitions.get(name, ()), key=lambda definition: self._precedence(*definition))

    def winner(self, name: str) -> tuple[Object, Symbol]:
        """Return the definition that the link uses for a name in `definitions`."""
        candidates = self.definitions[name]
        return candidates[0] if len(candidates) == 1 else self.ranked(name)[0]

    def undefined(self) -> dict[str, bool]:
        """Map each name that the linked objects use and do not define to whether all references to it are weak."""
        defined = self.definitions
        undefined: dict[str, bool] = {}
        for owner in self.linked:
            for symbol in self.symbols_of(owner):
                if symbol.name not in defined:
                    undefined[symbol.name] = undefined.get(symbol.name, True) and symbol.weak
        return undefined

    def first_definers(self) -> dict[str, Object]:
        """Map each name that any object defines to the first such object. Lazy ones come after all the others."""
        positions = self._first_definers(self._in_order(lazy=False) + self._in_order(lazy=True))
        return {name: self.objects[position] for name, position in positions.items()}

    def defined_by(self, objects: list[Object]) -> set[str]:
        """Return the names that these objects define, whether or not they are linked."""
        names: set[str] = set()
        for owner in objects:
            names.update([symbol.name for symbol in self.symbols_of(owner) if symbol.defined])
        return names

    def _in_order(self, *, lazy: bool) -> list[int]:
        """Return the positions of the lazy objects, or of all the others, in link order."""
        return [position for position, owner in enumerate(self.objects) if self._is_lazy(owner) == lazy]

    def _first_definers(self, positions: list[int]) -> dict[str, int]:
        """Map each name that the objects at these positions define to the position of its first definer."""
        definers: dict[str, int] = {}
        for position in positions:
            for symbol in self.symbols_of(self.objects[position]):
                if symbol.defined:
                    definers.setdefault(symbol.name, position)
        return definers

    def _extract(self) -> list[Object]:
        """Return the objects that are linked: all that are not lazy, and the lazy ones that those pull in."""
        lazy = self._in_order(lazy=True)
        if not lazy:
            return self.objects
        pending = self._in_order(lazy=False)
        linked = set(pending)
        defined = self._first_definers(pending)
        lazy_definers = None  # they are read only if something is undefined
        for position in pending:  # the list grows while we go through it
            for symbol in self.symbols_of(self.objects[position]):
                if symbol.defined or symbol.weak or symbol.name in defined:
                    continue
                if lazy_definers is None:
                    lazy_definers = self._first_definers(lazy)
                definer = lazy_definers.get(symbol.name)
                if definer is not None and definer not in linked:
                    linked.add(definer)
                    pending.append(definer)
        return [self.objects[position] for position in sorted(linked)]
