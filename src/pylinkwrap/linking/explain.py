"""`--explain`: where device code came from, why each member was taken or left, how each name was bound."""

from __future__ import annotations

from pylinkwrap.formats.binary import Place
from pylinkwrap.host.inputs.collect import Inputs
from pylinkwrap.host.inputs.members import defined_symbols
from pylinkwrap.model.binding import BoundImage
from pylinkwrap.model.code import DeviceCode
from pylinkwrap.model.image import Image
from pylinkwrap.model.link import Link
from pylinkwrap.model.plan import Plan
from pylinkwrap.model.selection import Selection
from pylinkwrap.symbols.mangling import describe

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator


def explain_inputs(link: Link, selection: Selection, code: list[DeviceCode]) -> None:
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
        sources = f"{len(plan.taken)} inputs, {len(plan.lazy)} on offer"
        link.diagnostics.tell(f"image for {image.target}: {sources}, {image.content.size} bytes, {cache}")
        for binding in (binding for own in bound if own.image is image for binding in own.bindings):
            found = f"{describe(binding.device)}, by {binding.match.rule}" if binding.device else "nothing"
            link.diagnostics.tell(f"  {binding.entry.name} is bound to {found}")


def _origins(code: list[DeviceCode]) -> Iterator[str]:
    brought: dict[Place, list[str]] = {}
    for piece in code:
        if not piece.lazy:
            brought.setdefault(piece.origin, []).append(f"{piece.kind or 'plain'} code for {piece.target}")
    for origin, descriptions in brought.items():
        yield f"{origin.label} brings {', '.join(dict.fromkeys(descriptions))}"


def _members(selection: Selection, inputs: Inputs) -> Iterator[str]:
    users = _first_users(selection, inputs) if any(host.lazy for host in selection.taken) else {}
    for host in selection.taken:
        if host in selection.stowaways:
            yield f"{host.label} was taken: the host linker looked at it, and LTO keeps its constructors"
        elif host.lazy:
            needed = next((name for name in defined_symbols(host.place) if name in users), "")
            if needed:
                yield f"{host.label} was taken: it defines {describe(needed)}, which {users[needed]} needs"
            else:
                yield f"{host.label} was taken: the host linker asked for it"
        elif host.place.archive:
            yield f"{host.label} was taken: the whole archive is linked"
    for host in selection.left:
        yield f"{host.label} was left: the host link does not take it; device code may still use it"


def _first_users(selection: Selection, inputs: Inputs) -> dict[str, str]:
    left, users = {host.place for host in selection.left}, dict[str, str]()
    for place, _, undefined in inputs.symbols.references():
        for symbol in undefined if place not in left else ():
            users.setdefault(symbol.name, place.label)
    return users


def _plain_members(code: list[DeviceCode]) -> Iterator[str]:
    for piece in code:
        if piece.plain and piece.lazy:
            yield f"{piece.label} was left: no host entry names its kernels; other device code may still use it"


def _registrars(selection: Selection) -> Iterator[str]:
    for host in selection.taken:
        if host.place.path in selection.dropped:
            yield f"{host.label}, from LLVM's wrapper, does not serve every entry and is replaced"
        elif host.registers:
            yield f"{host.label} registers its own {' and '.join(host.registers)} images"
