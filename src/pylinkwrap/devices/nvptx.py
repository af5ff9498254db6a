"""NVIDIA GPUs: bitcode goes through LTO to PTX, PTX through ptxas, and all cubins through nvlink."""

from __future__ import annotations

import os
import re

from pylinkwrap.devices.backends import Backend, Contents
from pylinkwrap.devices.code import DeviceCode, needed_code, plain_code
from pylinkwrap.devices.flags import CompilerFlags, LinkerFlags, compiler_flags, linker_flags
from pylinkwrap.devices.job import Argument, DeviceLink, Extracted, Located, Outcome, Output, run_job
from pylinkwrap.devices.lld import device_search_dirs
from pylinkwrap.devices.target import Target
from pylinkwrap.errors import LinkError
from pylinkwrap.formats import elf, identify
from pylinkwrap.formats.binary import Extent, decode
from pylinkwrap.formats.bitcode import Bitcode
from pylinkwrap.formats.entries import CUDA, OPENMP
from pylinkwrap.formats.identify import is_elf
from pylinkwrap.formats.ptx import ptx_kernels, ptx_symbols
from pylinkwrap.inputs.archives import file_machine
from pylinkwrap.toolchain.cuda import find_cuda_tool

_KERNEL = 0x10  # in a symbol's `other`
_BITCODE, _CUBIN, _PTX = ".bc", ".cubin", ".ptx"
_LTO_OPTIONS = ("-mllvm", "-plugin-opt", "--plugin-opt", "--lto-")


def link_image(link: DeviceLink) -> Outcome:
    target = link.plan.target
    if not target.processor:
        raise LinkError(f"{link.plan.taken[0].label}: its code for {target.triple} names no processor such as sm_80")
    compiler, linker = compiler_flags(link), linker_flags(link, device_search_dirs(link), static=True)
    libraries, for_nvlink = _libraries(linker, target)
    code = needed_code([*link.plan.taken, *link.plan.lazy, *libraries])  # nvlink has no lazy objects
    bitcode, ptx, cubins = (
        link.extracted([each for each in code if _form(each.content) == form], suffix=form)
        for form in (_BITCODE, _PTX, _CUBIN)
    )
    lto_options, nvlink_options = _split_options(linker.options)
    steps = []
    if compiler.needs_clang:
        return _through_clang(link, compiler, [*bitcode, *ptx, *cubins], linker.options + for_nvlink)
    if bitcode:
        steps.append(_run_lto(link, compiler, bitcode, cubins, lto_options))
        if link.keeps_bitcode:
            return steps[0]
        ptx.append(Extracted(link.name + "-lto.ptx", steps[0].content, "(the code after LTO)"))
    for each in ptx:
        steps.append(_run_ptxas(link, compiler, each))
        cubins.append(Extracted(each.name + _CUBIN, steps[-1].content, each.label))
    arguments: list[Argument] = ["-arch", target.processor, *["-g"] * compiler.debug, *nvlink_options, *cubins]
    job = link.job(_tool("nvlink", link, compiler), [*arguments, *map(Located, for_nvlink), "-o", Output()])
    job = job._replace(reads=linker.reads, cacheable=linker.cacheable, response_option=("--options-file",))
    return run_job(job, link.toolchain, link.workspace).after(*steps)


def _tool(name: str, link: DeviceLink, compiler: CompilerFlags) -> str:
    return find_cuda_tool(name, link.toolchain, compiler.cuda_path)


def _form(content: Extent) -> str:
    head = bytes(content.view()[:4])
    return _CUBIN if head == b"\x7fELF" else _BITCODE if identify.identify(head) == identify.OBJECT else _PTX


def _libraries(linker: LinkerFlags, target: Target) -> tuple[list[DeviceCode], list[str]]:
    """Device code that we can read, and host files such as libcudadevrt.a that only nvlink can."""
    code, others = [], []
    for file in linker.libraries:
        head = bytes(Extent.of_file(file.path).view()[:20])
        if file_machine(file.path, file.kind, head) in ("", target.machine):
            code += [each._replace(lazy=each.lazy and not file.whole) for each in plain_code(file.path, target)]
        else:
            others.append(file.path)
    return code, others


def _split_options(options: list[str]) -> tuple[list[str], list[str]]:
    for_lto: list[str] = []
    for_nvlink: list[str] = []
    for previous, option in zip(["", *options], options, strict=False):
        if "whole-archive" not in option:
            (for_lto if option.startswith(_LTO_OPTIONS) or previous == "-mllvm" else for_nvlink).append(option)
    return for_lto, for_nvlink


