"""Defines `DeviceLink`, the request that a device gets for the link of one image."""

from __future__ import annotations

from pylinkwrap.formats.binary import ObjectId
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
    file_suffix: str = ""  # added to the files that its options write, if another target has the same options
    imports: tuple[Import, ...] = ()  # the symbols that a CPU image takes from the program
    copied_members: tuple[ObjectId, ...] = ()  # the members of the program's archives of which a CPU image gets a copy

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
        """Tell whether the image stays bitcode, for OpenMP's JIT. It cannot if an object is already machine code."""
        if not self.parent.options.embed_bitcode:
            return False
        return all(form_of(device_object.content) == BITCODE for device_object in self.plan.required)

    @property
    def side_files(self) -> str:
        """Return how the paths of optimisation remarks and other side files begin."""
        return beside(self.inputs.output) + "."

    def extracted(self, code: list[DeviceObject], group: str = "", suffix: str = ".o") -> list[Extracted]:
        """Return these objects as the input files of a job.

        `group` keeps their names apart from those of other lists.
        """
        return [
            Extracted(f"{self.name}-{group}{at}{suffix}", device_object.content, device_object.label)
            for at, device_object in enumerate(code)
        ]

    def job(self, program: Program, arguments: Sequence[Argument], suffix: str = ".img") -> Job:
        """Return a job of this link, whose output is named after the link."""
        subject = f"the device link for {self.target}"
        return Job(program, arguments, self.name + suffix, subject, side_files=self.side_files)

    def clang_job(self, arguments: Sequence[Argument]) -> Job:
        """Return a job that runs clang with these arguments and the user's compiler options.

        It is not cached, since we cannot know which files those options make clang read.
        """
        start = "--no-default-config", f"--target={self.target.triple}", "-Wno-unused-command-line-argument"
        command: list[Argument] = [*start, *arguments, *self.plan.compiler_arguments, "-o", Output()]
        return self.job(self.parent.toolchain.program("clang"), command)._replace(cacheable=False)
