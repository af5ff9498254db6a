"""Which lazy objects the host link takes. We ask the real linker, with a trial link that it traces.

    GNU ld     (ARCHIVE)MEMBER, or a thin member's path
    gold, lld  ARCHIVE(MEMBER)
    lld-link   Loaded ARCHIVE(MEMBER) for SYMBOL, with both names cut to their last component

Names are not enough for members that share one, for mold (which traces what it skips too) and for bitcode
under gold. There, `-y SYMBOL` makes the linker say who defines a symbol that marks the member.
"""

from __future__ import annotations

import os

from pylinkwrap.cmdline import flavor as flavors
from pylinkwrap.cmdline.line import LINK, Additions
from pylinkwrap.errors import FormatError, ToolFailed
from pylinkwrap.formats import identify
from pylinkwrap.formats.binary import write_extents
from pylinkwrap.formats.object_file import COFF
from pylinkwrap.inputs.archives import Place, objects_in
from pylinkwrap.system import process
from pylinkwrap.toolchain.resolved import load_toolchain

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pylinkwrap.cmdline.invocation import Invocation
    from pylinkwrap.inputs.collect import Inputs
    from pylinkwrap.system.workspace import Workspace

_STOP = "pylinkwrap-stop-here"
_DEFINITIONS = (": definition of ", ": common definition of ")


def taken_places(wanted: list[Place], invocation: Invocation, inputs: Inputs, workspace: Workspace) -> set[Place]:
    if not any(map(defined_symbols, wanted)):
        return set()  # nothing could ask for them, as with LLVM's device runtime
    flavor = flavors.linker_flavor(invocation, workspace.cache)
    twins = _same_named_members(inputs.has_twins & {place.archive for place in wanted})
    if invocation.line.container == COFF and flavor != flavors.BFD:
        options = ["/verbose", "/demangle:no"] if invocation.line.syntax == LINK else ["--verbose", "--no-demangle"]
        options = options[:1] if flavor == flavors.MSVC else options
        return _read_coff_log(wanted, inputs, _trial_link(invocation, workspace, options, []))

    by_symbol = {place for place in wanted if flavor == flavors.MOLD or place in twins}
    if flavor == flavors.GOLD and inputs.has_lto:
        by_symbol = set(wanted)
    marks = {place: _marks(place, twins.get(place, []), flavor) for place in by_symbol}
    options = ["--trace", "--trace", "--no-demangle"]
    options += [f"--trace-symbol={symbol}" for symbol in sorted({s for each in marks.values() for s in each})]
    if not {"-lomp", "-lomptarget"}.isdisjoint(inputs.missing):  # the real link will be told where they are
        toolchain = load_toolchain(invocation.options.toolchain, workspace.cache)
        options += ["-L" + folder for folder in toolchain.runtime_dirs]
    stop_objects, stop_options = _early_stop(flavor, inputs, workspace)
    text = _trial_link(invocation, workspace, options + stop_options, stop_objects)
    trace = _Trace(text, wanted)
    return {place for place in wanted if trace.shows(place, marks.get(place))}


def defined_symbols(place: Place) -> list[str]:
    try:
        reader = identify.open_object(place.extent.view())
        defined = [each for each in (reader.symbols() if reader else ()) if each.defined]
        defined.sort(key=lambda each: ("@" in each.name, each.weak))  # the surest marks first
        return [each.name for each in defined if not each.name.startswith("llvm.")]
    except FormatError:
        return [_STOP]  # the linker may still find it through the archive's index


def _same_named_members(archives: frozenset[str]) -> dict[Place, list[Place]]:
    """For each member that shares its name, all members of that name in its archive, in order."""
    twins = {}
    for archive in archives:
        by_name: dict[str, list[Place]] = {}
        try:
            for place, _ in objects_in(archive):
                by_name.setdefault(place.member, []).append(place)
        except FormatError:
            pass
        twins.update({place: group for group in by_name.values() if len(group) > 1 for place in group})
    return twins


def _marks(place: Place, twins: list[Place], flavor: str) -> list[str]:
    """Symbols whose definition shows that this member was taken, and not a twin."""
    own = defined_symbols(place)
    earlier = {name for twin in twins[: twins.index(place)] for name in defined_symbols(twin)} if twins else set()
    later = {name for twin in twins[twins.index(place) + 1 :] for name in defined_symbols(twin)} if twins else set()
    first = [name for name in own if name not in earlier]
    marks = [name for name in first if name not in later] or first
    return marks[:1] if flavor == flavors.MOLD else marks  # the others report only the winning definition


def _early_stop(flavor: str, inputs: Inputs, workspace: Workspace) -> tuple[list[str], list[str]]:
    """An error that ends the trial once symbols are resolved: (objects, options)."""
    if flavor == flavors.BFD and not inputs.has_lto:  # after LTO, GNU ld searches the archives again
        return [], [workspace.scratch(_STOP)]
    from pylinkwrap.formats.data_object import HIDDEN, DataSection
    from pylinkwrap.formats.elf_writer import MACHINES, write_elf

    machine = next((each.machine for each in inputs.objects if each.machine), "")
    if flavor != flavors.LLD or machine not in MACHINES:
        return [], []
    section, path = DataSection(".rodata"), workspace.scratch(_STOP + ".o")
    section.label(_STOP, HIDDEN)
    write_extents(path, write_elf(machine, [section]))
    return [path, path], []  # a duplicate definition