def _ptx_version(bitcode: list[Extracted]) -> int:
    features = ",".join(
        value for each in bitcode for value in Bitcode(each.content.view()).attribute_values("target-features")
    )
    return max(map(int, re.findall(r"\+ptx(\d+)", features)), default=0)


def _run_lto(
    link: DeviceLink, compiler: CompilerFlags, bitcode: list[Extracted], cubins: list[Extracted], options: list[str]
) -> Outcome:
    """The cubins only tell LTO which symbols have to stay."""
    version = _ptx_version(bitcode)
    emit = "--lto-emit-llvm" if link.keeps_bitcode else "--lto-emit-asm"
    arguments: list[Argument] = ["-arch", link.plan.target.processor, emit, f"--plugin-opt=O{compiler.level or 2}"]
    arguments += [f"--plugin-opt=-mattr=+ptx{version}"] * bool(version)
    for option in compiler.for_lld + options:
        if not option.startswith(("--lto-partitions", "-plugin-opt=thinlto")):  # PTX is one module
            arguments.append("-" + option if option.startswith("-plugin-opt") else option)
    job = link.job(link.toolchain.tool("nvptx_lto"), [*arguments, *bitcode, *cubins, "-o", Output()], "-lto.ptx")
    return run_job(job, link.toolchain, link.workspace)


def _run_ptxas(link: DeviceLink, compiler: CompilerFlags, ptx: Extracted) -> Outcome:
    head = bytes(ptx.content.view()[:4096]) if ptx.content.size else b""  # a dry run has none
    if re.search(rb"^\.target.*\bdebug\b", head, re.MULTILINE):
        level = ["-g"]  # ptxas refuses to optimise such code
    else:
        level = [f"-O{compiler.level or 3}", *["-lineinfo"] * compiler.debug]
    arguments: list[Argument] = ["-m64", "-c", "-arch", link.plan.target.processor, *level, *compiler.for_ptxas]
    job = link.job(_tool("ptxas", link, compiler), [*arguments, ptx, "-o", Output()])
    return run_job(job._replace(output=ptx.name + _CUBIN), link.toolchain, link.workspace)


def _through_clang(link: DeviceLink, compiler: CompilerFlags, code: list[Extracted], options: list[str]) -> Outcome:
    cuda = os.path.dirname(os.path.dirname(os.path.realpath(_tool("nvlink", link, compiler))))
    head = ["--no-default-config", f"--target={link.plan.target.triple}", f"-march={link.plan.target.processor}"]
    head += [f"--cuda-path={cuda}", "-Wno-unknown-cuda-version", "-Wno-unused-command-line-argument", "-flto"]
    if version := _ptx_version([each for each in code if each.name.endswith(_BITCODE)]):
        head.append(f"--cuda-feature=+ptx{version}")
    inputs = [each._replace(name=each.name + (".s" if each.name.endswith(_PTX) else ".o")) for each in code]
    passed = [word for option in options for word in ("-Xlinker", option)]
    job = link.job(link.toolchain.tool("clang"), [*head, *inputs, *passed, *compiler.given, "-o", Output()])
    return run_job(job._replace(cacheable=False), link.toolchain, link.workspace)


def read_image(image: memoryview, target: Target) -> Contents:
    if not is_elf(image):
        variables = frozenset(each.name for each in ptx_symbols(image) if each.defined and not each.function)
        return Contents(dict.fromkeys(ptx_kernels(image), ""), variables)
    defined = [each for each in elf.ElfFile(image).symbol_table(elf.SHT_SYMTAB) if each.section]
    kernels = {each.name: "" for each in defined if each.type == elf.STT_FUNC and each.other & _KERNEL}
    functions = frozenset(each.name for each in defined if each.type == elf.STT_FUNC)
    variables = frozenset(each.name for each in defined if each.type not in (elf.STT_FUNC, elf.STT_SECTION))
    return Contents(kernels, variables, functions - kernels.keys())


def processor_of(content: Extent) -> str:
    view, form = content.view(), _form(content)
    if form == _BITCODE:
        return min(Bitcode(view).attribute_values("target-cpu"), default="")
    if form == _CUBIN:
        flags = elf.ElfFile(view).flags
        return f"sm_{flags >> 8 & 0xFF if view[8] >= 8 else flags & 0xFF}"  # ABI version 8 moved the number
    found = re.search(rb"\.target\s+(sm_\w+)", view)
    return decode(found[1]) if found else ""


BACKEND = Backend((OPENMP, CUDA), link_image, read_image, processor_of)
