"""Which images a link makes, and what goes into each."""

from __future__ import annotations

from pylinkwrap.devices.backends import backend_for
from pylinkwrap.devices.code import DeviceCode
from pylinkwrap.devices.target import Target
from pylinkwrap.formats.entries import OPENMP
from pylinkwrap.record import Record


class Plan(Record):
    target: Target
    kinds: tuple[str, ...]  # the runtimes that get the image
    taken: list[DeviceCode]
    lazy: list[DeviceCode]


def plan_images(code: list[DeviceCode], entry_kinds: set[str]) -> list[Plan]:
    """One image for each target that no more specific target covers, whatever the order of the code."""
    spellings = sorted({each.target for each in code if not each.lazy}, reverse=True)
    targets = {target.key: target for target in spellings}.values()
    plans = []
    for target in sorted(targets):
        if any(other is not target and target.serves(other) for other in targets):
            continue
        serving = {each for each in {each.target for each in code} if each.serves(target)}
        taken = [each for each in code if not each.lazy and each.target in serving]
        kinds = {each.kind for each in taken}
        if "" in kinds:
            kinds = (kinds | (entry_kinds & set(backend_for(target).kinds))) - {""} or {OPENMP}
        lazy = [each for each in code if each.lazy and each.target in serving]
        plans.append(Plan(target, tuple(sorted(kinds)), taken, lazy))
    return plans
