"""Defines `Selection`, the result of the phase that finds out which objects the host link uses."""

from __future__ import annotations

from pylinkwrap.formats.binary import ObjectId
from pylinkwrap.formats.data_object import DataSection
from pylinkwrap.formats.entries import CURRENT, Entry, EntryLayout
from pylinkwrap.host.inputs.objects import HostObject
from pylinkwrap.model.binding import BoundImage
from pylinkwrap.model.code import DeviceObject
from pylinkwrap.model.image import Image
from pylinkwrap.record import Record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable


class ExtraInputs(Record):
    """The code, entries and checks that a producer adds to a link for its objects, as Rust's does."""

    code: tuple[DeviceObject, ...] = ()
    entries: tuple[Entry, ...] = ()  # for us to create, with handles that only `data` refers to
    data: tuple[DataSection, ...] = ()  # for the registration
    checks: tuple[Callable[[str], list[str]], ...] = ()  # each gives the errors of the output with that path

    def merged(self, other: ExtraInputs) -> ExtraInputs:
        """Return the extra inputs of two producers together."""
        return ExtraInputs(
            self.code + other.code, self.entries + other.entries, self.data + other.data, self.checks + other.checks
        )


class SelfRegistration(Record):
    """An object that registers its own images with the whole link's entries."""

    label: str
    images: list[Image]
    entry_names: set[str]  # of the entries that we leave to it


class Selection(Record):
    """The offloading objects of a link, divided by whether the host link uses them, and their entries."""

    # The objects that the host link uses, in the order that decides among its weak definitions. Those that are not
    # lazy always count as extracted.
    extracted: list[HostObject]
    unextracted: list[HostObject]
    layout: EntryLayout = CURRENT
    llvm: int = 0  # the major version that made the objects; 0 if they do not tell
    # Members that GNU ld's LTO plugin has loaded without extracting them. Each is also in one of the lists above.
    loaded_by_lto_plugin: tuple[HostObject, ...] = ()
    preempted: tuple[tuple[ObjectId, str], ...] = ()  # weak definitions that lose in spite of the order
    is_guess: bool = False  # host LTO may yet change which members are extracted

    entries: tuple[Entry, ...] = ()  # those that we have to bind
    self_registered: tuple[Entry, ...] = ()  # those that an object registers by itself
    unused: tuple[Entry, ...] = ()  # those that will be in the output, though nothing there can use them
    replaced_registrations: tuple[str, ...] = ()  # the paths of another wrapper's objects, which ours replace
    self_registrations: tuple[SelfRegistration, ...] = ()
    renamed: tuple[BoundImage, ...] = ()  # self-registered images that have an entry's kernel under another name
    # The runtimes of the objects that register an image of ours by themselves, as HIP's default driver's do.
    self_registering_runtimes: frozenset[str] = frozenset()
    linked_by_others: tuple[str, ...] = ()  # the labels of objects whose device link another input holds
    dead_kernels: frozenset[str] = frozenset()  # those that --gc-kernels drops, by their names on the device
    extra_inputs: ExtraInputs = ExtraInputs()  # its entries are also in `entries`

    @property
    def runtimes(self) -> set[str]:
        """Return the runtimes that need an image from us."""
        return {entry.runtime for entry in self.entries} | self.self_registering_runtimes
