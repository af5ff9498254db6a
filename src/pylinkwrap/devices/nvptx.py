"""NVIDIA GPUs: bitcode goes through LTO to PTX, PTX through ptxas, and all cubins through nvlink."""

from __future__ import annotations

import os

from pylinkwrap.devices.base import Device, DeviceLink
from pylinkwrap.devices.code import DeviceCode, needed_code
from pylinkwrap.devices.editing import as_one_module
from pylinkwrap.devices.flags import CompilerFlags, compiler_flags
from pylinkwrap.devices.image import BITCODE, ELF, NOTHING, PTX, Contents, Image, form_of
from pylinkwrap.devices.linker_flags import LinkerFlags, gpu_linker_flags, linker_words
from pylinkwrap.devices.math_libraries import with_math_libraries
from pylinkwrap.devices.nvcc_code import nvcc_code
from pylinkwrap.devices.nvlink_options import NvidiaOptions, take_nvidia_options
from pylinkwrap.devices.target import Target, split_target
from pylinkwrap.devices.understood import are_understood
from pylinkwrap.errors import InputError
from pylinkwrap.formats import elf
from pylinkwrap.formats.binary import Extent, contains, encode, pattern
from pylinkwrap.formats.bitcode import Bitcode
from pylinkwrap.formats.identify import is_elf
from pylinkwrap.formats.ptx import TRIPLE, Ptx
from pylinkwrap.inputs.archives import file_machine
from pylinkwrap.jobs.hidden_inputs import programs_behind
from pylinkwrap.jobs.job import Argument, Extracted, Job, Located, Outcome, Output, Program, just
from pylinkwrap.record import Record
from pylinkwrap.toolchain.cuda import CUDA_TOOLS, find_cuda_tool, libdevice

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pylinkwrap.jobs.job import Recipe

_KERNEL = 0x10  # in a symbol's `other`
_EXTENSIONS = {BITCODE: ".bc", PTX: ".ptx", ELF: ".cubin"}
_LTO_OPTIONS = ("-mllvm", "-plugin-opt", "--plugin-opt", "--lto-")


class _Processor(Record):
    major: int
    minor: int
    suffix: str  # "a" for this processor only, "f" for its family


