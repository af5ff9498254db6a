"""A runtime that is given the bounds of one image, and each of its entries."""

from pathlib import Path

from pylinkwrap.formats.offload import OBJECT, OffloadImage
from pylinkwrap.runtimes.base import Runtime


class Toy(Runtime):
    devices = ("cpu",)
    source = str(Path(__file__).with_suffix(".c"))

    def add_images(self, images, payload, link):
        (image,) = images
        store, bounds = payload.data.section(payload.image_section), payload.data.variables
        store.label("toy.image")
        store.add_extents([image.content])
        bounds.label(payload.label)
        bounds.add_pointer("toy.image")
        bounds.add_words(image.content.size)

    def read_images(self, section):
        return [[OffloadImage(0, OBJECT, "x86_64-linux-gnu", "", 0, section)]]


RUNTIME = Toy()
