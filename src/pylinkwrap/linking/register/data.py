"""Builds the data object of the registration: the images, the kernel table, and a `struct plan` for each runtime.

The C code that reads this data is in `runtimes/`, and `runtimes/registration.h` declares the structures.
"""

from __future__ import annotations

from pylinkwrap.devices.table import device_for
from pylinkwrap.formats.binary import ByteRange, align, encode
from pylinkwrap.formats.data_object import EXPORTED, HIDDEN, LOCAL, DataObject, DataSection
from pylinkwrap.formats.entries import Entry
from pylinkwrap.formats.object_file import COFF, SHARED_CODE_SECTION
from pylinkwrap.formats.stored import device_names, kernel_table
from pylinkwrap.host.arguments.line import RELOCATABLE
from pylinkwrap.host.inputs.objects import HostObject
from pylinkwrap.linking.register.self_registering import KnownImage, add_known_images
from pylinkwrap.model.binding import BoundImage
from pylinkwrap.model.link import Link
from pylinkwrap.model.registration import Registration
from pylinkwrap.runtimes.base import Payload
from pylinkwrap.runtimes.openmp import takes_the_last_fitting_image
from pylinkwrap.runtimes.table import OPENMP, RUNTIMES, entry_section, runtime_for

_IMPORTER = "__pylinkwrap_took_"  # with a library's id; defined by the module that has imported its device code
_TABLE = "pylinkwrap.table"
_ROOT = "__pylinkwrap_registration_data"
_SEALED_VARIABLE = "__pylinkwrap_link_its_users_in_one_step.device_variable."
RENAMING = "renaming"
OWN_ENTRIES = "own_entries"


def plan_symbol(name: str) -> str:
    """Return the symbol by which the C code for a runtime, or for one of the other two tasks, finds its data."""
    return f"__pylinkwrap_{name}"


