"""`--explain`: where device code came from, why each member was taken or left, how each name was bound."""

from __future__ import annotations

from pylinkwrap.devices.code import DeviceCode
from pylinkwrap.devices.images import Image
from pylinkwrap.devices.plan import Plan
from pylinkwrap.errors import FormatError
from pylinkwrap.inputs.archives import Place
from pylinkwrap.inputs.collect import Inputs, readable_objects
from pylinkwrap.inputs.selection import Selection
from pylinkwrap.kernels.binding import BoundImage
from pylinkwrap.registration.existing import Share
from pylinkwrap.system import console


def explain_inputs(share: Share, code: list[DeviceCode], inputs: Inputs) -> None:
    targets: dict[str, list[str]] = {}
    for each in code:
        if not each.lazy:
            targets.setdefault(each.label, []).append(f"{each.kind or 'plain'} code for {each.target}")
    for label, brought in targets.items():
        console.tell(f"{label} brings {', '.join(dict.fromkeys(brought))}")
    _explain_members(share.selection, inputs)
    for each in code:
        if each.plain and each.lazy:
            console.tell(f"{each.label} was left: no host entry names its kernels; other device code may still use it")
    for host in share.selection.taken:
        if host.place.path in share.dropped:
            console.tell(f"{host.label}, from LLVM's wrapper, does not serve every entry and is replaced")
        elif host.registers:
            console.tell(f"{host.label} registers its own {' and '.join(host.registers)} images")


def _explain_members(selection: Selection, inputs: Inputs) -> None:
    from pylinkwrap.formats.mangling import describe
    from pylinkwrap.inputs.members import defined_symbols

    left = {each.place for each in selection.left}
    users = _first_users(inputs, left) if any(each.lazy for each in selection.taken) else {}
    for each in selection.taken:
        if each.lazy:
            needed = next((name for name in defined_symbols(each.place) if name in users), "")
            reason = (
                f"it defines {describe(needed)}, which {users[needed]} needs"
                if needed
                else "the host linker asked for it"
            )
            console.tell(f"{each.label} was taken: {reason}")
        elif each.place.archive:
            console.tell(f"{each.label} was taken: the whole archive is linked")
    for each in selection.left:
        console.tell(f"{each.label} was left: the host link needs none of its symbols; device code may still use it")


def _first_users(inputs: Inputs, left: set[Place]) -> dict[str, str]:
    """For each undefined symbol, an object that refers to it; one outside archives if there is one."""
    users: dict[str, str] = {}
    for place, reader in readable_objects(sorted(inputs.files, key=lambda file: file.kind == "archive")):
        try:
            for symbol in reader.symbols() if place not in left else ():
                if not symbol.defined:
                    users.setdefault(symbol.name, place.label)
        except FormatError:
            continue
    return users


def explain_images(plans: list[Plan], images: list[Image], bound: list[BoundImage], uses_cache: bool) -> None:
    from pylinkwrap.formats.mangling import describe

    for plan, image in zip(plans, images, strict=True):
        cache = "cache hit" if image.cached else "cache miss" if uses_cache else "cache off"
        console.tell(
            f"image for {image.target}: {len(plan.taken)} inputs, {len(plan.lazy)} on offer,"
            f" {image.content.size} bytes, {cache}"
        )
        for binding in (binding for each in bound if each.image is image for binding in each.bindings):
            found = f"{describe(binding.device)}, by {binding.match.rule}" if binding.device else "nothing"
            console.tell(f"  {binding.entry.name} is bound to {found}")
