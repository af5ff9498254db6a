"""Finds out which offloading objects the host link uses. The real linker tells us which members it extracts."""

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
from pylinkwrap.linking.select.registrars import divide_entries, without_code_for
from pylinkwrap.model.link import Link
from pylinkwrap.model.selection import Selection
from pylinkwrap.producers.table import HIP_BUNDLES, NVCC, PRODUCERS, producer_named
from pylinkwrap.runtimes.table import (
    HIP,
    RUNTIMES,
    SYCL,
    folders_the_line_lacks,
    is_supplied,
)
from pylinkwrap.symbols.mangling import describe


def select_objects(link: Link) -> Selection:
    """Return the link's offloading objects, divided by whether the host link uses them, with their entries."""
    inputs = link.inputs
    selection = divide_entries(_divide_objects(link), inputs, link.options)

    for producer in producers_of(inputs.objects):
        extra = producer_named(producer).extra_inputs(_made_by(producer, inputs.objects), link)
        selection = selection._replace(
            entries=selection.entries + extra.entries, extra_inputs=selection.extra_inputs.merged(extra)
        )

    if inputs.command.is_static_program:
        return _for_a_static_program(selection, inputs)
    return selection


def producers_of(objects: list[HostObject]) -> list[str]:
    """Return the names of these objects' producers, each once, in the order of the objects."""
    names: list[str] = []
    for host_object in objects:
        names += host_object.producers
    return list(dict.fromkeys(names))


def _made_by(producer: str, objects: list[HostObject]) -> list[HostObject]:
    return [host_object for host_object in objects if producer in host_object.producers]


def _divide_objects(link: Link) -> Selection:
    """Return a selection that has the extracted and the unextracted objects, and no entries yet."""
    inputs = link.inputs
    if link.options.fatbin_only:
        return Selection(inputs.objects, [], llvm=newest_llvm(inputs.objects, []))

    trial = _trial_link(link)
    extracted = _extracted_in(trial, link)
    loaded_by_lto_plugin: tuple[HostObject, ...] = ()
    if link.lessons.entries_in_output is not None:
        in_output = link.lessons.entries_in_output
        extracted, loaded_by_lto_plugin = _as_the_output_shows(in_output, extracted, inputs, link.linker)

    extracted_ids = {host_object.id for host_object in extracted}
    unextracted = []
    for host_object in inputs.objects:
        if host_object.lazy and host_object.id not in extracted_ids and not host_object.damage:
            unextracted.append(host_object)
    extracted = _each_once(extracted)
    _refuse_unusable(extracted, link)

    not_ours_to_link = _linked_already(extracted, unextracted, link)
    linked_by_others = []
    for host_object in extracted:
        if host_object.id in not_ours_to_link or (host_object.registers_with and _is_device_link(host_object)):
            linked_by_others.append(host_object.label)
    if inputs.command.output_kind == RELOCATABLE:  # the final link will link their device code
        not_ours_to_link = set()
        for group in _self_registering(extracted, unextracted).values():
            not_ours_to_link.update(host_object.id for host_object in group)
    extracted = _without_device_code(extracted, not_ours_to_link)
    unextracted = _without_device_code(unextracted, not_ours_to_link)

    layout = _entry_layout(extracted)
    return Selection(
        extracted,
        unextracted,
        layout,
        llvm=layout.llvm or newest_llvm(extracted, unextracted),
        loaded_by_lto_plugin=loaded_by_lto_plugin,
        preempted=trial.preempted,
        is_guess=trial.is_guess,
        self_registering_runtimes=_self_registering_runtimes(extracted),
        linked_by_others=tuple(linked_by_others),
    )


def _extracted_in(trial: TrialResult, link: Link) -> list[HostObject]:
    """Return the objects that the trial link used, in the order that decides among weak definitions."""
    ids = set(trial.extracted)
    extracted = [host_object for host_object in link.inputs.objects if not host_object.lazy or host_object.id in ids]
    if trial.extracted and not link.linker.flavour.ranks_by_position:
        return _in_order(extracted, trial.extracted)
    return extracted


def _refuse_unusable(extracted: list[HostObject], link: Link) -> None:
    """Raise an error if one of the objects is damaged, or if its producer cannot link it."""
    for host_object in extracted:
        if host_object.damage:
            raise InputError(f"{host_object.label}: {host_object.damage}")
    for producer in PRODUCERS:
        if objects := _made_by(producer, extracted):
            producer_named(producer).check(objects, link)


def _without_device_code(objects: list[HostObject], ids: set[ObjectId]) -> list[HostObject]:
    """Return the objects, of which those with these ids no longer ask us for a device link."""
    result = []
    for host_object in objects:
        if host_object.id in ids:
            result.append(host_object._replace(code=(), registration_symbols=(), registered_kernels=()))
        else:
            result.append(host_object)
    return result


def _self_registering_runtimes(extracted: list[HostObject]) -> frozenset[str]:
    """Return the runtimes whose fat binary some self-registering object expects us to define."""
    if any(host_object.registration_symbols for host_object in _made_by(HIP_BUNDLES, extracted)):
        return frozenset([HIP])
    return frozenset()


