"""Recognises well-known causes of a failed host link, and words their fixes. Only a link that has failed gets here."""

from __future__ import annotations

import os

from pylinkwrap.formats.binary import ObjectId, contains, encode
from pylinkwrap.formats.elf import ElfFile
from pylinkwrap.formats.object_file import ELF, ObjectFile
from pylinkwrap.host.inputs.collect import Inputs
from pylinkwrap.host.inputs.index import open_elf
from pylinkwrap.model.link import Link
from pylinkwrap.producers.nvcc import libraries, producer
from pylinkwrap.producers.table import NVCC, advice_on_archives
from pylinkwrap.runtimes.table import CUDA, HIP, RUNTIMES
from pylinkwrap.symbols.mangling import demangle, parse_name

_MOST_KERNELS = 3


def advice_on_failure(link: Link) -> list[str]:
    """Return notes for a failed host link about inputs that are known to cause such failures."""
    inputs = link.inputs
    advice = producer.advice_on_failure(
        [host_object for host_object in inputs.objects if NVCC in host_object.producers]
    )
    if inputs.rdc_libraries:
        advice += libraries.advice_on_libraries(inputs)
    return advice + advice_on_archives(inputs) + _advice_on_host_bitcode(link) + _advice_on_private_kernels(inputs)


def _advice_on_host_bitcode(link: Link) -> list[str]:
    """Name an offloading object that clang compiled with `-flto`, if this linker cannot read LLVM's bitcode."""
    has_llvm_plugin = any("LLVMgold" in os.path.basename(word) for word in link.command.words)
    if not link.inputs.has_lto or link.command.container != ELF or has_llvm_plugin:
        return []

    offloading = {host_object.id for host_object in link.inputs.objects}
    registrars = [encode(RUNTIMES[runtime].register_function) for runtime in (HIP, CUDA)]
    for object_id, reader in link.inputs.symbols.objects():
        if not reader.is_bitcode or not (object_id in offloading or any(map(reader.may_name, registrars))):
            continue
        if link.linker.flavour.name == "ld.lld":
            return []
        return [
            f"{object_id.label} was compiled by clang with -flto, so its host code is LLVM bitcode, which this linker"
            " cannot read. Compile it with -fno-lto, or link with clang++ -flto"
        ]
    return []


def _advice_on_private_kernels(inputs: Inputs) -> list[str]:
    """Name the kernels that one file launches and that another file defines without exporting them.

    Since CUDA 13, nvcc gives a template kernel's host stub internal linkage, and hides every other kernel's stub.
    """
    with_kernels = _files_with_cuda_kernels(inputs)
    if not with_kernels or inputs.missing:  # a library that was not found may have the kernel
        return []
    users = _undefined_symbols(inputs)

    advice = []
    for name, user in users.items():
        definers = (object_id for object_id, file in with_kernels if _registers_kernel(file, name))
        definer = next(definers, None)
        if definer is None:
            continue
        problem = f"{user} launches the kernel {demangle(name)}, which {definer.label} keeps to itself"
        is_template = "<" in parse_name(name).path
        options = ["-static-global-template-stub=false"] if is_template else []
        if definer.path in inputs.fat_libraries:
            options.append("-device-entity-has-hidden-visibility=false")
        if options:
            fix = f"Compile both with nvcc {' '.join(options)}, or launch the kernel from the file that defines it"
            if definer.path in inputs.fat_libraries:
                fix += ". If the library has a version script, that has to export the kernel too"
            advice.append(f"{problem}, as nvcc does by default since CUDA 13. {fix}")
        if len(advice) == _MOST_KERNELS:
            break
    return advice


def _files_with_cuda_kernels(inputs: Inputs) -> list[tuple[ObjectId, ElfFile]]:
    """Return the objects and the shared libraries that have a CUDA fat binary."""
    candidates: list[tuple[ObjectId, ObjectFile | None]] = list(inputs.symbols.objects())
    candidates += [(ObjectId.named(path), open_elf(path)) for path in inputs.fat_libraries]

    sections = [encode(name) for name in RUNTIMES[CUDA].fat_binary_sections]
    files = []
    for object_id, reader in candidates:
        if isinstance(reader, ElfFile) and any(map(reader.mentions, sections)):
            files.append((object_id, reader))
    return files


def _undefined_symbols(inputs: Inputs) -> dict[str, str]:
    """Map each symbol that an object outside an archive needs, and that no input defines, to that object's label.

    An archive member counts too if it has CUDA code, since most kernels are launched from libraries.
    """
    users: dict[str, str] = {}
    cuda_runtime = b"cudaPushCallConfiguration"  # every launch calls it
    for object_id, reader, symbols in inputs.symbols.references():
        if not object_id.archive or reader.may_name(cuda_runtime):
            for symbol in symbols:
                if not symbol.weak:
                    users.setdefault(symbol.name, object_id.label)
    defined = inputs.symbols.defined(set(users))
    return {name: user for name, user in users.items() if name not in defined}


def _registers_kernel(file: ElfFile, name: str) -> bool:
    """Tell whether a file has the string by which it would register this kernel. Stripping leaves that string."""
    for section in file.sections:
        if section.name.startswith(".rodata") and contains(file.content(section), encode(name) + b"\0"):
            return True
    return False
