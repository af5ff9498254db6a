"""Makes the jobs of one NVIDIA image: bitcode goes through LTO to PTX, PTX through ptxas, and all cubins through
nvlink.
"""

from __future__ import annotations

import os
import time
from functools import cached_property, partial

from pylinkwrap.device_link.compiler_flags import CompilerFlags, compiler_flags
from pylinkwrap.device_link.editing import as_one_module
from pylinkwrap.device_link.host_edits import surviving_host_edits
from pylinkwrap.device_link.linker_flags import LinkerFlags
from pylinkwrap.device_link.nvidia_options import NvidiaOptions, used_kernels, with_source_times
from pylinkwrap.device_link.request import DeviceLink
from pylinkwrap.device_link.understood import SPLIT_DWARF, are_understood
from pylinkwrap.formats import elf_edit
from pylinkwrap.formats.binary import ByteRange, contains, decode, encode, pattern
from pylinkwrap.formats.bitcode import Bitcode
from pylinkwrap.formats.cubin import kernels_in, stripped
from pylinkwrap.formats.elf import ElfFile
from pylinkwrap.formats.fatbin import number_of
from pylinkwrap.formats.ptx import Ptx
from pylinkwrap.host.arguments.line import for_linker
from pylinkwrap.incremental.choice import goes_in_parts, in_parts_or_whole
from pylinkwrap.incremental.ids import ID_MARKERS
from pylinkwrap.jobs.job import Argument, Extracted, Job, Located, Outcome, Output, Program, just
from pylinkwrap.model.code import DeviceObject
from pylinkwrap.model.image import BITCODE, ELF, PTX, form_of
from pylinkwrap.toolchain.cuda import find_cuda_tool, folder_for_lto, root_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pylinkwrap.incremental.division import Division
    from pylinkwrap.incremental.parts import Partition
    from pylinkwrap.jobs.job import Recipe

EXTENSIONS = {BITCODE: ".bc", PTX: ".ptx", ELF: ".cubin"}
_LTO_OPTIONS = ("-mllvm", "-plugin-opt", "--plugin-opt", "--lto-")
_FIRST_WITH_A_SECOND_FORM = 100  # From sm_100 on, a cubin also has its names in sections that we cannot edit.


