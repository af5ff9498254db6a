"""What an offloading link adds to the user's line."""

from __future__ import annotations

from pylinkwrap.cmdline import line
from pylinkwrap.cmdline.line import Additions
from pylinkwrap.formats import identify
from pylinkwrap.formats.object_file import COFF
from pylinkwrap.host.runtime import runtime_options
from pylinkwrap.registration.platform import host_platform

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pylinkwrap.cmdline.invocation import Invocation
    from pylinkwrap.inputs.collect import Inputs
    from pylinkwrap.inputs.scan import HostObject
    from pylinkwrap.jobs.cache import Cache
    from pylinkwrap.registration.build import Registration
    from pylinkwrap.registration.existing import Share
    from pylinkwrap.toolchain.resolved import Toolchain

_ENTRY_SYMBOLS = (".offloading.entry.", ".omp_offloading.entry.")


def host_additions(
    registration: Registration, share: Share, invocation: Invocation, inputs: Inputs, toolchain: Toolchain, cache: Cache
) -> Additions:
    taken, host = share.selection.taken, invocation.line
    kinds = {*registration.kinds, *(entry.kind for entry in share.entries)}
    if host.output_kind == line.EXECUTABLE:
        kinds |= {kind for each in taken for kind in each.registers}
    if host.output_kind == line.RELOCATABLE:
        return Additions(registration.objects, dropped=share.dropped)
    options: list[str] = []
    advice: list[str] = []
    if kinds:
        options, advice = runtime_options(
            kinds, host_platform(invocation, inputs).machine, invocation, inputs, toolchain
        )
    if registration.objects or any(each.claims_entries for each in taken):
        keep = _keep_coff_entries if any(each.container == COFF for each in taken) else _keep_elf_entries
        options += keep(taken, invocation, cache)
    return Additions(registration.objects, tuple(options), dropped=share.dropped, advice=tuple(advice))


def _keep_elf_entries(_taken: list[HostObject], invocation: Invocation, cache: Cache) -> list[str]:
    """Nothing refers to an entry but the section's bounds, and for lld those do not keep it."""
    if not invocation.line.collects_garbage:
        return []
    from pylinkwrap.cmdline.flavor import LLD, linker_flavor

    asked_for = any(word in ("start-stop-gc", "-zstart-stop-gc") for word in invocation.line.words)
    return ["-z", "nostart-stop-gc"] if asked_for or linker_flavor(invocation, cache) == LLD else []


def _keep_coff_entries(taken: list[HostObject], invocation: Invocation, cache: Cache) -> list[str]:
    """LTO and GNU ld's garbage collection drop an entry unless the line names its symbol."""
    from pylinkwrap.cmdline.flavor import BFD, LLD, linker_flavor

    flavor, is_link_exe = linker_flavor(invocation, cache), invocation.line.syntax == line.LINK
    symbols: list[str] = []
    for each in taken:
        if each.entries and (each.is_bitcode or (flavor == BFD and invocation.line.collects_garbage)):
            reader = identify.open_object(each.place.extent.view())
            prefixes = _ENTRY_SYMBOLS if each.is_bitcode else tuple(".weak." + name for name in _ENTRY_SYMBOLS)
            symbols += (
                [symbol.name for symbol in reader.symbols() if symbol.name.startswith(prefixes)] if reader else []
            )
    option = "/include:" if is_link_exe else "--require-defined=" if flavor == LLD else "--undefined="
    options = [option + symbol for symbol in dict.fromkeys(symbols)]
    names = [entry.name for each in taken for entry in each.entries]
    if is_link_exe and flavor == LLD and len(set(names)) < len(names):
        options.append("/lld-allow-duplicate-weak")  # a template's kernel has an entry in each object that uses it
    return options
