"""The offloading objects of a link, split into those the host link takes and those it leaves."""

from __future__ import annotations

import os

from pylinkwrap.errors import InputError, LaunchError
from pylinkwrap.formats import entries
from pylinkwrap.formats.binary import Place
from pylinkwrap.host.arguments.line import RELOCATABLE
from pylinkwrap.host.inputs.collect import Inputs
from pylinkwrap.host.inputs.members import defined_symbols
from pylinkwrap.host.inputs.objects import HostObject
from pylinkwrap.host.inputs.versions import newest_llvm
from pylinkwrap.host.linkers.base import Loaded
from pylinkwrap.host.real import RealLinker
from pylinkwrap.linking.select.correction import compare_with_output, has_constructors
from pylinkwrap.linking.select.registrars import with_entries
from pylinkwrap.model.link import Link
from pylinkwrap.model.selection import Selection
from pylinkwrap.producers.table import HIP_BUNDLES, NVCC, PRODUCERS, producer_named
from pylinkwrap.runtimes.table import (
    RUNTIMES,
    SYCL,
    folders_the_line_lacks,
    is_supplied,
)
from pylinkwrap.symbols.mangling import describe


def select_objects(link: Link) -> Selection:
    inputs = link.inputs
    found = with_entries(_taken_and_left(link), inputs, link.options)
    for name in dict.fromkeys(name for host in inputs.objects for name in host.producers):
        brought = producer_named(name).bring([host for host in inputs.objects if name in host.producers], link)
        found = found._replace(entries=found.entries + brought.entries, brought=found.brought.merged(brought))
    return _for_a_static_program(found, inputs) if inputs.line.is_static_program else found


def _taken_and_left(link: Link) -> Selection:
    inputs, linker = link.inputs, link.linker
    if link.options.fatbin_only:
        return Selection(inputs.objects, [], llvm=newest_llvm(inputs.objects, []))
    loaded = _trial_link(link)
    wanted = set(loaded.places)
    taken = [host for host in inputs.objects if not host.lazy or host.place in wanted]
    if loaded.places and not linker.kind.ranks_by_position:
        taken = _in_order(taken, loaded.places)
    stowaways: tuple[HostObject, ...] = ()
    if link.lessons.entries_in_output is not None:
        taken, stowaways = _as_the_output_shows(link.lessons.entries_in_output, taken, inputs, linker)
    wanted = {host.place for host in taken}
    taken = _each_once(taken)
    for host in taken:
        if host.damage:
            raise InputError(f"{host.label}: {host.damage}")
    for name in PRODUCERS:
        if own := [host for host in taken if name in host.producers]:
            producer_named(name).check(own, link)
    left = [host for host in inputs.objects if host.lazy and host.place not in wanted and not host.damage]
    linked = _linked_already(taken, left, link)
    by_others = [host.label for host in taken if host.place in linked or (host.registers and _is_device_link(host))]
    if inputs.line.output_kind == RELOCATABLE:  # the final link will link their device code
        linked = {host.place for own in _self_registering(taken, left).values() for host in own}
    if linked:
        taken, left = (
            [host._replace(code=(), awaits=(), launches=()) if host.place in linked else host for host in hosts]
            for hosts in (taken, left)
        )
    layout = _entry_layout(taken)
    llvm = layout.llvm or newest_llvm(taken, left)
    return Selection(taken, left, layout, llvm, stowaways, loaded.preempted, loaded.is_guess)._replace(
        awaiting=frozenset(kind for host in taken if host.awaits for kind in _kinds_awaited(host)),
        linked_by_others=tuple(by_others),
    )


def _kinds_awaited(host: HostObject) -> set[str]:
    """Return the runtimes whose fat binary this self-registering object expects us to define."""
    if HIP_BUNDLES not in host.producers:
        return set()
    return {code.kind for code in host.code} or set(host.registers)


def _is_device_link(host: HostObject) -> bool:
    """Tell whether an object is the result of `nvcc -dlink`."""
    if NVCC not in host.producers:
        return False
    from pylinkwrap.producers.nvcc.producer import is_device_link

    return is_device_link(host)


def _linked_already(taken: list[HostObject], left: list[HostObject], link: Link) -> set[Place]:
    """Objects that register themselves, and whose device code another input holds."""
    by_producer = _self_registering(taken, left).items()
    return {host.place for name, own in by_producer for host in producer_named(name).linked_already(own, link)}


def _self_registering(taken: list[HostObject], left: list[HostObject]) -> dict[str, list[HostObject]]:
    names = {name for host in taken for name in host.producers if producer_named(name).registers_by_itself}
    return {
        name: [host for host in taken + left if host.producers == (name,) or (host.awaits and name in host.producers)]
        for name in names
    }


