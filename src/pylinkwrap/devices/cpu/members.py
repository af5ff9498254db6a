"""Keeping a CPU kernel and the host libraries that it calls on one copy of each function and variable.

A kernel normally calls the program's copy of a static library. That is wrong for a member that calls back into device
code or uses its variables, because the program's copy would reach the host's definitions. The image gets its own copy
of such a member.

An inline variable, or the static variable of an inline function, is defined by every file that uses it. If the library
that defines one cannot be copied, the image uses the program's variable in place of its own.
"""

from __future__ import annotations

from typing import NamedTuple

from pylinkwrap.device_link.request import DeviceLink
from pylinkwrap.devices.cpu.libraries import host_files, usable_libraries
from pylinkwrap.errors import LaunchError
from pylinkwrap.formats import identify
from pylinkwrap.formats.binary import ObjectId
from pylinkwrap.formats.object_file import Symbol
from pylinkwrap.host.inputs.index import SymbolFinder, open_elf, reader_of, symbols_of, unless_damaged
from pylinkwrap.host.inputs.loader import Loader
from pylinkwrap.host.inputs.search import InputFile
from pylinkwrap.model.code import DeviceObject
from pylinkwrap.symbols.mangling import describe
from pylinkwrap.symbols.table import SymbolTable

_OF_COMPILERS = ("__", ".", "DW.ref.", "_ZT")  # how the names of counters, locks, vtables and the like begin
_IOSTREAM_INITIALISER = "_ZStL8__ioinit"
_GUARD = "_ZGV"


class LibraryUse(NamedTuple):
    """How a CPU image and the host libraries that its kernels call come to share one copy of each variable."""

    copied_members: dict[ObjectId, list[Symbol]]
    host_variables: dict[str, str]  # the inline variables that the image leaves to the program, each with a library


def plan_library_use(
    table: SymbolTable[DeviceObject],
    undefined: set[str],
    defined: set[str],
    archives: list[InputFile],
    link: DeviceLink,
) -> LibraryUse:
    """Decide which members of these static libraries the image copies, and which variables it leaves to the program.

    `undefined` are the names that the device code takes from the host's libraries, and `defined` are its own.
    """
    if not undefined:
        return LibraryUse({}, {})
    winners = [table.winner(name)[1] for name in table.definitions]
    strong = {symbol.name for symbol in winners if not symbol.weak}
    weak_data = {symbol.name for symbol in winners if symbol.weak and not symbol.function}
    weak_data = {name for name in weak_data if not name.startswith(_OF_COMPILERS)}
    inline = _mutable_among(table, weak_data)

    index = link.inputs.symbols
    archives = [file for file in archives if not link.inputs.is_installed(file.path) or index.defined(inline, [file])]
    members = _Members(undefined, archives, defined, link)
    with_entries = _mutable_among(table, set(link.plan.variables)) if members.symbols else set()
    variable_users = members.users_of(with_entries | inline, inline)
    # An inline function of the device code may use one of its inline variables. And a member that defines an inline
    # constant is copied too where that is harmless, so that the constant has one address.
    functions = defined if inline else strong

    use = LibraryUse({}, {})
    for object_id in members.users_of(functions | with_entries | weak_data, weak_data):
        variable = variable_users.get(object_id)
        if not _has_state(object_id, inline):
            use.copied_members[object_id] = members.symbols[object_id]
        elif variable in with_entries:
            raise LaunchError(
                f"a kernel for {link.target} calls into {object_id.label}, which has variables of its own and also uses"
                f" {describe(variable or '')}, of which the device has a copy. Compile it for the device, or"
                f" give the image its own copy with -Xoffload-linker {object_id.archive}"
            )
        elif variable:
            use.host_variables.update(dict.fromkeys(members.variables_behind(object_id, inline), object_id.archive))

    called = set(undefined)
    for symbols in members.symbols.values():
        called.update(symbol.name for symbol in symbols if not symbol.defined)
    use.host_variables.update(_defined_by_shared_libraries(inline.difference(link.plan.variables), called, link))
    return use


