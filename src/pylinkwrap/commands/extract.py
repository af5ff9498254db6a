"""`pylinkwrap extract`."""

from __future__ import annotations

import os
import re

from plumbum import cli

from pylinkwrap.binaries.units import read_units
from pylinkwrap.commands.base import Command, printable
from pylinkwrap.commands.schema import ExtractReport
from pylinkwrap.devices.images import Image
from pylinkwrap.errors import LinkError
from pylinkwrap.formats.binary import write_extents
from pylinkwrap.inputs.scan import is_linked_image


class Extract(Command):
    """Write the device images of a file to a folder, and print their paths."""

    DESCRIPTION_MORE = "\nExample:\n\n    pylinkwrap extract app -o images\n"
    folder = cli.SwitchAttr(["-o", "--output", "--output-dir"], str, default=".", argname="DIR", help="The folder")
    json = cli.Flag("--json", help="Print JSON")

    def main(self, file: str, folder: str = "") -> int:
        folder = folder or self.folder
        images = [(unit.label, image) for unit in read_units(file) for image in unit.images]
        if not images:
            raise LinkError(f"{file}: it has no device images")
        os.makedirs(folder, exist_ok=True)
        written = []
        for number, (label, image) in enumerate(images):
            source = os.path.basename(file) + label.removeprefix(file)
            path = os.path.join(folder, _file_name(source, number, image))
            if os.path.lexists(path):
                os.unlink(path)  # it may be a link that leads out of the folder
            write_extents(path, [image.content])
            written.append(path)
        print(ExtractReport(written=written).as_json() if self.json else "\n".join(map(printable, written)))
        return 0


def _file_name(source: str, number: int, image: Image) -> str:
    """Member and target names come from the file, so they keep only harmless characters."""
    head = bytes(image.content.view()[:2])
    elf = ".cubin" if image.target.machine == "nvptx64" else ".so" if is_linked_image(image.content) else ".o"
    parts = (source, str(number), image.kinds[0], image.target.triple, image.target.arch)
    stem = ".".join(
        re.sub(r"[^A-Za-z0-9_+-]+", "_", part).strip("_-" if part is source else "_")[:60] for part in parts if part
    )
    return stem.lstrip(".") + (elf if head == b"\x7fE" else ".bc" if head == b"BC" else ".ptx")


COMMAND = Extract
