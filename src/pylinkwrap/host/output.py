"""The link's output. Nearly every plain link's has nothing to do with offloading, and that is told quickly."""

from __future__ import annotations

import os

from pylinkwrap.cmdline.line import RELOCATABLE
from pylinkwrap.context import Context
from pylinkwrap.formats.elf import ElfFile
from pylinkwrap.inputs.collect import Inputs
from pylinkwrap.inputs.index import open_elf, unless_damaged

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pylinkwrap.registration.build import Registration


def open_output(path: str) -> ElfFile | None:
    """None unless it is an ELF file that we can read."""
    return open_elf(path) if os.path.isfile(path) else None


def check_output(registration: Registration | None, inputs: Inputs, context: Context) -> None:
    is_finished = inputs.line.output_kind != RELOCATABLE and os.path.isfile(inputs.output)
    if not is_finished or context.options.missing_kernels == "ignore":
        return
    libraries = list(filter(_has_entries, inputs.offloading_libraries))
    if registration or ((libraries or inputs.sharing or _has_entries(inputs.output)) and not is_device_code(inputs)):
        from pylinkwrap.host.launch_check import check_launch  # a plain link does not pay for it

        check_launch(registration, libraries, inputs, context)


def _has_entries(path: str) -> bool:
    file = open_elf(path)
    return file is not None and unless_damaged(file.has_entries, False)


def is_device_code(inputs: Inputs) -> bool:
    """Whether the link makes a GPU's image, as rustc's for amdgcn does. No check of host code applies to that."""
    from pylinkwrap.devices.table import parse_target  # asked only when a check has found something

    machine = next((reader.machine for _, reader in inputs.symbols.objects()), "")
    return parse_target(machine).traits.is_gpu
