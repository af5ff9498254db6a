"""Shares device code across shared libraries, for `--export-device-code`.

A library *exports* its device objects in a section of its own. A later link *imports* them into its image if the two
would otherwise behave differently from a static link. A *module* is a program or a shared library, and a *unit* is the
device code of one module. Most links share nothing, and do not load the rest of this folder.
"""

from __future__ import annotations

from pylinkwrap.errors import Undefined
from pylinkwrap.host.arguments.line import SHARED_LIBRARY
from pylinkwrap.model.code import DeviceObject
from pylinkwrap.model.imported_code import ImportedCode
from pylinkwrap.model.link import Link
from pylinkwrap.model.plan import Plan
from pylinkwrap.model.selection import Selection

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pylinkwrap.formats.stored.shared_units import SharedUnit
    from pylinkwrap.producers.base import VendorLinkResult


def may_share_code(link: Link) -> bool:
    """Tell whether the output may export or import device code."""
    return bool(link.inputs.sharing_libraries or link.options.export_device_code)


def import_library_code(link: Link, selection: Selection, code: list[DeviceObject]) -> ImportedCode:
    """Return the link's own device code, with that of the libraries that cannot keep their own image."""
    if not may_share_code(link):
        return ImportedCode(code, selection.layout, selection.llvm)
    from pylinkwrap.shared_libraries.importing import import_code

    return import_code(code, selection, link)


def refuse_unexportable_code(link: Link, selection: Selection, plans: list[Plan]) -> None:
    """Raise Unsupported if a library is to export device code that a later link could not link in the same way."""
    if link.options.export_device_code and link.command.output_kind == SHARED_LIBRARY:
        from pylinkwrap.shared_libraries.exporting import refuse_what_cannot_be_exported

        refuse_what_cannot_be_exported(plans, selection, link.inputs)


def describe_exports(
    link: Link,
    selection: Selection,
    imported: ImportedCode,
    plans: list[Plan],
    vendor: VendorLinkResult,
    undefined_symbol: str,
) -> tuple[SharedUnit, ...]:
    """Return what the output records for later links: its own device code, and the libraries that it imported.

    `undefined_symbol` is one that the images of the plans leave to the program, or is empty.
    """
    if not may_share_code(link):
        return ()
    from pylinkwrap.shared_libraries.exporting import units_to_record

    units = units_to_record(plans, vendor, imported, selection, link)
    if not units:
        return ()
    return units[0]._replace(undefined_symbol=undefined_symbol or vendor.undefined_symbol), *units[1:]


def leave_to_the_program(link: Link, undefined: Undefined, plans: list[Plan]) -> str | None:
    """Return a device symbol that the output, which is an exporting library, leaves to its program, or else None.

    Such a library has no image of its own. The module that imports its code links one.
    """
    if not may_share_code(link) or link.command.refuses_undefined:
        return None
    from pylinkwrap.shared_libraries.exporting import exports_its_code, symbol_left_to_the_program

    return symbol_left_to_the_program(undefined.symbols, plans, link.inputs) if exports_its_code(plans, link) else None
