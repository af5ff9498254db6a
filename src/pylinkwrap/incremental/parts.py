"""Dividing a program into parts: one for each file, but one for all files that are tied together."""

from __future__ import annotations

from pylinkwrap.incremental.calls import Calls
from pylinkwrap.incremental.program import Node, WholeProgram
from pylinkwrap.incremental.reach import POINTERS, Reach, Tie
from pylinkwrap.ir.graph import FUNCTION, KERNEL, STRONG, VARIABLE
from pylinkwrap.record import Record
from pylinkwrap.system.digests import stable_hash

_TINY, _MANY, _MOST_IN_A_PART = 200, 16, 8  # the first is in instructions
_MOST_SPLITS = 32  # files of one name stay alone
_MOST_VISITS_PER_DEFINITION, _SPARE_VISITS = 100, 10_000
# OpenMP's runtime only reads these weak constants. With private copies, LTO can drop the code that they switch off.
_SWITCHES = ("__omp_rtl_debug_kind", "__omp_rtl_assume_")


class CannotDivide(Exception):
    """The link has to be a full one. The message says why."""


class Partition(Record):
    own: list[int]
    files: list[int]  # in the order for the linker, with those that it copies functions from
    defined: list[str]  # what other parts and the runtime find in it
    foreign: list[str]  # what its files define or use, and it must not have a copy of
    imports: list[str]  # those of them that it uses
    calls: list[str]  # the functions among those
    is_called: bool  # other parts call its functions
    cost: int  # the instructions that it compiles
    causes: list[tuple[Tie, Node]]  # why it has several files of its own


def divide(program: WholeProgram, calls: Calls, keys: list[str]) -> list[Partition]:
    """`keys` are the files' digests. They order a part's files, unless the line's order has to."""
    groups = {file: frozenset([file]) for file in range(len(program.graphs))}
    in_line = {file for file, graph in enumerate(program.graphs) if graph.reason_not_to_split}
    causes: dict[Tie, set[Node]] = {}
    may_gather = True
    while True:
        reaches = _reach_all(program, calls, groups, in_line)
        merged = _tied_groups(program, reaches, causes)
        if may_gather and not merged:
            merged, may_gather = _tiny_groups(program, reaches), False
        misled = [reach for reach in reaches if not reach.follows_the_line and _would_be_misled(program, reach, keys)]
        if not merged and not misled:
            break
        groups |= {file: group for group in merged for file in group}
        in_line.update(file for reach in misled for file in reach.own)
    for name in sorted(
        {name for reach in reaches for name in reach.undefined if name.startswith(("__start_", "__stop_"))}
    ):
        raise CannotDivide(f"{name} bounds a section that any file may add to")
    imported = {name for reach in reaches for name in reach.imports}
    imported.update(name for file in groups for name in _offered(program, calls, file))
    return sorted(_part(program, reach, keys, imported, causes) for reach in reaches)


def _reach_all(
    program: WholeProgram, calls: Calls, groups: dict[int, frozenset[int]], in_line: set[int]
) -> list[Reach]:
    """A file has a part if it has a root, or owns something that a part imports."""
    reaches: dict[frozenset[int], Reach] = {}
    wanted = [Node(file, name) for file in groups for name in program.roots(file)]
    wanted += [Node(file, name) for file in groups for name in _offered(program, calls, file)]
    wanted += [Node(file, "") for file, graph in enumerate(program.graphs) if graph.reason_not_to_split]
    allowance = _SPARE_VISITS + _MOST_VISITS_PER_DEFINITION * sum(len(graph.definitions) for graph in program.graphs)
    while wanted:
        file, name = wanted.pop()
        if (group := groups[file]) not in reaches:
            reaches[group] = Reach(program, calls, group, follows_the_line=not in_line.isdisjoint(group))
        if name:
            reach, before = reaches[group], len(reaches[group].nodes)
            wanted += [Node(program.owner(each), each) for each in reach.provide(file, name)]
            allowance -= len(reach.nodes) - before
        if allowance < 0:
            raise CannotDivide("the parts would copy the same functions too many times")
    return list(reaches.values())


def _offered(program: WholeProgram, calls: Calls, file: int) -> list[str]:
    """All that another part could import from a library's file, so that no later link has to compile it again."""
    each = program.files[file]
    names = each.graph.definitions if each.is_offered and not each.is_of_a_runtime else ()
    owned = (name for name in names if program.is_global(file, name) and program.owner(name) == file)
    return [name for name in owned if program.is_owned_data(name) or calls.is_separate(name)]


