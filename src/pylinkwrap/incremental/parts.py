"""Divides a program into partitions: one for each file, except that files with a common constraint share one."""

from __future__ import annotations

from typing import NamedTuple

from pylinkwrap.incremental.calls import Calls
from pylinkwrap.incremental.program import Node, WholeProgram
from pylinkwrap.incremental.reach import FUNCTION_POINTERS, Constraint, Reach
from pylinkwrap.ir.graph import FUNCTION, KERNEL, STRONG, VARIABLE
from pylinkwrap.system.digests import stable_hash

_TINY = 200  # instructions
_MANY = 16  # tiny files share partitions only if there are so many
_MOST_IN_A_PART = 8
_MOST_SPLITS = 32  # files of one name stay alone
_MOST_VISITS_PER_DEFINITION = 100
_SPARE_VISITS = 10_000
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
    imports: list[str]  # the names in `external` that it uses
    calls: list[str]  # the functions in `imports`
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

        for group in merged:
            groups.update(dict.fromkeys(group, group))
        for reach in misled:
            in_link_order |= reach.own

    undefined: set[str] = set()
    imported: set[str] = set()
    for reach in reaches:
        undefined |= reach.undefined
        imported |= reach.imports

    section_bounds = [name for name in undefined if name.startswith(("__start_", "__stop_"))]
    if section_bounds:
        raise CannotDivide(f"{min(section_bounds)} bounds a section that any file may add to")

    for file in groups:
        imported.update(_importable(program, calls, file))
    return sorted(_partition(program, reach, keys, imported, causes) for reach in reaches)


def _reach_all(
    program: WholeProgram, calls: Calls, groups: dict[int, frozenset[int]], in_link_order: set[int]
) -> list[Reach]:
    """Return what each partition reaches.

    A file has a partition if it has a root, or owns a name that another imports.
    """
    wanted = []
    for file in groups:
        wanted += [Node(file, name) for name in program.roots(file)]
    for file in groups:
        wanted += [Node(file, name) for name in _importable(program, calls, file)]
    # A node without a name only makes sure that its file has a partition.
    wanted += [Node(file, "") for file, graph in enumerate(program.graphs) if graph.reason_not_to_split]

    definition_count = sum(len(graph.definitions) for graph in program.graphs)
    remaining_visits = _SPARE_VISITS + _MOST_VISITS_PER_DEFINITION * definition_count
    reaches: dict[frozenset[int], Reach] = {}
    while wanted:
        file, name = wanted.pop()
        group = groups[file]
        if group not in reaches:
            reaches[group] = Reach(program, calls, group, keeps_link_order=not in_link_order.isdisjoint(group))
        if name:
            reach = reaches[group]
            visited_before = len(reach.nodes)
            wanted += [Node(program.owner(imported), imported) for imported in reach.provide(file, name)]
            remaining_visits -= len(reach.nodes) - visited_before
        if remaining_visits < 0:
            raise CannotDivide("the partitions would copy the same functions too many times")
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
    constrained: dict[Constraint, list[Reach]] = {}
    for reach in reaches:
        for constraint in reach.constraints:
            constrained.setdefault(constraint, []).append(reach)
    if not any(_takes_function_address(program, reach) for reach in constrained.get(FUNCTION_POINTERS, ())):
        constrained.pop(FUNCTION_POINTERS, None)  # no pointer leads to a function

    # Partitions that are merged share one list. The smaller list always joins the larger.
    merged_with = {reach: [reach] for reach in reaches}
    for constraint, (first, *others) in constrained.items():
        for other in others:
            causes.setdefault(constraint, {first.constraints[constraint]}).add(other.constraints[constraint])
            small, large = sorted((merged_with[first], merged_with[other]), key=len)
            if small is not large:
                large += small
                merged_with.update(dict.fromkeys(small, large))

    distinct_lists = {id(group): group for group in merged_with.values() if len(group) > 1}
    return [_own_files(group) for group in distinct_lists.values()]


def _own_files(reaches: list[Reach]) -> frozenset[int]:
    return frozenset[int]().union(*(reach.own for reach in reaches))


def _takes_function_address(program: WholeProgram, reach: Reach) -> bool:
    """Tell whether a definition in the partition, outside the device runtime, takes the address of a function."""
    return any(
        program.function_addressed_by(node) for node in reach.nodes if not program.files[node.file].is_device_runtime
    )


def _tiny_groups(program: WholeProgram, reaches: list[Reach]) -> list[frozenset[int]]:
    """Return groups of tiny files that should share a partition.

    Starting the tools costs more than compiling one such file. The hash of a file's name chooses its group. So a new
    file changes one partition, and the link order changes none.
    """
    name_hashes = {}
    by_library: dict[str, list[int]] = {}
    for reach in reaches:
        if len(reach.own) != 1 or FUNCTION_POINTERS in reach.constraints or reach.keeps_link_order:
            continue
        (file,) = reach.own
        bitcode = program.files[file]
        if _cost(program, reach, with_runtime=False) < _TINY and bitcode.may_share_a_partition:
            name_hashes[file] = int(stable_hash("part", {"name": bitcode.rank[1]}), 16)
            by_library.setdefault(bitcode.library, []).append(file)

    # Split each set of files by one more bit of their hashes, until it is small enough.
    groups = []
    pending = [(files, 0) for files in by_library.values() if len(files) >= _MANY]
    for files, bit in pending:  # the list grows while we go through it
        if len(files) <= _MOST_IN_A_PART or bit == _MOST_SPLITS:
            groups.append(frozenset(files))
            continue
        for bit_value in (0, 1):
            half = [file for file in files if (name_hashes[file] >> bit) & 1 == bit_value]
            pending.append((half, bit + 1))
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
    never_copied = set()
    for file in reach.files:
        for name, definition in program.graphs[file].definitions.items():
            if (
                definition.kind in (KERNEL, VARIABLE)
                and program.is_global(file, name)
                and not name.startswith(_SWITCHES)
            ):
                never_copied.add(name)

    merge_causes = []
    for constraint in sorted(reach.constraints):
        merge_causes += [(constraint, node) for node in sorted(causes.get(constraint, ()))]

    return Partition(
        own=sorted(reach.own),
        files=_ordered(reach, keys),
        defined=sorted(reach.inside & (never_copied | reach.exports)),
        external=sorted((never_copied | reach.imports) - reach.inside),
        imports=sorted(reach.imports),
        calls=sorted(name for name in reach.imports if program.winning(name).kind == FUNCTION),
        is_called=any(program.winning(name).kind == FUNCTION for name in reach.exports & imported),
        cost=_cost(program, reach, with_runtime=True),
        causes=merge_causes,
    )
