"""What a module says of itself: its own device code, and the libraries that it took in."""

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
from pylinkwrap.runtimes.openmp import is_device_runtime
from pylinkwrap.runtimes.table import RUNTIMES, runtime_for
from pylinkwrap.shared_libraries.contents import OF_THE_TOOLCHAIN, contents_of, strong_names
from pylinkwrap.shared_libraries.device_objects import device_objects_of
from pylinkwrap.shared_libraries.identity import is_empty, runs_by_itself
from pylinkwrap.shared_libraries.symbol_summaries import Claimant
from pylinkwrap.symbols.mangling import demangle
from pylinkwrap.system.digests import DIGEST_SIZE, new_hash


def units_to_record(
    plans: list[Plan], imported: ImportedCode, selection: Selection, link: Link
) -> tuple[SharedUnit, ...]:
    """Its own comes first. Empty for a link that neither offers nor takes in."""
    taken = imported.units
    is_library = link.command.output_kind == SHARED_LIBRARY
    is_asked = is_library and link.options.export_device_code
    if is_asked:
        _refuse_what_cannot_be_offered(plans, selection, link.inputs)
    if not plans or not (is_asked or taken or _is_checked_program(plans, link)):
        return ()
    code = _own_code(plans)
    name, soname = os.path.basename(link.inputs.output), link.inputs.command.soname
    kinds = sum({1 << RUNTIMES[kind].number for plan in plans for kind in plan.runtimes})
    # A library without code of its own has nothing to hold back.
    if not is_asked and not (is_library and all(device_object.lazy for device_object in code)):
        claims = _claims(plans, link, is_library=is_library, is_offered=False)
        own = SharedUnit(
            "00" * DIGEST_SIZE, soname or name, kinds, has_state=False, is_exported=False, summaries=claims
        )
        return own, *(unit._replace(is_exported=False, objects=()) for unit in taken)
    fingerprints = {
        device_object: contents_of(device_object, link).fingerprint
        for device_object in code
        if not is_empty(device_object)
    }
    counted = (device_object for device_object in fingerprints if not is_device_runtime(device_object))
    optional = _optional_members(code, taken, selection, link)
    own = SharedUnit(
        _identity(soname, fingerprints, taken),
        soname or name,
        kinds,
        has_state=any(contents_of(device_object, link).variable for device_object in counted),
        is_exported=True,
        llvm=imported.llvm,
        layout=imported.layout.llvm if any(host_object.entries for host_object in selection.extracted) else -1,
        libraries=_device_libraries(plans, imported, link),
        objects=tuple(
            ExportedObject(
                os.path.basename(device_object.label),
                device_object.runtime,
                device_object.target.triple,
                device_object.target.arch,
                device_object.lazy or device_object in optional,
                device_object.content,
            )
            for device_object in code
        ),
        summaries=_claims(plans, link, is_library=True, is_offered=True),
    )
    return own, *taken


def _device_libraries(plans: list[Plan], imported: ImportedCode, link: Link) -> tuple[str, ...]:
    given = (*link.options.device_linker, *imported.device_linker)
    options = [option for option in given if option.split("=")[-1].startswith("-l")]
    for plan in (plan for plan in plans if plan.linker_arguments):
        files = device_for(plan.target).libraries(DeviceLink(plan, "", link, ""))
        options += [f"{plan.target.triple}={os.path.abspath(file.path)}" for file in files if file.file_type != OBJECT]
    return tuple(dict.fromkeys(options))


def _optional_members(
    code: list[DeviceObject], taken: tuple[SharedUnit, ...], selection: Selection, link: Link
) -> set[DeviceObject]:
    """Archives' members that a static link takes only for an undefined name, and not to replace a definition."""
    members = {
        host_object.id
        for host_object in selection.extracted
        if host_object.lazy and not (host_object.entries or host_object.registered_kernels)
    }
    if not (
        candidates := [
            device_object
            for device_object in code
            if device_object.origin in members and not runs_by_itself(device_object)
        ]
    ):
        return set()
    replaceable = {symbol.name for device_object in code for symbol in device_object.symbols() if symbol.weak}
    replaceable |= strong_names(
        [device_object for unit in taken for device_object in device_objects_of(unit) if not device_object.lazy], link
    )
    return {
        device_object
        for device_object in candidates
        if not contents_of(device_object, link).variable and replaceable.isdisjoint(strong_names([device_object], link))
    }


