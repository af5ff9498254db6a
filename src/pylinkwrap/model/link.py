"""`Link`, the one value that every phase of a link is given, and `Restart`, by which a phase asks for another try."""

from __future__ import annotations

from pylinkwrap.host.arguments.line import LinkCommand
from pylinkwrap.host.arguments.options import Options
from pylinkwrap.host.inputs.collect import Inputs
from pylinkwrap.host.real import RealLinker
from pylinkwrap.jobs.cache import Cache
from pylinkwrap.jobs.runner import Runner
from pylinkwrap.model.explanation import Explanation
from pylinkwrap.record import Record
from pylinkwrap.system.diagnostics import Diagnostics
from pylinkwrap.system.process import Children
from pylinkwrap.toolchain.resolved import Toolchains
from pylinkwrap.toolchain.toolchain import Toolchain

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pylinkwrap.formats.binary import ObjectId
    from pylinkwrap.host.inputs.objects import HostObject


class Lessons(Record):
    """What the earlier tries of a link have shown. Each restart adds to it, so a link cannot restart for ever."""

    # Whether we may predict the members that host LTO extracts, and assume that the host can link unused members.
    may_guess: bool = True
    entries_in_output: frozenset[str] | None = None  # set if a host link had other entries than we predicted
    may_rename: bool = True  # false once kernels with duplicate names have been renamed
    used_kernels: frozenset[str] = frozenset()  # --gc-kernels must keep these, since a member that we add uses them
    requested_symbols: frozenset[str] = frozenset()  # we have added --undefined for these


class Link(Record):
    """One link: what the user asked for, the files that this names, and the means to do the work."""

    options: Options  # pylinkwrap's own
    linker: RealLinker  # the real linker, with the user's arguments
    inputs: Inputs
    runner: Runner
    diagnostics: Diagnostics
    toolchains: Toolchains
    explanation: Explanation  # collects the lines of --explain
    llvm: int = 0  # the major version that made the objects; 0 until they are selected, or if they do not tell
    fork: str = ""  # the vendor whose fork of LLVM made them, such as "AMD"
    lessons: Lessons = Lessons()

    @property
    def command(self) -> LinkCommand:
        """Return the parsed command line of the real linker."""
        return self.inputs.command

    @property
    def cache(self) -> Cache:
        return self.runner.cache

    @property
    def children(self) -> Children:
        """Return what starts the tools that only answer a question. Those that do work go through the runner."""
        return self.runner.children

    @property
    def environment(self) -> dict[str, str]:
        return self.runner.children.environment

    @property
    def toolchain(self) -> Toolchain:
        """Return the LLVM tools that suit the objects. They are found on first use, since a plain link needs none."""
        return self.toolchains.get(self.options.toolchain, self.llvm, self.fork)

    def following(self, llvm: int, fork: str = "") -> Link:
        """Return the link with the tools that suit objects from that version of LLVM, and from that vendor's fork."""
        return self._replace(llvm=llvm, fork=fork)

    def with_objects_replaced(self, contents: dict[ObjectId, bytes]) -> Link:
        """Return the link with copies of the files that hold these objects, in which the objects have new contents."""
        from pylinkwrap.host.inputs.copies import copy_with_objects_replaced  # most links edit no input

        return self.with_files_replaced(copy_with_objects_replaced(contents, self.inputs, self.runner.workspace))

    def without_objects(self, objects: list[HostObject]) -> Link:
        """Return the link with copies of the files that hold these ELF objects, in which the objects are empty."""
        from pylinkwrap.formats.elf_writer import write_elf
        from pylinkwrap.host.inputs.copies import copy_with_objects_replaced

        contents = {}
        for host_object in objects:
            contents[host_object.id] = b"".join(part.view() for part in write_elf(host_object.machine, []))
        copies = copy_with_objects_replaced(contents, self.inputs, self.runner.workspace, have_no_symbols=True)
        return self.with_files_replaced(copies)

    def with_files_replaced(self, copies: dict[str, str]) -> Link:
        """Return the link with a copy in the place of each of these input files, wherever the file is named."""
        from pylinkwrap.host.substitution import substitute

        return self._with_linker(substitute(self.linker, self.inputs, copies))

    def with_options_first(self, options: list[str]) -> Link:
        """Return the link with these options of GNU ld before the user's arguments."""
        from pylinkwrap.host.arguments.respelling import with_options_first

        invocation = with_options_first(self.linker.invocation, options, self.children)
        return self._with_linker(RealLinker(invocation, self.runner))

    def _with_linker(self, linker: RealLinker) -> Link:
        """Return a link that uses this linker, with the inputs read again from that linker's command line."""
        inputs = self.inputs.read_again(linker.command, linker, self.cache, self.runner.workspace.origins)
        return self._replace(linker=linker, inputs=inputs)


class Restart(Exception):
    """A phase has found that the link has to start again as `link`. `--explain` prints the reason."""

    def __init__(self, link: Link, reason: str) -> None:
        super().__init__(reason)
        self.link = link
        self.reason = reason
