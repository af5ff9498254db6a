"""The files of the link. Those that no host linker reads, such as whole offload bundles, are opened for it."""

from __future__ import annotations

import os

from pylinkwrap.context import Context
from pylinkwrap.errors import FormatError, InputError
from pylinkwrap.formats.binary import Extent, Place, write_extents
from pylinkwrap.host_linker.real import RealLinker
from pylinkwrap.inputs.collect import Inputs, collect_inputs
from pylinkwrap.inputs.objects import HostObject
from pylinkwrap.inputs.versions import llvm_of
from pylinkwrap.producers.table import files_to_open, producer_named, scanner
from pylinkwrap.record import Record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable


class Attempt(Record):
    """A line to link, and its files. A later phase may find that the link has to start again with another."""

    linker: RealLinker
    inputs: Inputs
    opened: tuple[HostObject, ...] = ()  # the line has the host part of each in its place
    may_guess: bool = True  # which archive members host LTO will take, and that the host can take unused ones
    may_rename: bool = True  # kernels that share a name
    requested: frozenset[str] = frozenset()  # the symbols that we made the line ask for


def first_attempt(linker: RealLinker, context: Context) -> Attempt:
    attempt = Attempt(linker, read_inputs(linker, context))
    files, workspace = files_to_open(attempt.inputs).items(), context.runner.workspace
    found = ((path, _open(path, producer, workspace.path_for_copy(path))) for path, producer in files)
    opened = {path: host for path, host in found if host}
    if not opened:
        return attempt
    copies = {path: host.place.path for path, host in opened.items()}
    return with_other_line(attempt._replace(opened=tuple(opened.values())), copies, [], context)


def with_other_line(attempt: Attempt, copies: dict[str, str], options: list[str], context: Context) -> Attempt:
    """With `copies` in the place of their files, and with `options` first."""
    context.runner.workspace.originals += copies
    from pylinkwrap.cmdline.respelling import with_options_first, with_paths_replaced

    invocation = with_paths_replaced(attempt.linker.invocation, copies, context.children)
    linker = RealLinker(with_options_first(invocation, options, context.children), context)
    inputs = read_inputs(linker, context)
    return attempt._replace(linker=linker, inputs=inputs._replace(objects=[*attempt.opened, *inputs.objects]))


def with_members_edited(
    attempt: Attempt, edits: dict[Place, Callable[[memoryview], None]], context: Context
) -> Attempt:
    """Each edit changes the bytes of an object in a copy of its file. Those of a thin archive cannot be replaced."""
    copies, options = dict[str, str](), []
    for file in attempt.inputs.files:
        if (own := [place for place in edits if place.path == file.path]) and file.path not in copies:
            copies[file.path] = context.runner.workspace.path_for_copy(file.path)
            write_extents(copies[file.path], [Extent.of_file(file.path)])
            with open(copies[file.path], "r+b") as stream:
                for place in own:
                    edits[place](content := memoryview(bytearray(place.extent.view())))
                    stream.seek(place.offset)
                    stream.write(content)
            options += [f"-L{os.path.dirname(copies[file.path])}"] if file.searched else []
    return with_other_line(attempt, copies, options, context)


def read_inputs(linker: RealLinker, context: Context) -> Inputs:
    return collect_inputs(linker.line, linker, scanner(), context.cache)


def _open(path: str, producer: str, copy: str) -> HostObject | None:
    try:
        host = producer_named(producer).open_file(path, copy)
    except FormatError as error:
        raise InputError(f"{path}: {error}") from None
    if host is None:
        return None
    return host._replace(producers=(producer,), llvm=llvm_of(host.place.extent.view()))
