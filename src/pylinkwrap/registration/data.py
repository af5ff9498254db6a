"""The data half of the registration: images, the kernel table, and a `struct plan` for each runtime."""

from __future__ import annotations

from struct import pack

from pylinkwrap.formats import entries, kernel_table, offload
from pylinkwrap.formats.binary import Extent, encode
from pylinkwrap.formats.data_object import EXPORTED, HIDDEN, DataSection
from pylinkwrap.formats.entries import CUDA, HIP, OPENMP
from pylinkwrap.formats.identify import is_bitcode
from pylinkwrap.formats.object_file import COFF, OFFLOAD_SECTION
from pylinkwrap.inputs.selection import Selection
from pylinkwrap.kernels.binding import BoundImage
from pylinkwrap.kernels.host_entries import HostEntry
from pylinkwrap.record import Record

_TABLE = "pylinkwrap.table"


class FatBinaryFormat(Record):
    magic: int
    section: str
    alignment: int
    wrapper_section: str


FAT_BINARIES = {
    HIP: FatBinaryFormat(0x48495046, ".hip_fatbin", 4096, ".hipFatBinSegment"),
    CUDA: FatBinaryFormat(0x466243B1, ".nv_fatbin", 8, ".nvFatBinSegment"),
}


def plan_symbol(kind: str) -> str:
    return f"__pylinkwrap_{kind}"


class RegistrationData:
    """Collects the sections of the data object."""

    def __init__(self, container: str, selection: Selection, *, relocatable: bool) -> None:
        self._container, self._selection, self._relocatable = container, selection, relocatable
        self._sections: dict[str, DataSection] = {}
        self._images: list[kernel_table.ImageRows] = []
        self._data = self._section(".data", writable=True)
        self._constants = self._section(".rdata" if container == COFF else ".rodata")

    def _section(self, name: str, alignment: int = 8, *, writable: bool = False) -> DataSection:
        if name not in self._sections:
            self._sections[name] = DataSection(name, alignment, writable=writable)
        return self._sections[name]

    def _entry_section(self, kind: str, order: str = "E") -> DataSection:
        name = self._selection.section_of(kind)
        return self._section(f"{name}$O{order}") if self._container == COFF else self._section(name, writable=True)

    @property
    def _entry_size(self) -> int:
        return (entries.LEGACY_LAYOUT if self._selection.legacy else entries.LAYOUT).size

    def add_entry(self, entry: HostEntry, *, defines_handle: bool) -> None:
        """An entry for `--kernel=NAME`. Only the handle's address matters."""
        name = f"pylinkwrap.name.{len(self._constants.labels)}"
        if defines_handle:
            self._constants.label(entry.name, EXPORTED)
        self._constants.label(name)
        self._constants.add(encode(entry.name) + b"\0")
        table = self._entry_section(entry.kind)
        if not self._selection.legacy:
            table.add(pack("<QHHI", 0, 1, entries.KIND_NUMBERS[entry.kind], 0))
        table.add_pointer(entry.name)
        table.add_pointer(name)
        table.add(bytes(16 if self._selection.legacy else 24))

    def add_runtime(self, kind: str, bound: list[BoundImage], foreign: list[str], fat_binary: list[Extent]) -> None:
        """`foreign` are the entries of this kind that another object registers."""
        rows = [_image_rows(each, foreign) for each in bound]
        payload, copies = f"pylinkwrap.{kind}.payload", f"pylinkwrap.{kind}.copies"
        if kind == OPENMP:
            self._add_openmp_images(payload, bound)
        else:
            self._add_fat_binary(payload, FAT_BINARIES[kind], fat_binary)
        capacity = 0
        if kind == OPENMP and any(each.changes_entries for each in rows):
            capacity = sum(len(host.entries) for host in self._selection.taken) + len(bound[0].bindings)
            self._data.label(copies)
            self._data.add(bytes(capacity * self._entry_size * len(bound)))
        self._data.label(plan_symbol(kind), HIDDEN)
        self._add_entry_bounds(kind)
        self._data.add_pointer(_TABLE)
        self._data.add_words(len(self._images), len(rows))
        self._data.add_pointer(payload)
        if capacity:
            self._data.add_pointer(copies)
        self._data.add_words(*(capacity,) if capacity else (0, 0))
        self._images += rows

    def _add_entry_bounds(self, kind: str) -> None:
        name = self._selection.section_of(kind)
        if self._container != COFF:
            self._entry_section(kind)  # linkers define the bounds only of a section that exists
            self._data.add_pointer(f"__start_{name}")
            self._data.add_pointer(f"__stop_{name}")
            return
        # COFF linkers sort by what follows the $. An empty marker could be dropped, so each is a null entry.
        for order, skipped in (("A", self._entry_size), ("Z", 0)):
            marker = self._entry_section(kind, order)
            if not marker.size:
                marker.label(f"pylinkwrap.{name}.{order}")
                marker.add(bytes(self._entry_size))
            self._data.add_pointer(f"pylinkwrap.{name}.{order}", skipped)

    def _add_openmp_images(self, label: str, bound: list[BoundImage]) -> None:
        """Whole offload binaries, so that tools can tell the targets; the runtime gets the images inside."""
        store = self._section(OFFLOAD_SECTION + ".relocatable" * self._relocatable, 16)
        store.label("pylinkwrap.images")
        self._data.label(label)
        for image in (each.image for each in bound):
            form = offload.BITCODE if is_bitcode(image.content.view()) else offload.OBJECT
            parts = offload.write_offload_binary(OPENMP, form, image.target.triple, image.target.arch, image.content)
            start = store.size + parts[0].size
            store.add_extents(parts)
            self._data.add_pointer("pylinkwrap.images", start)
            self._data.add_pointer("pylinkwrap.images", start + image.content.size)
            self._data.add_words(0, 0)

    def _add_fat_binary(self, label: str, form: FatBinaryFormat, parts: list[Extent]) -> None:
        store, wrapper = self._section(form.section, form.alignment), self._section(form.wrapper_section, writable=True)
        store.label(f"{label}.content")
        store.add_extents(parts)
        wrapper.label(label)
        wrapper.add(pack("<II", form.magic, 1))
        wrapper.add_pointer(f"{label}.content")
        wrapper.add_words(0)

    def sections(self) -> list[DataSection]:
        table = DataSection(kernel_table.SECTION_NAMES[self._container])
        table.label(_TABLE)
        table.add(kernel_table.write_kernel_table(self._images))
        return [*self._sections.values(), table]


def _image_rows(bound: BoundImage, foreign: list[str]) -> kernel_table.ImageRows:
    descriptors = bound.image.contents.kernels
    rows = [kernel_table.Row(name, "", "", False, True) for name in foreign]
    for binding in bound.bindings:
        device, entry = binding.device, binding.entry
        rows.append(kernel_table.Row(entry.name, device, descriptors.get(device, ""), entry.is_kernel, False))
    return kernel_table.ImageRows(bound.kind, bound.image.target.triple, bound.image.target.arch, tuple(rows))
