"""Prints the lines of `--explain`: where device code came from, why each member was extracted, and how names were
bound.
"""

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
    """Under `--explain`, print which toolchain and which inputs the device link uses."""
    if not link.options.explain:
        return
    toolchain = link.toolchain
    lines = [f"toolchain {toolchain.name} ({toolchain.tools.get('lld', 'no ld.lld')}): {toolchain.reason}"]
    lines += _origins(code)
    lines += _members(selection, link.inputs)
    lines += _plain_members(code)
    lines += _registrars(selection)
    for line in lines:
        link.diagnostics.tell(line)


def explain_images(plans: list[Plan], images: list[Image], bound: list[BoundImage], link: Link) -> None:
    """Under `--explain`, print how each image was made, and the symbol that each entry is bound to."""
    if not link.options.explain:
        return

    for plan, image in zip(plans, images, strict=True):
        if image.cached:
            cache = "cache hit"
        elif link.cache.reuses_results:
            cache = "cache miss"
        else:
            cache = "cache off"
        sources = f"{len(plan.required)} inputs, {len(plan.lazy)} on offer"
        link.diagnostics.tell(f"image for {image.target}: {sources}, {image.content.size} bytes, {cache}")

        for bound_image in bound:
            if bound_image.image is image:
                _explain_bindings(bound_image, link)


def _explain_bindings(bound_image: BoundImage, link: Link) -> None:
    """Print the symbol that each entry is bound to in one image, and the rule that matched it."""
    for binding in bound_image.bindings:
        symbol = f"{describe(binding.device_name)}, by {binding.match.rule}" if binding.device_name else "nothing"
        link.diagnostics.tell(f"  {binding.entry.name} is bound to {symbol}")


def _origins(code: list[DeviceObject]) -> Iterator[str]:
    """Yield a line for each input, with the runtimes and targets that it has device code for."""
    by_origin: dict[ObjectId, list[str]] = {}
    for device_object in code:
        if not device_object.lazy:
            by_origin.setdefault(device_object.origin, []).append(
                f"{device_object.runtime or 'plain'} code for {device_object.target}"
            )
    for origin, descriptions in by_origin.items():
        yield f"{origin.label} brings {', '.join(dict.fromkeys(descriptions))}"


def _members(selection: Selection, inputs: Inputs) -> Iterator[str]:
    """Yield a line for each archive member, saying whether the host link extracts it, and why."""
    has_extracted_members = any(host_object.lazy for host_object in selection.extracted)
    users = _first_users(selection, inputs) if has_extracted_members else {}

    for host_object in selection.extracted:
        if host_object in selection.loaded_by_lto_plugin:
            yield f"{host_object.label} was taken: the host linker looked at it, and LTO keeps its constructors"
        elif host_object.lazy:
            needed = next((name for name in defined_symbols(host_object.id) if name in users), None)
            if needed:
                yield f"{host_object.label} was taken: it defines {describe(needed)}, which {users[needed]} needs"
            else:
                yield f"{host_object.label} was taken: the host linker asked for it"
        elif host_object.id.archive:
            yield f"{host_object.label} was taken: the whole archive is linked"
    for host_object in selection.unextracted:
        yield f"{host_object.label} was left: the host link does not take it; device code may still use it"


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
            yield f"{device_object.label} was left: no host entry names its kernels; other device code may still use it"


def _registrars(selection: Selection) -> Iterator[str]:
    """Yield a line for each object that registers images by itself."""
    for host_object in selection.extracted:
        if host_object.id.path in selection.replaced_registrations:
            yield f"{host_object.label}, from LLVM's wrapper, does not serve every entry and is replaced"
        elif host_object.registers_with:
            yield f"{host_object.label} registers its own {' and '.join(host_object.registers_with)} images"