class ImageJobs:
    """Makes the jobs that link some code into one image. `host_files` are libraries that only nvlink can read."""

    def __init__(
        self,
        link: DeviceLink,
        linker: LinkerFlags,
        nvidia: NvidiaOptions,
        code: list[DeviceObject],
        host_files: list[str],
    ) -> None:
        self._link = link
        self._linker = linker
        self._nvidia = nvidia
        self._host_files = host_files
        self._compiler: CompilerFlags = compiler_flags(link)
        # Under ThinLTO each module would be compiled on its own, and all written to the same PTX file.
        self._code = list(map(as_one_module, code))
        self._bitcode = self._files_in(BITCODE)
        self._ptx = self._files_in(PTX)
        self._cubins = self._files_in(ELF)

        self._for_lto: list[str] = []
        self._for_nvlink = list(nvidia.for_nvlink)
        for previous, option in zip(["", *linker.options], linker.options, strict=False):
            if option.startswith(_LTO_OPTIONS) or previous == "-mllvm":
                self._for_lto.append(option)
            elif "whole-archive" not in option:
                self._for_nvlink.append(option)

    def _files_in(self, form: str) -> list[Extracted]:
        """Return the objects of one form as the input files of a job."""
        objects = [device_object for device_object in self._code if form_of(device_object.content) == form]
        return self._link.extracted(objects, suffix=EXTENSIONS[form])

    def recipe(self) -> Recipe:
        """Return the recipe for the image. The image is stripped if the host link strips."""
        outcome = yield from self._linking()
        is_stripped = self._link.command.strips and not self._link.keeps_bitcode
        return outcome._replace(content=stripped(outcome.content)) if is_stripped else outcome

    def _linking(self) -> Recipe:
        """Return the recipe that links the image: through clang, in partitions, or by one LTO of all bitcode."""
        if self._compiler.needs_clang:
            return (yield from just(self._clang_job()))
        if len(self._bitcode) > 1 and goes_in_parts(self._link, self._linker):
            return (yield from in_parts_or_whole(self._in_parts(), self._whole(), self._link))
        return (yield from self._whole())

    def _whole(self) -> Recipe:
        """Return the recipe that links the image with one LTO of all bitcode."""
        earlier: list[Outcome] = []
        ptx = list(self._ptx)
        if self._bitcode:
            lto = self._lto_job(self._bitcode, [*self._trimming_options(), *self._cubins])
            optimised = yield from surviving_host_edits(lto, self._link)
            if self._link.keeps_bitcode:
                return optimised
            earlier.append(optimised)
            ptx.append(Extracted(self._link.name + "-lto.ptx", optimised.content, "(the code after LTO)"))
        jobs = list(map(self._ptxas_job, ptx))
        assembled = yield jobs
        (linked,) = yield [self._nvlink_job(self._cubins + _cubins(ptx, jobs, assembled, {}))]
        is_one_module = len(ptx) == 1 and not self._cubins and not self._host_files
        return linked.after(earlier + assembled)._replace(ptx=ptx[0].content if is_one_module else None)

    def _in_parts(self) -> Recipe:
        """Return the recipe of an incremental link.

        nvlink works out what a kernel needs across files. So each file is compiled alone, unless a library has to be
        inlined.
        """
        from pylinkwrap.incremental.division import read_and_divide  # few links ask for it
        from pylinkwrap.incremental.parts import CannotDivide
        from pylinkwrap.incremental.report import report_parts
        from pylinkwrap.incremental.soundness import check_variables

        link = self._link
        start = time.monotonic()
        code = [device_object for device_object in self._code if device_object.is_bitcode]
        is_alone = not link.plan.runtime_archives and not link.plan.internalisable
        if not is_alone and (len(code) < len(self._code) or self._host_files):
            raise CannotDivide("it has machine code or PTX, which may call any function")
        division = yield from read_and_divide(code, link, is_alone=is_alone)
        compiled = yield [self._part_job(partition, division, is_alone=is_alone) for partition in division.partitions]
        labels = [division.labels(partition.own) for partition in division.partitions]

        # Names go back into the cubins where possible, so that another checkout can reuse the work of ptxas.
        can_rename_cubins = number_of(link.target.processor) < _FIRST_WITH_A_SECOND_FORM
        for_ptx, for_cubins = ({}, division.restored) if can_rename_cubins else (division.restored, {})
        ptx = []
        jobs = []
        for position, outcome in enumerate(compiled):
            content = _ptx_with_names(outcome.content, for_ptx)
            ptx.append(Extracted(f"{link.name}-part{position}.ptx", content, labels[position][0]))
            jobs.append(self._ptxas_job(ptx[-1])._replace(is_partition=True, files=labels[position]))
        ptx += self._ptx
        jobs += map(self._ptxas_job, self._ptx)
        assembled = yield jobs
        (linked,) = yield [self._nvlink_job(self._cubins + _cubins(ptx, jobs, assembled, for_cubins))]
        check_variables(linked.content, division)
        report_parts(division, compiled, time.monotonic() - start, link)
        return linked.after(compiled + assembled)._replace(renamed=division.renamed)

    def _part_job(self, partition: Partition, division: Division, *, is_alone: bool) -> Job:
        """Return the job that compiles one partition to PTX.

        Other partitions' definitions become available_externally.
        """
        from pylinkwrap.ir.graph import KERNEL

        name = f"{self._link.name}-part{partition.own[0]}"
        program = division.program
        external = [symbol for symbol in partition.external if program.winning(symbol).kind != KERNEL]
        modules = []
        for file in partition.files:
            defined_here = frozenset(symbol for symbol in external if program.is_global(file, symbol))
            modules.append(division.sources[file].bitcode(defined_here))

        keeping = [] if is_alone else self._keeping(set(partition.defined), name)
        job = self._lto_job(modules, ["--relocatable", *keeping])
        return job._replace(
            output=f"{name}.lto.ptx", reads=(), side_files="", is_partition=True, files=division.labels(partition.own)
        )

    def _program(self, name: str) -> Program:
        """Return the CUDA tool with this name. For ptxas, a path that the user gave comes first."""
        if name == "ptxas" and (path := self._nvidia.ptxas_path):
            return Program(os.path.join(path, name) if os.path.isdir(path) else path, role=name)
        return Program(find_cuda_tool(name, self._link.parent.toolchain, self._compiler.cuda_path), role=name)

    @cached_property
    def _ptx_version(self) -> int:
        """Return the newest PTX version that any module asks for, or 0 if none does.

        It is slow to read, so it is cached.
        """
        parent = self._link.parent
        newest = 0
        for module in self._bitcode:
            inputs = [parent.runner.keys.digest(module.content)]
            version = parent.cache.memo("PTX version", inputs, [], partial(_ptx_version_of, module.content))
            newest = max(newest, version)
        return newest

    def _trimming_options(self) -> list[Argument]:
        """Return the options that let LTO drop the plan's internalisable symbols.

        This linker has no version scripts and keeps all that is visible, so LTO gets a list of what to keep.
        """
        link = self._link
        if not link.plan.internalisable or self._host_files:
            return []

        kept = set()
        for device_object in self._code:
            names = {symbol.name for symbol in device_object.symbols()}
            if device_object.is_bitcode:
                names -= link.plan.internalisable
            kept |= names
        return self._keeping(kept, link.name)

    def _keeping(self, kept: set[str], name: str) -> list[Argument]:
        """Return the options that make LTO internalise all but the `kept` symbols.

        Nothing may be removed before the optimiser runs, since OpenMP's adds calls of its runtime.
        """
        patterns = "".join(pattern(r"[*?[{\\]").sub(r"\\\g<0>", symbol) + "\n" for symbol in sorted(kept))
        option = "--plugin-opt=-internalize-public-api-file="
        listing = Extracted(f"{name}-kept.txt", ByteRange.of_bytes(encode(patterns)), "the kept symbols", option)
        return [listing, f"--lto-newpm-passes=internalize,lto<O{self._compiler.level or 2}>,globaldce"]

    def _lto_job(self, modules: list[Extracted], keeping: list[Argument]) -> Job:
        """Return the job that optimises bitcode into one PTX file.

        `keeping` tells LTO which symbols have to stay. A cubin among those arguments only contributes its references.
        """
        link = self._link
        compiler = self._compiler
        emit = "--lto-emit-llvm" if link.keeps_bitcode else "--lto-emit-asm"
        arguments: list[Argument] = ["-arch", link.target.processor, emit, f"--plugin-opt=O{compiler.level or 2}"]
        if version := self._ptx_version:
            arguments.append(f"--plugin-opt=-mattr=+ptx{version}")
        for option in compiler.for_lld + self._for_lto:
            is_for_one_module = not option.startswith(("--lto-partitions", "-plugin-opt=thinlto"))
            if is_for_one_module and SPLIT_DWARF not in option:  # PTX is one module, with all its debug information
                arguments.append("-" + option if option.startswith("-plugin-opt") else option)
        if link.parent.options.save_temps or self._nvidia.saves_temps:
            arguments.append("--save-temps")
        arguments += [*modules, *keeping, "-o", Output()]
        job = link.job(link.parent.toolchain.program("nvptx_lto"), arguments, "-lto.ptx")
        return job._replace(reads=self._linker.reads, cacheable=self._linker.cacheable and compiler.is_understood)

    def _ptxas_job(self, ptx: Extracted) -> Job:
        """Return the job that assembles PTX into a relocatable cubin."""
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
        """Return the job that links cubins into the image."""
        arguments: list[Argument] = ["-arch", self._link.target.processor]
        if self._compiler.debug:
            arguments.append("-g")
        has_lto = self._nvidia.asks_for_lto and bool(self._host_files)  # only nvcc's objects can have its IR
        if has_lto:
            arguments.append("-lto")
        if has_lto and not any("nvvmpath" in word for word in self._for_nvlink):
            parent = self._link.parent
            folders = folder_for_lto(parent.runner, parent.toolchain, self._compiler.cuda_path)
            arguments += ["-nvvmpath=" + folder for folder in folders[:1]]
        if dropped := self._link.plan.dropped:
            kernels: set[str] = set()
            for cubin in cubins:
                kernels.update(kernels_in(cubin.content))
            arguments += used_kernels(kernels - dropped)
        arguments += [*self._for_nvlink, *cubins, *map(Located, self._host_files), "-o", Output()]
        job = self._link.job(self._program("nvlink"), arguments)
        cacheable = self._linker.cacheable and are_understood(self._for_nvlink) and not has_lto
        return job._replace(reads=self._linker.reads, cacheable=cacheable, response_option=("--options-file",))

    def _clang_job(self) -> Job:
        """Return the job in which clang runs all the steps, for an option that only clang understands."""
        link = self._link
        cuda = root_of(self._program("nvlink").path)
        arguments: list[Argument] = [f"-march={link.target.processor}", f"--cuda-path={cuda}", "-flto"]
        arguments += ["-Wno-unknown-cuda-version", "-dumpdir", f"{link.side_files}{link.name}."]
        if version := self._ptx_version:
            arguments.append(f"--cuda-feature=+ptx{version}")
        for files, extension in ((self._bitcode, ".o"), (self._ptx, ".s"), (self._cubins, ".o")):
            arguments += [file._replace(name=file.name + extension) for file in files]
        arguments += for_linker(self._nvidia.for_nvlink + self._linker.options + self._host_files)
        for option in self._trimming_options():
            arguments += ["-Xlinker", option]
        return link.clang_job(arguments)


