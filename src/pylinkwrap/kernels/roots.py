"""A plain device archive has no host half to follow. Its members are taken for the entries they can serve."""

from __future__ import annotations

from pylinkwrap.device.code import DeviceCode
from pylinkwrap.kernels.host_entries import HostEntry
from pylinkwrap.kernels.matching import SymbolIndex


def take_wanted_members(code: list[DeviceCode], entries: list[HostEntry]) -> list[DeviceCode]:
    wanted = set()
    for target in {each.target for each in code if each.plain and each.lazy}:
        definers: dict[str, int] = {}
        serving = [at for at, each in enumerate(code) if each.target.serves(target) and (each.plain or not each.lazy)]
        for at in sorted(serving, key=lambda at: code[at].lazy):
            for symbol in code[at].symbols():
                if symbol.defined:
                    definers.setdefault(symbol.name, at)
        index = SymbolIndex(definers)
        wanted |= {definers[name] for entry in entries for name in index.match(entry).candidates}
    return [each._replace(lazy=False) if at in wanted else each for at, each in enumerate(code)]
