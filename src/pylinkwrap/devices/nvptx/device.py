"""Defines the NVPTX device: which GPUs run which code, what goes into an image, and how to read one."""

from __future__ import annotations

import os

from pylinkwrap.device_link.compiler_flags import compiler_flags
from pylinkwrap.device_link.editing import modernised
from pylinkwrap.device_link.linker_flags import LinkerFlags, gpu_linker_flags, linker_words
from pylinkwrap.device_link.math_libraries import with_math_libraries
from pylinkwrap.device_link.nvidia_options import take_nvidia_options
from pylinkwrap.device_link.request import DeviceLink
from pylinkwrap.devices.base import Device
from pylinkwrap.devices.nvptx.borrowing import refuse_specific_code, refuse_split_variables
from pylinkwrap.devices.nvptx.jobs import EXTENSIONS, ImageJobs
from pylinkwrap.errors import FormatError, InputError
from pylinkwrap.formats import cubin, elf, elf_sections, elf_symbols, tile_ir
from pylinkwrap.formats.binary import ByteRange, ObjectId, contains, encode, pattern
from pylinkwrap.formats.bitcode import Bitcode
from pylinkwrap.formats.fatbin import is_more_specific
from pylinkwrap.formats.identify import is_elf, is_tile_ir
from pylinkwrap.formats.ptx import TRIPLE, Ptx
from pylinkwrap.host.inputs.archives import file_machine
from pylinkwrap.model.code import DeviceObject
from pylinkwrap.model.image import BITCODE, ELF, NOTHING, OPAQUE, Cost, Image, ImageContents, form_of
from pylinkwrap.model.target import Target, Traits, split_target
from pylinkwrap.record import Record
from pylinkwrap.toolchain.cuda import CUDA_TOOLS, libdevice

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pylinkwrap.jobs.job import Recipe

_EI_ABIVERSION = 8  # an offset in the ELF header
_SPILL_ANNOTATION = 1
_FIRST_WITH_SUFFIX = {"a": 9, "f": 10}  # the major number
# The major and minor numbers of the embedded GPUs, such as Jetson's. Their machine code runs on no other GPU, and the
# older ones run no other GPU's machine code.
_ALWAYS_APART = ((5, 3), (6, 2), (7, 2), (10, 1))
_EMBEDDED = (*_ALWAYS_APART, (8, 7), (8, 8))


class _Processor(Record):
    """The parts of a name such as `sm_90a`."""

    major: int
    minor: int
    suffix: str  # "a" for this processor only, "f" for its family


