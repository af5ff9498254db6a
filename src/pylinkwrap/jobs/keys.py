"""Computes the cache keys of a link's jobs."""

from __future__ import annotations

import os

from pylinkwrap.formats.binary import ByteRange
from pylinkwrap.formats.identify import is_elf
from pylinkwrap.jobs.cache import Cache, key_of
from pylinkwrap.jobs.hidden_inputs import may_include_files, programs_behind, settings_of_tools
from pylinkwrap.jobs.job import Argument, Extracted, Job, Located, Output, Program
from pylinkwrap.system.digests import digest, make_key
from pylinkwrap.system.identity import file_identity

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from pylinkwrap.jobs.cache import Input


class Keys:
    """Computes cache keys, and remembers the hashes of tools and inputs, since many jobs share those."""

    def __init__(self, cache: Cache, environment: dict[str, str]) -> None:
        self._cache = cache
        self._environment = environment
        self._tools: dict[Program, str] = {}
        self._digests: dict[tuple[ByteRange, str], str] = {}
        self._includes_files: dict[tuple[ByteRange, str], bool] = {}

    def of_job(self, job: Job) -> str:
        """Return the key of a job, made from its tool, its arguments and the contents of its inputs."""
        fields = [("tool", self._of_tool(job.program)), *map(self._field, job.arguments)]
        for path in job.reads:
            fields.append(("read", f"{os.path.basename(path)} {self._cache.file_digest(path)}"))
        return make_key("job", fields)

    def of_value(self, purpose: str, inputs: Sequence[Input | ByteRange], tools: list[Program]) -> str:
        """Return the key of a value that jobs of these tools compute. A ByteRange counts by its content."""
        plain_inputs: list[Input] = []
        for value in inputs:
            plain_inputs.append(self.digest(value) if isinstance(value, ByteRange) else value)
        return key_of(purpose, plain_inputs, list(map(self._of_tool, tools)))

    def of_program(self, program: Program) -> str:
        """Return a key that is the same on every machine that has this build of the program."""
        fields = [("version", program.version)]
        for path in (*programs_behind(program.path), *program.parts):
            fields.append(("file", self._cache.file_digest(path)))
        return make_key("program", fields)

    def digest(self, content: ByteRange) -> str:
        """Return the content hash of some bytes."""
        state = _state_of(content)
        if state not in self._digests:
            self._digests[state] = digest(content)
        return self._digests[state]

    def misses_inputs_of(self, job: Job) -> bool:
        """Tell whether assembly in the job's bitcode may read files that no key can know of."""
        contents = [file.content for file in job.inputs] + [ByteRange.of_file(path) for path in job.reads]
        for content in contents:
            state = _state_of(content)
            if state not in self._includes_files:
                view = content.view()
                self._includes_files[state] = not is_elf(view) and may_include_files(view)
            if self._includes_files[state]:
                return True
        return False

    def _of_tool(self, program: Program) -> str:
        """Return the key of a program together with the environment variables that it reads."""
        if program not in self._tools:
            settings = [("variable", setting) for setting in settings_of_tools(self._environment)]
            self._tools[program] = make_key("tool", [("program", self.of_program(program)), *settings])
        return self._tools[program]

    def _field(self, argument: Argument) -> tuple[str, str]:
        """Return what one argument contributes to a key."""
        if isinstance(argument, Extracted):
            extension = argument.name.rpartition(".")[2]  # tools may go by it
            content = argument.digest or self.digest(argument.content)
            return "input", f"{argument.prefix} {extension} {content} {argument.suffix}"
        if isinstance(argument, Located):
            return "path", argument.role
        if isinstance(argument, Output):
            return "output", argument.prefix
        return "text", argument


def _state_of(content: ByteRange) -> tuple[ByteRange, str]:
    """Return a value that changes when these bytes may have changed."""
    return content, file_identity(content.path) if content.path else ""
