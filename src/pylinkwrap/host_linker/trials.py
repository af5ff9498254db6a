"""Which lazy objects the host link takes. Only the real linker knows, so it links once into a scratch file."""

from __future__ import annotations

from pylinkwrap.cmdline import ld
from pylinkwrap.cmdline.invocation import Invocation
from pylinkwrap.cmdline.line import RELOCATABLE, Additions
from pylinkwrap.cmdline.side_files import variables_without_side_files, without_side_files
from pylinkwrap.context import Context
from pylinkwrap.errors import ToolFailed
from pylinkwrap.formats import elf
from pylinkwrap.formats.binary import Place
from pylinkwrap.formats.object_file import ELF
from pylinkwrap.host_linker.real import RealLinker
from pylinkwrap.host_linker.trial_memory import TrialMemory
from pylinkwrap.inputs.collect import Inputs
from pylinkwrap.inputs.index import open_elf
from pylinkwrap.jobs.failures import ran_out
from pylinkwrap.linkers.base import TRIAL_OUTPUT, Linker, Loaded, Trial, has_resolved_symbols
from pylinkwrap.system.identity import lasting_identity
from pylinkwrap.system.process import ENGLISH, Finished

_STT_FILE = 4


def taken_members(
    wanted: list[Place],
    inputs: Inputs,
    linker: RealLinker,
    context: Context,
    search_dirs: list[str],
    *,
    may_guess: bool,
) -> Loaded:
    """`search_dirs` are those that the line needs from us to link at all. A guess spares running LTO in the trial."""
    kind = linker.kind
    memory = TrialMemory(f"{lasting_identity(linker.program)} {type(kind).__name__}", inputs, context.cache)
    remembered = memory.recall()
    if remembered is not None and (may_guess or not remembered.is_guess):
        return remembered
    runs = _Runs(linker.invocation, search_dirs, context)
    loaded = _try(kind, Trial(wanted, inputs, context.runner.workspace, runs.run), may_guess=may_guess)
    if runs.have_resolved_symbols:
        memory.remember(loaded)
    return loaded


def _try(kind: Linker, trial: Trial, *, may_guess: bool) -> Loaded:
    line = trial.inputs.line
    if not trial.inputs.has_lto:
        return kind.taken_members(trial)
    if may_guess and line.container == ELF and line.output_kind != RELOCATABLE:
        loaded = kind.taken_members(trial)
        if not kind.needs_lto_to_tell(loaded, trial):
            return loaded._replace(is_guess=True)
    return kind.taken_members(trial._replace(runs_lto=True))


def surviving_symbols(
    invocation: Invocation, collecting: list[str], search_dirs: list[str], context: Context
) -> set[tuple[str, str]] | None:
    """Those of an ELF link that collects its garbage with these options, as `with_their_sources` gives them.

    None if it fails, or if its output does not show local ones.
    """
    stripping = (*ld.STRIPS_ALL, "S", "strip-debug", "x", "discard-all", "retain-symbols-file")
    runs = _Runs(invocation, search_dirs, context, stripping)
    # Debug information only costs time here, but mold 1 leaves out the local symbols with it.
    for saving in (("--strip-debug",), ()):
        if runs.run(Additions(options=(*collecting, "--unresolved-symbols=ignore-all", *saving))).status:
            break
        output = open_elf(context.runner.workspace.scratch(TRIAL_OUTPUT))
        symbols = output.symbol_table(elf.SHT_SYMTAB) if output else []
        if any(each.binding == elf.STB_LOCAL and each.type == elf.STT_FUNC and each.section > 0 for each in symbols):
            return with_their_sources(symbols)
    return None


def with_their_sources(symbols: list[elf.ElfSymbol]) -> set[tuple[str, str]]:
    """The name of each definition, and for a local one that of its source file."""
    found, source = set(), ""
    for symbol in symbols:
        if symbol.type == _STT_FILE:
            source = symbol.name
        elif symbol.section > 0:
            found.add((symbol.name.partition("@")[0], source if symbol.binding == elf.STB_LOCAL else ""))
    return found


class _Runs:
    """Runs the linker for a trial, and keeps track of whether every run got far enough to be believed next time."""

    def __init__(
        self, invocation: Invocation, search_dirs: list[str], context: Context, unwanted: tuple[str, ...] = ()
    ) -> None:
        self._workspace, self._children = context.runner.workspace, context.children
        self._invocation = without_side_files(invocation, self._workspace.scratch(), unwanted)
        self._options = [f"-L{folder}" for folder in search_dirs]
        self.have_resolved_symbols = True

    def run(self, additions: Additions) -> Finished:
        workspace, linker = self._workspace, self._invocation.linker
        ours = additions._replace(options=(*self._options, *additions.options), output=workspace.scratch(TRIAL_OUTPUT))
        argv = self._invocation.command(ours, lambda text: workspace.write_scratch("trial.rsp", text))
        variables = {
            **variables_without_side_files(self._children.environment),
            **ENGLISH,
            "TMPDIR": workspace.scratch(),
        }
        finished = self._children.run(argv, capture=True, variables=variables)
        if ran_out(finished):  # what it traced until then is only a part
            headline = f"{linker} {finished.ending} while it chose archive members"
            raise ToolFailed("\n".join([headline, *finished.stderr.splitlines()[-3:]]), finished.exit_status)
        self.have_resolved_symbols = self.have_resolved_symbols and has_resolved_symbols(finished)
        return finished
