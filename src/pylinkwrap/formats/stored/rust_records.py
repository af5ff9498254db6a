"""This module reads what the crate pylinkwrap-launch tells the link, in host and device objects. Version 1 is:

    record   ptr text, ptr target; in the section `pylinkwrap_rust`
    text     fields that each end with 0x1f, and then a NUL. The first is the version, and the second the tag:

    device   size of the device's control block                  the program opens a device
    names    id, the name of each parameter
    kernel   place, id, name, then for each parameter: form, type, size, alignment
    static   place, size, the path as it was written

An id stands for a kernel's definition, and a place for the words that ask for an instance or a static. The target is
the device's kernel, or the host's static. Generic code can have no record, so the host's data also has marks:

    mark     16 B start, 16 B type of the kernel, 208 B text, 16 B end
    instance place
    launch   the path as it was written, and where
"""

from __future__ import annotations

import re
from typing import NamedTuple

from pylinkwrap.errors import FormatError
from pylinkwrap.formats.binary import decode
from pylinkwrap.formats.object_file import ObjectFile

SECTION = "pylinkwrap_rust"
_VERSION = "1"
_END_OF_FIELD = "\x1f"
_MARK = re.compile(rb"(?s)\xffpylinkwrap mark(.{16})(.{208})\xffend of the mark")


class ArgumentLayout(NamedTuple):
    """The type of one parameter of a kernel, with its size and alignment."""

    form: str  # such as `&[_]`
    name: str  # the name of the type in place of the underscore
    size: str
    alignment: str

    def __str__(self) -> str:
        return f"{self.form.replace('_', self.name)} of size {self.size} and alignment {self.alignment}"


class Instance(NamedTuple):
    """A `kernel` record, which describes one instance of a kernel."""

    place: int
    id: int
    name: str  # on the device, as Rust names its type; on the host, as it was written
    parameters: tuple[ArgumentLayout, ...]
    symbol: str


class Static(NamedTuple):
    """A `static` record, which describes one static variable."""

    place: int
    size: int
    spelled: str
    symbol: str


class Records(NamedTuple):
    """The records of one or more objects."""

    control_sizes: list[int]  # the size of the control block in each `device` record
    names: dict[int, list[str]]  # the parameters' names for each kernel's id
    instances: list[Instance]
    statics: list[Static]


class Marks(NamedTuple):
    """The marks in a linked file."""

    places: dict[bytes, set[int]]  # for each kernel's type, the places that ask for an instance
    launches: list[tuple[bytes, str]]  # the kernel's type and the text of each `launch` mark


def read_records(reader: ObjectFile, earlier: Records | None = None) -> Records:
    """Return an object's records. If `earlier` is given, they are added to it."""
    records = earlier or Records([], {}, [], [])
    for text, target in reader.pointer_pairs(SECTION):
        try:
            _add(records, *_fields(text), target)
        except (ValueError, TypeError, KeyError):
            raise FormatError(f"its section {SECTION} is damaged") from None
    return records


def _fields(text: str) -> tuple[str, list[str]]:
    """Return a record's tag and its other fields. Raise FormatError if it is of another version."""
    version, tag, *fields = text.removesuffix(_END_OF_FIELD).split(_END_OF_FIELD)
    if version != _VERSION:
        raise FormatError(f"it was built with a pylinkwrap-launch of version {version}, which needs a newer pylinkwrap")
    return tag, fields


def _add(records: Records, tag: str, fields: list[str], target: str) -> None:
    """Add one record to `records`. A record with an unknown tag is ignored."""
    first, *rest = fields
    if tag == "device":
        records.control_sizes.append(int(first))
    elif tag == "names":
        records.names[int(first)] = rest
    elif tag == "kernel":
        number, name, *rest = rest
        layouts = tuple(ArgumentLayout(*rest[at : at + 4]) for at in range(0, len(rest), 4))
        records.instances.append(Instance(int(first), int(number), name, layouts, target))
    elif tag == "static":
        size, spelled = rest
        records.statics.append(Static(int(first), int(size), spelled, target))


def read_marks(output: memoryview) -> Marks:
    """Return the marks in the bytes of a linked file."""
    marks = Marks({}, [])
    for kernel, text in _MARK.findall(output):
        fields = decode(text.rstrip(b"\0")).split(_END_OF_FIELD)
        _version, tag, value, *_ = [*fields, "", ""]  # a missing field counts as empty
        if tag == "instance" and value.isdecimal():
            marks.places.setdefault(kernel, set()).add(int(value))
        elif tag == "launch":
            marks.launches.append((kernel, value))
    return marks
