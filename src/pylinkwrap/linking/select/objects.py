"""The offloading objects of a link, split into those the host link takes and those it leaves."""

from __future__ import annotations

import os

from pylinkwrap.errors import InputError, LaunchError
from pylinkwrap.formats import entries
from pylinkwrap.formats.binary import ObjectId
from pylinkwrap.host.arguments.line import RELOCATABLE
from pylinkwrap.host.inputs.collect import Inputs
from pylinkwrap.host.inputs.members import defined_symbols
from pylinkwrap.host.inputs.objects import HostObject
from pylinkwrap.host.inputs.versions import newest_llvm
from pylinkwrap.host.linkers.base import TrialResult
from pylinkwrap.host.real import RealLinker
from pylinkwrap.linking.select.correction import compare_with_output, has_constructors
from pylinkwrap.linking.select.registrars import divide_entries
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
    found = divide_entries(_taken_and_left(link), inputs, link.options)
    for name in dict.fromkeys(name for host_object in inputs.objects for name in host_object.producers):
        brought = producer_named(name).extra_inputs(
            [host_object for host_object in inputs.objects if name in host_object.producers], link
        )
        found = found._replace(entries=found.entries + brought.entries, extra_inputs=found.extra_inputs.merged(brought))
    return _for_a_static_program(found, inputs) if inputs.command.is_static_program else found


def _taken_and_left(link: Link) -> Selection:
    inputs, linker = link.inputs, link.linker
    if link.options.fatbin_only:
        return Selection(inputs.objects, [], llvm=newest_llvm(inputs.objects, []))
    loaded = _trial_link(link)
    wanted = set(loaded.extracted)
    taken = [host_object for host_object in inputs.objects if not host_object.lazy or host_object.id in wanted]
    if loaded.extracted and not linker.flavour.ranks_by_position:
        taken = _in_order(taken, loaded.extracted)
    stowaways: tuple[HostObject, ...] = ()
    if link.lessons.entries_in_output is not None:
        taken, stowaways = _as_the_output_shows(link.lessons.entries_in_output, taken, inputs, linker)
    wanted = {host_object.id for host_object in taken}
    taken = _each_once(taken)
    for host_object in taken:
        if host_object.damage:
            raise InputError(f"{host_object.label}: {host_object.damage}")
    for name in PRODUCERS:
        if own := [host_object for host_object in taken if name in host_object.producers]:
            producer_named(name).check(own, link)
    left = [
        host_object
        for host_object in inputs.objects
        if host_object.lazy and host_object.id not in wanted and not host_object.damage
    ]
    linked = _linked_already(taken, left, link)
    by_others = [
        host_object.label
        for host_object in taken
        if host_object.id in linked or (host_object.registers_with and _is_device_link(host_object))
    ]
    if inputs.command.output_kind == RELOCATABLE:  # the final link will link their device code
        linked = {host_object.id for own in _self_registering(taken, left).values() for host_object in own}
    if linked:
        taken, left = (
            [
                host_object._replace(code=(), registration_symbols=(), registered_kernels=())
                if host_object.id in linked
                else host_object
                for host_object in hosts
            ]
            for hosts in (taken, left)
        )
    layout = _entry_layout(taken)
    llvm = layout.llvm or newest_llvm(taken, left)
    return Selection(taken, left, layout, llvm, stowaways, loaded.preempted, loaded.is_guess)._replace(
        self_registering_runtimes=frozenset(
            kind for host_object in taken if host_object.registration_symbols for kind in _kinds_awaited(host_object)
        ),
        linked_by_others=tuple(by_others),
    )


def _kinds_awaited(host_object: HostObject) -> set[str]:
    """Return the runtimes whose fat binary this self-registering object expects us to define."""
    if HIP_BUNDLES not in host_object.producers:
        return set()
    return {code.runtime for code in host_object.code} or set(host_object.registers_with)


def _is_device_link(host_object: HostObject) -> bool:
    """Tell whether an object is the result of `nvcc -dlink`."""
    if NVCC not in host_object.producers:
        return False
    from pylinkwrap.producers.nvcc.producer import is_device_link

    return is_device_link(host_object)


def _linked_already(taken: list[HostObject], left: list[HostObject], link: Link) -> set[ObjectId]:
    """Objects that register themselves, and whose device code another input holds."""
    by_producer = _self_registering(taken, left).items()
    return {
        host_object.id for name, own in by_producer for host_object in producer_named(name).linked_already(own, link)
    }


