"""Device code in files of its own, named by `--device-input=` or as a bitcode library."""

from __future__ import annotations

from pylinkwrap.device_link.remainder import with_exact_remainder
from pylinkwrap.devices.table import device_for, device_name, parse_target
from pylinkwrap.errors import FormatError, InputError, UsageError
from pylinkwrap.model.code import DeviceObject
from pylinkwrap.model.link import Link
from pylinkwrap.producers.base import Producer, as_bitcode
from pylinkwrap.runtimes.table import RUNTIMES


class Plain(Producer):
    def loose_code(self, link: Link) -> list[DeviceObject]:
        options = link.options
        code = [
            as_bitcode(device_object, link) for value in options.device_inputs for device_object in _device_input(value)
        ]
        code = [with_exact_remainder(device_object, link) for device_object in code]
        return code + [
            device_object for value in options.bitcode_libraries for device_object in _bitcode_library(value)
        ]


def _device_input(value: str) -> list[DeviceObject]:
    spelled, _, path = value.partition("=")
    triple, _, arch = spelled.partition(":")
    if not triple or not path:
        raise UsageError(f"--device-input={value}: write it as --device-input=TRIPLE[:ARCH]=FILE")
    kind, _, rest = triple.partition("-")
    if kind in RUNTIMES:  # the device half of an object on the line, so it counts as if it were embedded there
        pieces = _device_input(f"{rest}:{arch}={path}")
        return [
            device_object._replace(runtime=kind, lazy=False, is_plain=False, is_library=False)
            for device_object in pieces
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
    """LLVM 19's KIND-TRIPLE-ARCH=FILE or TRIPLE=FILE. A GPU's triple has three parts."""
    spelled, _, path = value.partition("=")
    first, *rest = spelled.split("-")
    words = rest if first in RUNTIMES else [first, *rest]
    triple, arch = "-".join(words[:3]), "-".join(words[3:])
    target = parse_target(triple)
    if not device_name(target) or not path:
        raise UsageError(f"{value}: a bitcode library is written KIND-TRIPLE-ARCH=FILE or TRIPLE=FILE")
    code = device_for(target).code_in(path, parse_target(triple, arch) if target.traits.is_gpu else target)
    return [device_object._replace(lazy=True, is_plain=False, is_library=False) for device_object in code]


PRODUCER = Plain()
