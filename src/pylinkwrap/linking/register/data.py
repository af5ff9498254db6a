"""The data half of the registration: images, the kernel table, and a `struct plan` for each runtime."""

from __future__ import annotations

from pylinkwrap.devices.table import device_for
from pylinkwrap.formats.binary import ByteRange, align, encode
from pylinkwrap.formats.data_object import EXPORTED, HIDDEN, LOCAL, DataObject, DataSection
from pylinkwrap.formats.entries import Entry
from pylinkwrap.formats.object_file import COFF, SHARED_CODE_SECTION
from pylinkwrap.formats.stored import device_names, kernel_table
from pylinkwrap.linking.register.self_registering import KIND, KnownImage, add_known_images
from pylinkwrap.model.binding import BoundImage
from pylinkwrap.model.link import Link
from pylinkwrap.model.registration import Registration
from pylinkwrap.runtimes.base import Payload
from pylinkwrap.runtimes.openmp import takes_the_last_fitting_image
from pylinkwrap.runtimes.table import OPENMP, RUNTIMES, entry_section, runtime_for

_TAKER = "__pylinkwrap_took_"
_TABLE = "pylinkwrap.table"
_SEALED_VARIABLE = "__pylinkwrap_link_its_users_in_one_step.device_variable."
RENAMING, OWN_ENTRIES = "renaming", "own_entries"


def plan_symbol(kind: str) -> str:
    return f"__pylinkwrap_{kind}"


