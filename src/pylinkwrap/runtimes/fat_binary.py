"""What HIP and CUDA share: all images in one container, behind a wrapper.

wrapper  u32 magic, u32 1, ptr container, ptr 0

The plan's payload is a pointer to that, followed by a place for the runtime's handle.
"""

from __future__ import annotations

import os
from struct import pack

from pylinkwrap.context import Context
from pylinkwrap.formats.binary import Extent
from pylinkwrap.formats.data_object import HIDDEN
from pylinkwrap.formats.entries import Entry
from pylinkwrap.jobs.job import Extracted, Job
from pylinkwrap.model.image import Image
from pylinkwrap.runtimes.base import SOURCES, Payload, Runtime

_TYPE_MASK, _MANAGED, _EXTERN = 7, 1, 8


def is_managed(entry: Entry) -> bool:
    return bool(entry.size) and entry.flags & _TYPE_MASK == _MANAGED


class FatBinaryRuntime(Runtime):
    source = os.path.join(SOURCES, "fat_binary.c")
    symbolless_flags = _EXTERN
    finds_variables_lazily = True
    wrapper_magic: int
    wrapper_section: str
    alignment: int
    container_symbols: tuple[str, ...] = ()  # how the awaited symbols begin
    handle_symbols: tuple[str, ...] = ()

    def why_not_registered(self, entry: Entry) -> str:
        if is_managed(entry) and not entry.layout.has_kind:
            return (
                "is a managed variable, and LLVM 19's entries do not say where its pointer is. Compile it with"
                " clang 20 or later, or without --offload-new-driver"
            )
        return ""

    def add_images(self, images: list[Image], payload: Payload, context: Context) -> None:
        store = payload.data.section(payload.image_section, self.alignment)
        wrapper = payload.data.section(self.wrapper_section, writable=True)
        store.label(f"{payload.label}.content")
        for name in payload.awaited:
            if name.startswith(self.container_symbols):
                store.label(name, HIDDEN)
        store.add_extents(self.fat_binary(images, context) or [])
        wrapper.label(f"{payload.label}.wrapper")
        wrapper.add(pack("<II", self.wrapper_magic, 1))
        wrapper.add_pointer(f"{payload.label}.content")
        wrapper.add_words(0)
        variables = payload.data.variables
        variables.label(payload.label)
        variables.add_pointer(f"{payload.label}.wrapper")
        for name in payload.awaited:
            if name.startswith(self.handle_symbols):  # with one handle, all share one copy of the device's globals
                variables.label(name, HIDDEN)
        variables.add_words(0)


def operand(image: Image, prefix: str, suffix: str = "") -> Extracted:
    return Extracted(image.file_name, image.content, str(image.target), prefix, suffix)


def made_by(job: Job, context: Context) -> list[Extent]:
    outcome = context.runner.perform(job)
    context.diagnostics.write(outcome.printed)
    return [outcome.content]
