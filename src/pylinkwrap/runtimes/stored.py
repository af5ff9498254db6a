"""Reading back the images that an object or a finished binary holds."""

from __future__ import annotations

from pylinkwrap.devices.image import Image
from pylinkwrap.devices.table import parse_target, read_contents
from pylinkwrap.formats import offload
from pylinkwrap.formats.binary import Extent
from pylinkwrap.formats.object_file import OFFLOAD_SECTION, SEALED_OFFLOAD_SECTION
from pylinkwrap.runtimes.table import RUNTIMES, kind_numbered, preferred_kind, runtime_for

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable


def stored_images(sections_named: Callable[[str], list[memoryview]]) -> list[list[Image]]:
    """One list for each fat binary, and one for each section of offload binaries. Raises FormatError."""
    groups = []
    for section in sections_named(OFFLOAD_SECTION) + sections_named(SEALED_OFFLOAD_SECTION):
        groups.append([_image(stored, _kind_of(stored)) for stored in offload.read_offload_binaries(section)])
    for kind, row in RUNTIMES.items():
        for section in sections_named(row.image_section) if row.image_section != OFFLOAD_SECTION else ():
            groups += [[_image(stored, kind) for stored in group] for group in runtime_for(kind).read_images(section)]
    return list(filter(None, groups))


def section_for_container(head: bytes) -> str:
    """Where a link would store the container that starts so; empty if it is none."""
    if head.startswith(offload.MAGIC):
        return OFFLOAD_SECTION
    return next((row.image_section for row in RUNTIMES.values() if head.startswith(row.magic_numbers)), "")


def _kind_of(stored: offload.OffloadImage) -> str:
    return kind_numbered(stored.kind_number) if stored.kind_number else preferred_kind(set())


def _image(stored: offload.OffloadImage, kind: str) -> Image:
    target = parse_target(stored.triple, stored.arch)
    return Image(target, (kind,), Extent.of_bytes(bytes(stored.content)), read_contents(stored.content, target))
