"""Implements `pylinkwrap extract`."""

from __future__ import annotations

import os
import re

from plumbum import cli

from pylinkwrap.commands.base import Command
from pylinkwrap.commands.printing import printable
from pylinkwrap.commands.schema import ExtractReport
from pylinkwrap.devices.table import device_for
from pylinkwrap.errors import InputError
from pylinkwrap.formats.binary import write_ranges
from pylinkwrap.model.image import BITCODE, ELF, PTX, SPIRV, TILE_IR, Image
from pylinkwrap.verification.files.inspected import read_for_inspection

_EXTENSIONS = {BITCODE: ".bc", PTX: ".ptx", SPIRV: ".spv", TILE_IR: ".tileir"}
_UNSAFE_CHARACTERS = re.compile(r"[^A-Za-z0-9_+-]+")
_LONGEST_NAME_PART = 60


class Extract(Command):
    """Write the device images of a file to a folder, and print their paths."""

    DESCRIPTION_MORE = "\nExample:\n\n    pylinkwrap extract app -o images\n"
    folder = cli.SwitchAttr(["-o", "--output", "--output-dir"], str, default=".", argname="DIR", help="The folder")
    json = cli.Flag("--json", help="Print JSON")

    def main(self, file: str, folder: str = "") -> int:
        folder = folder or self.folder
        images = []
        for inspected in read_for_inspection(file):
            images += [(inspected.origin, image) for image in inspected.images]
        if not images:
            raise InputError(f"{file}: it has no device images")
        os.makedirs(folder, exist_ok=True)
        written = []
        for number, (origin, image) in enumerate(images):
            source = os.path.basename(file) + (f"({origin.member})" if origin.archive else "")
            path = os.path.join(folder, _file_name(source, number, image))
            if os.path.lexists(path):
                os.unlink(path)  # it may be a link that leads out of the folder
            write_ranges(path, [image.content])
            written.append(path)
        print(ExtractReport(written=written).as_json() if self.json else "\n".join(map(printable, written)))
        return 0


def _file_name(source: str, number: int, image: Image) -> str:
    """Return the name for an extracted image.

    Its parts come from the input file, so they keep only harmless characters.
    """
    target = image.target
    parts = [
        _safe_for_a_file_name(source).strip("-"),
        str(number),
        *map(_safe_for_a_file_name, (*image.runtimes, target.triple, target.arch)),
    ]
    return ".".join(filter(None, parts)) + _extension(image)


def _safe_for_a_file_name(text: str) -> str:
    return _UNSAFE_CHARACTERS.sub("_", text).strip("_")[:_LONGEST_NAME_PART]


def _extension(image: Image) -> str:
    """Return the file name extension that the image's format usually has."""
    if image.form != ELF:
        return _EXTENSIONS[image.form]
    return device_for(image.target).elf_extension(image.is_linked_elf)


COMMAND = Extract
