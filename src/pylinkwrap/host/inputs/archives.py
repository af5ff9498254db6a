"""This module lists the members of archives, including thin and nested archives."""

from __future__ import annotations

import os

from pylinkwrap.errors import FormatError, InputError
from pylinkwrap.formats import archive, identify
from pylinkwrap.formats.binary import ObjectId, forget_pages, read_file
from pylinkwrap.formats.elf import machine_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

MAX_THIN_DEPTH = 16
MAX_THIN_MEMBERS = 1_000_000
_RESIDENT_BYTES = 16 << 20  # after reading this much of an archive, we release its mapped pages


def objects_in(path: str) -> Iterator[tuple[ObjectId, memoryview]]:
    """Yield the id and the content of each member of an archive. Any other file is its own only member.

    Raise FormatError if the archive is damaged.
    """
    view = read_file(path)
    if identify.identify(bytes(view[:8])) != identify.ARCHIVE:
        yield ObjectId(path, 0, len(view)), view
        return
    for count, member in enumerate(_members(path, view, (path,), set())):
        if count == MAX_THIN_MEMBERS:
            raise InputError(f"{path}: archives are limited to {MAX_THIN_MEMBERS} members")
        yield member


def _members(
    path: str, view: memoryview, chain: tuple[str, ...], opened: set[str]
) -> Iterator[tuple[ObjectId, memoryview]]:
    """Yield the members of one archive.

    `chain` has the archives that lead to it, from the one that the link names down to this one. `opened` has the real
    paths of the nested archives that have been listed already.
    """
    if archive.is_thin(view):
        yield from _thin_members(path, view, chain, opened)
        return
    resident_from = 0
    for name, offset, size in archive.read_members(view):
        yield ObjectId._make((path, offset, size, chain[0], name, "")), view[offset : offset + size]
        if offset - resident_from > _RESIDENT_BYTES:
            forget_pages(view)
            resident_from = offset


def _thin_members(
    path: str, view: memoryview, chain: tuple[str, ...], opened: set[str]
) -> Iterator[tuple[ObjectId, memoryview]]:
    """Yield the files that a thin archive lists, or their members if they are archives too."""
    for member in archive.read_members(view):
        target = os.path.join(os.path.dirname(path), member.name)
        if not os.path.isfile(target):
            continue  # a missing member is an error only if the linker extracts it
        content = read_file(target)
        if identify.identify(bytes(content[:8])) != identify.ARCHIVE:
            yield ObjectId(target, 0, len(content), chain[0], member.name), content
            continue
        real = os.path.realpath(target)
        if real in map(os.path.realpath, chain):
            raise InputError(f"{target}: the thin archive includes itself ({' -> '.join((*chain, target))})")
        if len(chain) >= MAX_THIN_DEPTH:
            raise InputError(f"{target}: thin archives are limited to {MAX_THIN_DEPTH} levels of nesting")
        if real not in opened:  # a nested archive is listed once for each of its members
            opened.add(real)
            yield from _members(target, content, (*chain, target), opened)


def thin_member_paths(path: str, file_type: str) -> list[str]:
    """Return the paths of a thin archive's members, or none for any other file."""
    if file_type != identify.ARCHIVE or not archive.is_thin(read_file(path)):
        return []
    try:
        return list(dict.fromkeys(object_id.path for object_id, _ in objects_in(path)))
    except FormatError:
        return []


def file_machine(path: str, file_type: str, head: bytes) -> str:
    """Return the machine of an ELF file or of an archive's first member, or "" if that does not tell."""
    if file_type == identify.ARCHIVE:
        try:
            head = next((bytes(view[:20]) for _, view in objects_in(path)), b"")
        except FormatError:
            return ""
    return machine_of(head) if head.startswith(b"\x7fELF") else ""
