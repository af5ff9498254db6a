"""Reading back the images that an object or a finished binary holds."""

from __future__ import annotations

from pylinkwrap.devices.table import device_for, parse_target, read_contents, target_told_by
from pylinkwrap.formats import bundle, fatbin, identify, offload
from pylinkwrap.formats.binary import Extent
from pylinkwrap.formats.object_file import OFFLOAD_SECTION, SEALED_OFFLOAD_SECTION, ObjectFile
from pylinkwrap.model.image import Image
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


def unlinked_images(reader: ObjectFile) -> list[list[Image]]:
    """Those that an object from nvcc or HIP's default driver has for the device link."""
    fat_binaries = (fatbin.read_fatbins(section) for section in reader.sections_named(fatbin.RELOCATABLE_SECTION))
    groups = [[_image(stored, "cuda") for stored in group] for found in fat_binaries for group in found]
    bundled = []
    for name in bundle.section_names(reader):
        _, triple, arch = bundle.split_id(name.removeprefix(bundle.SECTION_PREFIX))
        for content in reader.sections_named(name) if name.startswith(bundle.SECTION_PREFIX + "hip") else ():
            bundled.append(_image(offload.OffloadImage(0, offload.OBJECT, triple, arch, 0, content), "hip"))
    return list(filter(None, [*groups, bundled]))


def bare_image(view: memoryview) -> Image | None:
    """A file that is itself code for a GPU."""
    reader = identify.open_device_code(view)
    target = parse_target(reader.machine) if reader else None
    if target is None or not target.traits.is_gpu:
        return None
    arch = device_for(target).processor_of(Extent.of_bytes(bytes(view)))
    return _image(offload.OffloadImage(0, offload.OBJECT, target.triple, arch, 0, view), preferred_kind(set()))


def section_for_container(head: bytes) -> str:
    """Where a link would store the container that starts so; empty if it is none."""
    if head.startswith(offload.MAGIC):
        return OFFLOAD_SECTION
    return next((row.image_section for row in RUNTIMES.values() if head.startswith(row.magic_numbers)), "")


def _kind_of(stored: offload.OffloadImage) -> str:
    return kind_numbered(stored.kind_number) if stored.kind_number else preferred_kind(set())


def _image(stored: offload.OffloadImage, kind: str) -> Image:
    content = Extent.of_view(stored.content)
    target = parse_target(stored.triple, stored.arch) if stored.triple else target_told_by(content)
    return Image(target, (kind,), content, read_contents(stored.content, target))
