"""Compiles each AMDGPU partition with ld.lld's full LTO, over the partition's own files and those that it copies from.

A linker script tells LTO what belongs to the partition. The script defines the symbols of other partitions, so that
their definitions in the bitcode become references. It makes all else local, so that LTO drops what is not reached.
A partition that calls another, or is called, is compiled to assembly first, because only assembly tells which
registers each function needs.
"""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Generator
from typing import Any

from pylinkwrap.device_link.amdgpu_features import feature_modules, target_features
from pylinkwrap.device_link.compiler_flags import compiler_flags
from pylinkwrap.device_link.linker_flags import LinkerFlags
from pylinkwrap.device_link.lld import lto_options
from pylinkwrap.device_link.request import DeviceLink
from pylinkwrap.device_link.understood import split_dwarf_folder
from pylinkwrap.formats import elf_edit, identify
from pylinkwrap.formats.amdgpu_metadata import DESCRIPTOR_SUFFIX, with_kernels_renamed
from pylinkwrap.formats.binary import ByteRange, encode
from pylinkwrap.formats.elf import ElfFile
from pylinkwrap.host.arguments import ld
from pylinkwrap.incremental.amdgpu_assembly import (
    Function,
    KernelResources,
    ResourceUsage,
    read_functions,
    with_kernel_resources,
)
from pylinkwrap.incremental.choice import warn_once
from pylinkwrap.incremental.division import Division, read_and_divide
from pylinkwrap.incremental.needs import Totals
from pylinkwrap.incremental.parts import CannotDivide, Partition
from pylinkwrap.incremental.reach import ConstraintKind
from pylinkwrap.incremental.report import describe_part, report_parts
from pylinkwrap.incremental.soundness import check_image
from pylinkwrap.jobs.job import Argument, Extracted, Job, Outcome, Output, Recipe
from pylinkwrap.model.code import DeviceObject, code_in_file

_FOR_LTO = ("mllvm", "plugin-opt", "lto-")
# These only suit a link that sees all code, or one for ThinLTO. The partitions would overwrite each other's .dwo files.
_NOT_FOR_A_PART = ("lto-partitions", "thinlto", "amdgpu-internalize-symbols", "force-import-all", "avail-extern",
                   "closed-world", "whole-program", "dwo_dir")  # fmt: skip
_HARMLESS = ("z", "build-id", "gc-sections", "no-gc-sections", "O", "strip-debug", "S", "no-undefined", "threads",
             "compress-debug-sections")  # fmt: skip
_FIRST_TO_TELL_NEEDS = 20
_ASSEMBLY = ".lto.s"


def link_in_parts(
    link: DeviceLink, linker: LinkerFlags, link_objects: Callable[[list[Argument], LinkerFlags], Recipe]
) -> Recipe:
    """Return the recipe that compiles the partitions, and links their objects with `link_objects`.

    It raises CannotDivide, or whatever a job raises.
    """
    start = time.monotonic()
    code = link.plan.symbols.with_objects(link.plan.symbols.objects + _libraries(link, linker)).linked
    _refuse_obstacles(code, linker)
    division = yield from read_and_divide(code, link, can_separate=link.parent.toolchain.llvm >= _FIRST_TO_TELL_NEEDS)
    has_unsplittable_file = any(graph.reason_not_to_split for graph in division.program.graphs)
    if len(division.partitions) == 1 and any(
        constraint.kind is ConstraintKind.UNSPLITTABLE for constraint, _ in division.partitions[0].causes
    ):
        raise CannotDivide(describe_part(division.partitions[0], division))

    common: list[Argument] = [*_options(link, linker), *feature_modules(link)]
    compiled = yield [_job(partition, division, common, link) for partition in division.partitions]
    contents = yield from _assembled(compiled, division, link)
    restored = division.restored | {
        new + DESCRIPTOR_SUFFIX: old + DESCRIPTOR_SUFFIX for new, old in division.restored.items()
    }
    objects: list[Argument] = [
        Extracted(
            f"{link.name}-object{at}.o", _completed(content, partition, restored), division.labels(partition.own)[0]
        )
        for at, (partition, content) in enumerate(zip(division.partitions, contents, strict=True))
    ]

    # A partition keeps each variable that it may use, and only the optimiser knows which it does.
    collecting = [] if has_unsplittable_file else ["--gc-sections"]
    linked = yield from link_objects([*objects, *collecting], linker._replace(arguments=[*linker.options], reads=()))
    check_image(linked.content, contents, division)
    if split_dwarf_folder(compiler_flags(link).for_lld + linker.options):
        problem = (
            f"-gsplit-dwarf does not apply to the device code of {link.inputs.output}, which is linked in partitions"
        )
        warn_once(link, f"{problem}. Its debug information stays in the image", ["split DWARF"])
    report_parts(division, compiled, time.monotonic() - start, link)
    return linked.after(compiled)._replace(renamed=division.renamed)


