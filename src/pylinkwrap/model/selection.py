"""What the select phase finds."""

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
    """What a producer supplies for its objects."""

    code: tuple[DeviceObject, ...] = ()
    entries: tuple[Entry, ...] = ()  # for us to create, with handles that only `data` refers to
    data: tuple[DataSection, ...] = ()  # for the registration
    checks: tuple[Callable[[str], list[str]], ...] = ()  # each gives the errors of the output with that path

    def merged(self, other: ExtraInputs) -> ExtraInputs:
        return ExtraInputs(
            self.code + other.code, self.entries + other.entries, self.data + other.data, self.checks + other.checks
        )


class SelfRegistration(Record):
    """An object that registers its own images with the whole link's entries."""

    label: str
    images: list[Image]
    entry_names: set[str]  # of the entries that we leave to it


class Selection(Record):
    extracted: list[HostObject]  # in the order that decides among the host's weak definitions
    unextracted: list[HostObject]  # the lazy objects that the host does not take
    layout: EntryLayout = CURRENT
    llvm: int = 0  # the major version that made the objects; 0 if they do not tell
    loaded_by_lto_plugin: tuple[
        HostObject, ...
    ] = ()  # not asked for, and in the host link in part; each is in a list above
    preempted: tuple[tuple[ObjectId, str], ...] = ()  # weak definitions that lose in spite of the order
    is_guess: bool = False  # host LTO may yet change which members are taken
    entries: tuple[Entry, ...] = ()  # those that we have to bind
    self_registered: tuple[Entry, ...] = ()  # those that an object registers by itself
    unused: tuple[Entry, ...] = ()  # in the output, though nothing there can use them
    replaced_registrations: tuple[str, ...] = ()  # the paths of another wrapper's registrations, which ours replace
    self_registrations: tuple[SelfRegistration, ...] = ()
    renamed: tuple[BoundImage, ...] = ()  # the images of those that have an entry's kernel under another name
    self_registering_runtimes: frozenset[str] = (
        frozenset()
    )  # the runtimes of objects that register by themselves an image of ours
    linked_by_others: tuple[str, ...] = ()  # the labels of objects whose device link another input holds
    dead_kernels: frozenset[str] = frozenset()  # those that --gc-kernels drops, by their names on the device
    extra_inputs: ExtraInputs = ExtraInputs()  # its entries are among those above

    @property
    def runtimes(self) -> set[str]:
        return {entry.runtime for entry in self.entries} | self.self_registering_runtimes
