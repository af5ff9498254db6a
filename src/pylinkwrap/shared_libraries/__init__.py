"""Shares device code across shared libraries, for `--export-device-code`.

A library *exports* its device objects in a section of its own. A later link *imports* them into its image if the two
would otherwise behave differently from a static link. A *module* is a program or a shared library, and a *unit* is the
device code of one module. Most links share nothing, and do not load the rest of this folder.
"""

from __future__ import annotations

from pylinkwrap.errors import Undefined
from pylinkwrap.model.code import DeviceObject
from pylinkwrap.model.imported_code import ImportedCode
from pylinkwrap.model.link import Link
from pylinkwrap.model.plan import Plan
from pylinkwrap.model.selection import Selection

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pylinkwrap.formats.stored.shared_units import SharedUnit


def import_library_code(link: Link, selection: Selection, code: list[DeviceObject]) -> ImportedCode:
    """Return the link's own device code, with that of the libraries that cannot keep their own image."""
    if not link.inputs.sharing_libraries:
        return ImportedCode(code, selection.layout, selection.llvm)
    from pylinkwrap.shared_libraries.importing import import_code

    return import_code(code, selection, link)


def describe_exports(
    link: Link, selection: Selection, imported: ImportedCode, plans: list[Plan]
) -> tuple[SharedUnit, ...]:
    """Return what the output records for later links: its own device code, and the libraries that it imported."""
    if not link.inputs.sharing_libraries and not link.options.export_device_code:
        return ()
    from pylinkwrap.shared_libraries.exporting import units_to_record

    return units_to_record(plans, imported, selection, link)


def leave_to_the_program(
    link: Link, undefined: Undefined, plans: list[Plan], exports: tuple[SharedUnit, ...]
) -> tuple[SharedUnit, ...] | None:
    """Return the exports of a library that uses a device symbol which only its program defines, or None for any other.

    Such a library has no image of its own. The module that imports its code links one.
    """
    if not exports or not exports[0].is_exported or link.command.refuses_undefined:
        return None
    from pylinkwrap.shared_libraries.exporting import symbol_left_to_the_program

    symbol = symbol_left_to_the_program(undefined.symbols, plans, link.inputs)
    return (exports[0]._replace(undefined_symbol=symbol), *exports[1:]) if symbol else None
