"""Defines `Job`: one run of a tool, described fully enough to be cached.

An argument of a job is one of these:

    text        is part of the cache key
    Extracted   is an input file, keyed by its content, and written to disk only if the job has to run
    Located     holds a path, and is left out of the key. The job's `reads` list such files, which are keyed by content
    Output      is the path of the result

So no key depends on a file's name, or on its position in the link.

Work that takes several jobs is a *recipe*: a generator that yields the jobs that may run side by side, and is sent
their outcomes. If a job fails, its `JobFailed` is raised at the `yield`.
"""

from __future__ import annotations

from pylinkwrap.formats.binary import ByteRange
from pylinkwrap.jobs.cache import key_of
from pylinkwrap.record import Record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Generator, Sequence

    from pylinkwrap.jobs.cache import Input

    Recipe = Generator[list["Job"], list["Outcome"], "Outcome"]
else:
    Recipe = object  # only for annotations, in modules that import it without a TYPE_CHECKING block


class Program(Record):
    """The tool that a job runs."""

    path: str
    version: str = ""
    parts: tuple[str, ...] = ()  # other files that hold its code
    role: str = ""  # by which another machine finds its own copy


class Extracted(Record):
    """An input file of a job, which the runner writes into the workspace."""

    name: str  # in the workspace
    content: ByteRange
    label: str  # what messages call it
    prefix: str = ""
    suffix: str = ""
    digest: str = ""  # if set, the key has this in the place of the content's hash
    make: Callable[[], ByteRange] | None = None  # gives the content, which is then made only if the job has to run

    @staticmethod
    def on_demand(name: str, label: str, inputs: Sequence[Input], make: Callable[[], ByteRange]) -> Extracted:
        """Return a file that is made only if its job has to run. `inputs` are all that the content depends on."""
        return Extracted(name, ByteRange.of_bytes(b""), label, digest=key_of("made on demand", inputs, []), make=make)


class Located(Record):
    """An argument that holds a path, which differs between machines."""

    text: str
    role: str = ""  # keyed in the text's place


class Output(Record):
    """The argument that names the job's output."""

    prefix: str = ""
    added: str = ""  # what the tool appends to the name that it is given


Argument = str | Extracted | Located | Output


class Job(Record):
    """One run of a tool that makes one file."""

    program: Program
    arguments: Sequence[Argument]
    output: str  # a name in the workspace
    subject: str  # for messages
    reads: tuple[str, ...] = ()  # the files that it reads besides its `Extracted` arguments
    cacheable: bool = True
    unkeyed: tuple[str, ...] = ()  # options that cannot change the result
    response_option: tuple[str, ...] = ()  # how to name a response file, if not with @
    side_files: str = ""  # other files that it writes next to its own are moved to this path plus their name
    output_folder: str = ""  # the user's folder for the .dwo files that it writes, which are cached with its result
    may_fail: bool = False  # its recipe goes on after undefined symbols, so that outcome is remembered too
    is_partition: bool = False  # one of the many jobs of an incremental link, which a cluster may take
    stays_here: bool = False  # it must not go to a cluster, although it is a partition
    hidden_variables: tuple[str, ...] = ()  # those of the environment that would mislead the tool
    files: tuple[str, ...] = ()  # the labels of those that it compiles, for the time trace

    def with_inputs_made(self) -> Job:
        """Return the job with the content of each input that is made on demand."""

        def made(argument: Argument) -> Argument:
            if isinstance(argument, Extracted) and argument.make:
                return argument._replace(content=argument.make(), make=None)
            return argument

        return self._replace(arguments=list(map(made, self.arguments)))

    @property
    def inputs(self) -> list[Extracted]:
        """Return the arguments that are files which we write for the tool."""
        return [argument for argument in self.arguments if isinstance(argument, Extracted)]

    def command(self, path_of: Callable[[str], str]) -> list[str]:
        """Return the job's command line. `path_of` gives the path of a name in the workspace."""

        def spelled(argument: Argument) -> str:
            if isinstance(argument, Extracted):
                return argument.prefix + path_of(argument.name) + argument.suffix
            if isinstance(argument, Output):
                return argument.prefix + path_of(self.output).removesuffix(argument.added)
            return argument.text if isinstance(argument, Located) else argument

        return [self.program.path, *map(spelled, self.arguments), *self.unkeyed]


class Outcome(Record):
    """The result of a job or of a recipe."""

    content: ByteRange
    printed: str = ""
    cached: bool = False
    worker: str = ""  # that made it, if another machine did
    renamed: dict[str, str] = {}  # of an image, its names for those of its inputs  # noqa: RUF012  it is never changed
    ptx: ByteRange | None = None  # of an NVIDIA image, if a single module of PTX has all of its code

    def after(self, earlier: list[Outcome]) -> Outcome:
        """Return this outcome as the last of several steps.

        It has all their messages, and is cached only if all were.
        """
        steps = [*earlier, self]
        return self._replace(printed="".join(step.printed for step in steps), cached=all(step.cached for step in steps))


def just(job: Job) -> Recipe:
    """Return a recipe that runs one job."""
    (outcome,) = yield [job]
    return outcome
