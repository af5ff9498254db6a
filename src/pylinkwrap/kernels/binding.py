"""Binding each host entry to a symbol of each image that its runtime gets."""

from __future__ import annotations

from pylinkwrap.devices.image import Image
from pylinkwrap.kernels.host_entries import HostEntry
from pylinkwrap.kernels.matching import EXACT, Match, SymbolIndex
from pylinkwrap.record import Record


class Binding(Record):
    entry: HostEntry
    match: Match

    @property
    def device(self) -> str:
        """Empty unless there is exactly one candidate."""
        return self.match.candidates[0] if len(self.match.candidates) == 1 else ""


class BoundImage(Record):
    image: Image
    kind: str
    bindings: list[Binding]  # one for each entry of the kind, in the entries' order


def bind_entries(entries: list[HostEntry], images: list[Image]) -> list[BoundImage]:
    bound = []
    for image in images:
        kernels, variables = SymbolIndex(image.contents.kernels), SymbolIndex(image.contents.variables)
        if image.contents.is_opaque:
            kernels = variables = SymbolIndex({entry.wanted or entry.name for entry in entries})
        for kind in image.kinds:
            own = (entry for entry in entries if entry.kind == kind)
            bindings = [Binding(entry, (kernels if entry.is_kernel else variables).match(entry)) for entry in own]
            bound.append(BoundImage(image, kind, bindings))
    return bound


def bind_as_registered(entries: list[HostEntry], image: Image, kind: str, renames: dict[str, str]) -> BoundImage:
    """What the runtime will do with a finished binary: look up exactly the name it is given."""
    bindings = []
    for entry in entries:
        name = renames.get(entry.name) or entry.name
        present = name in (image.contents.kernels if entry.is_kernel else image.contents.variables)
        bindings.append(Binding(entry, Match(EXACT, [name] if present or image.contents.is_opaque else [])))
    return BoundImage(image, kind, bindings)
