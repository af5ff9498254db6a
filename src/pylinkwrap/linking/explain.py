"""`--explain`: where device code came from, why each member was taken or left, how each name was bound."""

from __future__ import annotations

from pylinkwrap.formats.binary import ObjectId
from pylinkwrap.host.inputs.collect import Inputs
from pylinkwrap.host.inputs.members import defined_symbols
from pylinkwrap.model.binding import BoundImage
from pylinkwrap.model.code import DeviceObject
from pylinkwrap.model.image import Image
from pylinkwrap.model.link import Link
from pylinkwrap.model.plan import Plan
from pylinkwrap.model.selection import Selection
from pylinkwrap.symbols.mangling import describe

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator


def explain_inputs(link: Link, selection: Selection, code: list[DeviceObject]) -> None:
    if link.options.explain:
        toolchain = link.toolchain
        link.diagnostics.tell(
            f"toolchain {toolchain.name} ({toolchain.tools.get('lld', 'no ld.lld')}): {toolchain.reason}"
        )
        for line in (
            *_origins(code),
            *_members(selection, link.inputs),
            *_plain_members(code),
            *_registrars(selection),
        ):
            link.diagnostics.tell(line)


def explain_images(plans: list[Plan], images: list[Image], bound: list[BoundImage], link: Link) -> None:
    if not link.options.explain:
        return
    for plan, image in zip(plans, images, strict=True):
        cache = "cache hit" if image.cached else "cache miss" if link.cache.reuses_results else "cache off"
        sources = f"{len(plan.required)} inputs, {len(plan.lazy)} on offer"
        link.diagnostics.tell(f"image for {image.target}: {sources}, {image.content.size} bytes, {cache}")
        for binding in (binding for own in bound if own.image is image for binding in own.bindings):
            found = f"{describe(binding.device_name)}, by {binding.match.rule}" if binding.device_name else "nothing"
            link.diagnostics.tell(f"  {binding.entry.name} is bound to {found}")


def _origins(code: list[DeviceObject]) -> Iterator[str]:
    brought: dict[ObjectId, list[str]] = {}
    for device_object in code:
        if not device_object.lazy:
            brought.setdefault(device_object.origin, []).append(
                f"{device_object.runtime or 'plain'} code for {device_object.target}"
            )
    for origin, descriptions in brought.items():
        yield f"{origin.label} brings {', '.join(dict.fromkeys(descriptions))}"


def _members(selection: Selection, inputs: Inputs) -> Iterator[str]:
    users = _first_users(selection, inputs) if any(host_object.lazy for host_object in selection.extracted) else {}
    for host_object in selection.extracted:
        if host_object in selection.loaded_by_lto_plugin:
            yield f"{host_object.label} was taken: the host linker looked at it, and LTO keeps its constructors"
        elif host_object.lazy:
            needed = next((name for name in defined_symbols(host_object.id) if name in users), "")
            if needed:
                yield f"{host_object.label} was taken: it defines {describe(needed)}, which {users[needed]} needs"
            else:
                yield f"{host_object.label} was taken: the host linker asked for it"
        elif host_object.id.archive:
            yield f"{host_object.label} was taken: the whole archive is linked"
    for host_object in selection.unextracted:
        yield f"{host_object.label} was left: the host link does not take it; device code may still use it"


def _first_users(selection: Selection, inputs: Inputs) -> dict[str, str]:
    left, users = {host_object.id for host_object in selection.unextracted}, dict[str, str]()
    for object_id, _, undefined in inputs.symbols.references():
        for symbol in undefined if object_id not in left else ():
            users.setdefault(symbol.name, object_id.label)
    return users


def _plain_members(code: list[DeviceObject]) -> Iterator[str]:
    for device_object in code:
        if device_object.is_plain and device_object.lazy:
            yield f"{device_object.label} was left: no host entry names its kernels; other device code may still use it"


def _registrars(selection: Selection) -> Iterator[str]:
    for host_object in selection.extracted:
        if host_object.id.path in selection.replaced_registrations:
            yield f"{host_object.label}, from LLVM's wrapper, does not serve every entry and is replaced"
        elif host_object.registers_with:
            yield f"{host_object.label} registers its own {' and '.join(host_object.registers_with)} images"
