"""Inputs that are whole offload bundles, which HIP's default driver writes under -flto. No host linker reads one."""

from __future__ import annotations

from pylinkwrap.cmdline.respelling import with_paths_replaced
from pylinkwrap.context import Context
from pylinkwrap.errors import FormatError, InputError
from pylinkwrap.formats import bundle, identify
from pylinkwrap.formats.binary import Extent, Place, read_file, write_extents
from pylinkwrap.inputs.collect import Inputs, collect_inputs
from pylinkwrap.inputs.objects import EmbeddedCode, HostObject
from pylinkwrap.linkers.real import RealLinker
from pylinkwrap.producers.table import BUNDLES, producer_named, scanner


def with_bundles_opened(linker: RealLinker, inputs: Inputs, context: Context) -> tuple[RealLinker, Inputs]:
    """The line gets each one's host part in its place."""
    paths = [file.path for file in inputs.files if file.kind == identify.BUNDLE]
    opened = {path: host for at, path in enumerate(paths) if (host := _open(path, f"bundle{at}.o", context))}
    if not opened:
        return linker, inputs
    context.runner.workspace.originals += opened
    replacements = {path: host.place.path for path, host in opened.items()}
    linker = RealLinker(with_paths_replaced(linker.invocation, replacements, context.children), context)
    inputs = collect_inputs(linker.line, linker, scanner(), context.cache)
    return linker, inputs._replace(objects=[*opened.values(), *inputs.objects])


def _open(path: str, name: str, context: Context) -> HostObject | None:
    try:
        host_part, images = bundle.read_fat_object(read_file(path))
        reader = identify.open_object(host_part)
        if reader is None:
            return None
        copy = context.runner.workspace.scratch(name)
        write_extents(copy, [Extent.of_view(host_part)])
        place = Place(copy, 0, len(host_part), shown_as=path)
        code = [EmbeddedCode("hip", image.triple, image.arch, Extent.of_view(image.content)) for image in images]
        holdings = producer_named(BUNDLES).registration_of(reader)._replace(code=tuple(code))
        return HostObject(place, False, (BUNDLES,), reader.container, reader.machine, reader.is_bitcode, *holdings, "")
    except FormatError as error:
        raise InputError(f"{path}: {error}") from None
