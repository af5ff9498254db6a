"""Plain device code has no host half to follow, so the host's entries decide what is needed of it."""

from __future__ import annotations

from pylinkwrap.devices.code import DeviceCode
from pylinkwrap.devices.table import device_for
from pylinkwrap.devices.target import Target
from pylinkwrap.errors import FormatError, InputError
from pylinkwrap.formats import elf
from pylinkwrap.formats.binary import Extent
from pylinkwrap.formats.elf_edit import unexported_symbols, with_exported
from pylinkwrap.formats.identify import is_elf
from pylinkwrap.kernels.host_entries import HostEntry
from pylinkwrap.kernels.matching import SymbolIndex


def take_wanted_code(code: list[DeviceCode], entries: list[HostEntry]) -> list[DeviceCode]:
    """Export the kernels that the compiler kept to itself, and take the archive members that have kernels."""
    code = list(code)
    for target in sorted({piece.target for piece in code if piece.plain}):
        serving = [
            at for at, piece in enumerate(code) if piece.target.serves(target) and (piece.plain or not piece.lazy)
        ]
        index = SymbolIndex(_definers(code, serving))
        unserved = [entry for entry in entries if not index.match(entry).candidates]
        for at in serving:
            code[at] = _with_kernels_exported(code[at], target, unserved) if code[at].plain else code[at]
        if not any(code[at].lazy for at in serving):
            continue
        definers = _definers(code, serving)
        index = SymbolIndex(definers)
        wanted = {definers[name] for entry in entries for name in index.match(entry).candidates}
        if not wanted and all(code[at].lazy for at in serving):
            wanted = set(serving)  # the user asked for an image, and its names will explain what did not match
        for at in wanted:
            code[at] = code[at]._replace(lazy=False)
    return code


def _definers(code: list[DeviceCode], serving: list[int]) -> dict[str, int]:
    definers: dict[str, int] = {}
    for at in sorted(serving, key=lambda at: code[at].lazy):
        for symbol in code[at].symbols():
            if symbol.defined:
                definers.setdefault(symbol.name, at)
    return definers


def _with_kernels_exported(code: DeviceCode, target: Target, unserved: list[HostEntry]) -> DeviceCode:
    """rustc makes a kernel local if only a private static refers to it, and no runtime would find it."""
    view, device = code.content.view(), device_for(target)
    if not is_elf(view) or not device.can_export_symbols:
        return code
    try:
        file = elf.ElfFile(view)
        private = {symbol.name for symbol in unexported_symbols(file)} if file.type == elf.ET_REL else set()
        names, index = device.kernels_among(private), SymbolIndex(private)
        names.update(name for entry in unserved for name in index.match(entry).candidates)
        return code._replace(content=Extent.of_bytes(with_exported(file, names))) if names else code
    except FormatError as error:
        raise InputError(f"{code.label}: {error}") from None
