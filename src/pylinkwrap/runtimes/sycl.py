"""Registers images with a SYCL runtime, in the same form as LLVM's wrapper does. SYCL's host objects have no entries.

payload     rows of ptr argument, u64 size, ended by nulls. Each row is one call of the registration function.

From LLVM 23 on, the argument is an offload binary. For LLVM 22 it is one descriptor, whose entries have no address:

descriptor  u16 1, u16 image count, ptr images, 2 null pointers
image       u16 3, u8 kind, u8 0, ptr triple, compile options, link options, start, end, entries, their end, 2 nulls
"""

from __future__ import annotations

import os
from collections.abc import Iterable
from struct import pack

from pylinkwrap.formats.binary import encode, padding
from pylinkwrap.formats.entries import CURRENT, Entry
from pylinkwrap.formats.object_file import OFFLOAD_SECTION, SEALED_OFFLOAD_SECTION
from pylinkwrap.formats.offload import is_offload_binary
from pylinkwrap.model.image import Image
from pylinkwrap.model.link import Link
from pylinkwrap.runtimes.base import SOURCES, Payload, RegistrationSource, Runtime, store_offload_binary

_OLDEST_INTEL_VERSION = 5  # LLVM's own library began at version 0, when Intel's was at 8


class Sycl(Runtime):
    """A SYCL runtime that takes the images of LLVM's clang."""

    devices = ("spirv",)
    libraries = ("sycl",)
    package = "a SYCL implementation that takes LLVM's images"

    def registration_source(self, entries: Iterable[Entry]) -> RegistrationSource:
        return RegistrationSource((os.path.join(SOURCES, "sycl.c"),))

    def add_images(self, images: list[Image], payload: Payload, link: Link) -> None:
        """Store the images, and the list of arguments with which sycl.c calls `__sycl_register_lib`."""
        calls = []
        if all(is_offload_binary(image.content.view()) for image in images):
            store = payload.data.section(SEALED_OFFLOAD_SECTION if payload.is_relocatable else OFFLOAD_SECTION, 16)
            for image in images:
                label = f"pylinkwrap.image{len(store.labels)}"
                calls.append((label, image.content.size))
                store.label(label)
                store.add_ranges([image.content, padding(image.content.size, 16)])
        else:
            label = f"{payload.label}.descriptor"
            calls.append((label, 0))
            self._add_descriptor(images, payload._replace(label=label))

        rows = payload.data.variables
        rows.label(payload.label)
        for label, size in calls:
            rows.add_pointer(label)
            rows.add_words(size)
        rows.add_words(0, 0)  # a null argument ends the list

    def _add_descriptor(self, images: list[Image], payload: Payload) -> None:
        """Store the images with the descriptor that LLVM 22's runtime takes, and write an entry for each kernel."""
        constants = payload.data.constants
        array = payload.data.variables

        def add_string(value: str) -> str:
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
            start = store_offload_binary(image, payload)

            entries = f"{payload.label}.entries{number}"
            payload.entries.label(entries)
            for kernel in image.contents.kernels:
                payload.entries.add(CURRENT.head(payload.kind_number) + bytes(8))
                payload.entries.add_pointer(add_string(kernel))
                payload.entries.add_words(0, 0, 0)

            array.add(pack("<HBB4x", 3, payload.kind_number, 0))
            for value in (image.target.triple, "", ""):
                array.add_pointer(add_string(value))
            array.add_pointer(start)
            array.add_pointer(start, image.content.size)
            array.add_pointer(entries)
            array.add_pointer(entries, len(image.contents.kernels) * CURRENT.size)
            array.add_words(0, 0)


def is_intels_library(soname: str) -> bool:
    """Tell whether this is Intel's SYCL runtime, which cannot read the images of LLVM's clang."""
    name, _, version = soname.partition(".so.")
    return name == "libsycl" and version.isdecimal() and int(version) >= _OLDEST_INTEL_VERSION


RUNTIME = Sycl()
