"""Making the device link resolve symbols as the host link does, where the order of the objects is not enough."""

from __future__ import annotations

from pylinkwrap.errors import LaunchError
from pylinkwrap.formats.binary import Place, pattern
from pylinkwrap.formats.identify import is_linked_elf
from pylinkwrap.formats.object_file import Symbol
from pylinkwrap.model.code import needed_code
from pylinkwrap.model.link import Link
from pylinkwrap.model.plan import Plan
from pylinkwrap.model.selection import Selection


def follow_the_host(plans: list[Plan], selection: Selection, link: Link) -> list[Plan]:
    line, has_losers = link.linker.line, selection.stowaways or selection.preempted
    if not (line.wrapped or line.assignments or has_losers or link.linker.apparent_kind.prefers_weak_to_common):
        return plans
    return [plan if _is_linked(plan) else _Resolution(plan, link).follow(selection) for plan in plans]


def _is_linked(plan: Plan) -> bool:
    return plan.is_given or any(is_linked_elf(code.content.view()) for code in plan.taken)


class _Resolution:
    def __init__(self, plan: Plan, link: Link) -> None:
        self._plan, self._linker, self._link = plan, link.linker, link
        self._uses_lld = plan.target.traits.links_with_lld
        self._symbols = [code.symbols() for code in plan.taken]
        self._named = {symbol.name for symbols in self._symbols for symbol in symbols}
        self._defined = {symbol.name for symbols in self._symbols for symbol in symbols if symbol.defined}

    def follow(self, selection: Selection) -> Plan:
        plan, options = self._plan, self._assignments()
        wrapped = [name for name in self._linker.line.wrapped if "__wrap_" + name in self._defined]
        renamed = {}
        lld_does_it_alike = bool(wrapped) and self._uses_lld and self._linker.kind.wraps_defined_symbols
        from pylinkwrap.device_link.editing import can_edit, edited

        if wrapped and not lld_does_it_alike and all(map(can_edit, needed_code(plan.taken + plan.lazy))):
            renamed = {name: "__wrap_" + name for name in wrapped} | {"__real_" + name: name for name in wrapped}
        else:
            options += [f"--wrap={name}" for name in wrapped]
        if options and not self._uses_lld:
            raise LaunchError(
                f"{' '.join(options)} does not apply to the device code for {plan.target}, whose linker has no such"
                " option, so its kernels would call other functions than the host. Use the other name in the device"
                " code itself; for --wrap, compiling with -foffload-lto does too"
            )
        taken = [
            edited(code, renamed, given_up, self._link)
            for code, given_up in zip(plan.taken, self._losers(selection), strict=True)
        ]
        lazy = [edited(code, renamed, set(), self._link) if can_edit(code) else code for code in plan.lazy]
        return plan._replace(taken=taken, lazy=lazy, host_options=tuple(options))

    def _assignments(self) -> list[str]:
        """Those that the device has all the symbols for. A function of its own is never replaced by a number."""
        options, defined = [], set(self._defined)
        for assignment in self._linker.line.assignments:
            name, _, expression = (part.strip() for part in assignment.partition("="))
            used = set(pattern(r"(?<![\w.$])[A-Za-z_.$][\w.$]*").findall(expression))
            if used <= defined and (used or name in self._named - self._defined):
                options.append(f"--defsym={assignment}")
                defined.add(name)
        return options

    def _losers(self, selection: Selection) -> list[set[str]]:
        """For each piece of code, the definitions that lose on the host and could win here."""
        stowaways, preempted = {host.place for host in selection.stowaways}, set(selection.preempted)
        pieces = [(code.origin, own) for code, own in zip(self._plan.taken, self._symbols, strict=True)]

        def yields(origin: Place, symbol: Symbol) -> bool:
            if origin in stowaways:  # they come last, so their weak definitions lose anyway
                return not symbol.weak
            return symbol.weak and (origin, symbol.name) in preempted

        rivals = [symbol for origin, own in pieces for symbol in own if symbol.defined and not yields(origin, symbol)]
        contested = {symbol.name for symbol in rivals}
        weak = {symbol.name for symbol in rivals if symbol.weak and not symbol.common}
        beats_common = weak if self._linker.apparent_kind.prefers_weak_to_common else set()
        return [
            {symbol.name for symbol in own if symbol.defined and yields(origin, symbol)} & contested
            | {symbol.name for symbol in own if symbol.common} & beats_common
            for origin, own in pieces
        ]
