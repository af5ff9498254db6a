"""Compiling each part with ld.lld's full LTO, over the part's own files and those that it borrows from.

A linker script tells LTO what belongs to the part. It defines the kernels and variables of other parts, so that their
definitions in the bitcode lose and become references. It makes every function local, so that what is not reached goes.
"""

from __future__ import annotations

import os

from pylinkwrap.cmdline import ld
from pylinkwrap.device_link.compiler_flags import compiler_flags
from pylinkwrap.device_link.editing import as_one_module
from pylinkwrap.device_link.linker_flags import LinkerFlags
from pylinkwrap.device_link.lld import lto_options
from pylinkwrap.device_link.request import DeviceLink
from pylinkwrap.errors import JobFailed, Undefined
from pylinkwrap.formats.binary import Extent, encode
from pylinkwrap.formats.elf import ElfFile
from pylinkwrap.formats.elf_edit import with_local_groups_kept
from pylinkwrap.formats.mangling import demangle
from pylinkwrap.incremental.choice import explain_parts, explain_whole
from pylinkwrap.incremental.graphs import graphs_of
from pylinkwrap.incremental.parts import Part, describe_part, divide
from pylinkwrap.incremental.program import Program
from pylinkwrap.jobs.job import SHOWN, Argument, Extracted, Outcome, Output
from pylinkwrap.model.code import DeviceCode, needed_code

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Generator

    from pylinkwrap.jobs.job import Job, Recipe

_FOR_LTO = ("mllvm", "plugin-opt", "lto-")
# These only suit a link that sees all code, or one for ThinLTO.
_NOT_FOR_A_PART = ("lto-partitions", "thinlto", "amdgpu-internalize-symbols", "force-import-all", "avail-extern",
                   "closed-world", "whole-program")  # fmt: skip
_HARMLESS = ("z", "build-id", "gc-sections", "no-gc-sections", "O", "strip-debug", "S", "no-undefined", "threads")


def link_in_parts(
    link: DeviceLink, linker: LinkerFlags, link_objects: Callable[[list[Extracted]], Recipe]
) -> Generator[list[Job], list[Outcome], Outcome | None]:
    """None if all has to be optimised together after all."""
    code = needed_code(link.plan.taken + link.plan.lazy)
    if obstacle := _obstacle(code, linker):
        explain_whole(link, obstacle)
        return None
    files = link.extracted(list(map(as_one_module, code)), "whole", ".bc")
    graphs = yield from graphs_of(files, link)
    if not graphs:
        return SHOWN
    program = Program(graphs, [file.label for file in files], link.plan.dispensable)
    parts = [] if (obstacle := _oddity(program)) else divide(program)
    if len(parts) < 2:
        explain_whole(link, obstacle or "".join(describe_part(part, program) for part in parts) or "none has a kernel")
        return None
    options = _options(link, linker)
    jobs = [_job(part, files, options, link) for part in parts]
    try:
        outcomes = yield jobs
    except Undefined as failure:
        defined = {spelling for name in program.definers for spelling in (name, demangle(name))}
        if not defined.issuperset(failure.symbols):
            raise  # a full link would say the same, an hour later
        explain_whole(link, f"a part lacks {failure.symbols[0]}")
        return None
    if link.context.options.explain:
        explain_parts(link, [describe_part(part, program) for part in parts], outcomes)
    objects = [
        _object(job.output, outcome, files[part.own[0]].label)
        for part, job, outcome in zip(parts, jobs, outcomes, strict=True)
    ]
    try:
        return (yield from link_objects(objects)).after(outcomes)
    except JobFailed as failure:
        explain_whole(link, f"its parts do not fit together: {failure.message}")
        return None


def _object(name: str, outcome: Outcome, label: str) -> Extracted:
    """LTO leaves a part's own copy of an inline function in that function's group."""
    changed = outcome.read(lambda content: with_local_groups_kept(ElfFile(content.view())), None)
    return (
        Extracted(f"own-{name}", Extent.of_bytes(changed), label)
        if changed
        else Extracted(name, outcome.content, label)
    )


def _obstacle(code: list[DeviceCode], linker: LinkerFlags) -> str:
    for piece in code:
        if not piece.is_bitcode:
            return f"{piece.label} is machine code, which may call any function"
    for word in ld.split_words(linker.options):
        if word.name not in _HARMLESS and not word.name.startswith(_FOR_LTO):
            return f"{linker.options[word.start]} may change how its symbols resolve"
    return f"the device linker is given {linker.libraries[0].path}" if linker.libraries else ""


def _oddity(program: Program) -> str:
    if program.duplicate:
        return f"{demangle(program.duplicate)} is defined more than once"
    if unquotable := [name for name in program.definers if '"' in name]:
        return f"a linker script cannot name {unquotable[0]}"
    labelled = zip(program.labels, program.graphs, strict=True)
    return next((f"in {label}, {graph.oddity}" for label, graph in labelled if graph.oddity), "")


def _options(link: DeviceLink, linker: LinkerFlags) -> list[str]:
    words = [*lto_options(link, compiler_flags(link)), *linker.options]
    for_lto = (word for word in ld.split_words(words) if word.name.startswith(_FOR_LTO))
    options = (words[word.start : word.end] for word in for_lto)
    return [
        word for option in options if not any(mark in "".join(option) for mark in _NOT_FOR_A_PART) for word in option
    ]


def _job(part: Part, files: list[Extracted], options: list[str], link: DeviceLink) -> Job:
    def by_content(numbers: list[int]) -> list[int]:
        return sorted(numbers, key=lambda number: link.context.runner.keys.digest(files[number].content))

    order = (
        sorted(part.own + part.borrowed) if part.follows_the_line else by_content(part.own) + by_content(part.borrowed)
    )
    name = f"{link.name}-part{part.own[0]}"
    script = Extracted(f"{name}.ld", Extent.of_bytes(encode(_script(part))), "the symbols of a part")
    arguments: list[Argument] = [
        *options,
        "-shared",
        "--no-undefined",
        "--no-dependent-libraries",
        "--threads=1",
        script,
    ]
    arguments += [*(files[number] for number in order), Output("--lto-obj-path="), "-o", os.devnull]
    job = link.job(link.context.toolchain.program("lld"), arguments)
    return job._replace(output=f"{name}.o", side_files="", is_part=True)


def _script(part: Part) -> str:
    lines = [f'"{name}" = __ehdr_start;' for name in part.foreign]
    lines += [f'EXTERN("{name}")' for name in part.defined]
    exported = "".join(f'"{name}"; ' for name in part.defined)
    return "\n".join([*lines, f"VERSION {{ {{ {'global: ' + exported if exported else ''}local: *; }}; }}\n"])