def _ptx_version_of(bitcode: ByteRange) -> int:
    """Return the newest PTX version that a function in the bitcode asks for, or 0 if none does."""
    features = ",".join(Bitcode(bitcode.view()).attribute_values("target-features")).split(",")
    numbers = (feature.removeprefix("+ptx") for feature in features if feature.startswith("+ptx"))
    return max((int(number) for number in numbers if number.isdecimal()), default=0)


def _with_names(restored: dict[str, str], text: str) -> str:
    """Return the text with each word replaced that is a key of `restored`."""
    return pattern(r"[\w$]+").sub(lambda word: restored.get(word[0], word[0]), text)


def _ptx_with_names(ptx: ByteRange, restored: dict[str, str]) -> ByteRange:
    """Return the PTX with the `restored` names put back."""
    if not restored or not contains(ptx.view(), *ID_MARKERS):
        return ptx
    return ByteRange.of_bytes(encode(_with_names(restored, decode(ptx.view()))))


def _cubins(
    ptx: list[Extracted], jobs: list[Job], outcomes: list[Outcome], restored: dict[str, str]
) -> list[Extracted]:
    """Return the outputs of the ptxas jobs as inputs of nvlink, with the `restored` names put back.

    A kernel's name is also part of the names of its sections.
    """
    renamed = partial(_with_names, restored)
    cubins = []
    for source, job, outcome in zip(ptx, jobs, outcomes, strict=True):
        outcome = with_source_times(outcome)
        if restored and contains(outcome.content.view(), *ID_MARKERS):
            content = ByteRange.of_bytes(elf_edit.with_names(ElfFile(outcome.content.view()), renamed, {}))
            cubins.append(Extracted("named-" + job.output, content, source.label))
        else:
            cubins.append(Extracted(job.output, outcome.content, source.label))
    return cubins
