"""Handles a device that we do not know. clang links its code, and we check what we can read of the result."""

from __future__ import annotations

from pylinkwrap.device_link.linker_flags import linker_words
from pylinkwrap.device_link.request import DeviceLink
from pylinkwrap.devices.base import Device
from pylinkwrap.errors import InputError
from pylinkwrap.formats import elf, identify
from pylinkwrap.host.arguments.line import for_linker
from pylinkwrap.jobs.job import Recipe, just
from pylinkwrap.model.image import OPAQUE, ImageContents, exports_of
from pylinkwrap.model.target import Target

_GPUS = ("nvptx", "spir", "r600", "dxil")  # any other machine's image is a shared library


class Other(Device):
    """Any device that has no module of its own. clang links its code."""

    title = "other devices"
    programs = ("clang",)

    def link(self, link: DeviceLink) -> Recipe:
        try:
            code = link.plan.symbols.linked
        except InputError:  # we read only 64-bit little-endian ELF
            code = link.plan.required
        target = link.target
        arguments = ["-dumpdir", f"{link.side_files}{link.name}."]
        if target.processor:
            arguments.append(f"{'-mcpu' if target.machine.startswith('powerpc') else '-march'}={target.arch}")
        if not target.machine.startswith(_GPUS):
            arguments += ["-shared", "-Wl,--no-undefined", "-Wl,-Bsymbolic"]
        return just(link.clang_job([*arguments, *link.extracted(code), *for_linker(linker_words(link))]))

    def read(self, image: memoryview, target: Target) -> ImageContents:
        if not identify.is_elf(image) or elf.is_unsupported_elf(image) or target.machine.startswith(_GPUS):
            return OPAQUE
        return exports_of(elf.ElfFile(image))


DEVICE = Other()
