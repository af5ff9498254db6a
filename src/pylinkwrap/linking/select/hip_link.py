"""Makes the same device definitions win as in `clang --hip-link`, where they need not be the host's winners.

clang links the device code of the objects, and then that of every member of each archive. We leave out the members
that make no difference.
"""

from __future__ import annotations

import os

from pylinkwrap.model.code import DeviceObject, symbol_table
from pylinkwrap.model.link import Link
from pylinkwrap.runtimes.table import HIP
from pylinkwrap.symbols.table import SymbolTable


def resolve_as_clang_does(code: list[DeviceObject], link: Link) -> list[DeviceObject]:
    """Return the code with HIP's in clang's order, and with the members extracted whose definitions win there.

    The code of other runtimes follows the host, as in any link.
    """
    for_hip = [device_object for device_object in code if device_object.runtime in (HIP, "")]
    others = [device_object for device_object in code if device_object.runtime not in (HIP, "")]
    return others + _with_winners_extracted(_in_clangs_order(for_hip, link))


def _with_winners_extracted(code: list[DeviceObject]) -> list[DeviceObject]:
    """Extract each lazy object whose definition wins in clang's link for one of the targets."""
    if not any(device_object.lazy for device_object in code):
        return code

    winners: set[DeviceObject] = set()
    targets = {device_object.target for device_object in code if not device_object.lazy}
    for target in targets:
        winners |= _winning_members([device_object for device_object in code if device_object.target.serves(target)])
    return _with_extracted(code, winners)


def _in_clangs_order(code: list[DeviceObject], link: Link) -> list[DeviceObject]:
    """Sort the code by `--device-order`. Other files come last, and the members of an archive keep their order."""
    positions = {os.path.realpath(path): position for position, path in enumerate(link.options.device_order)}
    if not positions:
        return code

    ranks = {}
    origins = {device_object.origin for device_object in code}
    for origin in origins:
        path = origin.archive or origin.shown_as or origin.path
        users_file = link.runner.workspace.origins.get(path, path)
        ranks[origin] = positions.get(os.path.realpath(users_file), len(positions))
    on_the_command_line = {host_object.id: position for position, host_object in enumerate(link.inputs.objects)}

    def order(device_object: DeviceObject) -> tuple[int, int]:
        origin = device_object.origin
        return ranks[origin], on_the_command_line.get(origin, len(on_the_command_line))

    return sorted(code, key=order)


def _winning_members(code: list[DeviceObject]) -> set[DeviceObject]:
    """Return the lazy objects among one target's code that we have to link to get clang's definitions."""
    our_table = symbol_table(code)
    clangs_table = SymbolTable(code, our_table.symbols_of)  # nothing is lazy in this one

    members: set[DeviceObject] = set()
    while new_members := _missed_winners(our_table, clangs_table) - members:
        members |= new_members
        our_table = our_table.with_objects(_with_extracted(code, members))  # those may bring more weak symbols
    return members


def _missed_winners(ours: SymbolTable[DeviceObject], clangs: SymbolTable[DeviceObject]) -> set[DeviceObject]:
    """Return the lazy objects that win, in clang's link, a symbol that is weak in ours."""
    names = [name for name, is_weak in ours.undefined().items() if is_weak and name in clangs.definitions]
    winners = {clangs.winner(name)[0] for name in names}

    inline_names: dict[DeviceObject, set[str]] = {}
    for name in ours.definitions:
        winner, symbol = clangs.winner(name)
        has_rival = len(clangs.definitions[name]) > 1
        if not (winner.lazy and has_rival and ours.winner(name)[1].weak):
            continue
        if symbol.weak and winner not in inline_names:
            inline_names[winner] = winner.query(lambda reader: reader.inline_names(), set[str]())
        is_same_everywhere = symbol.weak and name in inline_names[winner]
        if not is_same_everywhere:
            winners.add(winner)
    return {winner for winner in winners if winner.lazy}


def _with_extracted(code: list[DeviceObject], members: set[DeviceObject]) -> list[DeviceObject]:
    """Return the code, in which these members are no longer lazy."""
    updated = []
    for device_object in code:
        updated.append(device_object._replace(lazy=False) if device_object in members else device_object)
    return updated