def _trial_link(invocation: Invocation, workspace: Workspace, options: list[str], objects: list[str]) -> str:
    additions = Additions(tuple(objects), tuple(options), workspace.scratch("trial.exe"))
    argv = invocation.command(additions, lambda: workspace.scratch("trial.rsp"))
    finished = process.run(argv, capture=True, variables={"LC_ALL": "C", "TMPDIR": workspace.scratch()})
    if finished.status < 0:
        raise ToolFailed(f"{invocation.linker} {finished.ending}", finished.exit_status)
    complaints = [line for line in finished.stderr.splitlines() if _STOP not in line]
    if finished.status and complaints and not finished.stdout and all(map(_is_refusal, complaints)):
        raise ToolFailed("", finished.exit_status, "\n".join(complaints))
    return finished.stdout + "\n" + finished.stderr


def _is_refusal(line: str) -> bool:
    """Whether the line could come from a linker that gave up before it resolved any symbol."""
    progress = (*_DEFINITIONS, ": Reading ", ": Loaded ", "undefined", "duplicate")
    return ": " in line and not any(word in line for word in progress)


class _Trace:
    def __init__(self, text: str, wanted: list[Place]) -> None:
        names = {part for place in wanted for part in place.label.split("/") if "\n" in part}
        for part in {name for each in names for name in each.replace(")", "(").split("(") if "\n" in name}:
            text = text.replace(part, part.replace("\n", "\0"))
        self._real_paths: dict[str, str] = {}
        self._loaded: set[tuple[str, str]] = set()
        self._definers: dict[str, list[str]] = {}
        for line in text.split("\n"):
            line = line.replace("\0", "\n")
            separator = next((each for each in _DEFINITIONS if each in line), None)
            if separator:
                definer, _, symbol = line.rpartition(separator)
                self._definers.setdefault(symbol, []).append(definer)
            elif len(line) < 1 << 13:
                self._loaded.update(self._readings(line))

    def _real(self, path: str) -> str:
        if path not in self._real_paths:
            self._real_paths[path] = os.path.realpath(path) if os.path.isfile(path) else ""
        return self._real_paths[path]

    def _readings(self, label: str) -> set[tuple[str, str]]:
        """The (file, member) pairs that a label can mean; parentheses may be part of either name."""
        pairs = [(label, "")]
        if label.endswith(")"):
            pairs += [(label[:at], label[at + 1 : -1]) for at, each in enumerate(label) if each == "("]
        if label.startswith("("):
            pairs += [(label[1:at], label[at + 1 :]) for at, each in enumerate(label) if each == ")"]
        readings = {(self._real(path), member) for path, member in pairs if self._real(path)}
        # gold and mold give a thin member by its path from the working directory
        return readings | {(self._real(member), "") for _, member in readings if member and self._real(member)}

    def _spellings(self, place: Place) -> set[tuple[str, str]]:
        own_file = {(self._real(place.path), "")} if place.offset == 0 else {(self._real(place.path), place.member)}
        return own_file | ({(self._real(place.archive), place.member)} if place.archive else set())

    def shows(self, place: Place, marks: list[str] | None) -> bool:
        spellings = self._spellings(place)
        if marks is None:
            return not spellings.isdisjoint(self._loaded)
        spellings.add((self._real(place.archive), ""))  # gold, for bitcode
        for definer in (each for mark in marks for each in self._definers.get(mark, ())):
            labels = (definer, definer.partition(": ")[2])  # after the program's name
            if f"{place.member} (symbol from plugin)" in labels:
                return True
            if any(not spellings.isdisjoint(self._readings(label)) for label in labels):
                return True
        return False


def _read_coff_log(wanted: list[Place], inputs: Inputs, text: str) -> set[Place]:
    def base(path: str) -> str:
        return path.replace("\\", "/").rpartition("/")[2]

    loaded: dict[str, list[str]] = {}
    readings: dict[str, int] = {}
    for line in text.splitlines():
        if "Loaded " in line:
            label, _, symbol = line.partition("Loaded ")[2].rpartition(" for ")
            loaded.setdefault(label or symbol, []).append(symbol if label else "")  # link.exe gives no symbol
        elif "Reading " in line:
            path = os.path.realpath(line.partition("Reading ")[2])
            readings[path] = readings.get(path, 0) + 1
    loaded_files = {os.path.realpath(label) for label in loaded}

    taken = set()
    archives = [file.path for file in inputs.files if file.kind == identify.ARCHIVE]
    namesakes: dict[str, list[Place]] = {}
    for archive in archives:
        if any(base(place.archive) == base(archive) for place in wanted):
            for place, _ in objects_in(archive):
                namesakes.setdefault(f"{base(archive)}({base(place.member)})", []).append(place)
    for place in wanted:
        label = f"{base(place.archive)}({base(place.member)})"
        if not place.archive:  # between /start-lib and /end-lib: read once to be offered, again when taken
            is_taken = readings.get(os.path.realpath(place.path), 0) > 1
        elif label not in loaded:
            is_taken = place.offset == 0 and os.path.realpath(place.path) in loaded_files
        else:
            rivals = namesakes[label]
            firsts = (next((each for each in rivals if s in defined_symbols(each)), place) for s in loaded[label])
            is_taken = len(rivals) == 1 or place in firsts
        if is_taken:
            taken.add(place)
    return taken
