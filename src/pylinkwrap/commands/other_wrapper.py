"""Runs the linker wrapper of a compiler, such as icpx, that passes options which only that wrapper understands."""

from __future__ import annotations

import os

from pylinkwrap.devices.table import parse_target
from pylinkwrap.errors import Interrupted, LinkError, ToolFailed
from pylinkwrap.formats.identify import open_object
from pylinkwrap.host.inputs.archives import objects_in
from pylinkwrap.producers.table import scan_object
from pylinkwrap.system.process import Children, given_environment
from pylinkwrap.system.recursion import NESTED
from pylinkwrap.toolchain.shims import is_ours

_LINKER_PATH = "--linker-path="


def run_other_wrapper(wrapper: str, argv: list[str]) -> None:
    """Run the wrapper with our arguments, and make sure that its host link comes back to us.

    The wrapper also links the device code of clang's objects, and may register that code wrongly. Our part of the
    host link replaces such a registration.
    """
    environment = given_environment()
    shim = os.path.join(os.path.dirname(argv[0]), "ld")
    arguments = []
    for argument in argv[1:]:
        linker = argument.removeprefix(_LINKER_PATH)
        if argument.startswith(_LINKER_PATH) and not is_ours(linker) and os.path.exists(shim) and is_ours(shim):
            environment["PYLINKWRAP_LINKER"] = linker
            arguments.append(_LINKER_PATH + shim)
        else:
            arguments.append(argument)

    children = Children(environment)
    try:
        finished = children.run([wrapper, *arguments], capture=False, variables={NESTED: environment.get(NESTED)})
    except Interrupted:
        children.stop()
        raise
    if finished.status:
        raise ToolFailed(_advice_on_failure(arguments), finished.exit_status)


def _advice_on_failure(arguments: list[str]) -> str:
    """Return the advice to link without the compiler's own wrapper if an input has clang's GPU code, or no text."""
    for path in filter(os.path.isfile, arguments):
        try:
            label = _object_with_gpu_code(path)
        except (LinkError, OSError):
            continue
        if label:
            return (
                f"the compiler's own linker wrapper failed, and {label} has GPU code from clang, which that wrapper may"
                " be unable to link. Link with g++ or clang++ and the same -B, so that pylinkwrap links all device code"
            )
    return ""


def _object_with_gpu_code(path: str) -> str | None:
    """Return the label of the first object in the file that has GPU code for our own device link."""
    for object_id, content in objects_in(path):
        reader = open_object(content)
        host_object = scan_object(object_id, reader, False) if reader else None
        if host_object is None:
            continue
        for code in host_object.code:
            if code.runtime != "sycl" and parse_target(code.triple, code.arch).traits.is_gpu:
                return host_object.label
    return None
