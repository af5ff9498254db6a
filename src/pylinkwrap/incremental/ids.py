"""The pieces of names that tell one compilation from another, and what stands in their place.

    OpenMP   __omp_offloading_DEVICE_INODE_FUNCTION_lLINE..., and NAME_INODE_decl_tgt_ref_ptr for a static variable
    HIP      NAME.static.ID and NAME.intern.ID; CUDA has two underscores for each dot

An id becomes 0, unless a name would then be another file's. Then it comes from the name of the source file. So it
does in a library's code, which must not change when a later link adds files.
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
    pieces: list[dict[str, str]]  # for each file, old and new
    tags: list[str]  # for each file, from its name
    names: dict[str, str]  # of all global symbols that change


class _Use(Record):
    file: int
    name: str
    piece: str
    id: str

    def piece_with(self, number: str) -> str:
        return self.piece.replace(self.id, f"0_{number}" if "_" in self.id else f"{number:0>8}")

    def name_with(self, number: str) -> str:
        return self.name.replace(self.piece, self.piece_with(number))


def stable_name(code: DeviceObject) -> str:
    """The same in every checkout, and for an object with a temporary name."""
    return os.path.basename(code.query(lambda reader: reader.source_file(), "") or code.origin.member or code.label)


def layer_of(code: DeviceObject) -> int:
    """A library's code sorts before that of its users, in its own link and in theirs."""
    return code.depth if code.library else sys.maxsize


def choose_ids(code: list[DeviceObject], stable_names: list[str], *, is_offered: bool) -> Ids:
    """`is_offered` is about the link's own code."""
    uses = []
    for file, device_object in enumerate(code):
        for symbol in device_object.symbols() if device_object.may_name(*ID_MARKERS) else ():
            if found := pattern(_ID).search(symbol.name):
                uses.append(_Use(file, symbol.name, found[0], found[1] or found[2] or found[3]))
    rivals: dict[str, set[str]] = {}
    for use in uses:
        rivals.setdefault(use.name_with("0"), set()).add(use.id)
    contested = {each for ids in rivals.values() if len(ids) > 1 for each in ids}
    contested |= {use.id for use in uses if is_offered or code[use.file].library}
    tags, counts, numbers = [""] * len(code), dict[str, int](), dict[str, str]()
    for file in sorted(range(len(code)), key=lambda file: (layer_of(code[file]), code[file].label)):
        count = counts[stable_names[file]] = counts.get(stable_names[file], 0) + 1
        tags[file] = stable_hash("id", {stable_names[file]: str(count)})[:12]
    counts.clear()
    for use in sorted(uses, key=lambda use: (layer_of(code[use.file]), tags[use.file])):
        if use.id in contested and use.id not in numbers:  # a file may have the kernels of several headers
            count = counts[tags[use.file]] = counts.get(tags[use.file], 0) + 1
            numbers[use.id] = f"{tags[use.file]}{count:x}"
    pieces: list[dict[str, str]] = [{} for _ in code]
    for use in uses:
        pieces[use.file][use.piece] = use.piece_with(numbers.get(use.id, "0"))
    return Ids(pieces, tags, {use.name: use.name_with(numbers.get(use.id, "0")) for use in uses})
