"""The files of the link. Those that no host linker reads, such as whole offload bundles, are opened for it."""

from __future__ import annotations

import os

from pylinkwrap.context import Context
from pylinkwrap.errors import FormatError, InputError
from pylinkwrap.formats import archive, identify
from pylinkwrap.formats.binary import Extent, Place, write_extents
from pylinkwrap.host.real import RealLinker
from pylinkwrap.host.inputs.collect import Inputs, collect_inputs
from pylinkwrap.host.inputs.objects import HostObject
from pylinkwrap.host.inputs.versions import llvm_of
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
    entries_in_output: frozenset[str] | None = None  # if an earlier host link had other entries than we predicted
    may_rename: bool = True  # kernels that share a name
    used_kernels: frozenset[str] = frozenset()  # those that --gc-kernels must keep because of what we add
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
    from pylinkwrap.host.arguments.respelling import with_options_first, with_paths_replaced

    invocation = with_paths_replaced(attempt.linker.invocation, copies, context.children)
    linker = RealLinker(with_options_first(invocation, options, context.children), context)
    inputs = read_inputs(linker, context)
    return attempt._replace(linker=linker, inputs=inputs._replace(objects=[*attempt.opened, *inputs.objects]))


def with_members_edited(
    attempt: Attempt, edits: dict[Place, Callable[[memoryview], None]], context: Context
) -> Attempt:
    """Do what `with_members_replaced` does, for edits that change an object's bytes in place."""
    replacements = {}
    for place, edit in edits.items():
        content = bytearray(place.extent.view())
        edit(memoryview(content))
        replacements[place] = bytes(content)
    return with_members_replaced(attempt, replacements, context)


def with_members_replaced(attempt: Attempt, replacements: dict[Place, bytes], context: Context) -> Attempt:
    """Return the attempt with copies of the files that hold these objects, in which the objects have new contents.

    The members of a thin archive cannot be replaced.
    """
    by_file: dict[str, dict[int, bytes]] = {}
    for place, content in replacements.items():
        by_file.setdefault(place.path, {})[place.offset] = content

    copies: dict[str, str] = {}
    options = []
    for file in attempt.inputs.files:
        if file.path not in by_file or file.path in copies:
            continue
        if file.kind == identify.ARCHIVE:
            parts = archive.with_members_replaced(Extent.of_file(file.path), by_file[file.path])
        else:
            parts = [Extent.of_bytes(by_file[file.path][0])]
        copies[file.path] = context.runner.workspace.path_for_copy(file.path)
        write_extents(copies[file.path], parts)
        if file.searched:
            options.append(f"-L{os.path.dirname(copies[file.path])}")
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
