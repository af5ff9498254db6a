"""Divides a program into partitions: one for each file, except that files with a common constraint share one."""

from __future__ import annotations

from typing import NamedTuple

from pylinkwrap.incremental.calls import Calls
from pylinkwrap.incremental.program import Node, WholeProgram
from pylinkwrap.incremental.reach import POINTERS, Constraint, Reach
from pylinkwrap.ir.graph import FUNCTION, KERNEL, STRONG, VARIABLE
from pylinkwrap.system.digests import stable_hash

_TINY = 200  # instructions
_MANY = 16  # tiny files share partitions only if there are so many
_MOST_IN_A_PART = 8
_MOST_SPLITS = 32  # files of one name stay alone
_MOST_VISITS_PER_DEFINITION, _SPARE_VISITS = 100, 10_000
# OpenMP's runtime only reads these weak constants. With private copies, LTO can drop the code that they switch off.
_SWITCHES = ("__omp_rtl_debug_kind", "__omp_rtl_assume_")


class CannotDivide(Exception):
    """The link has to be a full one. The message says why."""


class Partition(NamedTuple):
    """The files and the symbols of one LTO job."""

    own: list[int]  # the files whose kernels and variables it defines
    files: list[int]  # in the order for the linker, with those that it copies functions from
    defined: list[str]  # what other partitions and the runtime find in it
    external: list[str]  # what its files define or use, and it must not have a copy of
    imports: list[str]  # those of them that it uses
    calls: list[str]  # the functions among those
    is_called: bool  # other partitions call its functions
    cost: int  # the instructions that it compiles
    causes: list[tuple[Constraint, Node]]  # why it has several files of its own


def divide(program: WholeProgram, calls: Calls, keys: list[str]) -> list[Partition]:
    """Divide the program into partitions. Raise CannotDivide if that is not possible.

    `keys` are the files' content hashes. They order the files of a partition, so that its cache key does not depend on
    the link order. Where that would let the wrong weak definition win, the partition keeps the link order.
    """
    groups = {file: frozenset([file]) for file in range(len(program.graphs))}
    in_link_order = {file for file, graph in enumerate(program.graphs) if graph.reason_not_to_split}
    causes: dict[Constraint, set[Node]] = {}
    may_gather = True
    while True:
        reaches = _reach_all(program, calls, groups, in_link_order)
        merged = _constrained_groups(program, reaches, causes)
        if may_gather and not merged:
            merged = _tiny_groups(program, reaches)
            may_gather = False
        misled = [reach for reach in reaches if not reach.keeps_link_order and _would_be_misled(program, reach, keys)]
        if not merged and not misled:
            break
        groups |= {file: group for group in merged for file in group}
        in_link_order.update(file for reach in misled for file in reach.own)

    undefined = {name for reach in reaches for name in reach.undefined}
    if bounds := [name for name in undefined if name.startswith(("__start_", "__stop_"))]:
        raise CannotDivide(f"{min(bounds)} bounds a section that any file may add to")
    imported = {name for reach in reaches for name in reach.imports}
    imported.update(name for file in groups for name in _importable(program, calls, file))
    return sorted(_partition(program, reach, keys, imported, causes) for reach in reaches)


def _reach_all(
    program: WholeProgram, calls: Calls, groups: dict[int, frozenset[int]], in_link_order: set[int]
) -> list[Reach]:
    """Return what each partition reaches.

    A file has a partition if it has a root, or owns a name that another imports.
    """
    reaches: dict[frozenset[int], Reach] = {}
    wanted = [Node(file, name) for file in groups for name in program.roots(file)]
    wanted += [Node(file, name) for file in groups for name in _importable(program, calls, file)]
    wanted += [Node(file, "") for file, graph in enumerate(program.graphs) if graph.reason_not_to_split]
    allowance = _SPARE_VISITS + _MOST_VISITS_PER_DEFINITION * sum(len(graph.definitions) for graph in program.graphs)
    while wanted:
        file, name = wanted.pop()
        if (group := groups[file]) not in reaches:
            reaches[group] = Reach(program, calls, group, keeps_link_order=not in_link_order.isdisjoint(group))
        if name:
            reach = reaches[group]
            before = len(reach.nodes)
            wanted += [Node(program.owner(imported), imported) for imported in reach.provide(file, name)]
            allowance -= len(reach.nodes) - before
        if allowance < 0:
            raise CannotDivide("the parts would copy the same functions too many times")
    return list(reaches.values())


def _importable(program: WholeProgram, calls: Calls, file: int) -> list[str]:
    """Return all that another partition could import from an exported file, so that no later link compiles it again."""
    bitcode = program.files[file]
    if not bitcode.is_exported or bitcode.is_device_runtime:
        return []
    owned = [
        name for name in bitcode.graph.definitions if program.is_global(file, name) and program.owner(name) == file
    ]
    return [name for name in owned if program.is_owned_data(name) or calls.is_separate(name)]


