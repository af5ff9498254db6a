"""Which images a link makes, and what goes into each."""

from __future__ import annotations

from pylinkwrap.model.code import DeviceCode
from pylinkwrap.model.target import Target
from pylinkwrap.record import Record


class Plan(Record):
    target: Target
    taken: list[DeviceCode]
    lazy: list[DeviceCode]
    kinds: tuple[str, ...] = ()  # the runtimes that get the image
    host_options: tuple[str, ...] = ()  # the host linker's, as far as they apply to this code
    is_given: bool = False  # the one piece of code is the image
    needs_whole_program: str = ""  # why one of its runtimes rules out a link in parts
    linker_role: str = ""  # the tool that links it, if one of its runtimes has its own
    dispensable: frozenset[str] = frozenset()  # definitions that stay only if other device code reaches them


def plan_images(code: list[DeviceCode]) -> list[Plan]:
    """One image for each target that no more specific target covers, whatever the order of the code."""
    offered = {piece.target for piece in code}
    spellings = sorted({piece.target for piece in code if not piece.lazy}, reverse=True)
    targets = {target.key: target for target in spellings}.values()
    plans = []
    for target in sorted(targets):
        if not any(other is not target and target.serves(other) for other in targets):
            serving = {other for other in offered if other.serves(target)}
            usable = [piece for piece in code if piece.target in serving]
            taken, lazy = [piece for piece in usable if not piece.lazy], [piece for piece in usable if piece.lazy]
            plans.append(Plan(target, taken, lazy))
    return plans
