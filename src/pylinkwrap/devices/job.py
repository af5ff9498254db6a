"""One run of a device tool, described fully enough to be cached.

An argument is text, which is part of the key; `Extracted` bytes, keyed by content and written to a file
only on a miss; or a `Located` word that holds a path and is left out of the key. The files behind
located words are listed in `reads` and keyed by content.
"""

from __future__ import annotations

import os

from pylinkwrap.cmdline import response
from pylinkwrap.errors import DeviceLinkFailed
from pylinkwrap.formats.binary import Extent
from pylinkwrap.formats.identify import is_bitcode
from pylinkwrap.record import Record
from pylinkwrap.system.digests import digest, make_key

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from pylinkwrap.cmdline.invocation import Invocation
    from pylinkwrap.devices.code import DeviceCode
    from pylinkwrap.devices.plan import Plan
    from pylinkwrap.inputs.collect import Inputs
    from pylinkwrap.system.workspace import Workspace
    from pylinkwrap.toolchain.resolved import Toolchain

_FOLDER = "\0"  # stands for the workspace in what a tool printed


class Extracted(Record):
    name: str
    content: Extent
    label: str
    prefix: str = ""
    suffix: str = ""


class Located(Record):
    text: str
    role: str = ""  # keyed in the text's place


class Output(Record):
    prefix: str = ""


Argument = str | Extracted | Located | Output


class Job(Record):
    tool: str
    arguments: Sequence[Argument]
    output: str  # a name in the workspace
    subject: str  # for messages
    reads: tuple[str, ...] = ()
    cacheable: bool = True
    unkeyed: tuple[str, ...] = ()  # options that cannot change the result
    response_option: tuple[str, ...] = ()  # how to name a response file, if not with @


class Outcome(Record):
    content: Extent
    printed: str = ""
    cached: bool = False

    def after(self, *earlier: Outcome) -> Outcome:
        """This outcome as the last of several steps."""
        steps = (*earlier, self)
        return Outcome(self.content, "".join(each.printed for each in steps), all(each.cached for each in steps))


class DeviceLink(Record):
    """What a backend needs to link one target."""

    plan: Plan
    name: str  # starts the names of its files
    invocation: Invocation
    inputs: Inputs
    toolchain: Toolchain
    workspace: Workspace

    @property
    def keeps_bitcode(self) -> bool:
        """For the OpenMP JIT. Code that is already compiled cannot go back."""
        return self.invocation.options.embed_bitcode and all(
            is_bitcode(each.content.view()) for each in self.plan.taken
        )

    def extracted(self, code: list[DeviceCode], group: str = "", suffix: str = ".o") -> list[Extracted]:
        return [Extracted(f"{self.name}-{group}{at}{suffix}", each.content, each.label) for at, each in enumerate(code)]

    def job(self, tool: str, arguments: Sequence[Argument], suffix: str = ".img") -> Job:
        return Job(tool, arguments, self.name + suffix, f"the device link for {self.plan.target}")


def run_job(job: Job, toolchain: Toolchain, workspace: Workspace) -> Outcome:
    output, cache = workspace.path(job.output), workspace.cache
    argv = [job.tool, *(_spell(argument, output, workspace) for argument in job.arguments), *job.unkeyed]
    key = _key(job, toolchain, workspace) if job.cacheable and cache.reuses_results and not workspace.kept_in else ""
    printed = cache.fetch(key, output) if key else None
    workspace.show(argv, "" if printed is None else "the result of this command came from the cache")
    if printed is not None:
        return Outcome(Extent.of_file(output), _with_labels(printed, job), True)
    if workspace.dry_run:
        return Outcome(Extent(output, 0, 0))

    for argument in job.arguments:
        if isinstance(argument, Extracted) and argument.content.path != workspace.path(argument.name):
            workspace.write(argument.name, [argument.content])
    if response.command_size(argv) > response.MAX_COMMAND:
        syntax = response.WINDOWS if os.name == "nt" else response.GNU
        path = workspace.write(job.output + ".rsp", [Extent.of_bytes(response.render(argv[1:], syntax))])
        argv = [job.tool, *job.response_option, path if job.response_option else "@" + path]
    if os.path.exists(output):
        os.unlink(output)
    finished = workspace.run(argv, capture=True, variables=workspace.tool_variables())
    printed = finished.stdout + finished.stderr
    for folder in dict.fromkeys((workspace.path(), workspace.scratch())):
        printed = printed.replace(folder, _FOLDER).replace(folder.replace("\\", "/"), _FOLDER)
    if finished.status or not os.path.exists(output):
        ending = finished.ending if finished.status else "wrote no output"
        message = f"{job.subject} failed: {os.path.basename(job.tool)} {ending}"
        raise DeviceLinkFailed(message, finished.exit_status or 1, _with_labels(printed, job))
    content = Extent.of_file(output)
    if key and not any(path in printed for path in job.reads):  # such a message would be wrong elsewhere
        cache.store(key, content, printed)
    return Outcome(content, _with_labels(printed, job), False)


def _spell(argument: Argument, output: str, workspace: Workspace) -> str:
    if isinstance(argument, str):
        return argument
    if isinstance(argument, Located):
        return argument.text
    if isinstance(argument, Output):
        return argument.prefix + output
    return argument.prefix + workspace.path(argument.name) + argument.suffix


def _key(job: Job, toolchain: Toolchain, workspace: Workspace) -> str:
    cache = workspace.cache
    fields = [("llvm", toolchain.version), ("name", job.output)]
    fields += [("tool", cache.file_digest(path)) for path in (job.tool, toolchain.llvm_library) if path]
    for argument in job.arguments:
        if isinstance(argument, Extracted):
            fields.append(("input", f"{argument.prefix} {argument.name} {digest(argument.content)}"))
        elif isinstance(argument, Located):
            fields.append(("path", argument.role))
        else:
            fields.append(("text", argument) if isinstance(argument, str) else ("output", argument.prefix))
    fields += [("read", f"{os.path.basename(path)} {cache.file_digest(path)}") for path in job.reads]
    return make_key("job", fields)


def _with_labels(printed: str, job: Job) -> str:
    """A tool's messages, with the user's names in place of our temporary files."""
    labels = {each.name: each.label for each in job.arguments if isinstance(each, Extracted)}
    first, *pieces = printed.split(_FOLDER)
    for piece in pieces:
        length = next((at for at, each in enumerate(piece) if not (each.isalnum() or each in "._+-")), len(piece))
        name = piece[:length].rstrip(".")
        first += labels.get(name, "(the linked device code)") + piece[len(name) :]
    return first