def _mutable_among(table: SymbolTable[DeviceObject], names: set[str]) -> set[str]:
    """Return those of the names that are mutable variables.

    Bitcode is slow to read, so only the objects that define the names are read.
    """
    definers = {table.winner(name)[0] for name in names if name in table.definitions}
    mutable: set[str] = set()
    for device_object in definers:
        mutable |= names.intersection(device_object.mutable_variables())
    return mutable


class _Members:
    """The members of static libraries that the device code reaches."""

    def __init__(self, names: set[str], archives: list[InputFile], defined: set[str], link: DeviceLink) -> None:
        """Find the members that a link of the device code with these archives would extract.

        `names` are the symbols that the device code uses, and `defined` those that it defines.
        """
        self.symbols: dict[ObjectId, list[Symbol]] = {}
        self._definers: dict[str, ObjectId] = {}
        if not link.inputs.symbols.defined(names, archives):
            return

        # The device code stands first in a link with the members. Even a weak reference reaches a member that the
        # host has extracted for another reason.
        device_code = ObjectId.named("the device code")
        device_symbols = [Symbol(name, name in defined, False, False) for name in (*sorted(names), *defined)]
        available = {device_code: device_symbols}
        with_device_code = {host_object.id for host_object in link.inputs.objects}
        for object_id, reader in link.inputs.symbols.objects(archives):
            if object_id not in with_device_code:
                available[object_id] = symbols_of(reader)

        def read_symbols(object_id: ObjectId) -> list[Symbol]:
            symbols = []
            for symbol in available[object_id]:
                symbols.append(symbol if symbol.defined else symbol._replace(weak=False))
            return symbols

        table = SymbolTable(list(available), read_symbols, is_lazy=lambda object_id: object_id != device_code)
        self.symbols = {object_id: available[object_id] for object_id in table.linked[1:]}
        self._definers = {name: table.winner(name)[0] for name in table.definitions if name not in defined}

    def users_of(self, names: set[str], inline: set[str]) -> dict[ObjectId, str]:
        """Map each member that uses one of these device symbols, also through other members, to that symbol.

        A member uses one of the `inline` variables if it defines it.
        """
        users = {}
        callers: dict[ObjectId, list[ObjectId]] = {}
        for object_id, symbols in self.symbols.items():
            for symbol in symbols:
                if symbol.name in names and (not symbol.defined or symbol.name in inline):
                    users[object_id] = symbol.name
                elif not symbol.defined and symbol.name in self._definers:
                    callers.setdefault(self._definers[symbol.name], []).append(object_id)

        pending = list(users)
        for object_id in pending:  # the list grows while we go through it
            for caller in callers.get(object_id, ()):
                if caller not in users:
                    users[caller] = users[object_id]
                    pending.append(caller)
        return users

    def variables_behind(self, member: ObjectId, variables: set[str]) -> set[str]:
        """Return those of the variables that the member uses, also through other members."""
        return {name for name in variables if member in self.users_of({name}, variables)}


def _has_state(member: ObjectId, inline: set[str]) -> bool:
    """Tell whether a copy of the member would have variables or constructors besides those of the device code."""
    reader = reader_of(member.byte_range.view())
    if reader is None:
        return False
    variables = unless_damaged(reader.mutable_variables, list[str]())
    if any(name not in inline and not name.startswith(("DW.ref.", _IOSTREAM_INITIALISER)) for name in variables):
        return True
    explains_constructor = any(name.startswith((_IOSTREAM_INITIALISER, _GUARD)) for name in variables)
    return reader.mentions(b".init_array") and not explains_constructor


def _defined_by_shared_libraries(variables: set[str], called: set[str], link: DeviceLink) -> dict[str, str]:
    """Map each of the variables to a shared library that defines it, if the kernels call into that library."""
    if not variables:
        return {}
    shared = [file for file in usable_libraries(host_files(link), link) if file.file_type == identify.SHARED]
    loader = Loader([file.path for file in shared], (*link.command.link_paths, *link.inputs.search_dirs))

    library_by_variable = {}
    for file in shared:
        library = open_elf(file.path)
        if library is None or not link.inputs.symbols.defined(called, [file]):
            continue
        for path in filter(None, (file.path, *loader.all_libraries_of(library, file.path).values())):
            defined = SymbolFinder([InputFile(path, identify.SHARED)]).defined(variables)
            library_by_variable.update(dict.fromkeys(defined, path))
    return library_by_variable
