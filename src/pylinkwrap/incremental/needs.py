"""What each AMDGPU kernel needs for its callees in other parts, which its own compilation could not know."""

from __future__ import annotations

from pylinkwrap.incremental.amdgpu_assembly import Demands, Function, Needs
from pylinkwrap.incremental.cycles import groups_from
from pylinkwrap.incremental.division import Division
from pylinkwrap.incremental.parts import CannotDivide
from pylinkwrap.ir.graph import CALLS_POINTER, FUNCTION, GROWS_STACK, USES_SERVICES
from pylinkwrap.record import Record


class _Place(Record):
    part: int
    name: str


class _Total(Record):
    needs: Needs
    is_recursive: bool
    leaves_its_part: bool


class Totals:
    """`functions` are those in the assembly of each part that calls or is called."""

    def __init__(self, division: Division, functions: dict[int, dict[str, Function]]) -> None:
        self._division, self._functions = division, functions
        self._homes = {name: at for at in functions for name in division.parts[at].defined if name in functions[at]}
        self._imported = {at: set(division.parts[at].calls) for at in functions}
        self._totals: dict[_Place, _Total] = {}
        for name in sorted({name for own in self._imported.values() for name in own} - self._homes.keys()):
            raise CannotDivide(f"no part has compiled {name}")

    def demands(self, part: int) -> dict[str, Demands]:
        """Of its kernels that may call another part."""
        division, found = self._division, {}
        for name in (
            name for name, function in self._functions[part].items() if function.is_kernel and self._imported[part]
        ):
            # The kernels that run constructors are in no file's IR.
            deeds = division.calls.deeds(name) if name in division.program.definers else CALLS_POINTER
            total = self._total(_Place(part, name))
            if deeds & CALLS_POINTER:
                found[name] = Demands(self._with_any_callee(part, name), True, True)
            elif total.leaves_its_part:
                found[name] = Demands(
                    total.needs, total.is_recursive or bool(deeds & GROWS_STACK), bool(deeds & USES_SERVICES)
                )
        return found

    def _with_any_callee(self, part: int, kernel: str) -> Needs:
        """As in a full link, the stack of a call through a pointer is left to the runtime, which takes the larger."""
        callees = [_Place(part, name) for name, function in self._functions[part].items() if not function.is_kernel]
        callees += [_Place(self._homes[name], name) for name in self._imported[part]]
        most = _largest([self._total(place).needs for place in (_Place(part, kernel), *callees)])
        return most._replace(stack=self._total(_Place(part, kernel)).needs.stack)

    def _callees(self, place: _Place) -> list[_Place]:
        own, imported = self._functions[place.part], self._imported[place.part]
        names = own[place.name].mentions
        winners, winning = self._division.program.winners, self._division.program.winning
        for name in names:
            if name not in own and name not in imported and name in winners and winning(name).kind == FUNCTION:
                raise CannotDivide(f"the optimiser has made a call of {name} that we did not foresee")
        inside = [_Place(place.part, name) for name in names if name in own and not own[name].is_kernel]
        return inside + [_Place(self._homes[name], name) for name in names if name in imported and name not in own]

    def _total(self, start: _Place) -> _Total:
        for group in groups_from(start, self._callees, self._totals):
            callees = [callee for place in group for callee in self._callees(place)]
            below = [self._totals[callee] for callee in callees if callee in self._totals]
            own = [self._functions[place.part][place.name].own for place in group]
            stack = sum(needs.stack for needs in own) + max((total.needs.stack for total in below), default=0)
            total = _Total(
                _largest(own + [total.needs for total in below])._replace(stack=stack),
                len(below) < len(callees) or any(total.is_recursive for total in below),
                len({place.part for place in group + callees}) > 1 or any(total.leaves_its_part for total in below),
            )
            self._totals.update(dict.fromkeys(group, total))
        return self._totals[start]


def _largest(needs: list[Needs]) -> Needs:
    return Needs._make(map(max, zip(*needs, strict=True)))
