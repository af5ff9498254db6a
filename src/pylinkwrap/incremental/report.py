"""What `--explain` says about a link in parts, and the hint at `--device-lto=off`."""

from __future__ import annotations

from pylinkwrap.device_link.request import DeviceLink
from pylinkwrap.incremental.calls import ALL, Calls
from pylinkwrap.incremental.choice import OFF, hint_once
from pylinkwrap.incremental.division import PATHS, Division
from pylinkwrap.incremental.parts import CannotDivide, Partition, divide
from pylinkwrap.incremental.program import Node, WholeProgram
from pylinkwrap.incremental.reach import POINTERS, STATIC, Tie
from pylinkwrap.jobs.job import Outcome
from pylinkwrap.symbols.mangling import demangle

_FEWEST_BORROWED = 2


def report_parts(division: Division, outcomes: list[Outcome], seconds: float, link: DeviceLink) -> None:
    if not link.parent.options.explain:
        hint_once(link, seconds, OFF, lambda: _advice(division, link))
        return
    pairs = zip(division.parts, outcomes, strict=True)
    listed = [(part, outcome) for part, outcome in pairs if division.labels(part.own) != (PATHS,)]
    reused, tell = [part for part, outcome in listed if outcome.cached], link.parent.diagnostics.tell
    share = _share(reused, [part for part, _ in listed])
    tell(f"{len(listed)} parts for {link.target}, {len(reused)} reused, which is {share}% of the work:")
    for part, outcome in listed:
        how = "reused" if outcome.cached else f"compiled on {outcome.worker}" if outcome.worker else "compiled"
        tell(f"  {how}: {describe_part(part, division)}")
    if advice := _advice(division, link):
        tell(advice)


def _share(some: list[Partition], parts: list[Partition]) -> int:
    return 100 * sum(part.cost for part in some) // max(sum(part.cost for part in parts), 1)


def _advice(division: Division, link: DeviceLink) -> str:
    """If most work is in one part that many files feed, and would be at most half as much without copies."""
    largest = max(division.parts, key=lambda part: part.cost)
    share, borrowed = _share([largest], division.parts), len(largest.files) - len(largest.own)
    if link.parent.options.device_lto == OFF or share < 50 or borrowed < _FEWEST_BORROWED:
        return ""
    hashes = [source.text_hash for source in division.sources]
    try:
        alone = divide(division.program, Calls(division.program, ALL), hashes)
    except CannotDivide:
        return ""
    if 2 * max(part.cost for part in alone) > largest.cost:
        return ""
    return (
        f"{division.labels(largest.own)[0]} has {share}% of the work, and an edit of any of {len(largest.files)} files"
        " redoes it. With --device-lto=off, each of them is compiled alone"
    )


def describe_part(part: Partition, division: Division) -> str:
    text = ", ".join(division.labels(part.own))
    if borrowed := sorted(set(part.files) - set(part.own)):
        text += f", with functions from {', '.join(division.labels(borrowed))}"
    reasons = dict.fromkeys(_reason(tie, node, division.program) for tie, node in part.causes)
    if len(part.own) > 1 and not reasons:
        reasons["they are tiny"] = None
    return text + "".join(f"\n    together because {reason}" for reason in reasons)


def _reason(tie: Tie, node: Node, program: WholeProgram) -> str:
    label = program.files[node.file].label
    if tie.kind == POINTERS:
        addressed = program.function_addressed_by(node)
        deed = f"takes the address of {demangle(addressed)}" if addressed else "calls through a function pointer"
        return f"{demangle(node.name)} in {label} {deed}"
    if tie.kind == STATIC:
        return f"they share the static variable {demangle(tie.name)} of {label}"
    return f"{label} {program.graphs[node.file].reason_not_to_split}"