class RegistrationData:
    """Collects the sections of the data object."""

    def __init__(self, container: str, registration: Registration, *, is_relocatable: bool) -> None:
        self._object, self._is_relocatable = DataObject(container), is_relocatable
        self._selection, self._layout = registration.selection, registration.imported.layout
        self._kinds = {entry.runtime for entry in registration.entries}
        self._images: list[kernel_table.ImageRows] = []

    def add_entry(self, entry: Entry, *, defines_handle: bool) -> None:
        """An entry for `--kernel=NAME`. Of a kernel's handle only the address matters; a global's is its host copy."""
        constants, variables, layout = self._object.constants, self._object.variables, self._layout
        name = f"pylinkwrap.name.{len(constants.labels)}"
        scope = LOCAL if entry in self._selection.extra_inputs.entries else EXPORTED
        if defines_handle and entry.is_kernel:
            constants.label(entry.name, scope)
        elif defines_handle:
            variables.label(entry.name, scope)
            variables.add(bytes(align(entry.size, 8)))
        constants.label(name)
        constants.add(encode(entry.name) + b"\0")
        table = self._entry_section(entry.runtime)
        table.add(layout.head(RUNTIMES[entry.runtime].number))
        table.add_pointer(entry.name)
        table.add_pointer(name)
        table.add_words(entry.size)
        table.add(bytes(layout.size - layout.address_offset - 24))

    def add_runtime(self, kind: str, bound: list[BoundImage], link: Link) -> None:
        runtime, row, variables = runtime_for(kind), RUNTIMES[kind], self._object.variables
        selection = self._selection
        excluded = [
            kernel_table.KernelRow(entry.name, "", "", False, True)
            for entry in selection.self_registered
            if entry.runtime == kind
        ]
        new_names = {
            binding.device_name for image in selection.renamed if image.runtime == kind for binding in image.bindings
        }
        excluded += [kernel_table.KernelRow(name, "", "", False, True) for name in sorted(new_names)]
        excluded += [
            kernel_table.KernelRow(entry.name, "", "", False, True, True)
            for entry in selection.unused
            if entry.runtime == kind
        ]
        if kind == OPENMP:  # the others get one container, and choose well
            bound = _best_first(bound, is_reversed=takes_the_last_fitting_image(self._layout))
        rows = [_image_rows(image, excluded) for image in bound]
        if kind == OPENMP and (self._has_other_kinds(kind) or any(image.changes_entries for image in rows)):
            rows = [image._replace(has_own_entries=True) for image in rows]
        awaited = tuple(
            dict.fromkeys(
                name for host_object in self._selection.extracted for name in host_object.registration_symbols
            )
        )
        label = f"pylinkwrap.{kind}.payload"
        payload = Payload(
            self._object, self._entry_section(kind), label, row.number, row.image_section, self._is_relocatable, awaited
        )
        runtime.add_images(
            [bound_image.image for bound_image in bound if not bound_image.image.is_left_out], payload, link
        )
        copies, capacity = f"pylinkwrap.{kind}.copies", 0
        if rows[0].has_own_entries:
            hosts = (*selection.extracted, *selection.loaded_by_lto_plugin)
            capacity = sum(len(host_object.entries) for host_object in hosts) + len(bound[0].bindings)
            variables.label(copies)
            variables.add(bytes(capacity * self._layout.size * len(bound)))
        variables.label(plan_symbol(kind), HIDDEN)
        self._add_entry_bounds(kind)
        variables.add_pointer(_TABLE)
        variables.add_words(len(self._images), len(rows))
        variables.add_pointer(payload.label)
        if capacity:
            variables.add_pointer(copies)
        else:
            variables.add_words(0)
        variables.add_words(capacity)
        variables.add_pointer(f"pylinkwrap.{kind}.libraries")
        self._add_libraries(f"pylinkwrap.{kind}.libraries", bound)
        self._images += rows

    def _add_libraries(self, label: str, bound: list[BoundImage]) -> None:
        """The list of runtimes/renamed_libraries.h."""
        variables, constants = self._object.variables, self._object.constants
        variables.label(label)
        for number, bound_image in enumerate(bound):
            for needed, symbol in bound_image.image.libraries:
                for text in (needed.name, symbol):
                    variables.add_pointer(own := f"pylinkwrap.name.{len(constants.labels)}")
                    constants.label(own)
                    constants.add(encode(text) + b"\0")
                variables.add_words(number, *needed[1:])
        variables.add_words(0)

    def add_renaming(self, bound: list[BoundImage]) -> None:
        """The plan of runtimes/renaming.c."""
        variables = self._object.variables
        variables.label(plan_symbol(RENAMING), HIDDEN)
        self._add_entry_bounds(bound[0].runtime)
        variables.add_pointer(_TABLE)
        variables.add_words(len(self._images), len(bound), 0, 0, 0)
        self._images += [_image_rows(image, []) for image in bound]

    def add_own_entries(self, images: list[KnownImage]) -> None:
        """Add the data of runtimes/own_entries.c."""
        self._entry_section(KIND)  # linkers define the bounds only of a section that exists
        self._object.variables.label(plan_symbol(OWN_ENTRIES), HIDDEN)
        self._object.variables.add_pointer(f"__start_{entry_section(KIND, self._layout)}")
        add_known_images(images, self._object)

    def hide(self, names: list[str]) -> None:
        self._object.variables.hidden += names

    def add_sealed_variables(self, names: set[str]) -> None:
        """Two `-r` objects that each have an image with one of these then collide, under any linker."""
        for name in sorted(names):
            self._object.variables.label(_SEALED_VARIABLE + name, HIDDEN)

    def add_shared_units(self, own: str, taken: list[str], content: list[ByteRange]) -> None:
        """With the symbols of runtimes/sharing.h. `own` and `taken` are ids; `own` is empty if it offers nothing."""
        section, variables = self._object.section(SHARED_CODE_SECTION, 16), self._object.variables
        section.label("__pylinkwrap_units", HIDDEN)
        for library in taken:
            section.label(_TAKER + library, EXPORTED)
        section.add_ranges(content)
        variables.label("__pylinkwrap_taker", HIDDEN)
        if own:
            variables.add_pointer(_TAKER + own)
            variables.weak.add(_TAKER + own)
        else:
            variables.add_words(0)

    def add_device_names(self, names: set[str], name: str = device_names.SECTION) -> None:
        section = self._object.section(name)
        section.label(name)
        section.add(device_names.write_names(names))
        self._object.variables.add_pointer(name)  # keeps it from being collected

    def _has_other_kinds(self, kind: str) -> bool:
        hosts = (*self._selection.extracted, *self._selection.loaded_by_lto_plugin)
        numbers = {entry.kind_number for host_object in hosts for entry in host_object.entries}
        is_mixed = not numbers <= set(RUNTIMES[kind].numbers) or bool(self._kinds - {kind})
        return is_mixed and self._layout.has_shared_section

    def sections(self) -> list[DataSection]:
        table = DataSection(kernel_table.SECTION_NAMES[self._object.container])
        table.label(_TABLE)
        table.add(kernel_table.write_kernel_table(self._images))
        return [*self._object.sections.values(), *self._selection.extra_inputs.data, table]

    def _entry_section(self, kind: str, order: str = "E") -> DataSection:
        name = entry_section(kind, self._layout)
        if self._object.container == COFF:
            return self._object.section(f"{name}$O{order}")
        return self._object.section(name, writable=True)

    def _add_entry_bounds(self, kind: str) -> None:
        name, variables = entry_section(kind, self._layout), self._object.variables
        if self._object.container != COFF:
            self._entry_section(kind)  # linkers define the bounds only of a section that exists
            variables.add_pointer(f"__start_{name}")
            variables.add_pointer(f"__stop_{name}")
            return
        # COFF linkers sort by what follows the $. An empty marker could be dropped, so each is a null entry.
        for order, skipped in (("A", self._layout.size), ("Z", 0)):
            marker = self._entry_section(kind, order)
            if not marker.size:
                marker.label(f"pylinkwrap.{name}.{order}")
                marker.add(bytes(self._layout.size))
            variables.add_pointer(f"pylinkwrap.{name}.{order}", skipped)


def _best_first(bound: list[BoundImage], *, is_reversed: bool) -> list[BoundImage]:
    """Several images may fit one GPU, and a runtime does not look for the best."""

    def rank(bound_image: BoundImage) -> tuple[str, list[int]]:
        image = bound_image.image
        specificity = device_for(image.target).specificity(image)
        return image.target.machine, [part if is_reversed else -part for part in specificity]

    return sorted(bound, key=rank)


def _image_rows(bound: BoundImage, excluded: list[kernel_table.KernelRow]) -> kernel_table.ImageRows:
    descriptors = bound.image.contents.kernels
    rows = list(excluded)
    for binding in bound.bindings:
        device, entry = binding.device_name, binding.entry
        rows.append(kernel_table.KernelRow(entry.name, device, descriptors.get(device, ""), entry.is_kernel, False))
    return kernel_table.ImageRows(bound.runtime, bound.image.target.triple, bound.image.target.arch, tuple(rows))
