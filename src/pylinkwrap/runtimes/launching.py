"""Which runtime gets the entries that `--kernel` creates."""

from __future__ import annotations

from pylinkwrap.cmdline.options import Options
from pylinkwrap.devices.table import device_name, parse_target
from pylinkwrap.formats import identify
from pylinkwrap.inputs.collect import Inputs
from pylinkwrap.inputs.index import Index
from pylinkwrap.runtimes.table import RUNTIMES, preferred_kind, runtime_for


def kind_for_plain_kernels(present: set[str], inputs: Inputs, options: Options) -> str:
    """The one whose launch function the host calls. `present` have entries or code in the link already."""
    if options.kernel_runtime:
        return options.kernel_runtime
    triples = (value.partition("=")[0].partition(":")[0] for value in options.device_inputs)
    devices = {device_name(parse_target(triple)) for triple in triples}
    able = [kind for kind in RUNTIMES if not devices or devices.intersection(runtime_for(kind).devices)]
    called = _launched_through(able, inputs) if len(able) > 1 else set(able)
    return preferred_kind(called & present or called or present.intersection(able))


def _launched_through(kinds: list[str], inputs: Inputs) -> set[str]:
    """An archive's member may not be taken, so archives count only if no other object launches anything."""
    kind_of = {function: kind for kind in kinds for function in runtime_for(kind).launch_functions}
    for file_kind in (identify.OBJECT, identify.ARCHIVE):
        files = Index([file for file in inputs.files if file.kind == file_kind])
        used = (symbol.name for _, _, symbols in files.references(tuple(kind_of)) for symbol in symbols)
        if called := {kind_of[name] for name in used if name in kind_of}:
            return called
    return set()