class RegistrationData:
    """Collects the sections of the data object."""

    def __init__(self, container: str, registration: Registration, link: Link) -> None:
        self._object = DataObject(container)
        self._is_relocatable = link.command.output_kind == RELOCATABLE
        self._omits_empty_tables = link.linker.flavour.separates_writable_sections
        self._selection = registration.selection
        self._layout = registration.imported.layout
        self._runtimes = {entry.runtime for entry in registration.entries}
        self._images: list[kernel_table.ImageRows] = []

    def add_entry(self, entry: Entry, *, defines_handle: bool) -> None:
        """Add an entry that no object has, as for `--kernel=NAME`.

        With `defines_handle`, also define its host symbol. For a kernel only the address of that symbol matters. For a
        variable the symbol is the host's copy.
        """
        constants = self._object.constants
        variables = self._object.variables
        layout = self._layout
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

    def add_runtime(self, runtime: str, bound: list[BoundImage], link: Link) -> None:
        """Add the images of one runtime, their rows of the kernel table, and the runtime's `struct plan`."""
        if runtime == OPENMP:  # the others get one fat binary, and choose well among its images
            bound = _best_first(bound, is_reversed=takes_the_last_fitting_image(self._layout))
        excluded = self._excluded_rows(runtime)
        rows = [_image_rows(image, excluded) for image in bound]
        if runtime == OPENMP and (self._shares_section(runtime) or any(image.changes_entries for image in rows)):
            rows = [image._replace(has_own_entries=True) for image in rows]
        payload_label = self._add_images(runtime, bound, link)

        # Reserve room for the copy of the entries that each image gets at start-up.
        variables = self._object.variables
        copies_label = f"pylinkwrap.{runtime}.copies"
        capacity = 0
        if rows[0].has_own_entries:
            capacity = sum(len(host_object.entries) for host_object in self._in_output()) + len(bound[0].bindings)
            variables.label(copies_label)
            variables.add(bytes(capacity * self._layout.size * len(bound)))

        variables.label(plan_symbol(runtime), HIDDEN)
        self._add_entry_bounds(runtime)
        variables.add_pointer(_TABLE)
        variables.add_words(len(self._images), len(rows))
        variables.add_pointer(payload_label)
        if capacity:
            variables.add_pointer(copies_label)
        else:
            variables.add_words(0)
        variables.add_words(capacity)
        variables.add_pointer(f"pylinkwrap.{runtime}.libraries")
        self._add_libraries(f"pylinkwrap.{runtime}.libraries", bound)
        self._images += rows

    def _in_output(self) -> list[HostObject]:
        """Return the objects whose entries will be in the output."""
        return [*self._selection.extracted, *self._selection.loaded_by_lto_plugin]

    def _excluded_rows(self, runtime: str) -> list[kernel_table.KernelRow]:
        """Return rows for the output's entries that our registration has to skip."""
        selection = self._selection
        of_others = [entry.name for entry in selection.self_registered if entry.runtime == runtime]
        new_names: set[str] = set()
        for image in selection.renamed:
            if image.runtime == runtime:
                new_names.update(binding.device_name for binding in image.bindings)
        unused = [entry.name for entry in selection.unused if entry.runtime == runtime]

        rows = [kernel_table.KernelRow(name, "", "", False, True) for name in of_others + sorted(new_names)]
        return rows + [kernel_table.KernelRow(name, "", "", False, True, True) for name in unused]

    def _add_images(self, runtime: str, bound: list[BoundImage], link: Link) -> str:
        """Let the runtime store the images in its own way, and return the label of what it has stored."""
        symbols: list[str] = []
        for host_object in self._selection.extracted:
            symbols += host_object.registration_symbols

        payload = Payload(
            self._object,
            self._entry_section(runtime),
            f"pylinkwrap.{runtime}.payload",
            RUNTIMES[runtime].number,
            RUNTIMES[runtime].image_section,
            self._is_relocatable,
            tuple(dict.fromkeys(symbols)),
        )
        images = [bound_image.image for bound_image in bound if not bound_image.image.is_left_out]
        runtime_for(runtime).add_images(images, payload, link)
        return payload.label

    def _add_libraries(self, label: str, bound: list[BoundImage]) -> None:
        """Add the list of the libraries that the images need, as `runtimes/renamed_libraries.h` reads it."""
        variables = self._object.variables
        constants = self._object.constants
        variables.label(label)
        for number, bound_image in enumerate(bound):
            for needed, symbol in bound_image.image.libraries:
                for text in (needed.name, symbol):
                    text_label = f"pylinkwrap.name.{len(constants.labels)}"
                    variables.add_pointer(text_label)
                    constants.label(text_label)
                    constants.add(encode(text) + b"\0")
                variables.add_words(number, *needed[1:])
        variables.add_words(0)

    def add_renaming(self, bound: list[BoundImage]) -> None:
        """Add the data of `runtimes/renaming.c`, which gives entries their names in self-registered images."""
        variables = self._object.variables
        variables.label(plan_symbol(RENAMING), HIDDEN)
        self._add_entry_bounds(bound[0].runtime)
        variables.add_pointer(_TABLE)
        variables.add_words(len(self._images), len(bound), 0, 0, 0)
        self._images += [_image_rows(image, []) for image in bound]

    def add_own_entries(self, images: list[KnownImage]) -> None:
        """Add the data of runtimes/own_entries.c."""
        self._entry_section(OPENMP)  # linkers define the bounds only of a section that exists
        self._object.variables.label(plan_symbol(OWN_ENTRIES), HIDDEN)
        self._object.variables.add_pointer(f"__start_{entry_section(OPENMP, self._layout)}")
        add_known_images(images, self._object)

    def hide(self, names: list[str]) -> None:
        """Keep the output from exporting these symbols of other objects."""
        self._object.variables.hidden += names

    def add_finalised_variables(self, names: set[str]) -> None:
        """Define a marker symbol for each of these device variables of a `-r` output.

        If two such objects each have a copy of one variable in their images, every linker then reports a duplicate
        symbol.
        """
        for name in sorted(names):
            self._object.variables.label(_SEALED_VARIABLE + name, HIDDEN)

    def add_shared_units(self, own_id: str | None, imported_ids: list[str], content: list[ByteRange]) -> None:
        """Add the section of shared device code, with the symbols that `runtimes/sharing.h` uses.

        `own_id` identifies the device code that the output exports, if it exports any.
        """
        section = self._object.section(SHARED_CODE_SECTION, 16)
        section.label("__pylinkwrap_units", HIDDEN)
        for library_id in imported_ids:
            section.label(_IMPORTER + library_id, EXPORTED)
        section.add_ranges(content)

        variables = self._object.variables
        variables.label("__pylinkwrap_taker", HIDDEN)
        if own_id:
            variables.add_pointer(_IMPORTER + own_id)
            variables.weak.add(_IMPORTER + own_id)
        else:
            variables.add_words(0)

    def add_device_names(self, names: set[str], name: str = device_names.SECTION) -> None:
        """Add a section that lists these device symbols, for later links and for `verify`."""
        section = self._object.section(name)
        section.label(name)
        section.add(device_names.write_names(names))
        self._object.variables.add_pointer(name)  # keeps it from being collected

    def keep_without_code(self) -> str:
        """Return a linker option that keeps this object's data under --gc-sections, although no code refers to it."""
        self._object.variables.label(_ROOT, HIDDEN)
        self._object.variables.add_words(0)
        return f"--undefined={_ROOT}"

    def _shares_section(self, runtime: str) -> bool:
        """Tell whether the section with this runtime's entries will have another runtime's entries too."""
        numbers: set[int] = set()
        for host_object in self._in_output():
            numbers.update(entry.kind_number for entry in host_object.entries)

        is_mixed = not numbers <= set(RUNTIMES[runtime].numbers) or bool(self._runtimes - {runtime})
        return is_mixed and self._layout.has_shared_section

    def sections(self) -> list[DataSection]:
        """Return all sections of the data object, with the kernel table last."""
        table = DataSection(kernel_table.SECTION_NAMES[self._object.container])
        table.label(_TABLE)
        table.add(kernel_table.write_kernel_table(self._images))
        needed = [section for section in self._object.sections.values() if not self._is_superfluous(section)]
        return [*needed, *self._selection.extra_inputs.data, table]

    def _is_superfluous(self, section: DataSection) -> bool:
        """Tell whether this is our empty part of a section of entries that exists without it.

        Our part is writable, and that of an object from -fno-pic is not. mold would make two sections of them.
        """
        if section.size or section.labels or not self._omits_empty_tables:
            return False
        return any(entry.section == section.name for host in self._selection.extracted for entry in host.entries)

    def _entry_section(self, runtime: str, order: str = "E") -> DataSection:
        """Return our part of the section for a runtime's entries. In COFF, `order` sorts the parts."""
        name = entry_section(runtime, self._layout)
        if self._object.container == COFF:
            return self._object.section(f"{name}$O{order}")
        return self._object.section(name, writable=True)

    def _add_entry_bounds(self, runtime: str) -> None:
        """Add pointers to the start and the end of the output's entries for a runtime."""
        name = entry_section(runtime, self._layout)
        variables = self._object.variables
        if self._object.container != COFF:
            self._entry_section(runtime)  # linkers define the bounds only of a section that exists
            variables.add_pointer(f"__start_{name}")
            variables.add_pointer(f"__stop_{name}")
            return
        # COFF linkers sort by what follows the $. An empty marker could be dropped, so each is a null entry.
        for order, skipped in (("A", self._layout.size), ("Z", 0)):
            marker = self._entry_section(runtime, order)
            if not marker.size:
                marker.label(f"pylinkwrap.{name}.{order}")
                marker.add(bytes(self._layout.size))
            variables.add_pointer(f"pylinkwrap.{name}.{order}", skipped)


def _best_first(bound: list[BoundImage], *, is_reversed: bool) -> list[BoundImage]:
    """Sort images so that the most specific comes first, or else last.

    Several images may fit one GPU, and OpenMP's runtime takes the first or the last of them, not the best.
    """

    def rank(bound_image: BoundImage) -> tuple[str, list[int]]:
        image = bound_image.image
        specificity = device_for(image.target).specificity(image)
        sign = 1 if is_reversed else -1
        return image.target.machine, [sign * part for part in specificity]

    return sorted(bound, key=rank)


def _image_rows(bound: BoundImage, excluded: list[kernel_table.KernelRow]) -> kernel_table.ImageRows:
    """Return the kernel table's rows for one image: the excluded entries, and then one for each binding."""
    descriptors = bound.image.contents.kernels
    rows = list(excluded)
    for binding in bound.bindings:
        device = binding.device_name
        entry = binding.entry
        rows.append(kernel_table.KernelRow(entry.name, device, descriptors.get(device, ""), entry.is_kernel, False))
    return kernel_table.ImageRows(bound.runtime, bound.image.target.triple, bound.image.target.arch, tuple(rows))
