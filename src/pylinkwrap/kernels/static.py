"""Static programs, which can register nothing with a runtime that is a shared library."""

from __future__ import annotations

from pylinkwrap.errors import LaunchError
from pylinkwrap.formats.mangling import describe
from pylinkwrap.inputs.collect import Inputs
from pylinkwrap.kernels.share import Share
from pylinkwrap.runtimes.libraries import is_supplied
from pylinkwrap.runtimes.table import RUNTIMES, runtime_for


def fit_to_static_program(share: Share, inputs: Inputs) -> Share:
    """Without kernels, it needs no device code. With them, it is refused."""
    if not inputs.line.is_static_program:
        return share
    lacking = {
        kind for kind in RUNTIMES if not runtime_for(kind).takes_entries_from_images and not is_supplied(kind, inputs)
    }
    for entry in share.entries + share.foreign:
        if entry.is_kernel and entry.kind in lacking:
            row = RUNTIMES[entry.kind]
            raise LaunchError(
                f"{inputs.output} is linked statically, and the kernel {describe(entry.name)} of {entry.label}"
                f" needs the {row.title} runtime. Link without -static, or name a static library that has"
                f" {row.register_function}"
            )
    taken = [
        host._replace(code=tuple(code for code in host.code if code.kind not in lacking))
        for host in share.selection.taken
    ]
    return share._replace(
        selection=share.selection._replace(taken=taken),
        entries=[entry for entry in share.entries if entry.kind not in lacking],
        unused=(*share.unused, *(entry for entry in share.entries if entry.kind in lacking)),
    )