def _libraries(link: DeviceLink, linker: LinkerFlags) -> list[DeviceObject]:
    """Return the objects in the libraries that the user gave to the device linker."""
    code = []
    for file in linker.libraries:
        if file.file_type not in (identify.ARCHIVE, identify.OBJECT):
            raise CannotDivide(f"the device linker is given {file.path}")
        code += code_in_file(file.path, link.target, lambda _machine: True)
    return code


def _refuse_obstacles(code: list[DeviceObject], linker: LinkerFlags) -> None:
    """Raise CannotDivide for machine code, and for a linker option that may change how symbols resolve."""
    for device_object in code:
        if not device_object.is_bitcode:
            raise CannotDivide(f"{device_object.label} is machine code, which may call any function")
    for word in ld.split_words(linker.options):
        if word.name not in _HARMLESS and not word.name.startswith(_FOR_LTO):
            raise CannotDivide(f"{linker.options[word.start]} may change how its symbols resolve")


def _options(link: DeviceLink, linker: LinkerFlags) -> list[str]:
    """Return the LTO options of the link that also suit a partition."""
    words = [*lto_options(link, compiler_flags(link)), *linker.options]
    options = []
    for option in ld.split_words(words):
        spelling = words[option.start : option.end]
        if option.name.startswith(_FOR_LTO) and not any(text in "".join(spelling) for text in _NOT_FOR_A_PART):
            options += spelling
    return options


def _goes_through_assembly(partition: Partition) -> bool:
    """Tell whether a partition is compiled to assembly first, because calls cross its boundary."""
    return bool(partition.calls) or partition.is_called


def _job(partition: Partition, division: Division, common: list[Argument], link: DeviceLink) -> Job:
    """Return the job that compiles one partition, to an object or to assembly. All partitions get `common`."""
    name = f"{link.name}-part{partition.own[0]}"
    script = Extracted(f"{name}.ld", ByteRange.of_bytes(encode(_script(partition))), "the symbols of a partition")
    arguments: list[Argument] = [
        *common,
        "-shared",
        "--no-undefined",
        "--no-dependent-libraries",
        "--threads=1",
        script,
    ]
    arguments += [division.sources[file].bitcode() for file in partition.files]
    if _goes_through_assembly(partition):
        output = name + _ASSEMBLY
        arguments += ["--lto-emit-asm", "-o", Output(added=_ASSEMBLY)]
    else:
        output = f"{name}.o"
        arguments += [Output("--lto-obj-path="), "-o", os.devnull]
    job = link.job(link.parent.toolchain.program("lld"), arguments)
    return job._replace(output=output, side_files="", is_partition=True, files=division.labels(partition.own))


