"""Replaces the ids that compilers put into symbol names to tell one compilation from another.

    OpenMP   __omp_offloading_DEVICE_INODE_FUNCTION_lLINE..., and NAME_INODE_decl_tgt_ref_ptr for a static variable
    HIP      NAME.static.ID and NAME.intern.ID; CUDA has two underscores for each dot

Such an id differs between checkouts, and would spoil every cache key. So it becomes 0, unless two files would then have
the same name. In that case the new id comes from the name of the source file. It also does in a library's code, which
must not change when a later link adds files.
"""

from __future__ import annotations

import os
import sys

from pylinkwrap.formats.binary import pattern
from pylinkwrap.model.code import DeviceObject
from pylinkwrap.record import Record
from pylinkwrap.symbols.mangling import STATIC_MARKER_PATTERN, STATIC_MARKERS
from pylinkwrap.system.digests import stable_hash

_ID = (
    r"__omp_offloading_([0-9a-f]+_[0-9a-f]+)_|_([0-9a-f]{4,})_decl_tgt_ref_ptr$"
    rf"|(?:{STATIC_MARKER_PATTERN})([0-9a-f]{{6,}})$"
)
ID_MARKERS = (b"__omp_offloading_", b"_decl_tgt_ref_ptr", *map(str.encode, STATIC_MARKERS))


class Ids(Record):
    """The new ids of all files of a link."""

    replacements: list[dict[str, str]]  # for each file, maps each piece of a name that has an id to its new form
    tags: list[str]  # for each file, a hash of its name
    names: dict[str, str]  # maps each global symbol that changes to its new name


class _Use(Record):
    """One symbol of one file whose name has an id. `piece` is the id with the text around it."""

    file: int
    name: str
    piece: str
    id: str

    def piece_with(self, number: str) -> str:
        """Return the part of the name that holds the id, with this number in the id's place."""
        return self.piece.replace(self.id, f"0_{number}" if "_" in self.id else f"{number:0>8}")

    def name_with(self, number: str) -> str:
        """Return the symbol's name with this number in the id's place."""
        return self.name.replace(self.piece, self.piece_with(number))


def stable_name(code: DeviceObject) -> str:
    """Return a name for an object that is the same in every checkout, even if the object file has a temporary name."""
    return os.path.basename(code.query(lambda reader: reader.source_file(), "") or code.origin.member or code.label)


def layer_of(code: DeviceObject) -> int:
    """Return a number that sorts a library's code before that of its users, both in its own link and in theirs."""
    return code.depth if code.library else sys.maxsize


def choose_ids(code: list[DeviceObject], stable_names: list[str], *, is_exported: bool) -> Ids:
    """Choose the new ids for these files. `is_exported` says whether the link exports its own code."""
    uses = _uses_in(code)
    ids_by_name: dict[str, set[str]] = {}
    for use in uses:
        ids_by_name.setdefault(use.name_with("0"), set()).add(use.id)
    distinct: set[str] = set()  # the ids that cannot become 0
    for ids in ids_by_name.values():
        if len(ids) > 1:
            distinct |= ids
    distinct |= {use.id for use in uses if is_exported or code[use.file].library}

    tags = _tags_of(code, stable_names)
    new_ids: dict[str, str] = {}
    counts: dict[str, int] = {}  # a file may have the kernels of several headers, each with an id of its own
    for use in sorted(uses, key=lambda use: (layer_of(code[use.file]), tags[use.file])):
        if use.id in distinct and use.id not in new_ids:
            tag = tags[use.file]
            counts[tag] = counts.get(tag, 0) + 1
            new_ids[use.id] = f"{tag}{counts[tag]:x}"

    replacements: list[dict[str, str]] = [{} for _ in code]
    names = {}
    for use in uses:
        new_id = new_ids.get(use.id, "0")
        replacements[use.file][use.piece] = use.piece_with(new_id)
        names[use.name] = use.name_with(new_id)
    return Ids(replacements, tags, names)


def _uses_in(code: list[DeviceObject]) -> list[_Use]:
    """Return a record for each symbol whose name contains an id that differs between compilations."""
    uses = []
    for file, device_object in enumerate(code):
        if device_object.may_name(*ID_MARKERS):
            for symbol in device_object.symbols():
                if match := pattern(_ID).search(symbol.name):
                    uses.append(_Use(file, symbol.name, match[0], match[1] or match[2] or match[3]))
    return uses


def _tags_of(code: list[DeviceObject], stable_names: list[str]) -> list[str]:
    """Return a short hash of each file's stable name. Files of one name are numbered."""
    tags = [""] * len(code)
    counts: dict[str, int] = {}
    for file in sorted(range(len(code)), key=lambda file: (layer_of(code[file]), code[file].label)):
        name = stable_names[file]
        counts[name] = counts.get(name, 0) + 1
        tags[file] = stable_hash("id", {name: str(counts[name])})[:12]
    return tags
