"""Dividing a program into parts: one for each file, but one for all files that are tied together."""

from __future__ import annotations

from pylinkwrap.formats.ir_graph import FUNCTION, KERNEL, PREVIEW, PRIVATE, VARIABLE
from pylinkwrap.formats.mangling import demangle
from pylinkwrap.incremental.program import Node, Program
from pylinkwrap.incremental.reach import PINNED, POINTERS, STARTING, STATIC, Reach, Tie
from pylinkwrap.record import Record


class Part(Record):
    own: list[int]
    borrowed: list[int]  # the other files that it copies functions from
    defined: list[str]  # the kernels and variables that other parts and the runtime find in it
    foreign: list[str]  # those that its files name, and that it must leave to other parts
    follows_the_line: bool  # the order of its files decides among weak definitions
    causes: list[tuple[Tie, Node]]  # why it has several files of its own


def divide(program: Program) -> list[Part]:
    everything = set(range(len(program.graphs)))
    whole = Reach(program, everything, set())
    used = {node.name for node in whole.nodes}
    has_pointers = any(map(program.function_addressed_by, whole.nodes))
    reaches = [Reach(program, {file}, used) for file in sorted(everything) if _has_work(program, file, used)]
    causes: dict[Tie, set[Node]] = {}
    while groups := _tied_groups(reaches, has_pointers, causes):
        merged = {id(reach) for group in groups for reach in group}
        reaches = [reach for reach in reaches if id(reach) not in merged]
        reaches += [Reach(program, {file for reach in group for file in reach.own}, used) for group in groups]
    return sorted(_part(program, reach, causes) for reach in reaches)


def _has_work(program: Program, file: int, used: set[str]) -> bool:
    return bool(program.roots(file, used) or program.graphs[file].pinned or program.graphs[file].has_assembly)


def _tied_groups(reaches: list[Reach], has_pointers: bool, causes: dict[Tie, set[Node]]) -> list[list[Reach]]:
    """Those of more than one. What tied them is added to `causes`."""
    holders: dict[Tie, list[int]] = {}
    for at, reach in enumerate(reaches):
        for tie in reach.ties:
            if has_pointers or tie.kind != POINTERS:
                holders.setdefault(tie, []).append(at)
    group_of: dict[int, frozenset[int]] = {}
    for tie, members in holders.items():
        if len(members) > 1:
            causes.setdefault(tie, set()).update(reaches[at].ties[tie] for at in members)
            group = frozenset(members).union(*{group_of[at] for at in members if at in group_of})
            group_of.update(dict.fromkeys(group, group))
    return [[reaches[at] for at in sorted(group)] for group in dict.fromkeys(group_of.values())]


def _part(program: Program, reach: Reach, causes: dict[Tie, set[Node]]) -> Part:
    shared = [node for node in reach.nodes if program.definition(node).binding not in (PRIVATE, PREVIEW)]
    inside = {node.name for node in shared}
    foreign = {name for node in reach.nodes for name in program.definition(node).uses if program.is_owned(name)}
    contested = False
    for file in reach.files:
        foreign.update(filter(program.is_owned, program.graphs[file].pinned))
        for name, definition in program.graphs[file].definitions.items():
            is_emitted = definition.kind in (KERNEL, VARIABLE) or (
                definition.kind == FUNCTION and name in program.pinned
            )
            if definition.binding != PRIVATE and is_emitted and name in program.definers:
                foreign.add(name)
            contested = contested or (name in inside and program.order_decides(name, reach.files))
    return Part(
        own=sorted(reach.own),
        borrowed=sorted(reach.files - reach.own),
        defined=sorted({node.name for node in shared if program.exists_once(node)}),
        foreign=sorted(foreign - inside),
        follows_the_line=contested,
        causes=[(tie, node) for tie in reach.ties for node in sorted(causes.get(tie, ()))],
    )


def describe_part(part: Part, program: Program) -> str:
    labels = program.labels
    text = ", ".join(labels[file] for file in part.own)
    if part.borrowed:
        text += f", with functions from {', '.join(labels[file] for file in part.borrowed)}"
    reasons = dict.fromkeys(_reason(tie, node, program) for tie, node in part.causes)
    return text + "".join(f"\n    together because {reason}" for reason in reasons)


def _reason(tie: Tie, node: Node, program: Program) -> str:
    label = program.labels[node.file]
    if tie.kind == POINTERS:
        addressed = program.function_addressed_by(node)
        deed = f"takes the address of {demangle(addressed)}" if addressed else "calls through a function pointer"
        return f"{demangle(node.name)} in {label} {deed}"
    if tie.kind == STATIC:
        return f"they share the static variable {demangle(tie.name)} of {label}"
    if tie.kind == PINNED:
        return f"they share {demangle(tie.name)}, which is marked as used"
    if tie.kind == STARTING:
        return f"one kernel runs all constructors and destructors, and {label} has some"
    return f"{label} has a static kernel, or assembly outside its functions"