def _is_checked_program(plans: list[Plan], link: Link) -> bool:
    """A program that took nothing in still has to be compared with the libraries and plugins that it loads."""
    command, options = link.command, link.options
    is_loaded = command.output_kind == EXECUTABLE and command.container == ELF and not command.is_static_program
    can_share = all(not plan.is_prelinked and runtime_for(kind).can_share for plan in plans for kind in plan.runtimes)
    return (
        is_loaded
        and can_share
        and not options.fatbin_only
        and bool(options.export_device_code or link.inputs.sharing_libraries)
    )


def _claims(plans: list[Plan], link: Link, *, is_library: bool, is_offered: bool) -> tuple[SymbolSummary, ...]:
    """A library that offers nothing has promised nothing about its own names."""
    claimant = Claimant(link, {}, is_library=is_library)
    code = list(dict.fromkeys(device_object for plan in plans for device_object in plan.symbols.linked))
    claims = claimant.claims(code)
    known = (
        claimant.claims([device_object for device_object in code if device_object.library])
        if is_library and not is_offered
        else claims
    )
    return tuple(claim for key, claim in claims.items() if key in known)


def hook_among(undefined: tuple[str, ...], plans: list[Plan], inputs: Inputs) -> str:
    """One of these symbols, as the linker printed them. Empty if any is a runtime's, or has only a host copy."""
    used = {name for plan in plans for name in plan.symbols.undefined()}
    names = {name for name in used if name in undefined or demangle(name) in undefined}
    if not names or any(name.startswith(OF_THE_TOOLCHAIN) for name in names) or inputs.symbols.defined(names):
        return ""
    return demangle(min(names))


def _refuse_what_cannot_be_offered(plans: list[Plan], selection: Selection, inputs: Inputs) -> None:
    def refuse(reason: str) -> None:
        raise Unsupported(f"{inputs.output}: --export-device-code cannot offer {reason}. Link that library without it")

    for host_object in selection.extracted:
        if (
            host_object.registration_symbols
            and not host_object.code
            and not selection.self_registering_runtimes.intersection(host_object.registers_with)
        ):
            refuse(f"the device code of {host_object.label}, which only nvcc can link")
    if plans and inputs.command.container != ELF:
        refuse("device code in a DLL")
    for plan in plans:
        for kind in (kind for kind in plan.runtimes if not runtime_for(kind).can_share):
            refuse(f"the {RUNTIMES[kind].title} code of {plan.required[0].label}")
        if plan.host_options:
            refuse(f"code that {plan.host_options[0]} changes")
        for device_object in plan.required:
            if device_object.is_plain or plan.is_prelinked:
                refuse(f"{device_object.label}, which is not part of an object")
    if renamed := [entry for entry in selection.entries if entry.device_name]:
        refuse(f"the kernel {renamed[0].name}, which --kernel renames")


def _own_code(plans: list[Plan]) -> list[DeviceObject]:
    """General code is in several plans."""
    needed = (device_object for plan in plans for device_object in plan.symbols.linked)
    return list(
        dict.fromkeys(device_object for device_object in needed if not device_object.library and device_object.runtime)
    )


def _identity(soname: str, fingerprints: dict[DeviceObject, str], taken: tuple[SharedUnit, ...]) -> str:
    """Changes with the device code alone. It has to stay the same in every release, so it is no cache key."""
    state = new_hash()
    described = [
        f"{device_object.runtime} {device_object.target.key} {digest}" for device_object, digest in fingerprints.items()
    ]
    for text in (soname, *described, *(unit.id for unit in taken)):
        state.update(os.fsencode(text) + b"\0")
    return state.hexdigest()
