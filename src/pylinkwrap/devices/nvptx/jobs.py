"""The jobs of one NVIDIA image: bitcode goes through LTO to PTX, PTX through ptxas, and all cubins through nvlink."""

from __future__ import annotations

import os

from pylinkwrap.cmdline.line import for_linker
from pylinkwrap.device_link.compiler_flags import CompilerFlags, compiler_flags
from pylinkwrap.device_link.editing import as_one_module
from pylinkwrap.device_link.linker_flags import LinkerFlags
from pylinkwrap.device_link.nvidia_options import NvidiaOptions
from pylinkwrap.device_link.request import DeviceLink
from pylinkwrap.device_link.understood import are_understood
from pylinkwrap.formats.binary import Extent, encode, pattern
from pylinkwrap.formats.bitcode import Bitcode
from pylinkwrap.formats.ptx import Ptx
from pylinkwrap.incremental.choice import explain_parts, explain_whole, goes_in_parts
from pylinkwrap.jobs.job import Argument, Extracted, Job, Located, Outcome, Output, Program, just
from pylinkwrap.model.code import DeviceCode
from pylinkwrap.model.image import BITCODE, ELF, PTX, form_of
from pylinkwrap.system.digests import make_key
from pylinkwrap.toolchain.cuda import find_cuda_tool, folder_for_lto, root_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pylinkwrap.jobs.job import Recipe

EXTENSIONS = {BITCODE: ".bc", PTX: ".ptx", ELF: ".cubin"}
_LTO_OPTIONS = ("-mllvm", "-plugin-opt", "--plugin-opt", "--lto-")


class ImageJobs:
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
            link.extracted([piece for piece in code if form_of(piece.content) == form], suffix=EXTENSIONS[form])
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
        in_parts = self._goes_in_parts()
        if in_parts:
            earlier = yield [self._part_job(module) for module in self._bitcode]
            explain_parts(self._link, [module.label for module in self._bitcode], earlier)
            ptx += [
                Extracted(module.name + ".ptx", outcome.content, module.label)
                for module, outcome in zip(self._bitcode, earlier, strict=True)
            ]
        elif self._bitcode:
            (optimised,) = yield [self._lto_job(self._bitcode, [*self._trimming_options(), *self._cubins])]
            if self._link.keeps_bitcode:
                return optimised
            earlier.append(optimised)
            ptx.append(Extracted(self._link.name + "-lto.ptx", optimised.content, "(the code after LTO)"))
        jobs = [self._ptxas_job(source)._replace(is_part=in_parts) for source in ptx]
        assembled = yield jobs
        cubins = [
            Extracted(job.output, outcome.content, source.label)
            for source, job, outcome in zip(ptx, jobs, assembled, strict=True)
        ]
        (linked,) = yield [self._nvlink_job(self._cubins + cubins)]
        return linked.after(earlier + assembled)

    def _goes_in_parts(self) -> bool:
        """nvlink works out what a kernel needs across files, so each file can be a part, with nothing copied in."""
        if len(self._bitcode) < 2 or not goes_in_parts(self._link, self._linker):
            return False
        if self._link.plan.dispensable:
            explain_whole(self._link, "only a link of all code can drop the unused parts of its libraries")
        return not self._link.plan.dispensable

    def _part_job(self, module: Extracted) -> Job:
        job = self._lto_job([module], ["--relocatable"])
        return job._replace(output=module.name + ".ptx", reads=(), side_files="", is_part=True)

    def _program(self, name: str) -> Program:
        if name == "ptxas" and (path := self._nvidia.ptxas_path):
            return Program(os.path.join(path, name) if os.path.isdir(path) else path, role=name)
        return Program(find_cuda_tool(name, self._link.context.toolchain, self._compiler.cuda_path), role=name)

    def _ptx_version(self, modules: list[Extracted]) -> int:
        """The newest that any of them asks for; 0 if none does. It is slow to read, so it is remembered."""
        context, newest = self._link.context, 0
        for module in modules:
            key = make_key("PTX version", [("code", context.runner.keys.digest(module.content))])
            if (version := context.cache.recall(key)) is None:
                features = ",".join(Bitcode(module.content.view()).attribute_values("target-features")).split(",")
                numbers = (feature.removeprefix("+ptx") for feature in features if feature.startswith("+ptx"))
                version = max((int(number) for number in numbers if number.isdecimal()), default=0)
                context.cache.remember(key, version)
            newest = max(newest, version)
        return newest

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

    def _lto_job(self, modules: list[Extracted], keeping: list[Argument]) -> Job:
        """`keeping` tells LTO which symbols have to stay; a cubin there does no more than that."""
        link, compiler = self._link, self._compiler
        emit = "--lto-emit-llvm" if link.keeps_bitcode else "--lto-emit-asm"
        arguments: list[Argument] = ["-arch", link.target.processor, emit, f"--plugin-opt=O{compiler.level or 2}"]
        if version := self._ptx_version(modules):
            arguments.append(f"--plugin-opt=-mattr=+ptx{version}")
        for option in compiler.for_lld + self._for_lto:
            if not option.startswith(("--lto-partitions", "-plugin-opt=thinlto")):  # PTX is one module
                arguments.append("-" + option if option.startswith("-plugin-opt") else option)
        if link.context.options.save_temps or self._nvidia.saves_temps:
            arguments.append("--save-temps")
        arguments += [*modules, *keeping, "-o", Output()]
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
        return job._replace(output=ptx.name + EXTENSIONS[ELF], cacheable=are_understood(compiler.for_ptxas))

    def _nvlink_job(self, cubins: list[Extracted]) -> Job:
        arguments: list[Argument] = ["-arch", self._link.target.processor]
        if self._compiler.debug:
            arguments.append("-g")
        has_lto = self._nvidia.asks_for_lto and bool(self._host_files)  # only nvcc's objects can have its IR
        if has_lto:
            arguments.append("-lto")
        if has_lto and not any("nvvmpath" in word for word in self._for_nvlink):
            context = self._link.context
            found = folder_for_lto(context.runner, context.toolchain, self._compiler.cuda_path)
            arguments += ["-nvvmpath=" + folder for folder in found[:1]]
        arguments += [*self._for_nvlink, *cubins, *map(Located, self._host_files), "-o", Output()]
        job = self._link.job(self._program("nvlink"), arguments)
        cacheable = self._linker.cacheable and are_understood(self._for_nvlink) and not has_lto
        return job._replace(reads=self._linker.reads, cacheable=cacheable, response_option=("--options-file",))

    def _clang_job(self) -> Job:
        link, cuda = self._link, root_of(self._program("nvlink").path)
        arguments: list[Argument] = [f"-march={link.target.processor}", f"--cuda-path={cuda}", "-flto"]
        arguments += ["-Wno-unknown-cuda-version", "-dumpdir", f"{link.side_files}{link.name}."]
        if version := self._ptx_version(self._bitcode):
            arguments.append(f"--cuda-feature=+ptx{version}")
        for files, extension in ((self._bitcode, ".o"), (self._ptx, ".s"), (self._cubins, ".o")):
            arguments += [file._replace(name=file.name + extension) for file in files]
        arguments += for_linker(self._nvidia.for_nvlink + self._linker.options + self._host_files)
        arguments += [word for option in self._trimming_options() for word in ("-Xlinker", option)]
        return link.clang_job(arguments)
