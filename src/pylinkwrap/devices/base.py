"""What we need to know of a kind of device."""

from __future__ import annotations

from pylinkwrap.device_link.request import DeviceLink
from pylinkwrap.formats import elf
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

    def libraries(self, link: DeviceLink) -> list[InputFile]:
        """Those that the user's options give to its linker."""
        from pylinkwrap.device_link.linker_flags import gpu_linker_flags, linker_words  # `inspect` needs neither

        return gpu_linker_flags(link, linker_words(link)).libraries

    def math_libraries(self, link: DeviceLink) -> list[str]:
        """Empty if they are not installed."""
        return []

    def read(self, image: memoryview, target: Target) -> ImageContents:
        """Of an image, or of an object that is not linked yet. Never of bitcode."""
        raise NotImplementedError

    def costs(self, image: elf.ElfFile, target: Target) -> list[Cost]:
        """Where any function can be launched, of those that OpenMP has named as kernels."""
        symbols = (symbol for symbol in image.symbol_table() if symbol.section and symbol.type == elf.STT_FUNC)
        return [Cost(symbol.name, symbol.size) for symbol in symbols if openmp_region(symbol.name)]

    def processor_of(self, code: ByteRange) -> str:
        """Of plain code that came without one."""
        return ""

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

    def code_in(self, path: str, target: Target) -> list[DeviceObject]:
        return code_in_file(path, target, lambda name: self.canonical(split_target(name)).machine == target.machine)
