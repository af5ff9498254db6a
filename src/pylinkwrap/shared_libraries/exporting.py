"""Works out what a module records for later links: its own device code, and the libraries that it imported."""

from __future__ import annotations

import os

from pylinkwrap.device_link.request import DeviceLink
from pylinkwrap.devices.table import device_for
from pylinkwrap.errors import Unsupported
from pylinkwrap.formats.identify import OBJECT
from pylinkwrap.formats.object_file import ELF
from pylinkwrap.formats.stored.shared_units import ExportedObject, SharedUnit, SymbolSummary
from pylinkwrap.host.arguments.line import EXECUTABLE, SHARED_LIBRARY
from pylinkwrap.host.inputs.collect import Inputs
from pylinkwrap.model.code import DeviceObject
from pylinkwrap.model.imported_code import ImportedCode
from pylinkwrap.model.link import Link
from pylinkwrap.model.plan import Plan
from pylinkwrap.model.selection import Selection
from pylinkwrap.producers.base import VendorLinkResult
from pylinkwrap.producers.nvcc import shared_code
from pylinkwrap.producers.nvcc.completion import with_cuda_of_the_runtime
from pylinkwrap.producers.nvcc.registration import SHARING_KIND
from pylinkwrap.runtimes.openmp import is_device_runtime
from pylinkwrap.runtimes.table import RUNTIMES, runtime_for
from pylinkwrap.shared_libraries.contents import OF_THE_TOOLCHAIN, strong_names, summarise_object
from pylinkwrap.shared_libraries.device_objects import device_objects_of
from pylinkwrap.shared_libraries.identity import is_empty, runs_by_itself
from pylinkwrap.shared_libraries.nvcc_code import code_of_objects, exported_objects
from pylinkwrap.shared_libraries.symbol_summaries import Summariser
from pylinkwrap.symbols.mangling import demangle
from pylinkwrap.system.digests import DIGEST_SIZE, new_hash


def units_to_record(
    plans: list[Plan], vendor: VendorLinkResult, imported: ImportedCode, selection: Selection, link: Link
) -> tuple[SharedUnit, ...]:
    """Return the records to store in the output: one for its own device code, then one for each imported library.

    A link that neither exports nor imports device code stores none.
    """
    is_library = link.command.output_kind == SHARED_LIBRARY
    should_export = is_library and link.options.export_device_code
    nvcc_code = code_of_objects(vendor.shared_objects, with_cuda_of_the_runtime(link))
    nvcc_code += imported.nvcc.code if imported.nvcc else ()
    has_nvcc_image = bool(vendor.shared_objects or nvcc_code)
    if not has_nvcc_image and not (plans and (should_export or imported.units or _is_checked_program(plans, link))):
        return ()

    name = link.command.soname or os.path.basename(link.inputs.output)
    runtime_bits = has_nvcc_image << SHARING_KIND
    for runtime in _runtimes_of(plans):
        runtime_bits |= 1 << RUNTIMES[runtime].number
    own_unit = SharedUnit("00" * DIGEST_SIZE, name, runtime_bits, has_state=False, is_exported=False)

    linked_code = _linked_code(plans) + nvcc_code
    if exports_its_code(plans, link) and (should_export or not vendor.shared_objects):
        own_unit = _with_exported_code(own_unit, linked_code, plans, imported, selection, link)
        return own_unit._replace(objects=(*own_unit.objects, *exported_objects(vendor.shared_objects))), *imported.units

    own_unit = own_unit._replace(summaries=_summaries(linked_code, link, is_library=is_library, is_exported=False))
    imported_units = [unit._replace(is_exported=False, objects=()) for unit in imported.units]
    return own_unit, *imported_units


def exports_its_code(plans: list[Plan], link: Link) -> bool:
    """Tell whether the output is a library that exports the code of these plans.

    A library without code of its own has nothing to keep private, so it passes on what it has imported.
    """
    if link.command.output_kind != SHARED_LIBRARY:
        return False
    return link.options.export_device_code or all(code.lazy for code in _own_among(_linked_code(plans)))


def _runtimes_of(plans: list[Plan]) -> set[str]:
    runtimes: set[str] = set()
    for plan in plans:
        runtimes.update(plan.runtimes)
    return runtimes


def _linked_code(plans: list[Plan]) -> list[DeviceObject]:
    """Return the device objects that go into the images. Generic code is in several plans, and is listed once."""
    code: list[DeviceObject] = []
    for plan in plans:
        code += plan.symbols.linked
    return list(dict.fromkeys(code))


def _with_exported_code(
    unit: SharedUnit,
    linked_code: list[DeviceObject],
    plans: list[Plan],
    imported: ImportedCode,
    selection: Selection,
    link: Link,
) -> SharedUnit:
    """Return the output's own unit with its device objects, and with all that a later link needs to import them."""
    code = _own_among(linked_code)
    content_hashes = {}
    has_state = False
    for device_object in code:
        if not is_empty(device_object):
            summary = summarise_object(device_object, link)
            content_hashes[device_object] = summary.content_hash
            has_state = has_state or (bool(summary.variable) and not is_device_runtime(device_object))

    code = [device_object for device_object in code if device_object.runtime != shared_code.RUNTIME]
    optional = _optional_members(code, imported.units, selection, link)
    objects = []
    for device_object in code:
        name = os.path.basename(device_object.label)
        target = device_object.target
        lazy = device_object.lazy or device_object in optional
        objects.append(
            ExportedObject(name, device_object.runtime, target.triple, target.arch, lazy, device_object.content)
        )

    has_entries = any(host_object.entries for host_object in selection.extracted)
    return unit._replace(
        id=_build_id(link.command.soname, content_hashes, imported.units),
        has_state=has_state,
        is_exported=True,
        llvm=imported.llvm,
        layout=imported.layout.llvm if has_entries else -1,
        libraries=_device_libraries(plans, imported, link),
        objects=tuple(objects),
        summaries=_summaries(linked_code, link, is_library=True, is_exported=True),
    )


