"""Prints what `--explain` says about a link in partitions, and the hint at `--device-lto=off`."""

from __future__ import annotations

import re

from pylinkwrap.device_link.request import DeviceLink
from pylinkwrap.incremental.calls import Calls, Separation
from pylinkwrap.incremental.choice import OFF, hint_once
from pylinkwrap.incremental.division import PATHS, Division
from pylinkwrap.incremental.parts import CannotDivide, Partition, divide
from pylinkwrap.incremental.program import Node, WholeProgram
from pylinkwrap.incremental.reach import Constraint, ConstraintKind
from pylinkwrap.jobs.job import Outcome
from pylinkwrap.symbols.mangling import demangle
from pylinkwrap.system.wording import counted

_FEWEST_BORROWED = 2
_MANGLED_NAME = re.compile(r"\b_Z[\w.]+")


def report_parts(division: Division, outcomes: list[Outcome], seconds: float, link: DeviceLink) -> None:
    """Under `--explain`, list the partitions and say which were reused. Otherwise give a hint after a slow link."""
    if not link.parent.options.explain:
        hint_once(link, seconds, OFF, lambda: _advice(division, link))
        return

    pairs = zip(division.partitions, outcomes, strict=True)
    listed = [(partition, outcome) for partition, outcome in pairs if division.labels(partition.own) != (PATHS,)]
    reused = [partition for partition, outcome in listed if outcome.cached]
    explanation = link.parent.explanation
    share = _share(reused, [partition for partition, _ in listed])
    partitions = counted(len(listed), "partition")
    explanation.summarise(f"{partitions} for {link.target}, {len(reused)} reused, which is {share}% of the work")
    explanation.add_detail(f"the partitions for {link.target}:")

    for partition, outcome in listed:
        if outcome.cached:
            how = "reused"
        elif outcome.worker:
            how = f"compiled on {outcome.worker}"
        else:
            how = "compiled"
        explanation.add_detail(f"  {how}: {describe_part(partition, division)}")
    if advice := _advice(division, link):
        explanation.summarise(advice)


def _share(some: list[Partition], parts: list[Partition]) -> int:
    """Return the percentage of all the work that is in `some` partitions."""
    return 100 * sum(partition.cost for partition in some) // max(sum(partition.cost for partition in parts), 1)


def _advice(division: Division, link: DeviceLink) -> str | None:
    """Suggest `--device-lto=off` if one partition has most of the work, and that option would at least halve it."""
    largest = max(division.partitions, key=lambda partition: partition.cost)
    share = _share([largest], division.partitions)
    borrowed = len(largest.files) - len(largest.own)
    if link.parent.options.device_lto == OFF or share < 50 or borrowed < _FEWEST_BORROWED:
        return None
    hashes = [source.text_hash for source in division.sources]
    try:
        alone = divide(division.program, Calls(division.program, Separation.ALL), hashes)
    except CannotDivide:
        return None
    if 2 * max(partition.cost for partition in alone) > largest.cost:
        return None
    return (
        f"{division.labels(largest.own)[0]} has {share}% of the work, and an edit of any of {len(largest.files)} files"
        " compiles it again. With --device-lto=off, each of them is compiled alone"
    )


def describe_part(partition: Partition, division: Division) -> str:
    """Name a partition's files, and say why they are compiled together."""
    text = ", ".join(division.labels(partition.own))
    if borrowed := sorted(set(partition.files) - set(partition.own)):
        text += f", with functions from {', '.join(division.labels(borrowed))}"
    reasons = dict.fromkeys(_reason(constraint, node, division.program) for constraint, node in partition.causes)
    if len(partition.own) > 1 and not reasons:
        text += " (small files)"
    return text + "".join(f"\n    together because {reason}" for reason in reasons)


def _reason(constraint: Constraint, node: Node, program: WholeProgram) -> str:
    """Describe the definition that causes a constraint."""
    label = program.files[node.file].label
    if constraint.kind is ConstraintKind.POINTERS:
        addressed = program.function_addressed_by(node)
        action = f"takes the address of {demangle(addressed)}" if addressed else "calls through a function pointer"
        return f"{demangle(node.name)} in {label} {action}"
    if constraint.kind is ConstraintKind.STATIC:
        return f"they share the static variable {demangle(constraint.name)} of {label}"
    reason = program.graphs[node.file].reason_not_to_split or ""
    return f"{label} {_MANGLED_NAME.sub(lambda name: demangle(name[0]), reason)}"
