"""The members of static libraries that call back into device code, or use its variables.

The program's copy of such a member would reach the host's definitions instead, so a CPU image needs its own.
"""

from __future__ import annotations

from pylinkwrap.device_link.request import DeviceLink
from pylinkwrap.errors import LaunchError
from pylinkwrap.formats.binary import Place
from pylinkwrap.formats.mangling import describe
from pylinkwrap.formats.object_file import Symbol
from pylinkwrap.inputs.index import reader_of, symbols_of, unless_damaged
from pylinkwrap.inputs.search import InputFile
from pylinkwrap.system.places import is_installed


def members_to_copy(
    imported: list[str], archives: list[InputFile], defined: set[str], link: DeviceLink
) -> dict[Place, list[Symbol]]:
    """Each with its symbols. `defined` are the device code's names."""
    of_the_user = [file for file in archives if not is_installed(file.path, [])]
    if not link.inputs.symbols.defined(set(imported), of_the_user):
        return {}
    code = link.plan.taken
    variables = {name for piece in code for name in piece.mutable_variables()} & {*link.plan.variables}
    strong = {symbol.name for piece in code for symbol in piece.symbols() if symbol.defined and not symbol.weak}
    members, definers = _reached(imported, of_the_user, defined, link) if strong or variables else ({}, {})
    with_variables = _users_of(variables, members, definers)
    copied = {}
    for place in _users_of(strong | variables, members, definers):
        if not _has_state(place):
            copied[place] = members[place]
        elif place in with_variables:
            raise LaunchError(
                f"a kernel for {link.target} calls into {place.label}, which has variables of its own and also uses"
                f" {describe(with_variables[place])}, of which the device has a copy. Compile it for the device, or"
                f" give the image its own copy with -Xoffload-linker {place.archive}"
            )
    return copied


def _reached(
    names: list[str], archives: list[InputFile], defined: set[str], link: DeviceLink
) -> tuple[dict[Place, list[Symbol]], dict[str, Place]]:
    """The members that these names lead to, and the member for each name on the way."""
    fat = {host.place for host in link.inputs.objects}
    offered = {place: symbols_of(reader) for place, reader in link.inputs.symbols.objects(archives) if place not in fat}
    definers: dict[str, Place] = {}
    for place, symbols in offered.items():
        for symbol in (symbol for symbol in symbols if symbol.defined and symbol.name not in defined):
            definers.setdefault(symbol.name, place)
    members, pending = {}, list(names)
    for name in pending:  # it grows
        if (found := definers.get(name)) and found not in members:
            members[found] = offered[found]
            pending += [symbol.name for symbol in offered[found] if not symbol.defined]
    return members, definers


def _users_of(names: set[str], members: dict[Place, list[Symbol]], definers: dict[str, Place]) -> dict[Place, str]:
    """The members that use one of the names, also through other members, each with that name."""
    users, callers = {}, dict[Place, list[Place]]()
    for place, symbols in members.items():
        for symbol in (symbol for symbol in symbols if not symbol.defined):
            if symbol.name in names:
                users[place] = symbol.name
            elif symbol.name in definers:
                callers.setdefault(definers[symbol.name], []).append(place)
    pending = list(users)
    for place in pending:  # it grows
        new = [caller for caller in callers.get(place, ()) if caller not in users]
        users |= dict.fromkeys(new, users[place])
        pending += new
    return users


def _has_state(member: Place) -> bool:
    reader = reader_of(member.extent.view())
    if reader is None:
        return False
    variables = unless_damaged(reader.mutable_variables, list[str]())
    return reader.mentions(b".init_array") or any(not name.startswith("DW.ref.") for name in variables)
