"""Makes the device link resolve symbols as the host link does, where the order of the objects is not enough.

That concerns `--wrap`, `--defsym`, and definitions that lose on the host because of LTO or of a linker's own rules.
"""

from __future__ import annotations

from pylinkwrap.device_link.editing import can_edit, edited
from pylinkwrap.errors import LaunchError
from pylinkwrap.formats.binary import pattern
from pylinkwrap.formats.identify import is_linked_elf
from pylinkwrap.formats.object_file import Symbol
from pylinkwrap.model.code import DeviceObject
from pylinkwrap.model.link import Link
from pylinkwrap.model.plan import Plan
from pylinkwrap.model.selection import Selection
from pylinkwrap.symbols.table import WEAK, SymbolTable, strength

_SYMBOL_IN_EXPRESSION = r"(?<![\w.$])[A-Za-z_.$][\w.$]*"  # does not match within a number such as 0x1f


def follow_the_host(plans: list[Plan], selection: Selection, link: Link) -> list[Plan]:
    """Return the plans with the options and the edited objects that make them resolve symbols as the host does."""
    has_options = link.command.wrapped or link.command.assignments
    has_preempted = selection.loaded_by_lto_plugin or selection.preempted
    if not (has_options or has_preempted or link.linker.apparent_flavour.prefers_weak_to_common):
        return plans

    resolved_plans = []
    for plan in plans:
        resolved_plans.append(plan if _is_linked(plan) else _Resolution(plan, link).follow(selection))
    return resolved_plans


def _is_linked(plan: Plan) -> bool:
    """Tell whether the plan's code is already a linked image, whose symbols cannot be resolved again."""
    return plan.is_prelinked or any(is_linked_elf(code.content.view()) for code in plan.required)


class _Resolution:
    """Applies the host link's rules of symbol resolution to one plan."""

    def __init__(self, plan: Plan, link: Link) -> None:
        self._plan = plan
        self._link = link
        self._linker = link.linker
        self._uses_lld = plan.target.traits.links_with_lld

        symbols = []
        for code in plan.required:
            symbols += plan.symbols.symbols_of(code)
        self._named = {symbol.name for symbol in symbols}
        self._defined = {symbol.name for symbol in symbols if symbol.defined}

    def follow(self, selection: Selection) -> Plan:
        """Return the plan with the host's options, and with its preempted definitions turned into references."""
        plan = self._plan
        options = self._assignments()
        wrapped = [name for name in self._linker.command.wrapped if "__wrap_" + name in self._defined]

        # Pass --wrap on if lld applies it as the host's linker does. Otherwise rename the references ourselves.
        renamed = {}
        lld_wraps_like_the_host = bool(wrapped) and self._uses_lld and self._linker.flavour.wraps_defined_symbols
        if wrapped and not lld_wraps_like_the_host and all(map(can_edit, plan.symbols.linked)):
            renamed = {name: "__wrap_" + name for name in wrapped}
            renamed |= {"__real_" + name: name for name in wrapped}
        else:
            options += [f"--wrap={name}" for name in wrapped]
        if options and not self._uses_lld:
            raise LaunchError(
                f"{' '.join(options)} does not apply to the device code for {plan.target}, whose linker has no such"
                " option, so its kernels would call other functions than the host. Use the other name in the device"
                " code itself; for --wrap, compiling with -foffload-lto does too"
            )

        # In clang's own link, what the host's LTO drops has no effect on the device.
        preempted = {} if self._link.options.as_hip_link else self._preempted_definitions(selection)
        code = [
            edited(device_object, renamed, preempted.get(device_object, set()), self._link)
            for device_object in plan.required
        ]
        for device_object in plan.lazy:
            if can_edit(device_object):
                code.append(edited(device_object, renamed, set(), self._link))
            else:
                code.append(device_object)
        return plan.with_code(code)._replace(host_options=tuple(options))

    def _assignments(self) -> list[str]:
        """Return the host's `--defsym` options whose symbols the device code defines too.

        An option that assigns a number applies only to a symbol that the device code uses and does not define.
        """
        options = []
        defined = set(self._defined)
        for assignment in self._linker.command.assignments:
            left_side, _, expression = assignment.partition("=")
            name = left_side.strip()
            used = set(pattern(_SYMBOL_IN_EXPRESSION).findall(expression))
            if used <= defined and (used or name in self._named - self._defined):
                options.append(f"--defsym={assignment}")
                defined.add(name)
        return options

    def _preempted_definitions(self, selection: Selection) -> dict[DeviceObject, set[str]]:
        """Return the definitions of each device object that lose on the host and might win on the device."""
        only_in_plugin = {host_object.id for host_object in selection.loaded_by_lto_plugin}
        dropped_by_lto = set(selection.preempted)
        prefers_weak_to_common = self._linker.apparent_flavour.prefers_weak_to_common

        def is_dropped(code: DeviceObject, symbol: Symbol) -> bool:
            if code.origin in only_in_plugin:  # those come last, so their weak definitions lose anyway
                return not symbol.weak
            return symbol.weak and (code.origin, symbol.name) in dropped_by_lto

        def precedence_on_the_host(code: DeviceObject, symbol: Symbol) -> tuple[int, ...]:
            return is_dropped(code, symbol), prefers_weak_to_common and symbol.common, strength(symbol)

        on_the_host = SymbolTable(self._plan.required, self._plan.symbols.symbols_of, precedence=precedence_on_the_host)
        preempted: dict[DeviceObject, set[str]] = {}
        for name in on_the_host.definitions:
            winner, *others = on_the_host.ranked(name)
            for code, symbol in others:
                loses_as_common = prefers_weak_to_common and symbol.common and strength(winner[1]) == WEAK
                if not is_dropped(*winner) and (is_dropped(code, symbol) or loses_as_common):
                    preempted.setdefault(code, set()).add(name)
        return preempted
