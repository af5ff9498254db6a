"""Reads device code from files of its own, which `--device-input=` or a bitcode library option names."""

from __future__ import annotations

from pylinkwrap.device_link.remainder import with_exact_remainder
from pylinkwrap.devices.table import device_for, device_name, parse_target
from pylinkwrap.errors import FormatError, InputError, UsageError
from pylinkwrap.model.code import DeviceObject
from pylinkwrap.model.link import Link
from pylinkwrap.producers.base import Producer, as_bitcode
from pylinkwrap.runtimes.table import RUNTIMES


class Plain(Producer):
    """The producer of device code that is not embedded in a host object."""

    def loose_code(self, link: Link) -> list[DeviceObject]:
        device_inputs = []
        for value in link.options.device_inputs:
            device_inputs += [as_bitcode(device_object, link) for device_object in _device_input(value)]

        code = [with_exact_remainder(device_object, link) for device_object in device_inputs]
        for value in link.options.bitcode_libraries:
            code += _bitcode_library(value)
        return code


def _device_input(value: str) -> list[DeviceObject]:
    """Return the device objects that one value of `--device-input=` names."""
    spelled, _, path = value.partition("=")
    triple, _, arch = spelled.partition(":")
    if not triple or not path:
        raise UsageError(f"--device-input={value}: write it as --device-input=TRIPLE[:ARCH]=FILE")

    # With a runtime's name in front, the file is the device half of a host object, and counts as embedded code.
    runtime, _, rest = triple.partition("-")
    if runtime in RUNTIMES:
        objects = _device_input(f"{rest}:{arch}={path}")
        return [
            device_object._replace(runtime=runtime, lazy=False, is_plain=False, is_library=False)
            for device_object in objects
        ]

    target = parse_target(triple, arch)
    device = device_for(target)
    code = device.code_in(path, target)
    if not code:
        raise InputError(f"{path}: it holds no object, bitcode or PTX, so it cannot be device code")
    if target.processor:
        return code
    try:
        return [
            device_object._replace(target=parse_target(triple, device.processor_of(device_object.content)))
            for device_object in code
        ]
    except FormatError as error:
        raise InputError(f"{path}: {error}") from None


def _bitcode_library(value: str) -> list[DeviceObject]:
    """Return a bitcode library's lazy device objects. LLVM 19 names it as KIND-TRIPLE-ARCH=FILE or TRIPLE=FILE."""
    spelled, _, path = value.partition("=")
    first, *rest = spelled.split("-")
    words = rest if first in RUNTIMES else [first, *rest]
    triple = "-".join(words[:3])  # a GPU's triple has three parts
    arch = "-".join(words[3:])
    target = parse_target(triple)
    if not device_name(target) or not path:
        raise UsageError(f"{value}: a bitcode library is written KIND-TRIPLE-ARCH=FILE or TRIPLE=FILE")
    code = device_for(target).code_in(path, parse_target(triple, arch) if target.traits.is_gpu else target)
    return [device_object._replace(lazy=True, is_plain=False, is_library=False) for device_object in code]


PRODUCER = Plain()