def _device_libraries(plans: list[Plan], imported: ImportedCode, link: Link) -> tuple[str, ...]:
    """Return the libraries of the device links, both as the user named them and as the files that were found."""
    given = (*link.options.device_linker, *imported.device_linker)
    options = [option for option in given if option.split("=")[-1].startswith("-l")]
    for plan in plans:
        if plan.linker_arguments:
            files = device_for(plan.target).libraries(DeviceLink(plan, "", link, ""))
            paths = [os.path.abspath(file.path) for file in files if file.file_type != OBJECT]
            options += [f"{plan.target.triple}={path}" for path in paths]
    return tuple(dict.fromkeys(options))


def _optional_members(
    code: list[DeviceObject], imported: tuple[SharedUnit, ...], selection: Selection, link: Link
) -> set[DeviceObject]:
    """Return the archive members that a later link may treat as lazy.

    Such a member only supplies undefined symbols. It has no kernel, constructor or variable, and replaces no
    definition.
    """
    without_kernels = set()
    for host_object in selection.extracted:
        if host_object.lazy and not host_object.entries and not host_object.registered_kernels:
            without_kernels.add(host_object.id)
    candidates = [member for member in code if member.origin in without_kernels and not runs_by_itself(member)]
    if not candidates:
        return set()

    replaceable = set()
    for device_object in code:
        replaceable |= {symbol.name for symbol in device_object.symbols() if symbol.weak}
    for unit in imported:
        required = [device_object for device_object in device_objects_of(unit, None) if not device_object.lazy]
        replaceable |= strong_names(required, link)

    optional = set()
    for member in candidates:
        if not summarise_object(member, link).variable and replaceable.isdisjoint(strong_names([member], link)):
            optional.add(member)
    return optional


def _is_checked_program(plans: list[Plan], link: Link) -> bool:
    """Tell whether the output is a program that is compared with its libraries at load, even if it imports none."""
    command = link.command
    if command.output_kind != EXECUTABLE or command.container != ELF or command.is_static_program:
        return False
    if link.options.fatbin_only or not (link.options.export_device_code or link.inputs.sharing_libraries):
        return False
    if any(plan.is_prelinked for plan in plans):
        return False
    return all(runtime_for(name).can_share for name in _runtimes_of(plans))


def _summaries(
    code: list[DeviceObject], link: Link, *, is_library: bool, is_exported: bool
) -> tuple[SymbolSummary, ...]:
    """Return the symbol summaries of the output's images, which have this code.

    The names of a library that exports nothing are private, so it summarises only the names that it has imported.
    """
    summariser = Summariser(link, {}, is_library=is_library)
    summaries = summariser.summaries(code)
    if is_exported or not is_library:
        return tuple(summaries.values())

    of_imported = summariser.summaries([device_object for device_object in code if device_object.library])
    return tuple(summary for key, summary in summaries.items() if key in of_imported)


def symbol_left_to_the_program(undefined: tuple[str, ...], plans: list[Plan], inputs: Inputs) -> str | None:
    """Return one of these undefined symbols if a program could define them all, and otherwise None.

    `undefined` are as the linker printed them. No program will define a symbol of a runtime, or one that has a host
    copy.
    """
    used: set[str] = set()
    for plan in plans:
        used.update(plan.symbols.undefined())
    names = {name for name in used if name in undefined or demangle(name) in undefined}
    if not names or any(name.startswith(OF_THE_TOOLCHAIN) for name in names) or inputs.symbols.defined(names):
        return None
    return demangle(min(names))


def refuse_what_cannot_be_exported(plans: list[Plan], selection: Selection, inputs: Inputs) -> None:
    """Raise Unsupported if the link has device code that a later link could not link in the same way."""

    def refuse(reason: str) -> None:
        raise Unsupported(f"{inputs.output}: --export-device-code cannot export {reason}. Link that library without it")

    if plans and inputs.command.container != ELF:
        refuse("device code in a DLL")

    for plan in plans:
        for runtime in plan.runtimes:
            if not runtime_for(runtime).can_share:
                refuse(f"the {RUNTIMES[runtime].title} code of {plan.required[0].label}")
        if plan.host_options:
            refuse(f"code that {plan.host_options[0]} changes")
        for device_object in plan.required:
            if device_object.is_plain or plan.is_prelinked:
                refuse(f"{device_object.label}, which is not part of an object")

    for entry in selection.entries:
        if entry.device_name:
            refuse(f"the kernel {entry.name}, which --kernel renames")


def _own_among(linked_code: list[DeviceObject]) -> list[DeviceObject]:
    """Return the device objects that do not come from a shared library."""
    return [code for code in linked_code if not code.library and code.runtime]


def _build_id(soname: str, content_hashes: dict[DeviceObject, str], imported: tuple[SharedUnit, ...]) -> str:
    """Return an id that changes only when a library's device code does. Every release must compute the same."""
    texts = [soname]
    for device_object, content_hash in content_hashes.items():
        texts.append(f"{device_object.runtime} {device_object.target.key} {content_hash}")
    texts += [unit.id for unit in imported]

    state = new_hash()
    for text in texts:
        state.update(os.fsencode(text) + b"\0")
    return state.hexdigest()