class Nvptx(Device):
    title = "NVPTX"
    programs = ("clang", *CUDA_TOOLS)
    gpu_examples = "sm_80"
    can_export_symbols = False
    links_with_lld = False
    math_symbols = ("__nv_",)
    math_advice = "install CUDA's libdevice (pip install nvidia-nvvm), or name the CUDA installation with --cuda-path="

    def canonical(self, target: Target) -> Target:
        return target._replace(system="", triple=TRIPLE) if target.system in ("", "cuda") else target

    def link(self, link: DeviceLink) -> Recipe:
        if not link.target.processor:
            label = link.plan.taken[0].label
            raise InputError(f"{label}: its code for {link.target.triple} names no processor such as sm_80")
        nvidia, words = take_nvidia_options(linker_words(link))
        linker = gpu_linker_flags(link, words)
        link = with_math_libraries(link, self, linker.libraries)
        libraries, host_files = self._libraries(linker, link.target)
        libraries += self._from_nvcc(link) if not host_files else []
        code = needed_code([*link.plan.taken, *link.plan.lazy, *libraries])  # nvlink has no lazy objects
        return _Steps(link, linker, nvidia, code, host_files).recipe()

    def math_libraries(self, link: DeviceLink) -> list[str]:
        return libdevice(link.context.toolchain, compiler_flags(link).cuda_path)

    def processor_options(self, target: Target) -> list[str]:
        return [f"-march={target.processor}"] if target.processor else []

    def _from_nvcc(self, link: DeviceLink) -> list[DeviceCode]:
        """Of each of nvcc's objects on the host line, libcudadevrt's among them, the cubin that suits best."""
        chosen = []
        for host in link.inputs.objects:
            cubins = {code.target: code for code in nvcc_code(host, lazy=True) if form_of(code.content) == ELF}
            images = (Image(target, (), code.content, NOTHING) for target, code in cubins.items())
            if fitting := [image for image in images if self.runs_on(image, link.target)]:
                chosen.append(cubins[max(fitting, key=self.specificity).target])
        return chosen

    def _libraries(self, linker: LinkerFlags, target: Target) -> tuple[list[DeviceCode], list[str]]:
        """Device code that we can read, and host files such as libcudadevrt.a that only nvlink can."""
        code, others = [], []
        for file in linker.libraries:
            head = bytes(Extent.of_file(file.path).view()[:20])
            if file_machine(file.path, file.kind, head) in ("", target.machine):
                pieces = self.code_in(file.path, target)
                code += [piece._replace(lazy=piece.lazy and not file.whole) for piece in pieces]
            else:
                others.append(file.path)
        return code, others

    def read(self, image: memoryview, target: Target) -> Contents:
        if not is_elf(image):
            text = Ptx(image)
            variables = frozenset(symbol.name for symbol in text.symbols() if symbol.defined and not symbol.function)
            return Contents(dict.fromkeys(text.kernels(), ""), variables)
        defined = [symbol for symbol in elf.ElfFile(image).symbol_table(elf.SHT_SYMTAB) if symbol.section]
        functions = [symbol for symbol in defined if symbol.type == elf.STT_FUNC]
        return Contents(
            kernels={symbol.name: "" for symbol in functions if symbol.other & _KERNEL},
            variables=frozenset(
                symbol.name for symbol in defined if symbol.type not in (elf.STT_FUNC, elf.STT_SECTION)
            ),
            not_kernels=frozenset(symbol.name for symbol in functions if not symbol.other & _KERNEL),
            sizes={symbol.name: symbol.size for symbol in defined},
        )

    def processor_of(self, code: Extent) -> str:
        view, form = code.view(), form_of(code)
        if form == BITCODE:
            return min(Bitcode(view).attribute_values("target-cpu"), default="")
        if form == ELF:
            flags = elf.ElfFile(view).flags
            name = f"sm_{flags >> 8 & 0xFF if view[8] >= 8 else flags & 0xFF}"  # ABI version 8 moved the number
            # Only the note with ptxas's command line has the suffix.
            return next((name + suffix for suffix in "af" if contains(view, encode(f"-arch {name}{suffix}"))), name)
        return next((word for word in Ptx(view).target if word.startswith("sm_")), "")

    def gpu_named(self, arch: str) -> Target | None:
        return self.canonical(split_target(TRIPLE, arch)) if _parse_processor(arch) else None

    def runs_on(self, image: Image, gpu: Target) -> bool:
        built, asked = _parse_processor(image.target.processor), _parse_processor(gpu.processor)
        if not built or not asked:
            return super().runs_on(image, gpu)
        if built.suffix == "a":
            return (built.major, built.minor) == (asked.major, asked.minor)
        if image.form != ELF and not built.suffix:  # the driver compiles it for any later GPU
            return (built.major, built.minor) <= (asked.major, asked.minor)
        return built.major == asked.major and built.minor <= asked.minor

    def specificity(self, image: Image) -> tuple[int, ...]:
        built = _parse_processor(image.target.processor) or _Processor(0, 0, "")
        return image.form == ELF, built.major, built.minor, ("", "f", "a").index(built.suffix)

    def elf_extension(self, is_linked: bool) -> str:
        return _EXTENSIONS[ELF]


def _parse_processor(name: str) -> _Processor | None:
    found = pattern(r"sm_(\d+)(\d)([af]?)").fullmatch(name)
    return _Processor(int(found[1]), int(found[2]), found[3]) if found else None


