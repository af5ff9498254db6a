"""The link of one image, as a device is asked for it."""

from __future__ import annotations

from pylinkwrap.host.arguments.line import LinkCommand
from pylinkwrap.host.inputs.collect import Inputs
from pylinkwrap.jobs.job import Argument, Extracted, Job, Output, Program
from pylinkwrap.model.code import DeviceObject
from pylinkwrap.model.image import BITCODE, Import, form_of
from pylinkwrap.model.link import Link
from pylinkwrap.model.plan import Plan
from pylinkwrap.model.target import Target
from pylinkwrap.record import Record
from pylinkwrap.system.places import beside

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence


class DeviceLink(Record):
    """What a device needs to link one image."""

    plan: Plan
    name: str  # starts the names of its files
    parent: Link  # the link that it is a part of
    file_suffix: str = ""  # for the files that its options name, where another target has the same options
    imports: tuple[Import, ...] = ()

    @property
    def inputs(self) -> Inputs:
        return self.parent.inputs

    @property
    def command(self) -> LinkCommand:
        """Return the parsed command line of the host link."""
        return self.parent.command

    @property
    def target(self) -> Target:
        return self.plan.target

    @property
    def keeps_bitcode(self) -> bool:
        """For the OpenMP JIT. Code that is already compiled cannot go back."""
        return self.parent.options.embed_bitcode and all(
            form_of(code.content) == BITCODE for code in self.plan.required
        )

    @property
    def side_files(self) -> str:
        """What the paths of remarks and the like begin with."""
        return beside(self.inputs.output) + "."

    def extracted(self, code: list[DeviceObject], group: str = "", suffix: str = ".o") -> list[Extracted]:
        return [
            Extracted(f"{self.name}-{group}{at}{suffix}", device_object.content, device_object.label)
            for at, device_object in enumerate(code)
        ]

    def job(self, program: Program, arguments: Sequence[Argument], suffix: str = ".img") -> Job:
        subject = f"the device link for {self.target}"
        return Job(program, arguments, self.name + suffix, subject, side_files=self.side_files)

    def clang_job(self, arguments: Sequence[Argument]) -> Job:
        """With the user's compiler options. It is not cached, since we cannot know what they make clang read."""
        start = "--no-default-config", f"--target={self.target.triple}", "-Wno-unused-command-line-argument"
        line: list[Argument] = [*start, *arguments, *self.plan.compiler_arguments, "-o", Output()]
        return self.job(self.parent.toolchain.program("clang"), line)._replace(cacheable=False)
