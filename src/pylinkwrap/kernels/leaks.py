"""Device-only symbols that host code refers to, because it was compiled for the wrong side."""

from __future__ import annotations

from pylinkwrap.errors import FormatError
from pylinkwrap.formats import identify
from pylinkwrap.formats.binary import encode, read_file
from pylinkwrap.formats.elf import ElfFile
from pylinkwrap.inputs.collect import readable_objects
from pylinkwrap.inputs.search import InputFile
from pylinkwrap.kernels.leak_families import Families
from pylinkwrap.record import Record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pylinkwrap.formats.object_file import ObjectFile


class Leak(Record):
    symbol: str
    family: str
    is_function: bool


def leaks_in_output(output: ElfFile, files: list[InputFile], families: Families) -> list[Leak]:
    """What the loader will have to resolve and no linked library defines."""
    imports = {index: name for index, name in output.strong_imports().items() if name.startswith(families.beginnings)}
    if not imports:
        return []
    needed = output.dynamically_relocated()  # lld keeps the symbols of collected code, but not its relocations
    libraries = [file for file in files if file.kind == identify.SHARED]
    return _undefined([name for index, name in imports.items() if index in needed], libraries, families)


def leaks_in_inputs(files: list[InputFile], families: Families) -> list[Leak]:
    """What could have made a link fail. It may include members that were never taken."""
    names = [name for _, reader in readable_objects(files) for name in device_references(reader, families)]
    return _undefined(names, files, families)


def device_references(reader: ObjectFile, families: Families) -> list[str]:
    try:
        if not any(reader.may_name(encode(beginning)) for beginning in families.beginnings):
            return []
        names = (each.name.removeprefix("__imp_") for each in reader.symbols() if not each.defined and not each.weak)
        return [name for name in names if families.find(name)]
    except FormatError:
        return []


def _undefined(names: list[str], files: list[InputFile], families: Families) -> list[Leak]:
    leaks = {name: Leak(name, *found) for name in sorted(names) if (found := families.find(name))}
    if leaks:
        for reader in _shared_libraries(files):
            _remove_defined(leaks, reader)
        for _, reader in readable_objects(files):
            _remove_defined(leaks, reader)
    return list(leaks.values())


def _shared_libraries(files: list[InputFile]) -> list[ObjectFile]:
    libraries: list[ObjectFile] = []
    for file in files:
        try:
            libraries += [ElfFile(read_file(file.path))] if file.kind == identify.SHARED else []
        except FormatError:
            continue
    return libraries


def _remove_defined(leaks: dict[str, Leak], reader: ObjectFile) -> None:
    try:
        if any(reader.may_name(encode(name)) for name in leaks):
            for symbol in reader.symbols():
                if symbol.defined:
                    leaks.pop(symbol.name, None)
    except FormatError:
        pass
