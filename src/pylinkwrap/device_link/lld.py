"""The device link that the CPU and AMDGPU share: ld.lld, or clang in front of it."""

from __future__ import annotations

from pylinkwrap.device_link.compiler_flags import CompilerFlags, compiler_flags
from pylinkwrap.device_link.linker_flags import LinkerFlags
from pylinkwrap.device_link.request import DeviceLink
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
    arguments: list[Argument]  # the device's own
    linker: LinkerFlags  # the user's
    for_clang: list[str]  # if clang has to drive
    reads: tuple[str, ...] = ()
    may_fail: bool = False


def code_arguments(link: DeviceLink) -> list[Argument]:
    return [*link.extracted(link.plan.required), *on_offer(link.extracted(link.plan.lazy, "lazy"))]


def on_offer(objects: list[Extracted]) -> list[Argument]:
    return ["--start-lib", *objects, "--end-lib"] if objects else []


def link_with_lld(link: DeviceLink, request: LldLink) -> Recipe:
    compiler, arguments = compiler_flags(link), list(request.arguments)
    if link.command.allows_duplicates:  # then the objects' other halves have them too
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
    # `#pragma comment(lib)` names the host's libraries, and the CPU device is offered those anyway.
    arguments += ["--no-dependent-libraries", *link.plan.host_options, *request.linker.arguments]
    if compiler.needs_clang:
        return just(_clang_job(link, arguments, request.for_clang))
    job = link.job(link.parent.toolchain.program("lld"), [*lto_options(link, compiler), *arguments, "-o", Output()])
    cacheable = request.linker.cacheable and compiler.is_understood
    job = job._replace(reads=request.linker.reads + request.reads, cacheable=cacheable, may_fail=request.may_fail)
    return (
        _with_thinlto_cache(job, link)
        if cacheable and link.parent.runner.uses_cache and _has_thin_lto(link)
        else just(job)
    )


def _trimming_options(link: DeviceLink) -> list[Argument]:
    """A quoted name is no pattern, and has no way to hold a quote."""
    names = "".join(f'"{name}";\n' for name in sorted(link.plan.internalisable) if '"' not in name)
    text = ByteRange.of_bytes(encode(f"{{ local:\n{names}}};\n"))
    script = Extracted(f"{link.name}-dispensable.map", text, "the libraries' symbols", "--version-script=")
    return [script, "--undefined-version", "--gc-sections"]


def lto_options(link: DeviceLink, compiler: CompilerFlags) -> list[str]:
    target, options = link.target, []
    if target.processor:
        options.append(f"-plugin-opt=mcpu={target.processor}")
    if target.features:
        options.append("-plugin-opt=-mattr=" + ",".join(feature[-1] + feature[:-1] for feature in target.features))
    if compiler.level:
        options += [f"-plugin-opt=O{compiler.level}", f"--lto-CGO{compiler.level}"]
    return options + compiler.for_lld


def _clang_job(link: DeviceLink, arguments: list[Argument], options: list[str]) -> Job:
    line: list[Argument] = [Located("--ld-path=" + link.parent.toolchain.tool("lld")), *options]
    line += ["-dumpdir", f"{link.side_files}{link.name}."]
    for argument in arguments:
        line += [argument] if isinstance(argument, Extracted) and not argument.prefix else ["-Xlinker", argument]
    return link.clang_job(line)


def _has_thin_lto(link: DeviceLink) -> bool:
    """Judged by the first bitcode, since reading each would slow every relink."""
    for code in link.plan.required:
        if form_of(code.content) == BITCODE:
            module = identify.open_object(code.content.view())
            return module is not None and module.is_thin
    return False


def _with_thinlto_cache(job: Job, link: DeviceLink) -> Recipe:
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
