"""What an offloading link adds to the user's line."""

from __future__ import annotations

from pylinkwrap.cmdline.line import EXECUTABLE, RELOCATABLE, Additions
from pylinkwrap.context import Context
from pylinkwrap.inputs.collect import Inputs
from pylinkwrap.linkers.real import RealLinker
from pylinkwrap.registration.build import Registration
from pylinkwrap.registration.platform import host_platform
from pylinkwrap.runtimes.libraries import is_supplied, missing_library_advice, runtime_library
from pylinkwrap.runtimes.table import RUNTIMES


def host_additions(registration: Registration, inputs: Inputs, linker: RealLinker, context: Context) -> Additions:
    share, taken = registration.share, registration.share.selection.taken
    if inputs.line.output_kind == RELOCATABLE:
        return Additions(registration.objects, dropped=share.dropped)
    kinds = {*registration.kinds, *share.kinds}
    if inputs.line.output_kind == EXECUTABLE:
        kinds |= {kind for host in taken for kind in host.registers}
    options, advice = [], []
    for kind in sorted(kinds & RUNTIMES.keys()):
        if is_supplied(kind, inputs):
            continue
        if library := runtime_library(
            kind, host_platform(inputs, context.options.host_triple).machine, inputs, context
        ):
            options += linker.add_library(library)
        else:
            advice.append(missing_library_advice(kind, context))
    if registration.objects or any(host.claims_entries for host in taken):
        options += linker.keep_entries(taken)
    return Additions(registration.objects, tuple(options), dropped=share.dropped, advice=tuple(advice))
