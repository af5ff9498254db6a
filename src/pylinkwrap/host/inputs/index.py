"""This module finds which of a link's files define or use a symbol. Nothing is read until it is asked for.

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

_TELLING_PREFIX = 8  # Few symbols of an object share a prefix of this length.
_MOST_REMEMBERED = 16  # Storing an answer for each name and each file would take quadratic time.


def unless_damaged(read: Callable[[], Value], otherwise: Value) -> Value:
    """Return what `read` returns, or `otherwise` if the file is damaged or cannot be read."""
    try:
        return read()
    except (FormatError, OSError):
        return otherwise


def whole_contents_of(file: InputFile) -> Iterator[tuple[ObjectId, memoryview]]:
    """Yield an object, or the members of an archive up to any damage.

    An OSError is not caught. It may not recur next time, so the caller must not cache a result that it cut short.
    """
    try:
        if file.file_type in (identify.OBJECT, identify.ARCHIVE):
            yield from objects_in(file.path)
    except FormatError:
        return


def contents_of(file: InputFile) -> Iterator[tuple[ObjectId, memoryview]]:
    """Yield what `whole_contents_of` does, but stop quietly if the file cannot be read."""
    try:
        yield from whole_contents_of(file)
    except OSError:
        return


def reader_of(view: memoryview) -> ObjectFile | None:
    """Return a reader for an object file, or None if its format is unknown or it is damaged."""
    return unless_damaged(lambda: identify.open_object(view), None)


def symbols_of(reader: ObjectFile | None) -> list[Symbol]:
    """Return an object's symbols, or none if they cannot be read."""
    return unless_damaged(reader.symbols, []) if reader else []


def open_elf(path: str) -> ElfFile | None:
    """Return a reader for the ELF file at this path, or None if it cannot be read as one."""
    return unless_damaged(lambda: ElfFile(read_file(path)), None)


class SymbolFinder:
    """Looks up symbols in the link's files, and remembers the answers."""

    def __init__(self, files: list[InputFile]) -> None:
        self._files = files
        self._answers: dict[str, dict[str, bool]] = {}  # for each path, whether the file defines each name

    def objects(self, files: list[InputFile] | None = None) -> Iterator[tuple[ObjectId, ObjectFile]]:
        """Yield the id and a reader of each readable object in these files, by default in all."""
        if files is None:
            files = self._files
        for file in files:
            for object_id, view in contents_of(file):
                if reader := reader_of(view):
                    yield object_id, reader

    def defined(self, names: set[str], files: list[InputFile] | None = None) -> set[str]:
        """Return the names that some file defines, whether or not the link extracts the member that does."""
        defined: set[str] = set()
        prefix = _common_prefix(names)
        if files is None:
            files = self._files
        for file in files:
            if defined == names:
                break
            if len(names) > _MOST_REMEMBERED:
                defined |= self._look_up(file, names, prefix)
                continue
            answers = self._answers.setdefault(file.path, {})
            if unknown := names - defined - answers.keys():
                in_file = self._look_up(file, unknown, prefix)
                answers.update({name: name in in_file for name in unknown})
            defined.update(name for name in names if answers.get(name))
        return defined

    def definer(self, name: str) -> tuple[InputFile, ObjectId] | None:
        """Return the file and the object that define a symbol, or None. Shared libraries are searched first."""
        for file in sorted(self._files, key=lambda file: file.file_type != identify.SHARED):
            if self.defined({name}, [file]):
                definers = (object_id for object_id, reader in self.objects([file]) if _defined_by(reader, {name}))
                return file, next(definers, ObjectId.named(file.path))
        return None

    def references(self, beginnings: tuple[str, ...] = ("",)) -> Iterator[tuple[ObjectId, ObjectFile, list[Symbol]]]:
        """Yield each object that has undefined symbols with one of these prefixes, and those symbols.

        Objects outside archives come first. The `__imp_` of a Windows import is removed from each name.
        """
        searched = [encode(beginning) for beginning in beginnings]
        for object_id, reader in self.objects(sorted(self._files, key=lambda file: file.file_type == identify.ARCHIVE)):
            if _may_name_any(reader, searched):
                undefined = (symbol for symbol in symbols_of(reader) if not symbol.defined)
                plain = (symbol._replace(name=symbol.name.removeprefix("__imp_")) for symbol in undefined)
                if wanted := [symbol for symbol in plain if symbol.name.startswith(beginnings)]:
                    yield object_id, reader, wanted

    def _look_up(self, file: InputFile, names: set[str], prefix: str) -> set[str]:
        """Return the names that this file defines. All of them start with `prefix`."""
        if file.file_type == identify.SHARED:
            return unless_damaged(lambda: _exported(read_file(file.path), names), set())
        if file.file_type == identify.ARCHIVE:
            # The archive's index is also right for import libraries, whose members are no objects
            indexed = unless_damaged(lambda: archive.indexed_symbols(read_file(file.path)), None)
            if indexed is not None:
                return set(map(decode, set(map(encode, names)).intersection(indexed)))

        defined = set()
        for _, reader in self.objects([file]):
            defined |= _defined_by(reader, names, prefix)
        return defined


def _defined_by(reader: ObjectFile, names: set[str], prefix: str = "") -> set[str]:
    """Return those of the names that an object defines, given a prefix of all. A damaged object defines none."""
    if len(prefix) < _TELLING_PREFIX or reader.is_bitcode:
        return unless_damaged(lambda: reader.defined_among(names), set())
    symbols = unless_damaged(lambda: reader.symbols_starting_with(prefix), list[Symbol]())
    return {symbol.name for symbol in symbols if symbol.defined} & names


def _common_prefix(names: set[str]) -> str:
    """Return the longest text with which all the names start."""
    prefix = min(names, default="")
    last = max(names, default="")
    while not last.startswith(prefix):
        prefix = prefix[:-1]
    return prefix


def _may_name_any(reader: ObjectFile, texts: list[bytes]) -> bool:
    """Tell whether a symbol of the object may contain one of the texts. A damaged object has no symbols."""
    return unless_damaged(lambda: any(map(reader.may_name, texts)), False)


def _exported(library: memoryview, names: set[str]) -> set[str]:
    """Return the names that a shared library exports."""
    if identify.is_elf(library):
        return ElfFile(library).defined_among(names)
    dll = bytes(library)  # a DLL that is linked directly has the names in its export table
    return {name for name in names if encode(name) + b"\0" in dll}
