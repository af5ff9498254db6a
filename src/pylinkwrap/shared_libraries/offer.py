"""What a module says of itself: its own device code, and the libraries that it took in."""

from __future__ import annotations

import os

from pylinkwrap.device_link.request import DeviceLink
from pylinkwrap.devices.table import device_for
from pylinkwrap.errors import Unsupported
from pylinkwrap.formats.identify import OBJECT
from pylinkwrap.formats.object_file import ELF
from pylinkwrap.formats.stored.shared_units import Claim, Piece, SharedUnit
from pylinkwrap.host.arguments.line import EXECUTABLE, SHARED_LIBRARY
from pylinkwrap.host.inputs.collect import Inputs
from pylinkwrap.model.code import DeviceCode
from pylinkwrap.model.intake import ImportedCode
from pylinkwrap.model.link import Link
from pylinkwrap.model.plan import Plan
from pylinkwrap.model.selection import Selection
from pylinkwrap.runtimes.openmp import is_device_runtime
from pylinkwrap.runtimes.table import RUNTIMES, runtime_for
from pylinkwrap.shared_libraries.claims import Claimant
from pylinkwrap.shared_libraries.contents import OF_THE_TOOLCHAIN, contents_of, strong_names
from pylinkwrap.shared_libraries.identity import is_empty, runs_by_itself
from pylinkwrap.shared_libraries.pieces import pieces_of
from pylinkwrap.symbols.mangling import demangle
from pylinkwrap.system.digests import DIGEST_SIZE, new_hash


def units_to_record(
    plans: list[Plan], intake: ImportedCode, selection: Selection, link: Link
) -> tuple[SharedUnit, ...]:
    """Its own comes first. Empty for a link that neither offers nor takes in."""
    taken = intake.units
    is_library = link.command.output_kind == SHARED_LIBRARY
    is_asked = is_library and link.options.export_device_code
    if is_asked:
        _refuse_what_cannot_be_offered(plans, selection, link.inputs)
    if not plans or not (is_asked or taken or _is_checked_program(plans, link)):
        return ()
    code = _own_code(plans)
    name, soname = os.path.basename(link.inputs.output), link.inputs.line.soname
    kinds = sum({1 << RUNTIMES[kind].number for plan in plans for kind in plan.kinds})
    # A library without code of its own has nothing to hold back.
    if not is_asked and not (is_library and all(piece.lazy for piece in code)):
        claims = _claims(plans, link, is_library=is_library, is_offered=False)
        own = SharedUnit("00" * DIGEST_SIZE, soname or name, kinds, has_state=False, is_offered=False, claims=claims)
        return own, *(unit._replace(is_offered=False, pieces=()) for unit in taken)
    fingerprints = {piece: contents_of(piece, link).fingerprint for piece in code if not is_empty(piece)}
    counted = (piece for piece in fingerprints if not is_device_runtime(piece))
    optional = _optional_members(code, taken, selection, link)
    own = SharedUnit(
        _identity(soname, fingerprints, taken),
        soname or name,
        kinds,
        has_state=any(contents_of(piece, link).variable for piece in counted),
        is_offered=True,
        llvm=intake.llvm,
        layout=intake.layout.llvm if any(host.entries for host in selection.taken) else -1,
        libraries=_device_libraries(plans, intake, link),
        pieces=tuple(
            Piece(
                os.path.basename(piece.label),
                piece.kind,
                piece.target.triple,
                piece.target.arch,
                piece.lazy or piece in optional,
                piece.content,
            )
            for piece in code
        ),
        claims=_claims(plans, link, is_library=True, is_offered=True),
    )
    return own, *taken


def _device_libraries(plans: list[Plan], intake: ImportedCode, link: Link) -> tuple[str, ...]:
    given = (*link.options.device_linker, *intake.device_linker)
    options = [option for option in given if option.split("=")[-1].startswith("-l")]
    for plan in (plan for plan in plans if plan.linker_arguments):
        files = device_for(plan.target).libraries(DeviceLink(plan, "", link, ""))
        options += [f"{plan.target.triple}={os.path.abspath(file.path)}" for file in files if file.kind != OBJECT]
    return tuple(dict.fromkeys(options))


def _optional_members(
    code: list[DeviceCode], taken: tuple[SharedUnit, ...], selection: Selection, link: Link
) -> set[DeviceCode]:
    """Archives' members that a static link takes only for an undefined name, and not to replace a definition."""
    members = {host.place for host in selection.taken if host.lazy and not (host.entries or host.launches)}
    if not (candidates := [piece for piece in code if piece.origin in members and not runs_by_itself(piece)]):
        return set()
    replaceable = {symbol.name for piece in code for symbol in piece.symbols() if symbol.weak}
    replaceable |= strong_names([piece for unit in taken for piece in pieces_of(unit) if not piece.lazy], link)
    return {
        piece
        for piece in candidates
        if not contents_of(piece, link).variable and replaceable.isdisjoint(strong_names([piece], link))
    }


def _is_checked_program(plans: list[Plan], link: Link) -> bool:
    """A program that took nothing in still has to be compared with the libraries and plugins that it loads."""
    line, options = link.command, link.options
    is_loaded = line.output_kind == EXECUTABLE and line.container == ELF and not line.is_static_program
    can_share = all(not plan.is_given and runtime_for(kind).can_share for plan in plans for kind in plan.kinds)
    return (
        is_loaded and can_share and not options.fatbin_only and bool(options.export_device_code or link.inputs.sharing)
    )


def _claims(plans: list[Plan], link: Link, *, is_library: bool, is_offered: bool) -> tuple[Claim, ...]:
    """A library that offers nothing has promised nothing about its own names."""
    claimant = Claimant(link, {}, is_library=is_library)
    code = list(dict.fromkeys(piece for plan in plans for piece in plan.symbols.linked))
    claims = claimant.claims(code)
    known = claimant.claims([piece for piece in code if piece.library]) if is_library and not is_offered else claims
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

    for host in selection.taken:
        if host.awaits and not host.code and not selection.awaiting.intersection(host.registers):
            refuse(f"the device code of {host.label}, which only nvcc can link")
    if plans and inputs.line.container != ELF:
        refuse("device code in a DLL")
    for plan in plans:
        for kind in (kind for kind in plan.kinds if not runtime_for(kind).can_share):
            refuse(f"the {RUNTIMES[kind].title} code of {plan.taken[0].label}")
        if plan.host_options:
            refuse(f"code that {plan.host_options[0]} changes")
        for piece in plan.taken:
            if piece.plain or plan.is_given:
                refuse(f"{piece.label}, which is not part of an object")
    if renamed := [entry for entry in selection.entries if entry.wanted]:
        refuse(f"the kernel {renamed[0].name}, which --kernel renames")


def _own_code(plans: list[Plan]) -> list[DeviceCode]:
    """General code is in several plans."""
    needed = (piece for plan in plans for piece in plan.symbols.linked)
    return list(dict.fromkeys(piece for piece in needed if not piece.library and piece.kind))


def _identity(soname: str, fingerprints: dict[DeviceCode, str], taken: tuple[SharedUnit, ...]) -> str:
    """Changes with the device code alone. It has to stay the same in every release, so it is no cache key."""
    state = new_hash()
    described = [f"{piece.kind} {piece.target.key} {digest}" for piece, digest in fingerprints.items()]
    for text in (soname, *described, *(unit.id for unit in taken)):
        state.update(os.fsencode(text) + b"\0")
    return state.hexdigest()
