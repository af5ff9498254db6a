"""One run of a tool, described fully enough to be cached.

An argument is text, which is part of the key; `Extracted` bytes, keyed by content and written to a file
only on a miss; or a `Located` word that holds a path and is left out of the key. The files behind
located words are listed in `reads` and keyed by content. No file's name or position in the link is keyed.

Work of several jobs is a recipe: a generator that yields the jobs that may run side by side, and is sent
their outcomes. If one fails, its `JobFailed` is raised at the `yield`.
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


class Program(Record):
    path: str
    version: str = ""
    parts: tuple[str, ...] = ()  # other files that hold its code
    role: str = ""  # by which another machine finds its own copy


class Extracted(Record):
    name: str  # in the workspace
    content: ByteRange
    label: str  # what messages call it
    prefix: str = ""
    suffix: str = ""
    digest: str = ""  # keyed in the content's place: of the part that the tool reads, or of what `make` will give
    make: Callable[[], ByteRange] | None = None  # gives the content, which is then made only if the job has to run

    @staticmethod
    def on_demand(name: str, label: str, inputs: Sequence[Input], make: Callable[[], ByteRange]) -> Extracted:
        """Return a file that is made only if its job has to run. `inputs` are all that the content depends on."""
        return Extracted(name, ByteRange.of_bytes(b""), label, digest=key_of("made on demand", inputs, []), make=make)


class Located(Record):
    text: str
    role: str = ""  # keyed in the text's place


class Output(Record):
    prefix: str = ""
    added: str = ""  # what the tool appends to the name that it is given


Argument = str | Extracted | Located | Output


class Job(Record):
    program: Program
    arguments: Sequence[Argument]
    output: str  # a name in the workspace
    subject: str  # for messages
    reads: tuple[str, ...] = ()
    cacheable: bool = True
    unkeyed: tuple[str, ...] = ()  # options that cannot change the result
    response_option: tuple[str, ...] = ()  # how to name a response file, if not with @
    side_files: str = ""  # other files that it writes next to its own are moved to this path plus their name
    may_fail: bool = False  # its recipe goes on after undefined symbols, so that outcome is remembered too
    is_part: bool = False  # one of an incremental link's many, which a cluster may take
    stays_here: bool = False  # although it is a part
    hidden_variables: tuple[str, ...] = ()  # those of the environment that would mislead the tool
    files: tuple[str, ...] = ()  # the labels of those that it compiles, for the time trace

    def with_inputs_made(self) -> Job:
        def made(argument: Argument) -> Argument:
            if isinstance(argument, Extracted) and argument.make:
                return argument._replace(content=argument.make(), make=None)
            return argument

        return self._replace(arguments=list(map(made, self.arguments)))

    @property
    def inputs(self) -> list[Extracted]:
        return [argument for argument in self.arguments if isinstance(argument, Extracted)]

    def command(self, path_of: Callable[[str], str]) -> list[str]:
        """`path_of` tells where a name in the workspace is."""

        def spelled(argument: Argument) -> str:
            if isinstance(argument, Extracted):
                return argument.prefix + path_of(argument.name) + argument.suffix
            if isinstance(argument, Output):
                return argument.prefix + path_of(self.output).removesuffix(argument.added)
            return argument.text if isinstance(argument, Located) else argument

        return [self.program.path, *map(spelled, self.arguments), *self.unkeyed]


class Outcome(Record):
    content: ByteRange
    printed: str = ""
    cached: bool = False
    worker: str = ""  # that made it, if another machine did
    renamed: dict[str, str] = {}  # of an image, its names for those of its inputs  # noqa: RUF012  it is never changed

    def after(self, earlier: list[Outcome]) -> Outcome:
        """This outcome as the last of several steps."""
        steps = [*earlier, self]
        return self._replace(printed="".join(step.printed for step in steps), cached=all(step.cached for step in steps))


def just(job: Job) -> Recipe:
    (outcome,) = yield [job]
    return outcome