def _constrained_groups(
    program: WholeProgram, reaches: list[Reach], causes: dict[Constraint, set[Node]]
) -> list[frozenset[int]]:
    """Return the files of each set of partitions that share a constraint, and so have to become one.

    The definitions that cause each constraint are added to `causes`.
    """
    holders: dict[Constraint, list[Reach]] = {}
    for reach in reaches:
        for constraint in reach.constraints:
            holders.setdefault(constraint, []).append(reach)
    nodes = (node for reach in holders.get(Constraint(POINTERS), ()) for node in reach.nodes)
    if not any(program.function_addressed_by(node) for node in nodes if not program.files[node.file].is_device_runtime):
        holders.pop(Constraint(POINTERS), None)  # no pointer leads to a function
    members = {reach: [reach] for reach in reaches}
    for constraint, (first, *others) in holders.items():
        for other in others:
            causes.setdefault(constraint, {first.constraints[constraint]}).add(other.constraints[constraint])
            small, large = sorted((members[first], members[other]), key=len)
            if small is not large:
                large += small
                members.update(dict.fromkeys(small, large))
    groups = {id(group): group for group in members.values() if len(group) > 1}.values()
    return [frozenset(file for reach in group for file in reach.own) for group in groups]


def _tiny_groups(program: WholeProgram, reaches: list[Reach]) -> list[frozenset[int]]:
    """Return groups of tiny files that should share a partition, since starting the tools costs more than compiling
    one.

    The hash of a file's name chooses its group. So a new file changes one partition, and the link order changes none.
    """
    alone = (
        reach
        for reach in reaches
        if len(reach.own) == 1 and Constraint(POINTERS) not in reach.constraints and not reach.keeps_link_order
    )
    tiny = [min(reach.own) for reach in alone if _cost(program, reach, with_runtime=False) < _TINY]
    tiny = [file for file in tiny if program.files[file].may_share_a_partition]
    digits = {file: int(stable_hash("part", {"name": program.files[file].rank[1]}), 16) for file in tiny}
    by_library: dict[str, list[int]] = {}
    for file in tiny:
        by_library.setdefault(program.files[file].library, []).append(file)

    # Split each set of files by one more bit of their hashes, until it is small enough.
    groups = []
    pending = [(files, 0) for files in by_library.values() if len(files) >= _MANY]
    for files, bit in pending:  # the list grows while we go through it
        if len(files) <= _MOST_IN_A_PART or bit == _MOST_SPLITS:
            groups.append(frozenset(files))
        else:
            pending += [([file for file in files if digits[file] >> bit & 1 == half], bit + 1) for half in (0, 1)]
    return [group for group in groups if 1 < len(group) <= _MOST_IN_A_PART]


def _cost(program: WholeProgram, reach: Reach, *, with_runtime: bool) -> int:
    """Return how many instructions a partition compiles."""
    counted = (node for node in reach.nodes if with_runtime or not program.files[node.file].is_device_runtime)
    return 1 + sum(program.definition(node).size for node in counted)


def _ordered(reach: Reach, keys: list[str]) -> list[int]:
    """Return a partition's files in the order in which its linker gets them."""
    if reach.keeps_link_order:
        return sorted(reach.files)
    return sorted(reach.files, key=lambda file: (file not in reach.own, keys[file]))


def _would_be_misled(program: WholeProgram, reach: Reach, keys: list[str]) -> bool:
    """Tell whether the linker, which takes the first of several weak definitions, would take the wrong one."""
    if len(reach.files) <= 1:
        return False
    seen: set[str] = set()
    for file in _ordered(reach, keys):
        for name in (reach.inside & program.graphs[file].definitions.keys()) - seen:
            if program.is_global(file, name):
                seen.add(name)
                if program.winning(name).binding != STRONG and not program.is_equivalent(file, name):
                    return True
    return False


def _partition(
    program: WholeProgram, reach: Reach, keys: list[str], imported: set[str], causes: dict[Constraint, set[Node]]
) -> Partition:
    """Return the partition for a reach.

    Each kernel and variable of its files is defined or external, so none is copied.
    """
    data = (KERNEL, VARIABLE)
    of_its_files = {
        name
        for file in reach.files
        for name, definition in program.graphs[file].definitions.items()
        if definition.kind in data and program.is_global(file, name) and not name.startswith(_SWITCHES)
    }
    return Partition(
        own=sorted(reach.own),
        files=_ordered(reach, keys),
        defined=sorted(reach.inside & (of_its_files | reach.exports)),
        external=sorted((of_its_files | reach.imports) - reach.inside),
        imports=sorted(reach.imports),
        calls=sorted(name for name in reach.imports if program.winning(name).kind == FUNCTION),
        is_called=any(program.winning(name).kind == FUNCTION for name in reach.exports & imported),
        cost=_cost(program, reach, with_runtime=True),
        causes=[
            (constraint, node)
            for constraint in sorted(reach.constraints)
            for node in sorted(causes.get(constraint, ()))
        ],
    )
