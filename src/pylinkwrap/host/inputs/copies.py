"""This module copies the user's files with some objects edited. The originals are never changed."""

from __future__ import annotations

import os

from pylinkwrap.formats import archive, identify
from pylinkwrap.formats.binary import ByteRange, ObjectId, read_file, write_ranges
from pylinkwrap.host.inputs.collect import Inputs
from pylinkwrap.system.workspace import Workspace


def copy_with_objects_replaced(
    contents: dict[ObjectId, bytes], inputs: Inputs, workspace: Workspace, *, have_no_symbols: bool = False
) -> dict[str, str]:
    """Copy each file that holds or lists one of these objects, and map the paths of those files to their copies.

    The new contents have to define the same symbols as the old, unless `have_no_symbols` says that they define none.
    """
    by_file: dict[str, dict[int, bytes]] = {}
    for object_id, content in contents.items():
        by_file.setdefault(object_id.path, {})[object_id.offset] = content

    copies = {}
    for path, by_offset in by_file.items():
        if 0 in by_offset:
            parts = [ByteRange.of_bytes(by_offset[0])]
        else:
            parts = archive.with_members_replaced(ByteRange.of_file(path), by_offset, have_no_symbols=have_no_symbols)
        copies[path] = workspace.path_for_copy(path)
        write_ranges(copies[path], parts)

    copy_of = {os.path.realpath(path): copy for path, copy in copies.items()}
    without_symbols = set(copies.values()) if have_no_symbols else set()
    for file in inputs.files:
        if file.file_type != identify.ARCHIVE:
            continue
        if copy := _copy_thin_archive(file.path, copy_of, without_symbols, workspace):
            copies[file.path] = copy
    return copies


def _copy_thin_archive(
    path: str, copy_of: dict[str, str], without_symbols: set[str], workspace: Workspace
) -> str | None:
    """Copy a thin archive so that it lists the copies of its members, or return None if it lists none of those."""
    view = read_file(path)
    if not archive.is_thin(view):
        return None
    spellings = [os.path.join(os.path.dirname(path), member.name) for member in archive.read_members(view)]
    files = list(map(os.path.abspath, spellings))
    listed = [copy_of.get(os.path.realpath(file), file) for file in files]
    if listed == files or not all(map(_is_plain_file, files)):
        return None

    # The copy is in another folder, so it needs absolute paths. Messages should still have the user's.
    for file, spelling in zip(files, spellings, strict=True):
        workspace.origins.setdefault(file, spelling)
    copy = workspace.path_for_copy(path)
    sizes = [os.path.getsize(file) for file in listed]
    write_ranges(copy, [ByteRange.of_bytes(archive.with_thin_members(view, listed, sizes, without_symbols))])
    return copy


def _is_plain_file(path: str) -> bool:
    """Tell whether a thin archive's member exists and is no archive. The members of a nested one have offsets in it."""
    return os.path.isfile(path) and identify.identify(bytes(read_file(path)[:8])) != identify.ARCHIVE
