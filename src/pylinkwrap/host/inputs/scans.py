"""What scanning one file found, and that as plain values for the cache."""

from __future__ import annotations

from pylinkwrap.formats.binary import ByteRange, ObjectId
from pylinkwrap.formats.entries import LAYOUTS, UNREAD, Entry
from pylinkwrap.host.inputs.objects import EmbeddedCode, HostObject
from pylinkwrap.record import Record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

SHAPE = " ".join(HostObject._fields + EmbeddedCode._fields + Entry._fields + ObjectId._fields)


class Scan(Record):
    objects: list[HostObject]
    requests: list[bytes]  # what its objects ask of the linker
    has_lto: bool
    has_twins: bool  # members that share a name


def plain_values(scan: Scan) -> tuple[object, ...]:
    return tuple(scan._replace(objects=list(map(_flattened, scan.objects))))


def restored(values: Any) -> Scan:
    scan = Scan._make(values)
    return scan._replace(objects=list(map(_rebuilt, scan.objects)))


def _flattened(host: Any) -> Any:
    code = [tuple(piece._replace(content=tuple(piece.content))) for piece in host.code]
    entries = [
        (entry.name, entry.kind_number, entry.size, entry.flags, entry.section, entry.layout.llvm)
        for entry in host.entries
    ]
    return tuple(host._replace(id=tuple(host.id), code=code, entries=entries))


def _rebuilt(values: Any) -> HostObject:
    host: Any = HostObject._make(values)
    code = (
        EmbeddedCode(kind, triple, arch, ByteRange._make(content), other)
        for kind, triple, arch, content, other in host.code
    )
    entries = (Entry._make((*fields, LAYOUTS[layout], 0, *UNREAD)) for *fields, layout in host.entries)
    rebuilt: HostObject = host._replace(id=ObjectId._make(host.id), code=tuple(code), entries=tuple(entries))
    return rebuilt