class Nvptx(Device):
    """NVIDIA's GPUs, whose code goes through LTO, ptxas and nvlink."""

    title = "NVPTX"
    programs = ("clang", *CUDA_TOOLS)
    gpu_examples = "sm_80"
    traits = Traits(is_gpu=True, can_link_in_parts=True, processor_option="-march=")
    math_symbols = ("__nv_",)
    math_advice = "install CUDA's libdevice (pip install nvidia-nvvm), or name the CUDA installation with --cuda-path="

    def canonical(self, target: Target) -> Target:
        return target._replace(system="", triple=TRIPLE) if target.system in ("", "cuda") else target

    def link(self, link: DeviceLink) -> Recipe:
        if not link.target.processor:
            label = link.plan.required[0].label
            raise InputError(f"{label}: its code for {link.target.triple} names no processor such as sm_80")
        nvidia, words = take_nvidia_options(linker_words(link))
        linker = gpu_linker_flags(link, words)
        link = with_math_libraries(link, linker.libraries, self.math_symbols, self.math_libraries)
        libraries, host_files = self._libraries(linker, link.target)
        nvcc_cubins = self._best_cubins(link) if not host_files else []
        symbols = link.plan.symbols.with_objects([*link.plan.symbols.objects, *libraries, *nvcc_cubins])
        code = symbols.linked  # nvlink has no lazy objects

        borrowed = [candidate for candidate in nvcc_cubins if candidate in code]
        users_cubins = [copy for copy in borrowed if os.path.basename(copy.origin.archive) != "libcudadevrt.a"]
        if users_cubins:
            refuse_split_variables(code, users_cubins)
        refuse_specific_code(borrowed, link.target)

        code = [modernised(device_object, link.parent) for device_object in code]
        return ImageJobs(link, linker, nvidia, code, host_files).recipe()

    def math_libraries(self, link: DeviceLink) -> list[str]:
        return libdevice(link.parent.toolchain, compiler_flags(link).cuda_path)

    def _best_cubins(self, link: DeviceLink) -> list[DeviceObject]:
        """Return the cubin that suits best from each of nvcc's objects on the host's command line, libcudadevrt's among
        them.
        """
        cubins: dict[ObjectId, list[DeviceObject]] = {}
        for code in link.plan.borrowable:
            if form_of(code.content) == ELF and self.runs_on(_as_image(code), link.target):
                cubins.setdefault(code.origin, []).append(code)

        def rank(code: DeviceObject) -> tuple[bool, tuple[int, ...]]:
            return not is_more_specific(code.target.processor, link.target.processor), self.specificity(_as_image(code))

        return [max(candidates, key=rank) for candidates in cubins.values()]

    def _libraries(self, linker: LinkerFlags, target: Target) -> tuple[list[DeviceObject], list[str]]:
        """Return the device objects in the device linker's libraries, and the host files that only nvlink can read.

        An example of the latter is libcudadevrt.a.
        """
        code = []
        others = []
        for file in linker.libraries:
            head = bytes(ByteRange.of_file(file.path).view()[:20])
            if file_machine(file.path, file.file_type, head) in ("", target.machine):
                members = self.code_in(file.path, target)
                code += [
                    device_object._replace(lazy=device_object.lazy and not file.whole) for device_object in members
                ]
            else:
                others.append(file.path)
        return code, others

    def read(self, image: memoryview, target: Target) -> ImageContents:
        if is_tile_ir(image):
            return _tile_contents(image)
        if not is_elf(image):
            kernels, variables = Ptx(image).kernels_and_variables()
            return ImageContents(dict.fromkeys(kernels, ""), frozenset(variables))
        defined = [symbol for symbol in elf.ElfFile(image).symbol_table(elf_sections.SHT_SYMTAB) if symbol.section]
        functions = [symbol for symbol in defined if symbol.type == elf_symbols.STT_FUNC]
        return ImageContents(
            kernels={symbol.name: "" for symbol in functions if symbol.other & cubin.KERNEL},
            variables=frozenset(
                symbol.name for symbol in defined if symbol.type not in (elf_symbols.STT_FUNC, elf_symbols.STT_SECTION)
            ),
            not_kernels=frozenset(symbol.name for symbol in functions if not symbol.other & cubin.KERNEL),
            sizes={symbol.name: symbol.size for symbol in defined},
        )

    def costs(self, image: elf.ElfFile, target: Target) -> list[Cost]:
        sections = {section.name: section for section in image.sections}

        def attributes(section: str, number: int) -> list[tuple[int, int]]:
            return cubin.attribute_pairs(image.content(sections[section]), number) if section in sections else []

        # These two map the index of a symbol to its figure.
        registers = dict(attributes(".nv.info", cubin.REGISTERS))
        stacks = dict(attributes(".nv.info", cubin.OWN_STACK) + attributes(".nv.info", cubin.WHOLE_STACK))

        symbols = image.symbol_table(elf_sections.SHT_SYMTAB)
        callers = cubin.callers_of_other_sections(image, symbols)

        costs = []
        for index, symbol in enumerate(symbols):
            is_kernel = symbol.section > 0 and symbol.type == elf_symbols.STT_FUNC and symbol.other & cubin.KERNEL
            if not is_kernel:
                continue

            annotations = attributes(f".nv.info.{symbol.name}", cubin.ANNOTATIONS)
            spills = None
            if _has_new_abi(image.view):
                spills = sum(annotation == _SPILL_ANNOTATION for annotation, _ in annotations)
            shared = sections.get(f".nv.shared.{symbol.name}")
            stack = stacks.get(index, 0)
            cost = Cost(
                symbol.name,
                code=image.section_at(symbol.section).size,
                registers=registers.get(index),
                spills=spills,
                shared=shared.size if shared else 0,
                stack=None if stack < 0 else stack,
                omits_callees=index in callers,
            )
            costs.append(cost)
        return costs

    def processor_of(self, code: ByteRange) -> str:
        view = code.view()
        form = form_of(code)
        if form == BITCODE:
            return min(Bitcode(view).attribute_values("target-cpu"), default="")
        if form == ELF:
            flags = elf.ElfFile(view).flags
            number = (flags >> 8) & 0xFF if _has_new_abi(view) else flags & 0xFF
            name = f"sm_{number}"
            # Only the note with ptxas's command line has the suffix.
            return next((name + suffix for suffix in "af" if contains(view, encode(f"-arch {name}{suffix}"))), name)
        return next((word for word in Ptx(view).target if word.startswith("sm_")), "")

    def gpu_named(self, arch: str) -> Target | None:
        processor = _parse_processor(arch)
        if processor is None or processor.major < _FIRST_WITH_SUFFIX.get(processor.suffix, 0):
            return None
        return self.canonical(split_target(TRIPLE, arch))

    def runs_on(self, image: Image, gpu: Target) -> bool:
        built = _parse_processor(image.target.processor)
        asked = _parse_processor(gpu.processor)
        if not built or not asked:
            return super().runs_on(image, gpu)
        if built.suffix == "a":
            return (built.major, built.minor) == (asked.major, asked.minor)
        if image.form != ELF and not built.suffix:  # the driver compiles it for any later GPU
            return (built.major, built.minor) <= (asked.major, asked.minor)
        if built[:2] != asked[:2] and (built[:2] in _EMBEDDED or asked[:2] in _ALWAYS_APART):
            return False
        return built.major == asked.major and built.minor <= asked.minor

    def driver_needed(self, image: Image, gpu: Target) -> str | None:
        built = _parse_processor(image.target.processor)
        asked = _parse_processor(gpu.processor)
        if built and asked and image.form == ELF and asked[:2] in _EMBEDDED and built[:2] != asked[:2]:
            return "CUDA 13.2"
        return None

    def gpu_of(self, target: Target) -> Target | None:
        return self.gpu_named(target.processor.rstrip("af"))

    def specificity(self, image: Image) -> tuple[int, ...]:
        built = _parse_processor(image.target.processor) or _Processor(0, 0, "")
        return image.form == ELF, built.major, built.minor, ("", "f", "a").index(built.suffix)

    def elf_extension(self, is_linked: bool) -> str:
        return EXTENSIONS[ELF]


def _as_image(code: DeviceObject) -> Image:
    """Return a device object as an image without symbols, so that we can ask which GPUs run it."""
    return Image(code.target, (), code.content, NOTHING)


def _tile_contents(module: memoryview) -> ImageContents:
    """Return the kernels of a module of Tile IR. We do not read its variables, so the result counts as opaque."""
    try:
        return OPAQUE._replace(kernels=dict.fromkeys(tile_ir.kernel_names(module), ""))
    except FormatError:
        return OPAQUE


def _has_new_abi(cubin_content: memoryview) -> bool:
    """Tell whether a cubin has ABI version 8 or later, which moved the processor's number within the ELF flags."""
    return cubin_content[_EI_ABIVERSION] >= 8


def _parse_processor(name: str) -> _Processor | None:
    """Split a name such as `sm_90a` into its parts, or return None if it has another form."""
    match = pattern(r"sm_(\d+)(\d)([af]?)").fullmatch(name)
    if not match:
        return None
    return _Processor(major=int(match[1]), minor=int(match[2]), suffix=match[3])


DEVICE = Nvptx()
