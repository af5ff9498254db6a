"""A runtime that is given the bounds of one image, and each of its entries."""

from pathlib import Path

from pylinkwrap.runtimes.base import FatBinary, RegistrationSource, Runtime, StoredImage


class Toy(Runtime):
    devices = ("cpu",)

    def registration_source(self, entries):
        return RegistrationSource((str(Path(__file__).with_suffix(".c")),))

    def add_images(self, images, payload, link):
        (image,) = images
        store, bounds = payload.data.section(payload.image_section), payload.data.variables
        store.label("toy.image")
        store.add_ranges([image.content])
        bounds.label(payload.label)
        bounds.add_pointer("toy.image")
        bounds.add_words(image.content.size)

    def fat_binaries_in(self, section):
        yield FatBinary(0, section, [StoredImage.of_content("toy", "x86_64-linux-gnu", "", section)])


RUNTIME = Toy()
