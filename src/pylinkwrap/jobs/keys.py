"""The keys of one link's jobs. Many jobs share a tool or an input, so each is read once."""

from __future__ import annotations

import os

from pylinkwrap.formats.binary import Extent
from pylinkwrap.formats.identify import is_elf
from pylinkwrap.jobs.cache import Cache
from pylinkwrap.jobs.hidden_inputs import may_include_files, programs_behind, settings_of_tools
from pylinkwrap.jobs.job import Argument, Extracted, Job, Located, Output, Program
from pylinkwrap.system.digests import digest, make_key
from pylinkwrap.system.identity import file_identity


class Keys:
    def __init__(self, cache: Cache, environment: dict[str, str]) -> None:
        self._cache, self._environment = cache, environment
        self._tools: dict[Program, str] = {}
        self._digests: dict[tuple[Extent, str], str] = {}
        self._includes_files: dict[tuple[Extent, str], bool] = {}

    def of_job(self, job: Job) -> str:
        if job.program not in self._tools:
            settings = [("variable", setting) for setting in settings_of_tools(self._environment)]
            self._tools[job.program] = make_key("tool", [("program", self.of_program(job.program)), *settings])
        fields = [("tool", self._tools[job.program]), *map(self._field, job.arguments)]
        fields += [("read", f"{os.path.basename(path)} {self._cache.file_digest(path)}") for path in job.reads]
        return make_key("job", fields)

    def of_program(self, program: Program) -> str:
        """The same on every machine that has this build of it."""
        files = (*programs_behind(program.path), *program.parts)
        return make_key(
            "program", [("version", program.version), *(("file", self._cache.file_digest(path)) for path in files)]
        )

    def digest(self, content: Extent) -> str:
        state = _state_of(content)
        if state not in self._digests:
            self._digests[state] = digest(content)
        return self._digests[state]

    def misses_inputs_of(self, job: Job) -> bool:
        """Whether assembly in its bitcode may read files that no key can know of."""
        for content in (*(file.content for file in job.inputs), *map(Extent.of_file, job.reads)):
            state = _state_of(content)
            if state not in self._includes_files:
                self._includes_files[state] = not is_elf(view := content.view()) and may_include_files(view)
            if self._includes_files[state]:
                return True
        return False

    def _field(self, argument: Argument) -> tuple[str, str]:
        if isinstance(argument, Extracted):
            extension = argument.name.rpartition(".")[2]  # tools may go by it
            content = argument.digest or self.digest(argument.content)
            return "input", f"{argument.prefix} {extension} {content} {argument.suffix}"
        if isinstance(argument, Located):
            return "path", argument.role
        if isinstance(argument, Output):
            return "output", argument.prefix
        return "text", argument


def _state_of(content: Extent) -> tuple[Extent, str]:
    return content, file_identity(content.path) if content.path else ""
