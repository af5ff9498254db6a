"""Names the host functions that use a device-only symbol.

Only a link with such a symbol comes here, so this module can afford to import lief.
"""

from __future__ import annotations

import bisect
from collections.abc import Iterator
from typing import NamedTuple

import lief

from pylinkwrap.formats.binary import ObjectId, decode
from pylinkwrap.formats.object_file import ELF, ObjectFile
from pylinkwrap.host.inputs.index import SymbolFinder
from pylinkwrap.linking.checks.leak_families import Leak
from pylinkwrap.symbols.mangling import demangle

_MOST_USERS = 8
_FIX = (
    "device-only code was compiled for the host; compile it for the device only,"
    " or pass --device-leaks=stub to define stubs that abort when called"
)


class _User(NamedTuple):
    """A host function that refers to a device-only symbol, and the label of its object."""

    function: str  # empty if it cannot be told
    label: str


def describe_leaks(leaks: list[Leak], output: str, index: SymbolFinder, in_output: set[str]) -> list[str]:
    """Return a message for each leak.

    `in_output` are the output's symbols, if it has any. Users that the linker has collected as garbage are not named.
    """
    users = _users({leak.symbol for leak in leaks}, index)
    messages = []
    for leak in leaks:
        surviving_users = [user for user in users[leak.symbol] if user.function in in_output]
        named_users = surviving_users or users[leak.symbol]

        lines = [f"{output}: host code refers to the device-only symbol {demangle(leak.symbol)}, of {leak.family}"]
        for function, label in named_users[:_MOST_USERS]:
            lines.append(f"  used by {demangle(function)} in {label}" if function else f"  used in {label}")
        if len(named_users) > _MOST_USERS:
            lines.append(f"  and by {len(named_users) - _MOST_USERS} more")
        messages.append("\n".join(lines))
    return [*messages[:-1], messages[-1] + "\n" + _FIX]


def _users(names: set[str], index: SymbolFinder) -> dict[str, list[_User]]:
    """Map each of these symbols to the functions, or else the objects, that refer to it."""
    users: dict[str, list[_User]] = {name: [] for name in names}
    for object_id, reader, undefined in index.references(tuple(names)):
        used = {symbol.name for symbol in undefined} & names
        pairs = set(_references(object_id, reader, used)) if used and not reader.is_bitcode else set()
        for name in sorted(used):
            functions = sorted(function for symbol, function in pairs if symbol == name)
            users[name] += [_User(function, object_id.label) for function in functions or [""]]
    return users


def _text(name: str | bytes) -> str:
    return name if isinstance(name, str) else decode(name)


def _references(object_id: ObjectId, reader: ObjectFile, names: set[str]) -> Iterator[tuple[str, str]]:
    """Yield each use of these symbols in an object, as the symbol and the function or variable that holds the use."""
    lief.logging.disable()
    content = bytes(object_id.byte_range.view())
    read = _elf_places if reader.container == ELF else _coff_places
    owners, references = read(content, names)
    owners.sort()
    for name, section, offset in references:
        at = bisect.bisect_right(owners, (section, offset, "\U0010ffff")) - 1
        owner_section, _, owner = owners[at] if at >= 0 else (None, 0, "")
        if owner_section == section:
            yield name, owner


# An object's definitions as (section, offset, name), and some of its references as (name, section, offset).
Places = tuple[list[tuple[int, int, str]], list[tuple[str, int, int]]]


def _elf_places(content: bytes, names: set[str]) -> Places:
    """Return the definitions of an ELF object, and its references to `names`."""
    binary = lief.ELF.parse(content)
    if binary is None:
        return [], []
    kinds = (lief.ELF.Symbol.TYPE.FUNC, lief.ELF.Symbol.TYPE.OBJECT)
    owners = [(s.section.offset, s.value, _text(s.name)) for s in binary.symbols if s.type in kinds and s.section]
    references = [
        (_text(relocation.symbol.name), relocation.section.offset, relocation.address)
        for relocation in binary.relocations
        if relocation.symbol is not None and relocation.section is not None and _text(relocation.symbol.name) in names
    ]
    return owners, references


def _coff_places(content: bytes, names: set[str]) -> Places:
    """Return the definitions of a COFF object, and its references to `names`."""
    binary = lief.COFF.parse(content)
    if binary is None:
        return [], []
    symbols = [(symbol.section_idx, symbol.value, _text(symbol.name)) for symbol in binary.symbols]
    owners = [(home, value, name) for home, value, name in symbols if home > 0 and not name.startswith((".", "$"))]
    references = []
    for number, section in enumerate(binary.sections, 1):
        for relocation in section.relocations:
            name = _text(relocation.symbol.name).removeprefix("__imp_") if relocation.symbol is not None else ""
            if name in names:
                references.append((name, number, relocation.address))
    return owners, references
