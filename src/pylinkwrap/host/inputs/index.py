"""Who among a link's files defines or uses a symbol. Nothing is read until it is asked for.

Only the real linker may reject a host file, so what we cannot read here counts as holding no symbols.
"""

from __future__ import annotations

from pylinkwrap.errors import FormatError
from pylinkwrap.formats import archive, identify
from pylinkwrap.formats.binary import ObjectId, decode, encode, read_file
from pylinkwrap.formats.elf import ElfFile
from pylinkwrap.formats.object_file import ObjectFile, Symbol
from pylinkwrap.host.inputs.archives import objects_in
from pylinkwrap.host.inputs.search import InputFile

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import TypeVar

    Value = TypeVar("Value")


def unless_damaged(read: Callable[[], Value], otherwise: Value) -> Value:
    try:
        return read()
    except (FormatError, OSError):
        return otherwise


def whole_contents_of(file: InputFile) -> Iterator[tuple[ObjectId, memoryview]]:
    """An object, or the members of an archive up to any damage. Raises OSError, which may not recur next time."""
    try:
        if file.file_type in (identify.OBJECT, identify.ARCHIVE):
            yield from objects_in(file.path)
    except FormatError:
        return


def contents_of(file: InputFile) -> Iterator[tuple[ObjectId, memoryview]]:
    """As `whole_contents_of`, as far as the file can be read."""
    try:
        yield from whole_contents_of(file)
    except OSError:
        return


def reader_of(view: memoryview) -> ObjectFile | None:
    return unless_damaged(lambda: identify.open_object(view), None)


def symbols_of(reader: ObjectFile | None) -> list[Symbol]:
    return unless_damaged(reader.symbols, []) if reader else []


def open_elf(path: str) -> ElfFile | None:
    return unless_damaged(lambda: ElfFile(read_file(path)), None)


class SymbolFinder:
    def __init__(self, files: list[InputFile]) -> None:
        self._files = files
        self._answers: dict[str, dict[str, bool]] = {}  # by file, then by name

    def objects(self, files: list[InputFile] | None = None) -> Iterator[tuple[ObjectId, ObjectFile]]:
        for file in self._files if files is None else files:
            for object_id, view in contents_of(file):
                if reader := reader_of(view):
                    yield object_id, reader

    def defined(self, names: set[str], files: list[InputFile] | None = None) -> set[str]:
        """Those of the names that some file defines, whether or not the link takes that member."""
        found: set[str] = set()
        for file in self._files if files is None else files:
            if found == names:
                break
            answers = self._answers.setdefault(file.path, {})
            if new := names - found - answers.keys():
                defined = self._look_up(file, new)
                answers.update({name: name in defined for name in new})
            found.update(name for name in names if answers.get(name))
        return found

    def definer(self, name: str) -> tuple[InputFile, ObjectId] | None:
        """The file that defines it, and the object there. Shared libraries come first."""
        for file in sorted(self._files, key=lambda file: file.file_type != identify.SHARED):
            if self.defined({name}, [file]):
                places = (object_id for object_id, reader in self.objects([file]) if _defined_by(reader, {name}))
                return file, next(places, ObjectId.named(file.path))
        return None

    def references(self, beginnings: tuple[str, ...] = ("",)) -> Iterator[tuple[ObjectId, ObjectFile, list[Symbol]]]:
        """Each object's undefined symbols that start with one of these. Objects outside archives come first."""
        searched = [encode(beginning) for beginning in beginnings]
        for object_id, reader in self.objects(sorted(self._files, key=lambda file: file.file_type == identify.ARCHIVE)):
            if _may_name_any(reader, searched):
                undefined = (symbol for symbol in symbols_of(reader) if not symbol.defined)
                plain = (symbol._replace(name=symbol.name.removeprefix("__imp_")) for symbol in undefined)
                if wanted := [symbol for symbol in plain if symbol.name.startswith(beginnings)]:
                    yield object_id, reader, wanted

    def _look_up(self, file: InputFile, names: set[str]) -> set[str]:
        if file.file_type == identify.SHARED:
            return unless_damaged(lambda: _exported(read_file(file.path), names), set())
        if (
            file.file_type == identify.ARCHIVE
        ):  # its index is also right for import libraries, whose members are no objects
            indexed = unless_damaged(lambda: archive.indexed_symbols(read_file(file.path)), None)
            if indexed is not None:
                return set(map(decode, set(map(encode, names)).intersection(indexed)))
        return {name for _, reader in self.objects([file]) for name in _defined_by(reader, names)}


def _defined_by(reader: ObjectFile, names: set[str]) -> set[str]:
    return unless_damaged(lambda: reader.defined_among(names), set())


def _may_name_any(reader: ObjectFile, texts: list[bytes]) -> bool:
    return unless_damaged(lambda: any(map(reader.may_name, texts)), False)


def _exported(library: memoryview, names: set[str]) -> set[str]:
    if identify.is_elf(library):
        return ElfFile(library).defined_among(names)
    dll = bytes(library)  # one that is linked directly has the names in its export table
    return {name for name in names if encode(name) + b"\0" in dll}
