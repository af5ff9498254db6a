"""The files of the link. Those that no host linker reads, such as whole offload bundles, are opened for it."""

from __future__ import annotations

from pylinkwrap.cmdline.respelling import with_paths_replaced
from pylinkwrap.context import Context
from pylinkwrap.errors import FormatError, InputError
from pylinkwrap.host_linker.real import RealLinker
from pylinkwrap.inputs.collect import Inputs, collect_inputs
from pylinkwrap.inputs.objects import HostObject
from pylinkwrap.producers.table import files_to_open, producer_named, scanner


def read_inputs(linker: RealLinker, context: Context) -> Inputs:
    return collect_inputs(linker.line, linker, scanner(), context.cache)


def with_files_opened(given: RealLinker, context: Context) -> tuple[RealLinker, Inputs]:
    """The linker's line has the host part of each in its place."""
    inputs = read_inputs(given, context)
    files, workspace = files_to_open(inputs).items(), context.runner.workspace
    found = (
        (path, _open(path, producer, workspace.scratch(f"bundle{at}.o"))) for at, (path, producer) in enumerate(files)
    )
    opened = {path: host for path, host in found if host}
    if not opened:
        return given, inputs
    workspace.originals += opened
    copies = {path: host.place.path for path, host in opened.items()}
    linker = RealLinker(with_paths_replaced(given.invocation, copies, context.children), context)
    others = read_inputs(linker, context)
    return linker, others._replace(objects=[*opened.values(), *others.objects])


def _open(path: str, producer: str, copy: str) -> HostObject | None:
    try:
        host = producer_named(producer).open_file(path, copy)
    except FormatError as error:
        raise InputError(f"{path}: {error}") from None
    return host._replace(producers=(producer,)) if host else None
