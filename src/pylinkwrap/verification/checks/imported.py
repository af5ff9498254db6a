"""Checks the entries of the libraries whose device code a module has imported.

Such a library registers its entries with the importing module's images, and its own images are not used.
"""

from __future__ import annotations

from pylinkwrap.formats.entries import Entry
from pylinkwrap.formats.object_file import SHARED_CODE_SECTION
from pylinkwrap.formats.stored.shared_units import units_in
from pylinkwrap.model.binding import bind_as_registered
from pylinkwrap.model.findings import ERROR, Finding
from pylinkwrap.verification.checks.bindings import check_bindings
from pylinkwrap.verification.files.inspected import InspectedFile
from pylinkwrap.verification.files.pairing import pair_entries


class ImportedEntries:
    """Remembers the entries of each library that exports device code, to check them against its importer's images."""

    def __init__(self) -> None:
        self._by_unit: dict[str, list[Entry]] = {}

    def add_library(self, library: InspectedFile) -> None:
        """Note the entries of a file, if it takes part in sharing device code."""
        if ids := _unit_ids(library):
            entries = self._by_unit[ids[0]] = []
            for pairing in pair_entries(library).all:
                entries += pairing.entries

    def check(self, importer: InspectedFile) -> list[Finding]:
        """Return an error for each entry of an imported library that the importer's images lack."""
        entries = []
        for unit_id in _unit_ids(importer)[1:]:
            entries += self._by_unit.get(unit_id, [])
        if not entries or importer.is_deferred:
            return []

        device_names: dict[str, str] = {}
        for table in importer.tables:
            for rows in table:
                device_names |= {row.host: row.device for row in rows.rows}
        bound = []
        for pairing in pair_entries(importer).listed:
            for image, runtime, _ in pairing.bound:
                of_runtime = [entry for entry in entries if entry.runtime == runtime]
                bound.append(bind_as_registered(of_runtime, image, runtime, device_names))
        runtimes = {bound_image.runtime for bound_image in bound}
        return check_bindings([entry for entry in entries if entry.runtime in runtimes], bound, ERROR)


def _unit_ids(file: InspectedFile) -> list[str]:
    """Return the id of the file's own device code, and then the ids of the code that it has imported."""
    if not file.is_binary or not file.sections.sections_named(SHARED_CODE_SECTION):
        return []
    return [unit.id for unit in units_in(file.origin.path)]
