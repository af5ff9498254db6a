"""Reading back the images that an object or a finished binary holds."""

from __future__ import annotations

from pylinkwrap.devices.backends import BACKENDS, Contents, read_contents
from pylinkwrap.devices.images import Image
from pylinkwrap.devices.target import parse_target
from pylinkwrap.formats import bundle, fatbin, offload
from pylinkwrap.formats.binary import Extent
from pylinkwrap.formats.entries import OPENMP
from pylinkwrap.formats.object_file import OFFLOAD_SECTION

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable


def stored_images(sections_named: Callable[[str], list[memoryview]]) -> list[list[Image]]:
    """One list for each fat binary, and one for each section of offload binaries. Raises FormatError."""
    groups = []
    for name in (OFFLOAD_SECTION, f"{OFFLOAD_SECTION}.relocatable"):
        groups += [offload.read_offload_binaries(section) for section in sections_named(name)]
    groups += [each for section in sections_named(".hip_fatbin") for each in bundle.read_bundles(section)]
    groups += [each for section in sections_named(".nv_fatbin") for each in fatbin.read_fatbins(section)]
    return [[_image(each) for each in group] for group in groups if group]


def _image(stored: offload.OffloadImage) -> Image:
    target, content = parse_target(stored.triple, stored.arch), Extent.of_bytes(bytes(stored.content))
    contents = read_contents(stored.content, target) if target.machine in BACKENDS else Contents({}, frozenset())
    return Image(target, (stored.kind or OPENMP,), content, contents)
