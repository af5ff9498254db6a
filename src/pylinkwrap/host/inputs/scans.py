"""This module holds the result of scanning one file, and converts it to and from plain values for the cache."""

from __future__ import annotations

from pylinkwrap.formats.binary import ByteRange, ObjectId
from pylinkwrap.formats.entries import LAYOUTS, UNREAD, Entry
from pylinkwrap.host.inputs.objects import EmbeddedCode, HostObject
from pylinkwrap.record import Record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class Scan(Record):
    """What scanning one file has found."""

    objects: list[HostObject]
    requests: list[bytes]  # the linker directives or dependent libraries of its objects
    has_lto: bool
    has_duplicate_names: bool  # some of its members share a name
    has_wrappers: bool  # some of its objects register a fat binary by themselves


# This is a part of the cache key, so that a stored scan is not used after these records have changed.
SHAPE = " ".join(Scan._fields + HostObject._fields + EmbeddedCode._fields + Entry._fields + ObjectId._fields)


def plain_values(scan: Scan) -> tuple[object, ...]:
    """Return a scan as nested tuples and lists, which the cache can store."""
    return tuple(scan._replace(objects=list(map(_flattened, scan.objects))))


def restored(values: Any) -> Scan:
    """Return the scan that `plain_values` was given."""
    scan = Scan._make(values)
    return scan._replace(objects=list(map(_rebuilt, scan.objects)))


def _flattened(host: Any) -> Any:
    """Return a `HostObject` as plain tuples and lists, which the cache can store."""
    code = [tuple(embedded._replace(content=tuple(embedded.content))) for embedded in host.code]
    entries = [
        (entry.name, entry.kind_number, entry.size, entry.flags, entry.section, entry.layout.llvm)
        for entry in host.entries
    ]
    return tuple(host._replace(id=tuple(host.id), code=code, entries=entries))


def _rebuilt(values: Any) -> HostObject:
    """Return the `HostObject` that `_flattened` was given."""
    host: Any = HostObject._make(values)
    code = (
        EmbeddedCode(runtime, triple, arch, ByteRange._make(content), unsupported)
        for runtime, triple, arch, content, unsupported in host.code
    )
    entries = (Entry._make((*fields, LAYOUTS[layout], 0, *UNREAD)) for *fields, layout in host.entries)
    rebuilt: HostObject = host._replace(id=ObjectId._make(host.id), code=tuple(code), entries=tuple(entries))
    return rebuilt
