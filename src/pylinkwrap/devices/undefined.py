"""Explaining the undefined symbols of a failed device link. After LTO the linker cannot say who used them."""

from __future__ import annotations

from pylinkwrap.errors import FormatError
from pylinkwrap.formats import identify
from pylinkwrap.formats.binary import read_file

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pylinkwrap.devices.job import DeviceLink

_MARKS = ("undefined symbol: ", "undefined hidden symbol: ", "undefined protected symbol: ")
_NVLINK_MARK = "Undefined reference to '"
_MOST_EXPLAINED = 10


def undefined_names(output: str) -> list[str]:
    """As the linker printed them, so perhaps demangled."""
    names = []
    for text in output.splitlines():
        names += [text.partition(mark)[2] for mark in _MARKS if mark in text]
        if _NVLINK_MARK in text:
            names.append(text.partition(_NVLINK_MARK)[2].partition("'")[0])
    return list(dict.fromkeys(names))


def explain_undefined(output: str, link: DeviceLink) -> list[str]:
    from pylinkwrap.formats.mangling import demangle

    names = undefined_names(output)[:_MOST_EXPLAINED]
    users: dict[str, list[str]] = {}
    for code in link.plan.taken if names else ():
        for symbol in code.symbols():
            if not symbol.defined and (symbol.name in names or demangle(symbol.name) in names):
                users.setdefault(symbol.name, []).append(code.label)
    notes = []
    for name, labels in users.items():
        who = ", ".join(labels[:3]) + (f" and {len(labels) - 3} more" if len(labels) > 3 else "")
        notes.append(f"{demangle(name)} is used by the device code of {who}; {_way_out(name, link)}")
    return notes


def _way_out(symbol: str, link: DeviceLink) -> str:
    from pylinkwrap.inputs.collect import readable_objects

    try:
        for file in link.inputs.files:
            library = identify.open_object(read_file(file.path)) if file.kind == identify.SHARED else None
            if library and library.defines(symbol):
                return f"{file.path} has only its host copy, and device code is not shared: link it statically"
        for place, reader in readable_objects(link.inputs.files):
            if reader.defines(symbol):
                return f"{place.label} defines it only for the host. Compile it for {link.plan.target} too"
    except FormatError:
        pass
    return f"no input defines it for {link.plan.target}"