def _self_registering(taken: list[HostObject], left: list[HostObject]) -> dict[str, list[HostObject]]:
    names = {
        name for host_object in taken for name in host_object.producers if producer_named(name).registers_by_itself
    }
    return {
        name: [
            host_object
            for host_object in taken + left
            if host_object.producers == (name,) or (host_object.registration_symbols and name in host_object.producers)
        ]
        for name in names
    }


def _trial_link(link: Link) -> TrialResult:
    """Ask the real linker which archive members it extracts, unless nothing depends on the answer."""
    lazy = [host_object for host_object in link.inputs.objects if host_object.lazy]
    if not any(host_object.damage or host_object.entries or defined_symbols(host_object.id) for host_object in lazy):
        return TrialResult([])  # nothing could ask for them, as with LLVM's device runtime
    if not link.options.explain and not any(map(_needs_device_work, lazy)):
        runtimes = {kind for host_object in lazy for kind in host_object.registers_with}
        if all(is_supplied(kind, link.inputs) for kind in runtimes):
            return TrialResult([])
    from pylinkwrap.host.trials import extracted_members  # only an archive with device code needs a trial

    places = [host_object.id for host_object in lazy]
    folders = folders_the_line_lacks(link)
    return extracted_members(places, link.inputs, link.linker, folders, may_guess=link.lessons.may_guess)


def _needs_device_work(host_object: HostObject) -> bool:
    """Tell whether an object needs more from us than a runtime library, which is all that finished images need."""
    return bool(
        host_object.code
        or host_object.entries
        or host_object.registration_symbols
        or host_object.registers_all_entries
        or host_object.has_own_linker
        or host_object.damage
    )


def _in_order(objects: list[HostObject], order: list[ObjectId]) -> list[HostObject]:
    """An object that the order lacks stays behind the one before it on the line."""
    known = {object_id: position for position, object_id in enumerate(order)}
    positions, position = {}, -1
    for host_object in objects:
        position = positions[host_object.id] = known.get(host_object.id, position)
    return sorted(objects, key=lambda host_object: positions[host_object.id])


def _as_the_output_shows(
    entries_in_output: frozenset[str], predicted: list[HostObject], inputs: Inputs, linker: RealLinker
) -> tuple[list[HostObject], tuple[HostObject, ...]]:
    """Return the objects whose device code has to be linked, and the members that only the LTO plugin has loaded.

    The host code of such a member is left out except for its constructors, so without those it launches nothing.
    """
    places = {host_object.id for host_object in predicted}
    others = [host_object for host_object in inputs.objects if host_object.id not in places]
    wrong = compare_with_output(entries_in_output, predicted, others, inputs)
    taken = [host_object for host_object in predicted if host_object not in wrong.absent]
    only_in_plugin = []
    for host_object in wrong.unexpected:
        is_extracted = not (host_object.is_bitcode and linker.flavour.shows_unextracted_members_to_lto)
        if not is_extracted:
            only_in_plugin.append(host_object)
        if is_extracted or has_constructors(host_object):
            taken.append(host_object)
    return taken, tuple(only_in_plugin)


def _each_once(objects: list[HostObject]) -> list[HostObject]:
    """A thin archive's member is a file, which the line or another thin archive may name too."""
    if not any(host_object.id.archive and not host_object.id.offset for host_object in objects):
        return objects
    first: dict[tuple[str, int], HostObject] = {}
    for host_object in objects:
        first.setdefault((os.path.realpath(host_object.id.path), host_object.id.offset), host_object)
    return list(first.values())


def _entry_layout(taken: list[HostObject]) -> entries.EntryLayout:
    """One runtime reads one layout, so all entries must agree."""
    examples: dict[entries.EntryLayout, str] = {}
    for host_object in taken:
        for entry in host_object.entries[:1] + host_object.entries[-1:]:
            examples.setdefault(entry.layout, host_object.label)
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
    for entry in selection.entries + selection.self_registered:
        if entry.is_kernel and entry.runtime in lacking:
            row = RUNTIMES[entry.runtime]
            raise LaunchError(
                f"{inputs.output} is linked statically, and the kernel {describe(entry.name)} of {entry.label}"
                f" needs the {row.title} runtime. Link without -static, or name a static library that has"
                f" {row.register_function}"
            )
    taken = [
        host_object._replace(code=tuple(code for code in host_object.code if code.runtime not in lacking))
        for host_object in selection.extracted
    ]
    return selection._replace(
        extracted=taken,
        entries=tuple(entry for entry in selection.entries if entry.runtime not in lacking),
        unused=(*selection.unused, *(entry for entry in selection.entries if entry.runtime in lacking)),
    )
