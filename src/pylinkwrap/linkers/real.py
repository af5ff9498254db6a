"""The real linker of one link. Which one it is gets asked only when the answer matters."""

from __future__ import annotations

import os

from pylinkwrap.cmdline.invocation import Invocation
from pylinkwrap.cmdline.line import CC, RELOCATABLE, Additions
from pylinkwrap.cmdline.response_files import all_words
from pylinkwrap.context import Context
from pylinkwrap.errors import ToolFailed
from pylinkwrap.formats.binary import Extent, Place
from pylinkwrap.formats.object_file import COFF, ELF
from pylinkwrap.inputs.collect import Inputs
from pylinkwrap.inputs.objects import HostObject
from pylinkwrap.inputs.search import Habits, SearchingLinker
from pylinkwrap.jobs.failures import ran_out
from pylinkwrap.linkers.base import TRIAL_OUTPUT, Library, Linker, Loaded, Trial
from pylinkwrap.linkers.table import any_linker, identify_linker
from pylinkwrap.system.digests import make_key
from pylinkwrap.system.identity import lasting_identity
from pylinkwrap.system.places import first_program_in, listed_folders, program_name
from pylinkwrap.system.process import ENGLISH, Finished

_CHOOSES_LINKER = ("-fuse-ld=", "--ld-path=", "-B", "--target=", "-m")


class RealLinker(SearchingLinker):
    def __init__(self, invocation: Invocation, context: Context) -> None:
        self.invocation, self.line, self._context = invocation, invocation.line, context
        self._kind: Linker | None = None
        self._program = ""
        self.may_guess = True  # at the members, rather than running LTO in a trial link too

    @property
    def kind(self) -> Linker:
        if self._kind is None:
            self._kind = identify_linker(self.line.container, self._name(), lambda: self._ask(["--version"]))
        return self._kind

    @property
    def apparent_kind(self) -> Linker:
        """As far as it is known without starting it."""
        return self._kind or identify_linker(self.line.container, self._name(), str)

    def _name(self) -> str:
        path = self.line.linker
        return program_name(os.path.realpath(path) if os.path.dirname(path) else path).lower()

    @property
    def habits(self) -> Habits:
        return self.kind.habits

    def builtin_dirs(self) -> list[str]:
        return self.kind.builtin_dirs(self.line, self._ask) if self.line.uses_builtin_dirs else []

    def keep_entries(self, objects: list[HostObject]) -> list[str]:
        may_drop_them = self.line.collects_garbage or self.line.container == COFF
        return self.kind.keep_entries(self.line, objects) if may_drop_them else []

    def add_library(self, library: Library) -> list[str]:
        return any_linker(self.line.container).add_library(self.line, library)

    def run(self, additions: Additions, *, capture: bool, variables: dict[str, str] | None = None) -> Finished | None:
        """The link itself. None if this link's runner only shows or prepares it."""
        runner = self._context.runner
        argv = self.invocation.command(additions, lambda text: runner.write("host.rsp", [Extent.of_bytes(text)]))
        return self._unless_killed(runner.run_for_output(argv, capture=capture, variables=variables))

    def taken_members(self, wanted: list[Place], inputs: Inputs, search_dirs: list[str]) -> Loaded:
        """`search_dirs` are those that the line needs from us to link at all."""
        from pylinkwrap.linkers.remembered import TrialMemory  # a plain link has no trial
        from pylinkwrap.linkers.trace import has_resolved_symbols

        kind = self.kind
        program = self._program or self._program_behind_driver()
        memory = TrialMemory(f"{lasting_identity(program)} {type(kind).__name__}", inputs, self._context.cache)
        loaded = memory.recall()
        if loaded is None or (loaded.is_guess and not self.may_guess):
            runs: list[Finished] = []
            loaded = self._try_link(wanted, inputs, search_dirs, runs)
            if all(map(has_resolved_symbols, runs)):
                memory.remember(loaded)
        return loaded

    def _try_link(self, wanted: list[Place], inputs: Inputs, search_dirs: list[str], runs: list[Finished]) -> Loaded:
        """How each run of the linker ended is added to `runs`."""
        from pylinkwrap.cmdline.side_files import variables_without_side_files, without_side_files

        options = [f"-L{folder}" for folder in search_dirs]
        workspace, children = self._context.runner.workspace, self._context.children
        invocation = without_side_files(self.invocation, workspace.scratch())
        variables = {**variables_without_side_files(children.environment), **ENGLISH, "TMPDIR": workspace.scratch()}

        def run_trial(additions: Additions) -> Finished:
            additions = additions._replace(
                options=(*options, *additions.options), output=workspace.scratch(TRIAL_OUTPUT)
            )
            argv = invocation.command(additions, lambda text: workspace.write_scratch("trial.rsp", text))
            finished = children.run(argv, capture=True, variables=variables)
            if ran_out(finished):  # what it traced until then is only a part
                headline = f"{invocation.linker} {finished.ending} while it chose archive members"
                raise ToolFailed("\n".join([headline, *finished.stderr.splitlines()[-3:]]), finished.exit_status)
            runs.append(finished)
            return finished

        trial = Trial(wanted, inputs, workspace, run_trial)
        if not inputs.has_lto:
            return self.kind.taken_members(trial)
        if self.may_guess and self.line.container == ELF and self.line.output_kind != RELOCATABLE:
            loaded = self.kind.taken_members(trial)
            if not self.kind.needs_lto_to_tell(loaded, trial):
                return loaded._replace(is_guess=True)
        return self.kind.taken_members(trial._replace(runs_lto=True))

    def _unless_killed(self, finished: Finished | None) -> Finished | None:
        if finished and finished.status < 0:
            raise ToolFailed(f"{self.invocation.linker} {finished.ending}", finished.exit_status)
        return finished

    def _ask(self, question: list[str]) -> str:
        self._program = self._program or self._program_behind_driver()
        argv, cache = [self._program, *question], self._context.cache
        key = make_key("linker", [("identity", lasting_identity(self._program)), *(("word", word) for word in argv)])
        answer = cache.recall(key)
        if answer is None:
            if not os.path.isfile(self._program):
                return ""  # the link itself will say that it is missing
            finished = self._context.children.ask(argv)
            answer = finished.printed
            if answer and not ran_out(finished):
                cache.remember(key, answer)
        return str(answer)

    def _program_behind_driver(self) -> str:
        if self.invocation.dialect.name != CC:
            return self.invocation.linker
        name = self.line.linker
        if program_name(name) in ("", "collect2"):
            choices = [word for word in all_words(self.invocation.arguments) if word.startswith(_CHOOSES_LINKER)]
            name = self._context.children.ask([self.invocation.linker, *choices, "-print-prog-name=ld"]).stdout.strip()
        return name if os.path.dirname(name) else first_program_in(listed_folders("PATH"), name) or name