def _trial_link(link: Link) -> Loaded:
    """Ask the real linker which archive members it extracts, unless nothing depends on the answer."""
    lazy = [host for host in link.inputs.objects if host.lazy]
    if not any(host.damage or host.entries or defined_symbols(host.place) for host in lazy):
        return Loaded([])  # nothing could ask for them, as with LLVM's device runtime
    if not link.options.explain and not any(map(_needs_device_work, lazy)):
        runtimes = {kind for host in lazy for kind in host.registers}
        if all(is_supplied(kind, link.inputs) for kind in runtimes):
            return Loaded([])
    from pylinkwrap.host.trials import taken_members  # only an archive with device code needs a trial

    places = [host.place for host in lazy]
    folders = folders_the_line_lacks(link)
    return taken_members(places, link.inputs, link.linker, folders, may_guess=link.lessons.may_guess)


def _needs_device_work(host: HostObject) -> bool:
    """Tell whether an object needs more from us than a runtime library, which is all that finished images need."""
    return bool(host.code or host.entries or host.awaits or host.claims_entries or host.has_own_linker or host.damage)


def _in_order(objects: list[HostObject], order: list[Place]) -> list[HostObject]:
    """An object that the order lacks stays behind the one before it on the line."""
    known = {place: position for position, place in enumerate(order)}
    positions, position = {}, -1
    for host in objects:
        position = positions[host.place] = known.get(host.place, position)
    return sorted(objects, key=lambda host: positions[host.place])


def _as_the_output_shows(
    entries_in_output: frozenset[str], predicted: list[HostObject], inputs: Inputs, linker: RealLinker
) -> tuple[list[HostObject], tuple[HostObject, ...]]:
    """Return the objects whose device code has to be linked, and the members that only the LTO plugin has loaded.

    The host code of such a member is left out except for its constructors, so without those it launches nothing.
    """
    places = {host.place for host in predicted}
    others = [host for host in inputs.objects if host.place not in places]
    wrong = compare_with_output(entries_in_output, predicted, others, inputs)
    taken = [host for host in predicted if host not in wrong.absent]
    only_in_plugin = []
    for host in wrong.unexpected:
        is_extracted = not (host.is_bitcode and linker.kind.shows_unextracted_members_to_lto)
        if not is_extracted:
            only_in_plugin.append(host)
        if is_extracted or has_constructors(host):
            taken.append(host)
    return taken, tuple(only_in_plugin)


def _each_once(objects: list[HostObject]) -> list[HostObject]:
    """A thin archive's member is a file, which the line or another thin archive may name too."""
    if not any(host.place.archive and not host.place.offset for host in objects):
        return objects
    first: dict[tuple[str, int], HostObject] = {}
    for host in objects:
        first.setdefault((os.path.realpath(host.place.path), host.place.offset), host)
    return list(first.values())


def _entry_layout(taken: list[HostObject]) -> entries.Layout:
    """One runtime reads one layout, so all entries must agree."""
    examples: dict[entries.Layout, str] = {}
    for host in taken:
        for entry in host.entries[:1] + host.entries[-1:]:
            examples.setdefault(entry.layout, host.label)
    if len(examples) > 1:
        (one, first), (other, second), *_ = examples.items()
        raise InputError(
            f"{first} is from {one.writers} and {second} from {other.writers}; their offload entries are laid out"
            " differently, and no runtime reads both. Compile them with the same compiler"
        )
    return next(iter(examples), entries.CURRENT)


def _for_a_static_program(selection: Selection, inputs: Inputs) -> Selection:
    """It can register nothing with a runtime that is a shared library. So kernels are refused, and globals left out."""
    lacking = {kind for kind in RUNTIMES if kind != SYCL and not is_supplied(kind, inputs)}  # SYCL has no entries
    for entry in selection.entries + selection.foreign:
        if entry.is_kernel and entry.kind in lacking:
            row = RUNTIMES[entry.kind]
            raise LaunchError(
                f"{inputs.output} is linked statically, and the kernel {describe(entry.name)} of {entry.label}"
                f" needs the {row.title} runtime. Link without -static, or name a static library that has"
                f" {row.register_function}"
            )
    taken = [
        host._replace(code=tuple(code for code in host.code if code.kind not in lacking)) for host in selection.taken
    ]
    return selection._replace(
        taken=taken,
        entries=tuple(entry for entry in selection.entries if entry.kind not in lacking),
        unused=(*selection.unused, *(entry for entry in selection.entries if entry.kind in lacking)),
    )
