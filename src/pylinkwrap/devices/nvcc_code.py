"""The device code of `nvcc -rdc=true` objects. It is compressed, so it is read only when a link needs it."""

from __future__ import annotations

from pylinkwrap.devices.code import DeviceCode
from pylinkwrap.devices.table import parse_target
from pylinkwrap.errors import FormatError, InputError
from pylinkwrap.formats import fatbin, identify
from pylinkwrap.formats.binary import Extent
from pylinkwrap.inputs.objects import HostObject


def nvcc_code(host: HostObject, *, lazy: bool) -> list[DeviceCode]:
    """Empty for any other object."""
    try:
        reader = identify.open_object(host.place.extent.view()) if host.awaits else None
        sections = reader.sections_named(fatbin.RELOCATABLE_SECTION) if reader else []
        images = [image for section in sections for images in fatbin.read_fatbins(section) for image in images]
    except FormatError as error:
        raise InputError(f"{host.label}: damaged {fatbin.RELOCATABLE_SECTION}: {error}") from None
    contents = (Extent.of_bytes(bytes(image.content)) for image in images)
    return [
        DeviceCode(host.label, parse_target(image.triple, image.arch), "cuda", content, lazy)
        for image, content in zip(images, contents, strict=True)
    ]
