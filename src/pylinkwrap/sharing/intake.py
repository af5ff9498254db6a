"""Which libraries' device code a link takes into its own images."""

from __future__ import annotations

from pylinkwrap.cmdline.line import RELOCATABLE
from pylinkwrap.context import Context
from pylinkwrap.errors import InputError
from pylinkwrap.formats.shared_units import SharedUnit
from pylinkwrap.inputs.collect import Inputs
from pylinkwrap.model.code import DeviceCode, needed_code
from pylinkwrap.model.intake import Intake
from pylinkwrap.model.selection import Selection
from pylinkwrap.runtimes.table import is_of_a_runtime
from pylinkwrap.sharing.modules import Module, outermost, read_module
from pylinkwrap.sharing.pieces import common_layout, pieces_of, with_library_code


def take_in(code: list[DeviceCode], selection: Selection, inputs: Inputs, context: Context) -> Intake:
    units, needed = _libraries_to_take_in(code, inputs, context)
    has_own_code = any(host.code for host in selection.taken)
    return Intake(
        with_library_code(code, units, context),
        common_layout(selection, units),
        max((selection.llvm, *(unit.llvm for unit in units))),
        units,
        needed,
        () if has_own_code else tuple(option for unit in units for option in unit.libraries),
    )


def _libraries_to_take_in(
    code: list[DeviceCode], inputs: Inputs, context: Context
) -> tuple[tuple[SharedUnit, ...], tuple[str, ...]]:
    """Those that its device code refers to, and those that would otherwise have two copies of some state.

    Returns their units, and the paths of the first sort.
    """
    if inputs.line.output_kind == RELOCATABLE or context.options.fatbin_only or context.options.override_images:
        return (), ()
    modules = [module for path in inputs.sharing if (module := read_module(path))]
    offering = [module for module in modules if module.own.is_offered]
    referred = _referred_to(code, offering)
    chosen = _with_rivals(referred, offering)
    required = {unit.id for module in referred for unit in module.units if unit.is_required}
    units: dict[str, SharedUnit] = {}
    for module in chosen:
        for unit in module.units:
            units.setdefault(unit.id, unit._replace(is_required=unit.id in required))
    _refuse_stale(chosen, modules)
    return tuple(units.values()), tuple(module.path for module in referred)


def _referred_to(code: list[DeviceCode], modules: list[Module]) -> list[Module]:
    """A library comes before an archive's member that the host did not take, since the host took the library's."""
    if not modules or all(piece.lazy for piece in code):
        return []
    referred: dict[str, Module] = {}
    for machine in sorted({piece.target.machine for piece in code if not piece.lazy}):
        own = [piece for piece in code if piece.target.machine == machine]
        symbols = [
            (piece, symbol) for piece in needed_code(own) if not is_of_a_runtime(piece) for symbol in piece.symbols()
        ]
        defined = {symbol.name for piece, symbol in symbols if symbol.defined and not piece.lazy}
        strong = {symbol.name for piece, symbol in symbols if symbol.defined and not piece.lazy and not symbol.weak}
        wanted = {symbol.name for _, symbol in symbols} - defined
        for module in modules:
            # An inline or template variable is defined by each file that uses it.
            supplied = (_defined_by(module) & wanted) | (module.state & (defined - strong))
            if supplied:
                referred[module.path] = module
                wanted -= supplied
    return list(referred.values())


def _defined_by(module: Module) -> set[str]:
    """For any target, so that a library which lacks the right one is named."""
    pieces = (piece for unit in module.units for piece in pieces_of(unit) if not is_of_a_runtime(piece))
    return {symbol.name for piece in pieces for symbol in piece.symbols() if symbol.defined}


def _with_rivals(referred: list[Module], modules: list[Module]) -> list[Module]:
    tops, holders = outermost(modules), dict[str, set[str]]()
    for module in tops:
        for mark in module.state:
            holders.setdefault(mark, set()).add(module.path)
    paths = {module.path for module in referred}.union(*(paths for paths in holders.values() if len(paths) > 1))
    state = {mark for module in referred for mark in module.state}
    return [module for module in modules if module.path in paths or (module in tops and module.state & state)]


def _refuse_stale(chosen: list[Module], on_the_line: list[Module]) -> None:
    sources = {module.own.name: (module.own.id, module.path) for module in on_the_line}
    for module in chosen:
        for unit in module.taken:
            current, source = sources.setdefault(unit.name, (unit.id, module.path))
            if current != unit.id:
                problem = f"{module.path} was linked with other device code of {unit.name} than is in {source}"
                raise InputError(f"{problem}. Link {module.path} again")