def _is_device_link(host_object: HostObject) -> bool:
    """Tell whether an object is the result of `nvcc -dlink`."""
    if NVCC not in host_object.producers:
        return False
    from pylinkwrap.producers.nvcc.producer import is_device_link

    return is_device_link(host_object)


def _linked_already(extracted: list[HostObject], unextracted: list[HostObject], link: Link) -> set[ObjectId]:
    """Return the self-registering objects whose device code is already linked in another input."""
    linked: set[ObjectId] = set()
    for producer, objects in _self_registering(extracted, unextracted).items():
        linked.update(host_object.id for host_object in producer_named(producer).linked_already(objects, link))
    return linked


def _self_registering(extracted: list[HostObject], unextracted: list[HostObject]) -> dict[str, list[HostObject]]:
    """Group the self-registering objects by producer. A producer counts only if one of its objects is extracted."""
    groups = {}
    for producer in producers_of(extracted):
        if producer_named(producer).registers_by_itself:
            objects = _made_by(producer, extracted + unextracted)
            groups[producer] = [
                host_object
                for host_object in objects
                if host_object.registration_symbols or len(host_object.producers) == 1
            ]
    return groups


def _trial_link(link: Link) -> TrialResult:
    """Ask the real linker which archive members it extracts, unless nothing depends on the answer."""
    lazy = [host_object for host_object in link.inputs.objects if host_object.lazy]
    if not any(host_object.damage or host_object.entries or defined_symbols(host_object.id) for host_object in lazy):
        return TrialResult([])  # nothing could ask for them, as with LLVM's device runtime
    if not link.options.explain and not any(map(_needs_device_work, lazy)):
        runtimes: set[str] = set()
        for host_object in lazy:
            runtimes.update(host_object.registers_with)
        if all(is_supplied(runtime, link.inputs) for runtime in runtimes):
            return TrialResult([])
    from pylinkwrap.host.trials import extracted_members  # only an archive with device code needs a trial

    ids = [host_object.id for host_object in lazy]
    folders = folders_the_line_lacks(link)
    return extracted_members(ids, link.inputs, link.linker, folders, may_guess=link.lessons.may_guess)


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
    """Sort objects by `order`. An object that is not in it stays behind its predecessor on the command line."""
    known = {object_id: position for position, object_id in enumerate(order)}
    positions = {}
    position = -1
    for host_object in objects:
        position = positions[host_object.id] = known.get(host_object.id, position)
    return sorted(objects, key=lambda host_object: positions[host_object.id])


def _as_the_output_shows(
    entries_in_output: frozenset[str], predicted: list[HostObject], inputs: Inputs, linker: RealLinker
) -> tuple[list[HostObject], tuple[HostObject, ...]]:
    """Return the objects whose device code has to be linked, and the members that only the LTO plugin has loaded.

    The host code of such a member is left out except for its constructors, so without those it launches nothing.
    """
    ids = {host_object.id for host_object in predicted}
    others = [host_object for host_object in inputs.objects if host_object.id not in ids]
    wrong = compare_with_output(entries_in_output, predicted, others, inputs)
    extracted = [host_object for host_object in predicted if host_object not in wrong.absent]
    only_in_plugin = []
    for host_object in wrong.unexpected:
        is_extracted = not (host_object.is_bitcode and linker.flavour.shows_unextracted_members_to_lto)
        if not is_extracted:
            only_in_plugin.append(host_object)
        if is_extracted or has_constructors(host_object):
            extracted.append(host_object)
    return extracted, tuple(only_in_plugin)


def _each_once(objects: list[HostObject]) -> list[HostObject]:
    """Drop repeated objects.

    A thin archive's member is a file, which the command line or another archive may name too.
    """
    if not any(host_object.id.archive and not host_object.id.offset for host_object in objects):
        return objects
    first: dict[tuple[str, int], HostObject] = {}
    for host_object in objects:
        first.setdefault((os.path.realpath(host_object.id.path), host_object.id.offset), host_object)
    return list(first.values())


def _entry_layout(extracted: list[HostObject]) -> entries.EntryLayout:
    """Return the layout of the objects' entries. Raise InputError if they differ, since a runtime reads only one."""
    examples: dict[entries.EntryLayout, str] = {}
    for host_object in extracted:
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
    """Remove the code and the variables of runtimes that a static program lacks. Raise LaunchError for their kernels.

    A static program can register nothing with a runtime that is a shared library.
    """
    lacking = {runtime for runtime in RUNTIMES if runtime != SYCL and not is_supplied(runtime, inputs)}
    for entry in selection.entries + selection.self_registered:
        if entry.is_kernel and entry.runtime in lacking:
            runtime = RUNTIMES[entry.runtime]
            raise LaunchError(
                f"{inputs.output} is linked statically, and the kernel {describe(entry.name)} of {entry.label}"
                f" needs the {runtime.title} runtime. Link without -static, or name a static library that has"
                f" {runtime.register_function}"
            )

    return selection._replace(
        extracted=without_code_for(lacking, selection.extracted),
        entries=tuple(entry for entry in selection.entries if entry.runtime not in lacking),
        unused=(*selection.unused, *(entry for entry in selection.entries if entry.runtime in lacking)),
    )
