"""Saying who uses a leaked symbol. Only a link that has one comes here, so this may take lief's time."""

from __future__ import annotations

import bisect
from collections.abc import Iterable, Iterator

import lief

from pylinkwrap.errors import FormatError
from pylinkwrap.formats.binary import decode, encode
from pylinkwrap.formats.mangling import demangle
from pylinkwrap.formats.object_file import ELF, ObjectFile
from pylinkwrap.inputs.archives import Place
from pylinkwrap.kernels.leaks import Leak

_MOST_USERS = 8
_WAY_OUT = (
    "device-only code was compiled for the host; compile it for the device only,"
    " or pass --device-leaks=stub to define stubs that abort when called"
)


def describe_leaks(
    leaks: list[Leak], output: str, objects: Iterable[tuple[Place, ObjectFile]], survivors: set[str] | None = None
) -> list[str]:
    """`survivors` are the output's symbols, if it has any: collected code is not worth naming."""
    users: dict[str, list[tuple[str, str]]] = {leak.symbol: [] for leak in leaks}
    for place, reader in objects:
        try:
            if not any(reader.may_name(encode(name)) for name in users):
                continue
            used = {each.name.removeprefix("__imp_") for each in reader.symbols() if not each.defined} & users.keys()
        except FormatError:
            continue
        pairs = set(_references(place, reader, used)) if used and not reader.is_bitcode else set()
        for name in sorted(used):
            functions = sorted(function for symbol, function in pairs if symbol == name)
            users[name] += [(function, place.label) for function in functions or [""]]
    messages = []
    for leak in leaks:
        found = users[leak.symbol]
        found = [each for each in found if survivors and each[0] in survivors] or found
        lines = [f"  used by {demangle(name)} in {label}" if name else f"  used in {label}" for name, label in found]
        more = [f"  and by {len(lines) - _MOST_USERS} more"] * (len(lines) > _MOST_USERS)
        head = f"{output}: host code refers to the device-only symbol {demangle(leak.symbol)}, of {leak.family}"
        messages.append("\n".join([head, *lines[:_MOST_USERS], *more]))
    return [*messages[:-1], messages[-1] + "\n" + _WAY_OUT]


def _text(name: str | bytes) -> str:
    return name if isinstance(name, str) else decode(name)


def _references(place: Place, reader: ObjectFile, names: set[str]) -> Iterator[tuple[str, str]]:
    """(symbol, the function or variable whose bytes refer to it)."""
    lief.logging.disable()
    content = bytes(place.extent.view())
    read = _elf_places if reader.container == ELF else _coff_places
    owners, references = read(content, names)
    owners.sort()
    for name, section, offset in references:
        at = bisect.bisect_right(owners, (section, offset, "\U0010ffff")) - 1
        if at >= 0 and owners[at][0] == section:
            yield name, owners[at][2]


Places = tuple[list[tuple[int, int, str]], list[tuple[str, int, int]]]


def _elf_places(content: bytes, names: set[str]) -> Places:
    """(section, offset, name) of what is defined, and (name, section, offset) of the references to `names`."""
    binary = lief.ELF.parse(content)
    if binary is None:
        return [], []
    kinds = (lief.ELF.Symbol.TYPE.FUNC, lief.ELF.Symbol.TYPE.OBJECT)
    owners = [(s.section.offset, s.value, _text(s.name)) for s in binary.symbols if s.type in kinds and s.section]
    references = [
        (_text(each.symbol.name), each.section.offset, each.address)
        for each in binary.relocations
        if each.symbol is not None and each.section is not None and _text(each.symbol.name) in names
    ]
    return owners, references


def _coff_places(content: bytes, names: set[str]) -> Places:
    binary = lief.COFF.parse(content)
    if binary is None:
        return [], []
    symbols = [(each.section_idx, each.value, _text(each.name)) for each in binary.symbols]
    owners = [each for each in symbols if each[0] > 0 and not each[2].startswith((".", "$"))]
    references = []
    for number, section in enumerate(binary.sections, 1):
        for each in section.relocations:
            name = _text(each.symbol.name).removeprefix("__imp_") if each.symbol is not None else ""
            references += [(name, number, each.address)] * (name in names)
    return owners, references
