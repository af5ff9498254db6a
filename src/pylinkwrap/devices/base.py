"""What we need to know of a kind of device."""

from __future__ import annotations

from pylinkwrap.context import Context
from pylinkwrap.formats.binary import Extent
from pylinkwrap.formats.data_object import Pointer
from pylinkwrap.inputs.collect import Inputs
from pylinkwrap.jobs.job import Argument, Extracted, Job, Output, Program
from pylinkwrap.model.code import DeviceCode, code_in_file
from pylinkwrap.model.image import BITCODE, Contents, Image, Import, form_of
from pylinkwrap.model.plan import Plan
from pylinkwrap.model.target import Target, Traits, split_target
from pylinkwrap.record import Record
from pylinkwrap.system.places import beside

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from pylinkwrap.jobs.job import Recipe


class DeviceLink(Record):
    """What a device needs to link one image."""

    plan: Plan
    name: str  # starts the names of its files
    compiler_arguments: list[str]  # the user's, as far as they are meant for this target
    linker_arguments: list[str]
    inputs: Inputs
    context: Context
    file_suffix: str = ""  # for the files that its options name, where another target has the same options
    imports: tuple[Import, ...] = ()

    @property
    def target(self) -> Target:
        return self.plan.target

    @property
    def keeps_bitcode(self) -> bool:
        """For the OpenMP JIT. Code that is already compiled cannot go back."""
        return self.context.options.embed_bitcode and all(form_of(code.content) == BITCODE for code in self.plan.taken)

    @property
    def side_files(self) -> str:
        """What the paths of remarks and the like begin with."""
        return beside(self.inputs.output) + "."

    def extracted(self, code: list[DeviceCode], group: str = "", suffix: str = ".o") -> list[Extracted]:
        return [
            Extracted(f"{self.name}-{group}{at}{suffix}", piece.content, piece.label) for at, piece in enumerate(code)
        ]

    def job(self, program: Program, arguments: Sequence[Argument], suffix: str = ".img") -> Job:
        subject = f"the device link for {self.target}"
        return Job(program, arguments, self.name + suffix, subject, side_files=self.side_files)

    def clang_job(self, arguments: Sequence[Argument]) -> Job:
        """With the user's compiler options. It is not cached, since we cannot know what they make clang read."""
        start = "--no-default-config", f"--target={self.target.triple}", "-Wno-unused-command-line-argument"
        line: list[Argument] = [*start, *arguments, *self.compiler_arguments, "-o", Output()]
        return self.job(self.context.toolchain.program("clang"), line)._replace(cacheable=False)


class Device:
    title: str
    programs: tuple[str, ...]  # that a link for it needs
    traits = Traits()
    gpu_examples = ""  # how its GPUs are named, for a message
    math_symbols: tuple[str, ...] = ()  # how the symbols of its vendor's bitcode libraries begin
    math_advice = ""  # if those are not found

    def canonical(self, target: Target) -> Target:
        """With the one spelling that stands for all the device's spellings of it."""
        return target

    def link(self, link: DeviceLink) -> Recipe:
        raise NotImplementedError

    def imports(self, link: DeviceLink) -> list[Import]:
        """What the image will take from the program itself."""
        return []

    def with_open_slots(self, image: Extent, link: DeviceLink) -> tuple[Extent, list[Pointer]]:
        """A linked image that has imports, and where their addresses belong."""
        raise NotImplementedError

    def math_libraries(self, link: DeviceLink) -> list[str]:
        """Empty if they are not installed."""
        return []

    def read(self, image: memoryview, target: Target) -> Contents:
        """Of an image, or of an object that is not linked yet. Never of bitcode."""
        raise NotImplementedError

    def processor_of(self, code: Extent) -> str:
        """Of plain code that came without one."""
        return ""

    def kernels_among(self, symbols: set[str]) -> set[str]:
        """Those of kernels and their descriptors, where the names tell."""
        return set()

    def gpu_named(self, arch: str) -> Target | None:
        return None

    def is_for_vendor_of(self, image: Image, gpu: Target) -> bool:
        return image.target.machine == gpu.machine

    def runs_on(self, image: Image, gpu: Target) -> bool:
        """Of that vendor's GPUs, and features aside. This is wider than which code may be linked together."""
        return image.target.processor in ("", gpu.processor)

    def specificity(self, image: Image) -> tuple[int, ...]:
        """Of the images that run on one GPU, that with the highest suits it best."""
        return ()

    def elf_extension(self, is_linked: bool) -> str:
        return ".so" if is_linked else ".o"

    def code_in(self, path: str, target: Target) -> list[DeviceCode]:
        return code_in_file(path, target, lambda name: self.canonical(split_target(name)).machine == target.machine)
