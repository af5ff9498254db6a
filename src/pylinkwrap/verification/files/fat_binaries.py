"""Defines `FatBinaryContents`, which holds what the checks need of a fat binary, without the code itself."""

from __future__ import annotations

from pylinkwrap.devices.table import outline, parse_target
from pylinkwrap.formats.binary import ByteRange
from pylinkwrap.model.image import Image
from pylinkwrap.record import Record
from pylinkwrap.runtimes.base import FatBinary, read_images


class FatBinaryContents(Record):
    """The images of one fat binary, with their kernels and variables."""

    offset: int  # in its section
    images: list[Image]
    unreadable: tuple[Image, ...] = ()  # outlines of the images that we cannot load, such as NVIDIA's IR for LTO
    runtime_if_empty: str | None = None

    @property
    def runtimes(self) -> set[str]:
        """Return the names of the runtimes that its images are registered with."""
        return {self.runtime_if_empty} if self.runtime_if_empty else runtimes_of([*self.images, *self.unreadable])

    @property
    def is_opaque(self) -> bool:
        """Tell whether we can list the symbols of none of its images."""
        return all(image.contents.is_opaque for image in self.images)

    def without_code(self) -> FatBinaryContents:
        """Return a copy that cannot load its images again, and so holds no file open."""
        return self._replace(images=[image._replace(content=ByteRange.of_bytes(b"")) for image in self.images])


def read_fat_binary(fat_binary: FatBinary) -> FatBinaryContents:
    """Read the symbols of each image in a fat binary."""
    unreadable = []
    for stored in fat_binary.images:
        if stored.load is None:
            image = outline(parse_target(stored.triple, stored.arch), is_machine_code=False)
            unreadable.append(image._replace(runtimes=(stored.runtime,)))
    return FatBinaryContents(fat_binary.offset, read_images(fat_binary.images), tuple(unreadable))


def runtimes_of(images: list[Image]) -> set[str]:
    """Return the names of the runtimes that these images are registered with."""
    runtimes: set[str] = set()
    for image in images:
        runtimes.update(image.runtimes)
    return runtimes


def kernels_of(images: list[Image]) -> set[str]:
    """Return the names of the kernels that at least one of these images has."""
    kernels: set[str] = set()
    for image in images:
        kernels.update(image.contents.kernels)
    return kernels
