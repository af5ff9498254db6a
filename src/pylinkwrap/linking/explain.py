"""Words the part of `--explain` that every link with device code has: its inputs, its images and its kernels."""

from __future__ import annotations

from pylinkwrap.formats.binary import ObjectId
from pylinkwrap.host.inputs.collect import Inputs
from pylinkwrap.host.inputs.members import defined_symbols
from pylinkwrap.model.binding import EXACT, Bindings
from pylinkwrap.model.code import DeviceObject
from pylinkwrap.model.image import Image
from pylinkwrap.model.link import Link
from pylinkwrap.model.plan import Plan
from pylinkwrap.model.selection import Selection
from pylinkwrap.symbols.mangling import describe
from pylinkwrap.system.wording import counted, in_bytes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator


def explain_inputs(link: Link, selection: Selection, code: list[DeviceObject]) -> None:
    """Under `--explain`, say which toolchain and which inputs the device link uses."""
    explanation = link.explanation
    if not explanation.is_wanted:
        return
    toolchain = link.toolchain
    explanation.summarise(f"toolchain {toolchain.name} ({toolchain.tools.get('lld', 'no ld.lld')}): {toolchain.reason}")
    explanation.summarise(f"inputs with device code: {_count_inputs(selection, code)}")

    for line in (*_origins(code), *_members(selection, link.inputs), *_plain_members(code), *_registrars(selection)):
        explanation.add_detail(line)


def _count_inputs(selection: Selection, code: list[DeviceObject]) -> str:
    """Say how many objects, archive members and shared libraries give the link device code."""
    origins = {host_object.id for host_object in selection.extracted}
    libraries = set()
    for device_object in code:
        if device_object.library:
            libraries.add(device_object.library)
        elif not device_object.lazy:
            origins.add(device_object.origin)

    members = sum(bool(origin.archive) for origin in origins)
    counts = [counted(len(origins) - members, "object")]
    if members or selection.unextracted:
        counts.append(f"{members:,} of {counted(members + len(selection.unextracted), 'archive member')}")
    if libraries:
        counts.append(counted(len(libraries), "shared library", "shared libraries"))
    return ", ".join(counts)


def explain_images(plans: list[Plan], images: list[Image], link: Link) -> None:
    """Under `--explain`, say what each image was linked from, and whether it came from the cache."""
    explanation = link.explanation
    if not explanation.is_wanted:
        return

    for plan, image in zip(plans, images, strict=True):
        target = str(image.target)
        if not image.cached:
            explanation.missed_the_cache.add(target)
        if not link.cache.reuses_results:
            cache = "cache off"
        elif target in explanation.missed_the_cache:
            cache = "cache miss"
        else:
            cache = "cache hit"

        linked = len(plan.symbols.linked)
        sources = f"{counted(linked, 'object')} linked"
        if unneeded := len(plan.symbols.objects) - linked:
            sources += f", {counted(unneeded, 'archive member')} not needed"
        explanation.summarise(f"image for {target}: {sources}, {in_bytes(image.content.size)}, {cache}")


def explain_bindings(bindings: Bindings, link: Link) -> None:
    """Under `--explain`, count the entries, and list those that are not bound to a symbol of their own name."""
    explanation = link.explanation
    if not explanation.is_wanted or not bindings.entries:
        return

    targets_of: dict[str, list[str]] = {}  # the targets for which each line holds
    inexact_entries = set()
    for bound in bindings.images:
        for binding in bound.bindings:
            if binding.device_name and binding.match.rule == EXACT:
                continue
            symbol = f"{describe(binding.device_name)}, by {binding.match.rule}" if binding.device_name else "nothing"
            target = bound.image.target
            targets_of.setdefault(f"{binding.entry.name} is bound to {symbol}", []).append(
                target.arch or target.machine
            )
            inexact_entries.add(binding.entry.name)

    kernels = sum(entry.is_kernel for entry in bindings.entries)
    counts = f"{counted(kernels, 'kernel')} and {counted(len(bindings.entries) - kernels, 'variable')}"
    if inexact_entries:
        counts += f"; {len(inexact_entries):,} with another name on the device, or with none"
    elif bindings.images:
        counts += ", each with the same name on the device"
    explanation.summarise(f"entries: {counts}")
    lines = [f"{line} ({', '.join(targets)})" for line, targets in targets_of.items()]
    explanation.add_list("entries whose names differ on the device:", lines)


def _origins(code: list[DeviceObject]) -> Iterator[str]:
    """Yield a line for each input, with the runtimes and targets that it has device code for."""
    by_origin: dict[ObjectId, list[str]] = {}
    for device_object in code:
        if not device_object.lazy:
            description = f"{device_object.runtime or 'device'} code for {device_object.target}"
            by_origin.setdefault(device_object.origin, []).append(description)
    for origin, descriptions in by_origin.items():
        yield f"{origin.label} has {', '.join(dict.fromkeys(descriptions))}"


def _members(selection: Selection, inputs: Inputs) -> Iterator[str]:
    """Yield a line for each archive member, saying whether the host link extracts it, and why."""
    has_extracted_members = any(host_object.lazy for host_object in selection.extracted)
    users = _first_users(selection, inputs) if has_extracted_members else {}

    for host_object in selection.extracted:
        if host_object in selection.loaded_by_lto_plugin:
            reason = "GNU ld's LTO plugin loaded it, and LTO keeps its constructors"
        elif host_object.lazy:
            needed = next((name for name in defined_symbols(host_object.id) if name in users), None)
            reason = (
                f"it defines {describe(needed)}, which {users[needed]} needs" if needed else "the linker asked for it"
            )
        elif host_object.id.archive:
            reason = "the whole archive is linked"
        else:
            continue
        yield f"{host_object.label} was extracted: {reason}"
    for host_object in selection.unextracted:
        yield f"{host_object.label} was not extracted for the host; its device code is linked only if a kernel needs it"


def _first_users(selection: Selection, inputs: Inputs) -> dict[str, str]:
    """Map each undefined host symbol to the label of the first object that refers to it."""
    unextracted = {host_object.id for host_object in selection.unextracted}
    users: dict[str, str] = {}
    for object_id, _, undefined in inputs.symbols.references():
        if object_id not in unextracted:
            for symbol in undefined:
                users.setdefault(symbol.name, object_id.label)
    return users


def _plain_members(code: list[DeviceObject]) -> Iterator[str]:
    """Yield a line for each member of a plain device library that no entry needs."""
    for device_object in code:
        if device_object.is_plain and device_object.lazy:
            yield f"{device_object.label} was not extracted for any entry; it is linked only if a kernel needs it"


def _registrars(selection: Selection) -> Iterator[str]:
    """Yield a line for each object that registers images by itself."""
    for host_object in selection.extracted:
        if host_object.id.path in selection.replaced_registrations:
            yield f"{host_object.label}, from LLVM's wrapper, lacks code for some entries and is replaced"
        elif host_object.registers_with and not host_object.registration_symbols:
            yield f"{host_object.label} registers its own {' and '.join(host_object.registers_with)} images"
