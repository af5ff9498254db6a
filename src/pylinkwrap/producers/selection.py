"""The offloading objects of a link, split into those the host link takes and those it leaves."""

from __future__ import annotations

import os

from pylinkwrap.cmdline.line import RELOCATABLE
from pylinkwrap.context import Context
from pylinkwrap.errors import InputError
from pylinkwrap.formats import entries
from pylinkwrap.formats.binary import Place
from pylinkwrap.inputs.collect import Inputs
from pylinkwrap.inputs.index import reader_of
from pylinkwrap.inputs.members import defined_symbols
from pylinkwrap.inputs.objects import HostObject
from pylinkwrap.inputs.versions import newest_llvm
from pylinkwrap.linkers.base import Loaded
from pylinkwrap.linkers.real import RealLinker
from pylinkwrap.model.code import DeviceCode, with_one_processor
from pylinkwrap.producers.base import Completion
from pylinkwrap.producers.gathering import embedded_code
from pylinkwrap.producers.table import PRODUCERS, producer_named, producers_asked_for
from pylinkwrap.record import Record
from pylinkwrap.runtimes.libraries import folders_the_line_lacks, is_supplied


class Selection(Record):
    taken: list[HostObject]  # in the order that decides among the host's weak definitions
    left: list[HostObject]
    layout: entries.Layout = entries.CURRENT
    stowaways: tuple[HostObject, ...] = ()  # not asked for, and in the host link in part; each is in a list above
    preempted: tuple[tuple[Place, str], ...] = ()  # weak definitions that lose in spite of the order
    is_guess: bool = False  # host LTO may yet change which members are taken

    @property
    def llvm(self) -> int:
        """The major version that made the objects; 0 if they do not tell."""
        version, _ = newest_llvm(self.taken)
        return self.layout.llvm or version


def select_objects(inputs: Inputs, linker: RealLinker, context: Context) -> Selection:
    if context.options.fatbin_only:
        return Selection(inputs.objects, [])
    loaded = _trial_link(inputs, linker, context)
    wanted = set(loaded.places)
    taken = [host for host in inputs.objects if not host.lazy or host.place in wanted]
    if loaded.places and not linker.kind.ranks_by_position:
        taken = _in_order(taken, loaded.places)
    stowaways = tuple(host for host in inputs.objects if host.place in loaded.stowaways)
    taken = _each_once(taken + list(filter(_runs_by_itself, stowaways)))
    wanted.update(host.place for host in taken)
    for host in taken:
        if host.damage:
            raise InputError(f"{host.label}: {host.damage}")
    for name in PRODUCERS:
        if own := [host for host in taken if name in host.producers]:
            producer_named(name).check(own, inputs)
    left = [host for host in inputs.objects if host.lazy and host.place not in wanted and not host.damage]
    if linked := _linked_already(taken, left, inputs):
        taken, left = (
            [host._replace(code=(), awaits=(), launches=()) if host.place in linked else host for host in hosts]
            for hosts in (taken, left)
        )
    return Selection(taken, left, _entry_layout(taken), stowaways, loaded.preempted, loaded.is_guess)


def _linked_already(taken: list[HostObject], left: list[HostObject], inputs: Inputs) -> set[Place]:
    """Objects that register themselves, and whose device code another input holds or the final link will link."""
    linked = []
    for name in {name for host in taken for name in host.producers}:
        if (producer := producer_named(name)).registers_by_itself:
            own = [
                host for host in taken + left if host.producers == (name,) or (host.awaits and name in host.producers)
            ]
            linked += own if inputs.line.output_kind == RELOCATABLE else producer.linked_already(own, inputs)
    return {host.place for host in linked}


def own_device_links(selection: Selection, inputs: Inputs, context: Context) -> list[Completion]:
    def own(objects: list[HostObject], name: str) -> list[HostObject]:
        return [host for host in objects if name in host.producers]

    names = dict.fromkeys(name for host in selection.taken if host.awaits for name in host.producers)
    return [
        producer_named(name).own_device_link(own(selection.taken, name), own(selection.left, name), inputs, context)
        for name in names
    ]


def gather_device_code(selection: Selection, inputs: Inputs, context: Context) -> list[DeviceCode]:
    """That of the objects that the host leaves is lazy: other device code may still need it."""
    code = embedded_code(selection.taken, lazy=False) + embedded_code(selection.left, lazy=True)
    for producer in producers_asked_for(context.options):
        code += producer.loose_code(inputs, context)
    return with_one_processor(code)


def _trial_link(inputs: Inputs, linker: RealLinker, context: Context) -> Loaded:
    lazy = [host for host in inputs.objects if host.lazy]
    if not any(host.damage or host.entries or defined_symbols(host.place) for host in lazy):
        return Loaded([])  # nothing could ask for them, as with LLVM's device runtime
    only_register = not any(
        host.code or host.entries or host.awaits or host.claims_entries or host.damage for host in lazy
    )
    if only_register and all(is_supplied(kind, inputs) for kind in {kind for host in lazy for kind in host.registers}):
        return Loaded([])  # it would change nothing to know
    folders = folders_the_line_lacks(inputs, context)
    return linker.taken_members([host.place for host in lazy], inputs, folders)


def _in_order(objects: list[HostObject], order: list[Place]) -> list[HostObject]:
    """An object that the order lacks stays behind the one before it on the line."""
    known = {place: position for position, place in enumerate(order)}
    positions, position = {}, -1
    for host in objects:
        position = positions[host.place] = known.get(host.place, position)
    return sorted(objects, key=lambda host: positions[host.place])


def _runs_by_itself(host: HostObject) -> bool:
    reader = reader_of(host.place.extent.view())
    return reader is not None and (reader.may_name(b"llvm.global_ctors") or reader.may_name(b"llvm.global_dtors"))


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
