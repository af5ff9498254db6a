"""Links an image with ld.lld, for the CPU and for AMDGPU. clang runs ld.lld for us if an option needs that."""

from __future__ import annotations

from pylinkwrap.device_link.amdgpu_features import target_features
from pylinkwrap.device_link.compiler_flags import CompilerFlags, compiler_flags
from pylinkwrap.device_link.host_edits import surviving_host_edits
from pylinkwrap.device_link.linker_flags import LinkerFlags
from pylinkwrap.device_link.request import DeviceLink
from pylinkwrap.device_link.understood import split_dwarf_folder
from pylinkwrap.errors import Duplicate, JobFailed, Undefined
from pylinkwrap.formats import identify
from pylinkwrap.formats.binary import ByteRange, encode
from pylinkwrap.host.arguments.line import EVERYTHING
from pylinkwrap.jobs import thinlto
from pylinkwrap.jobs.job import Argument, Extracted, Job, Located, Output, just
from pylinkwrap.model.image import BITCODE, form_of
from pylinkwrap.record import Record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pylinkwrap.jobs.job import Recipe


class LldLink(Record):
    """What a device adds to the common ld.lld link."""

    arguments: list[Argument]  # the device's own
    linker: LinkerFlags  # the user's
    for_clang: list[str]  # the device's options for clang, if clang has to run the link
    reads: tuple[str, ...] = ()
    may_fail: bool = False


def code_arguments(link: DeviceLink) -> list[Argument]:
    """Return the arguments that give ld.lld the plan's objects. The lazy ones act like members of an archive."""
    required = link.extracted(link.plan.required)
    lazy = link.extracted(link.plan.lazy, "lazy")
    return [*required, "--start-lib", *lazy, "--end-lib"] if lazy else [*required]


def link_with_lld(link: DeviceLink, request: LldLink) -> Recipe:
    """Return the recipe that links one image, following the host link's options where they apply."""
    compiler = compiler_flags(link)
    arguments = list(request.arguments)
    if link.command.allows_duplicates:  # then the device code has the same duplicates
        arguments.append("--allow-multiple-definition")
    if link.keeps_bitcode:
        arguments.append("--lto-emit-llvm")
    if request.linker.has_version_script:  # else the temporary path of the image would name its versions
        arguments.append(f"-soname={link.name}.img")
    elif link.plan.internalisable:
        arguments += _trimming_options(link)
    if strips := link.command.strips:  # debuggers and our own checks want a GPU's symbols
        arguments.append("--strip-all" if strips == EVERYTHING and not link.target.traits.is_gpu else "--strip-debug")
    if link.parent.options.save_temps:
        arguments.append("--save-temps")
    # `#pragma comment(lib)` names the host's libraries, and the CPU device gets those anyway.
    arguments += ["--no-dependent-libraries", *link.plan.host_options, *request.linker.arguments]

    if compiler.needs_clang:
        return just(_clang_job(link, arguments, request.for_clang))
    job = link.job(link.parent.toolchain.program("lld"), [*lto_options(link, compiler), *arguments, "-o", Output()])
    cacheable = request.linker.cacheable and compiler.is_understood
    job = job._replace(reads=request.linker.reads + request.reads, cacheable=cacheable, may_fail=request.may_fail)
    job = job._replace(output_folder=split_dwarf_folder(compiler.for_lld + request.linker.options))
    if cacheable and link.parent.runner.uses_cache and _has_thin_lto(link):
        return _with_thinlto_cache(job, link)
    return surviving_host_edits(job, link)


def _trimming_options(link: DeviceLink) -> list[Argument]:
    """Return the options that make the plan's internalisable symbols local, and drop those that nothing uses.

    In a version script, a quoted name is not a pattern. A name that holds a quote cannot be written, and stays global.
    """
    names = "".join(f'"{name}";\n' for name in sorted(link.plan.internalisable) if '"' not in name)
    text = ByteRange.of_bytes(encode(f"{{ local:\n{names}}};\n"))
    script = Extracted(f"{link.name}-dispensable.map", text, "the libraries' symbols", "--version-script=")
    return [script, "--undefined-version", "--gc-sections"]


def lto_options(link: DeviceLink, compiler: CompilerFlags) -> list[str]:
    """Return the options that tell ld.lld's LTO the processor and the level of optimisation."""
    target = link.target
    options = []
    if target.processor:
        options.append(f"-plugin-opt=mcpu={target.processor}")
    if features := target_features(link):
        options.append("-plugin-opt=-mattr=" + ",".join(features))
    if compiler.level:
        options += [f"-plugin-opt=O{compiler.level}", f"--lto-CGO{compiler.level}"]
    return options + compiler.for_lld


def _clang_job(link: DeviceLink, arguments: list[Argument], options: list[str]) -> Job:
    """Return the job in which clang runs ld.lld with these arguments. `options` are for clang itself."""
    command: list[Argument] = [Located("--ld-path=" + link.parent.toolchain.tool("lld")), *options]
    command += ["-dumpdir", f"{link.side_files}{link.name}."]
    for argument in arguments:
        is_input_file = isinstance(argument, Extracted) and not argument.prefix
        command += [argument] if is_input_file else ["-Xlinker", argument]
    return link.clang_job(command)


def _has_thin_lto(link: DeviceLink) -> bool:
    """Tell whether the plan's first bitcode object is for ThinLTO. Reading all of them would slow every relink."""
    for code in link.plan.required:
        if form_of(code.content) == BITCODE:
            module = identify.open_object(code.content.view())
            return module is not None and module.is_thin
    return False


def _with_thinlto_cache(job: Job, link: DeviceLink) -> Recipe:
    """Return a recipe that runs the job with ld.lld's own ThinLTO cache, and again without it if that fails."""
    cache = link.parent.cache
    folder, options = thinlto.prepare(cache, str(link.target))
    if not options:
        return (yield from just(job))
    try:
        (outcome,) = yield [job._replace(unkeyed=tuple(options))]
    except (Undefined, Duplicate):
        raise
    except JobFailed:  # the cache may be full or read-only
        return (yield from just(job))
    if not outcome.cached:
        thinlto.vouch(cache, folder)
    return outcome