def _script(partition: Partition) -> str:
    """Return the linker script that tells LTO which symbols the partition defines, and which are external."""
    if unquotable := [name for name in partition.external + partition.defined if '"' in name]:
        raise CannotDivide(f"a linker script cannot name {unquotable[0]}")
    lines = [f'"{name}" = __ehdr_start;' for name in partition.external]
    lines += [f'EXTERN("{name}")' for name in partition.defined]
    exported = "".join(f'"{name}"; ' for name in partition.defined)
    return "\n".join([*lines, f"VERSION {{ {{ {'global: ' + exported if exported else ''}local: *; }}; }}\n"])


def _assembled(
    compiled: list[Outcome], division: Division, link: DeviceLink
) -> Generator[list[Job], list[Outcome], list[ByteRange]]:
    """Return the object of each partition.

    Those in assembly get their kernels' total resource usage, and are assembled.
    """
    texts = {
        at: compiled[at].content
        for at, partition in enumerate(division.partitions)
        if _goes_through_assembly(partition)
    }
    totals = Totals(division, {at: _functions_in(text, link) for at, text in texts.items()})
    outcomes = yield [_assembling(at, text, totals.demands(at), division, link) for at, text in texts.items()]
    objects = dict(zip(texts, outcomes, strict=True))
    return [objects.get(at, outcome).content for at, outcome in enumerate(compiled)]


def _functions_in(text: ByteRange, link: DeviceLink) -> dict[str, Function]:
    """Return what the assembly of a partition says about each of its functions."""

    def read() -> dict[str, tuple[Any, ...]]:
        functions = read_functions(bytes(text.view()))
        return {name: (tuple(function.own), *function[1:]) for name, function in functions.items()}

    stored = link.parent.runner.memo("functions in assembly", [text], [], read)
    return {name: Function(ResourceUsage._make(usage), *rest) for name, (usage, *rest) in stored.items()}


def _assembling(
    at: int, text: ByteRange, demands: dict[str, KernelResources], division: Division, link: DeviceLink
) -> Job:
    """Return the job that assembles one partition, after giving its kernels these resources."""

    def completed() -> ByteRange:
        return ByteRange.of_bytes(with_kernel_resources(bytes(text.view()), demands)) if demands else text

    name = f"{link.name}-assembly{at}"
    labels = division.labels(division.partitions[at].own)
    numbers = [(kernel, str((*resources.needs, *resources[1:]))) for kernel, resources in demands.items()]
    inputs = "completed assembly", link.parent.runner.keys.digest(text), numbers
    arguments: list[Argument] = ["-cc1as", "-triple", link.target.triple, "-target-cpu", link.target.processor]
    for feature in target_features(link):
        arguments += ["-target-feature", feature]
    if any(division.program.graphs[file].is_wide for file in division.partitions[at].own):
        arguments += ["-target-feature", "+wavefrontsize64"]
    arguments += ["-filetype", "obj", "-dwarf-version=5", "-mrelocation-model", "pic"]
    arguments += [Extracted.on_demand(f"{name}.s", labels[0], inputs, completed), "-o", Output()]
    job = link.job(link.parent.toolchain.program("clang"), arguments)
    return job._replace(output=f"{name}.o", side_files="", is_partition=True, stays_here=True, files=labels)


def _completed(content: ByteRange, partition: Partition, restored: dict[str, str]) -> ByteRange:
    """Return a partition's object, ready for the final link.

    Its symbols get the inputs' names back. LTO leaves a partition's local copy of an inline function in that function's
    COMDAT group, so such groups become plain ones.
    """
    file = ElfFile(content.view())
    changed = elf_edit.with_local_groups_kept(file)
    if restored and not restored.keys().isdisjoint(partition.defined + partition.imports):
        file = ElfFile(memoryview(changed)) if changed else file
        notes = {
            section: with_kernels_renamed(file.content(section), restored)
            for section in file.sections
            if section.name == ".note"
        }
        changed = elf_edit.with_names(file, lambda name: restored.get(name, name), notes)
    return ByteRange.of_bytes(changed) if changed else content
