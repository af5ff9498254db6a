"""Refuses options for a device link that nvcc or clang has already done, since they could have no effect."""

from __future__ import annotations

from pylinkwrap.errors import UsageError
from pylinkwrap.host.arguments.line import SHARED_LIBRARY
from pylinkwrap.model.link import Link
from pylinkwrap.model.plan import Plan
from pylinkwrap.model.selection import Selection

_EXPORT = "--export-device-code"
_OF_THE_USER = ("--device-lto=incremental", "--device-lto=off", "--device-workers=", "--embed-bitcode")
# clang gives these to any wrapper, whether or not there is device code.
_OF_ANY_CALLER = ("--compress", "--device-compiler=", "--device-linker=", "--compiler-arg=", "--linker-arg=",
                  "--offload-opt=", "--opt-level=", "--device-debug", "--ptxas-arg=", "--pass-remarks",
                  "--clang-backend", "--bitcode-library=", "--builtin-bitcode=")  # fmt: skip


def refuse_idle_options(link: Link, selection: Selection, plans: list[Plan]) -> None:
    """Raise UsageError if an option is meant for a device link, and nvcc or clang has done all of those already."""
    linked_by_others = selection.linked_by_others
    if plans or not linked_by_others or any(host_object.registration_symbols for host_object in selection.extracted):
        return
    options = link.options
    is_library = link.command.output_kind == SHARED_LIBRARY  # to any other output, exporting does nothing anyway
    is_from_clang = options.as_hip_link or bool(options.host_triple)
    asking = _OF_THE_USER + (() if is_from_clang else _OF_ANY_CALLER) + ((_EXPORT,) if is_library else ())
    reason = (
        f"the device code of {linked_by_others[0]} was linked before pylinkwrap ran, by nvcc or by clang. Drop the"
        " option, or link the objects with g++ or clang++ and -B, without -save-temps"
    )
    for word in options.spelled:
        if word.startswith(asking):
            raise UsageError(f"{word} cannot work here: {reason}")
    for word in options.of_the_whole_build:  # these may well work in the build's other links
        if word.startswith(asking):
            link.diagnostics.warn(f"{word} cannot work for {link.inputs.output}: {reason}")