def _tied_groups(program: WholeProgram, reaches: list[Reach], causes: dict[Tie, set[Node]]) -> list[frozenset[int]]:
    """The files of each set of parts that have to become one. What tied them is added to `causes`."""
    holders: dict[Tie, list[Reach]] = {}
    for reach in reaches:
        for tie in reach.ties:
            holders.setdefault(tie, []).append(reach)
    nodes = (node for reach in holders.get(Tie(POINTERS), ()) for node in reach.nodes)
    if not any(program.function_addressed_by(node) for node in nodes if not program.files[node.file].is_of_a_runtime):
        holders.pop(Tie(POINTERS), None)  # no pointer leads to a function
    members = {reach: [reach] for reach in reaches}
    for tie, (first, *others) in holders.items():
        for other in others:
            causes.setdefault(tie, {first.ties[tie]}).add(other.ties[tie])
            small, large = sorted((members[first], members[other]), key=len)
            if small is not large:
                large += small
                members.update(dict.fromkeys(small, large))
    groups = {id(group): group for group in members.values() if len(group) > 1}.values()
    return [frozenset(file for reach in group for file in reach.own) for group in groups]


def _tiny_groups(program: WholeProgram, reaches: list[Reach]) -> list[frozenset[int]]:
    """Starting the tools costs more than compiling a tiny file, so where there are many, they share parts.

    A digest of its name chooses each file's part. So a new file changes one part, and the order changes none.
    """
    alone = (
        reach
        for reach in reaches
        if len(reach.own) == 1 and Tie(POINTERS) not in reach.ties and not reach.follows_the_line
    )
    tiny = [min(reach.own) for reach in alone if _cost(program, reach, with_runtime=False) < _TINY]
    tiny = [file for file in tiny if program.files[file].may_share_a_part]
    digits = {file: int(stable_hash("part", {"name": program.files[file].rank[1]}), 16) for file in tiny}
    by_library: dict[str, list[int]] = {}
    for file in tiny:
        by_library.setdefault(program.files[file].library, []).append(file)
    groups, pending = [], [(files, 0) for files in by_library.values() if len(files) >= _MANY]
    for files, bit in pending:  # grows
        if len(files) <= _MOST_IN_A_PART or bit == _MOST_SPLITS:
            groups.append(frozenset(files))
        else:
            pending += [([file for file in files if digits[file] >> bit & 1 == half], bit + 1) for half in (0, 1)]
    return [group for group in groups if 1 < len(group) <= _MOST_IN_A_PART]


def _cost(program: WholeProgram, reach: Reach, *, with_runtime: bool) -> int:
    counted = (node for node in reach.nodes if with_runtime or not program.files[node.file].is_of_a_runtime)
    return 1 + sum(program.definition(node).size for node in counted)


def _ordered(reach: Reach, keys: list[str]) -> list[int]:
    if reach.follows_the_line:
        return sorted(reach.files)
    return sorted(reach.files, key=lambda file: (file not in reach.own, keys[file]))


def _would_be_misled(program: WholeProgram, reach: Reach, keys: list[str]) -> bool:
    """Whether the linker, which takes the first of several weak definitions, would take one that will not do."""
    seen: set[str] = set()
    for file in _ordered(reach, keys) if len(reach.files) > 1 else ():
        for name in (reach.inside & program.graphs[file].definitions.keys()) - seen:
            if program.is_global(file, name):
                seen.add(name)
                if program.winning(name).binding != STRONG and not program.will_do(file, name):
                    return True
    return False


def _part(
    program: WholeProgram, reach: Reach, keys: list[str], imported: set[str], causes: dict[Tie, set[Node]]
) -> Partition:
    """Each kernel and variable of its files is defined or foreign, so none can become a private copy."""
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
        foreign=sorted((of_its_files | reach.imports) - reach.inside),
        imports=sorted(reach.imports),
        calls=sorted(name for name in reach.imports if program.winning(name).kind == FUNCTION),
        is_called=any(program.winning(name).kind == FUNCTION for name in reach.exports & imported),
        cost=_cost(program, reach, with_runtime=True),
        causes=[(tie, node) for tie in sorted(reach.ties) for node in sorted(causes.get(tie, ()))],
    )
