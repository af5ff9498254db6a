"""This module runs the real linker of one link. It asks which linker that is only when the answer matters."""

from __future__ import annotations

import os

from pylinkwrap.errors import ToolFailed
from pylinkwrap.formats.binary import ByteRange, decode, read_file
from pylinkwrap.formats.object_file import COFF, ELF
from pylinkwrap.host.arguments.invocation import Invocation
from pylinkwrap.host.arguments.line import CC, LD, Additions, InputRequest
from pylinkwrap.host.arguments.response_files import Argument, all_words
from pylinkwrap.host.inputs.objects import HostObject
from pylinkwrap.host.inputs.search import SearchingLinker, SearchRules
from pylinkwrap.host.linkers.base import Library, Linker
from pylinkwrap.host.linkers.table import any_linker, identify_linker
from pylinkwrap.jobs.cache import DoNotStore
from pylinkwrap.jobs.failures import ran_out
from pylinkwrap.jobs.runner import Runner
from pylinkwrap.system.places import first_program_in, is_script, listed_folders, program_name
from pylinkwrap.system.process import Finished
from pylinkwrap.system.workspace import remove_quietly
from pylinkwrap.toolchain.shims import COLLECT2

_CHOOSES_LINKER = ("-fuse-ld=", "--ld-path=", "-B", "--target=", "-m")


class RealLinker(SearchingLinker):
    """The linker or compiler driver that does the host link, with the user's arguments."""

    def __init__(self, invocation: Invocation, runner: Runner) -> None:
        self.invocation = invocation
        self.command = invocation.command
        self.runner = runner
        self._flavour: Linker | None = None
        self._program = ""

    @property
    def flavour(self) -> Linker:
        """Return which linker this is. If its name does not tell, run it with --version."""
        if self._flavour is None:
            self._flavour = identify_linker(self.command.container, self._name(), lambda: self._ask(["--version"]))
        return self._flavour

    @property
    def apparent_flavour(self) -> Linker:
        """Return which linker this is, as far as that is known without starting it."""
        return self._flavour or identify_linker(self.command.container, self._name(), str)

    def _name(self) -> str:
        """Return the linker's program name in lower case, after following symbolic links."""
        path = self.command.linker
        return program_name(os.path.realpath(path) if os.path.dirname(path) else path).lower()

    @property
    def search_rules(self) -> SearchRules:
        return self.flavour.search_rules

    @property
    def keeps_wrapped_references_weak(self) -> bool:
        """Tell whether under --wrap=f a weak reference to __real_f gives a weak reference to f."""
        return self.flavour.keeps_wrapped_references_weak(self._ask)

    def builtin_dirs(self) -> list[str]:
        """Return the folders that the linker searches for libraries without being told to."""
        return self.flavour.builtin_dirs(self.command, self._ask) if self.command.uses_builtin_dirs else []

    def library_found_by_script(self, request: InputRequest) -> str | None:
        if self.command.container != ELF or self.command.syntax != LD or not is_script(self.program):
            return None
        workspace = self.runner.workspace
        listing = workspace.scratch("library.d")
        question = ["-m", self.command.emulation] if self.command.emulation else []
        question += ["-shared", "-o", workspace.scratch("library.so"), f"--dependency-file={listing}"]
        question += ["-Bstatic"] if request.static else []
        remove_quietly(listing)
        self.runner.children.ask([self.program, *question, f"-l{request.name}"])
        if not os.path.isfile(listing):
            return None

        # After the rule for the output, the listing has an empty rule for each input.
        names = (
            (request.name[1:],) if request.name.startswith(":") else (f"lib{request.name}.so", f"lib{request.name}.a")
        )
        for line in decode(read_file(listing)).splitlines():
            path = line.removesuffix(":")
            if line.endswith(":") and os.path.basename(path) in names:
                return path if os.path.exists(path) else path.replace("\\", "")
        return None

    def keep_entries(self, objects: list[HostObject]) -> list[str]:
        """Return the options without which the linker would drop the objects' entries."""
        may_drop_them = self.command.collects_garbage or self.command.container == COFF
        return self.flavour.keep_entries(self.command, objects) if may_drop_them else []

    def add_library(self, library: Library) -> list[str]:
        """Return the options that link a runtime library."""
        return any_linker(self.command.container).add_library(self.command, library)

    def run(self, additions: Additions, *, capture: bool, variables: dict[str, str] | None = None) -> Finished:
        """Run the real link with these additions. Raise ToolFailed if a signal ends the linker."""
        runner = self.runner
        argv = self._with_copies_kept().argv_with(
            additions, lambda text: runner.write("host.rsp", [ByteRange.of_bytes(text)])
        )
        finished = runner.run_for_output(argv, capture=capture, variables=variables)
        if finished.status < 0:
            raise ToolFailed(f"{self.invocation.linker} {finished.ending}", finished.exit_status)
        return finished

    def _with_copies_kept(self) -> Invocation:
        """Return the invocation to run. If intermediate files are kept, it names lasting copies of our edited inputs.

        A command that we show to the user has to work after we have ended.
        """
        runner = self.runner
        words = all_words(self.invocation.arguments)
        if not (runner.workspace.kept_in and runner.workspace.origins):
            return self.invocation
        scratch = runner.workspace.scratch()
        for copy in filter(os.path.isfile, runner.workspace.origins):
            runner.write(copy.removeprefix(scratch), [ByteRange.of_file(copy)])
        kept = runner.workspace.moved_to(runner.workspace.kept_in, words)
        return self.invocation._replace(arguments=[Argument("", kept, False)])

    @property
    def program(self) -> str:
        """Return the path of the linker itself, even where a compiler driver stands in front of it."""
        self._program = self._program or self._program_behind_driver()
        return self._program

    def _ask(self, question: list[str]) -> str:
        """Return what the linker prints when it is run with just these arguments. The answer is cached."""
        argv = [self.program, *question]

        def ask() -> str:
            if not os.path.isfile(self.program):
                raise DoNotStore("")  # the link itself will say that it is missing
            finished = self.runner.children.ask(argv)
            if not finished.printed or ran_out(finished):
                raise DoNotStore(finished.printed)
            return finished.printed

        return self.runner.cache.memo("linker", argv, [self.program], ask)

    def _program_behind_driver(self) -> str:
        """Return the linker that will run. Behind a compiler driver, the driver may have to be asked for it."""
        if program_name(self.invocation.linker) == COLLECT2:
            from pylinkwrap.host.collect2 import linker_run_by  # few links come through our collect2

            linker = linker_run_by(self.invocation.linker, self.command.words, self.runner.children, self.runner.cache)
            return linker or self.invocation.linker
        if self.invocation.dialect.name != CC:
            return self.invocation.linker
        name = self.command.linker
        if program_name(name) in ("", COLLECT2):
            choices = [word for word in all_words(self.invocation.arguments) if word.startswith(_CHOOSES_LINKER)]
            name = self.runner.children.ask([self.invocation.linker, *choices, "-print-prog-name=ld"]).stdout.strip()
        if os.path.dirname(name):
            return name
        return first_program_in(listed_folders("PATH"), name) or name
