"""Defines `Device`, the questions that every kind of device answers."""

from __future__ import annotations

from pylinkwrap.device_link.request import DeviceLink
from pylinkwrap.formats import elf, elf_symbols
from pylinkwrap.formats.binary import ByteRange
from pylinkwrap.host.inputs.search import InputFile
from pylinkwrap.model.code import DeviceObject, code_in_file
from pylinkwrap.model.image import Cost, Image, ImageContents
from pylinkwrap.model.target import Target, Traits, split_target
from pylinkwrap.symbols.mangling import openmp_region

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pylinkwrap.jobs.job import Recipe


class Device:
    """One kind of device, such as AMD's GPUs."""

    title: str
    programs: tuple[str, ...]  # the tools that a link for it needs
    traits = Traits()
    gpu_examples = ""  # how its GPUs are named, for a message
    math_symbols: tuple[str, ...] = ()  # how the symbols of its vendor's bitcode libraries begin
    math_advice = ""  # what to tell the user if those libraries are not found

    def canonical(self, target: Target) -> Target:
        """Return the one spelling of a target that we use for all its spellings."""
        return target

    def link(self, link: DeviceLink) -> Recipe:
        """Return the recipe that links one image."""
        raise NotImplementedError

    def libraries(self, link: DeviceLink) -> list[InputFile]:
        """Return the libraries that the user's options give to the device linker."""
        from pylinkwrap.device_link.linker_flags import gpu_linker_flags, linker_words  # `inspect` needs neither

        return gpu_linker_flags(link, linker_words(link)).libraries

    def math_libraries(self, link: DeviceLink) -> list[str]:
        """Return the paths of the vendor's bitcode libraries, or none if they are not installed."""
        return []

    def read(self, image: memoryview, target: Target) -> ImageContents:
        """Return the kernels and variables of an image, or of an unlinked object. It is never given bitcode."""
        raise NotImplementedError

    def costs(self, image: elf.ElfFile, target: Target) -> list[Cost]:
        """Return the size and the resource usage of each kernel in an image.

        This default is for a device that can launch any function. It lists those that OpenMP has named as kernels.
        """
        symbols = (symbol for symbol in image.symbol_table() if symbol.section and symbol.type == elf_symbols.STT_FUNC)
        return [Cost(symbol.name, symbol.size) for symbol in symbols if openmp_region(symbol.name)]

    def processor_of(self, code: ByteRange) -> str:
        """Return the processor that some code was compiled for, or "" if the code does not tell."""
        return ""

    def gpu_named(self, arch: str) -> Target | None:
        """Return the target for a GPU's name such as `gfx90a`, or None if the GPU is not of this device."""
        return None

    def is_for_vendor_of(self, image: Image, gpu: Target) -> bool:
        """Tell whether an image is for any GPU of the vendor that makes this one."""
        return image.target.machine == gpu.machine

    def runs_on(self, image: Image, gpu: Target) -> bool:
        """Tell whether an image runs on a GPU of its vendor, whatever the features.

        This allows more than `Target.serves`, which says what code may be linked together.
        """
        return image.target.processor in ("", gpu.processor)

    def driver_needed(self, image: Image, gpu: Target) -> str | None:
        """Return the first release in which an image runs on a GPU, if `runs_on` holds only for recent drivers."""
        return None

    def gpu_of(self, target: Target) -> Target | None:
        """Return the GPU that code for this target is meant for, or None if the target names none."""
        return self.gpu_named(target.arch)

    def specificity(self, image: Image) -> tuple[int, ...]:
        """Rank an image. Of several that run on one GPU, the one with the highest rank suits it best."""
        return ()

    def elf_extension(self, is_linked: bool) -> str:
        """Return the file extension that `extract` gives to the device's ELF code."""
        return ".so" if is_linked else ".o"

    def code_in(self, path: str, target: Target) -> list[DeviceObject]:
        """Read a file of plain device code. Raise InputError if it is for another machine than the target."""
        return code_in_file(path, target, lambda name: self.canonical(split_target(name)).machine == target.machine)