class _Steps:
    """The jobs of one image."""

    def __init__(
        self,
        link: DeviceLink,
        linker: LinkerFlags,
        nvidia: NvidiaOptions,
        code: list[DeviceCode],
        host_files: list[str],
    ) -> None:
        self._link, self._linker, self._nvidia, self._host_files = link, linker, nvidia, host_files
        self._compiler: CompilerFlags = compiler_flags(link)
        # Under ThinLTO each module would be compiled on its own, and all written to the same PTX file.
        self._code = code = list(map(as_one_module, code))
        self._bitcode, self._ptx, self._cubins = (
            link.extracted([piece for piece in code if form_of(piece.content) == form], suffix=_EXTENSIONS[form])
            for form in (BITCODE, PTX, ELF)
        )
        self._for_lto: list[str] = []
        self._for_nvlink = list(nvidia.for_nvlink)
        for previous, option in zip(["", *linker.options], linker.options, strict=False):
            if option.startswith(_LTO_OPTIONS) or previous == "-mllvm":
                self._for_lto.append(option)
            elif "whole-archive" not in option:
                self._for_nvlink.append(option)

    def recipe(self) -> Recipe:
        if self._compiler.needs_clang:
            return (yield from just(self._clang_job()))
        earlier: list[Outcome] = []
        ptx = list(self._ptx)
        if self._bitcode:
            (optimised,) = yield [self._lto_job(self._bitcode)]
            if self._link.keeps_bitcode:
                return optimised
            earlier.append(optimised)
            ptx.append(Extracted(self._link.name + "-lto.ptx", optimised.content, "(the code after LTO)"))
        jobs = list(map(self._ptxas_job, ptx))
        assembled = yield jobs
        cubins = [
            Extracted(job.output, outcome.content, source.label)
            for source, job, outcome in zip(ptx, jobs, assembled, strict=True)
        ]
        (linked,) = yield [self._nvlink_job(self._cubins + cubins)]
        return linked.after(earlier + assembled)

    def _program(self, name: str) -> Program:
        if name == "ptxas" and (path := self._nvidia.ptxas_path):
            return Program(os.path.join(path, name) if os.path.isdir(path) else path)
        return Program(find_cuda_tool(name, self._link.context.toolchain, self._compiler.cuda_path))

    def _cuda_folder(self) -> str:
        """A script on PATH may stand for the real nvlink."""
        first, *behind = programs_behind(self._program("nvlink").path)
        nvlink = next((path for path in reversed(behind) if os.path.basename(path) == "nvlink"), first)
        return os.path.dirname(os.path.dirname(os.path.realpath(nvlink)))

    def _ptx_version(self) -> int:
        """The newest that any module asks for; 0 if none does."""
        modules = (Bitcode(file.content.view()) for file in self._bitcode)
        features = (
            part
            for module in modules
            for value in module.attribute_values("target-features")
            for part in value.split(",")
        )
        versions = (feature.removeprefix("+ptx") for feature in features if feature.startswith("+ptx"))
        return max((int(version) for version in versions if version.isdecimal()), default=0)

    def _trimming_options(self) -> list[Argument]:
        """This linker has no version scripts and keeps all that is visible, so LTO is told what to keep."""
        link = self._link
        if not link.plan.dispensable or self._host_files:
            return []
        kept = {
            symbol.name
            for piece in self._code
            for symbol in piece.symbols()
            if symbol.name not in link.plan.dispensable or not piece.is_bitcode
        }
        patterns = "".join(pattern(r"[*?[{\\]").sub(r"\\\g<0>", name) + "\n" for name in sorted(kept))
        option = "--plugin-opt=-internalize-public-api-file="
        listing = Extracted(f"{link.name}-kept.txt", Extent.of_bytes(encode(patterns)), "the kept symbols", option)
        return [listing, f"--lto-newpm-passes=internalize,globaldce,lto<O{self._compiler.level or 2}>"]

    def _lto_job(self, modules: list[Extracted]) -> Job:
        """The cubins only tell LTO which symbols have to stay."""
        link, compiler = self._link, self._compiler
        emit = "--lto-emit-llvm" if link.keeps_bitcode else "--lto-emit-asm"
        arguments: list[Argument] = ["-arch", link.target.processor, emit, f"--plugin-opt=O{compiler.level or 2}"]
        arguments += self._trimming_options()
        if version := self._ptx_version():
            arguments.append(f"--plugin-opt=-mattr=+ptx{version}")
        for option in compiler.for_lld + self._for_lto:
            if not option.startswith(("--lto-partitions", "-plugin-opt=thinlto")):  # PTX is one module
                arguments.append("-" + option if option.startswith("-plugin-opt") else option)
        if link.context.options.save_temps or self._nvidia.saves_temps:
            arguments.append("--save-temps")
        arguments += [*modules, *self._cubins, "-o", Output()]
        job = link.job(link.context.toolchain.program("nvptx_lto"), arguments, "-lto.ptx")
        return job._replace(reads=self._linker.reads, cacheable=self._linker.cacheable and compiler.is_understood)

    def _ptxas_job(self, ptx: Extracted) -> Job:
        compiler = self._compiler
        arguments: list[Argument] = ["-m64", "-c", "-arch", self._link.target.processor]
        if "debug" in Ptx(ptx.content.view()).target:
            arguments.append("-g")  # ptxas refuses to optimise such code
        else:
            arguments.append(f"-O{compiler.level or 3}")
            if compiler.debug:
                arguments.append("-lineinfo")
        job = self._link.job(self._program("ptxas"), [*arguments, *compiler.for_ptxas, ptx, "-o", Output()])
        return job._replace(output=ptx.name + _EXTENSIONS[ELF], cacheable=are_understood(compiler.for_ptxas))

    def _nvlink_job(self, cubins: list[Extracted]) -> Job:
        arguments: list[Argument] = ["-arch", self._link.target.processor]
        if self._compiler.debug:
            arguments.append("-g")
        has_lto = self._nvidia.asks_for_lto and bool(self._host_files)  # only nvcc's objects can have its IR
        if has_lto:
            arguments.append("-lto")
        if has_lto and not any("nvvmpath" in word for word in self._for_nvlink):
            arguments.append("-nvvmpath=" + os.path.join(self._cuda_folder(), "nvvm"))  # as nvcc would
        arguments += [*self._for_nvlink, *cubins, *map(Located, self._host_files), "-o", Output()]
        job = self._link.job(self._program("nvlink"), arguments)
        cacheable = self._linker.cacheable and are_understood(self._for_nvlink) and not has_lto
        return job._replace(reads=self._linker.reads, cacheable=cacheable, response_option=("--options-file",))

    def _clang_job(self) -> Job:
        link, cuda = self._link, self._cuda_folder()
        arguments: list[Argument] = ["--no-default-config", f"--target={link.target.triple}"]
        arguments += [f"-march={link.target.processor}", f"--cuda-path={cuda}", "-flto"]
        arguments += ["-Wno-unknown-cuda-version", "-Wno-unused-command-line-argument"]
        arguments += ["-dumpdir", f"{link.side_files}{link.name}."]
        if version := self._ptx_version():
            arguments.append(f"--cuda-feature=+ptx{version}")
        for files, extension in ((self._bitcode, ".o"), (self._ptx, ".s"), (self._cubins, ".o")):
            arguments += [file._replace(name=file.name + extension) for file in files]
        for option in self._nvidia.for_nvlink + self._linker.options + self._host_files:
            arguments += ["-Xlinker", option]
        arguments += [word for option in self._trimming_options() for word in ("-Xlinker", option)]
        job = link.job(link.context.toolchain.program("clang"), [*arguments, *link.compiler_arguments, "-o", Output()])
        return job._replace(cacheable=False)


DEVICE = Nvptx()
