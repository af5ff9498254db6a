"""A SYCL runtime, given what LLVM 22's wrapper gives it. Its entries name the images' kernels, and have no address.

descriptor  u16 1, u16 image count, ptr images, 2 null pointers
image       u16 3, u8 kind, u8 0, ptr triple, compile options, link options, start, end, entries, their end, 2 nulls
"""

from __future__ import annotations

import os
from struct import pack

from pylinkwrap.context import Context
from pylinkwrap.formats.binary import encode
from pylinkwrap.formats.entries import CURRENT
from pylinkwrap.model.image import Image
from pylinkwrap.runtimes.base import SOURCES, Payload, Runtime, store_offload_binary


class Sycl(Runtime):
    devices = ("spirv",)
    source = os.path.join(SOURCES, "sycl.c")
    libraries = ("sycl",)
    package = "a SYCL implementation that takes LLVM's images"
    takes_entries_from_images = True
    linker_role = "sycl_linker"
    can_share = False

    def add_images(self, images: list[Image], payload: Payload, context: Context) -> None:
        constants, array = payload.data.constants, payload.data.variables

        def text(value: str) -> str:
            label = f"{payload.label}.text{len(constants.labels)}"
            constants.label(label)
            constants.add(encode(value) + b"\0")
            return label

        array.label(payload.label)
        array.add(pack("<HH4x", 1, len(images)))
        array.add_pointer(f"{payload.label}.images")
        array.add_words(0, 0)
        array.label(f"{payload.label}.images")
        for number, image in enumerate(images):
            entries, start = f"{payload.label}.entries{number}", store_offload_binary(image, payload)
            payload.entries.label(entries)
            for kernel in image.contents.kernels:
                payload.entries.add(CURRENT.head(payload.kind_number) + bytes(8))
                payload.entries.add_pointer(text(kernel))
                payload.entries.add_words(0, 0, 0)
            array.add(pack("<HBB4x", 3, payload.kind_number, 0))
            for value in (image.target.triple, "", ""):
                array.add_pointer(text(value))
            array.add_pointer(start)
            array.add_pointer(start, image.content.size)
            array.add_pointer(entries)
            array.add_pointer(entries, len(image.contents.kernels) * CURRENT.size)
            array.add_words(0, 0)


RUNTIME = Sycl()
