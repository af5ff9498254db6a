"""The device link that the CPU and AMDGPU share: ld.lld, or clang in front of it."""

from __future__ import annotations

import os

from pylinkwrap.cmdline import ld
from pylinkwrap.devices.flags import CompilerFlags, LinkerFlags
from pylinkwrap.devices.job import Argument, DeviceLink, Extracted, Job, Located, Outcome, Output, run_job
from pylinkwrap.errors import DeviceLinkFailed, FormatError
from pylinkwrap.formats.identify import is_bitcode


def device_search_dirs(link: DeviceLink) -> list[str]:
    """Where clang looks for a GPU's libraries, then the host's own folders."""
    roots, triple = link.toolchain.device_dirs, link.plan.target.triple
    from_environment = [folder for folder in os.environ.get("LIBRARY_PATH", "").split(os.pathsep) if folder]
    per_target = [os.path.join(root, triple) for root in roots]
    return list(dict.fromkeys([*per_target, *from_environment, *roots, *link.inputs.search_dirs]))


def code_arguments(link: DeviceLink) -> list[Argument]:
    lazy = link.extracted(link.plan.lazy, "lazy")
    return [*link.extracted(link.plan.taken), *on_offer(lazy)]


def on_offer(objects: list[Extracted]) -> list[Argument]:
    return ["--start-lib", *objects, "--end-lib"] if objects else []


def run_lld(
    link: DeviceLink,
    compiler: CompilerFlags,
    linker: LinkerFlags,
    arguments: list[Argument],
    clang_options: list[str],
    reads: tuple[str, ...] = (),
) -> Outcome:
    """`arguments` are the backend's own for ld.lld; `clang_options` apply if clang has to drive."""
    target = link.plan.target
    arguments = [*arguments, *_from_host(link), *["--lto-emit-llvm"] * link.keeps_bitcode]
    if compiler.needs_clang:
        return run_job(
            _clang_job(link, compiler, [*arguments, *linker.arguments], clang_options), link.toolchain, link.workspace
        )
    lto = [f"-plugin-opt=mcpu={target.processor}"] * bool(target.processor)
    if target.features:
        lto.append("-plugin-opt=-mattr=" + ",".join(feature[-1] + feature[:-1] for feature in target.features))
    if compiler.level:
        lto += [f"-plugin-opt=O{compiler.level}", f"--lto-CGO{compiler.level}"]
    job = link.job(link.toolchain.tool("lld"), [*lto, *compiler.for_lld, *arguments, *linker.arguments, "-o", Output()])
    job = job._replace(reads=linker.reads + reads, cacheable=linker.cacheable)
    if link.workspace.cache.reuses_results and not link.workspace.kept_in and _has_thin_lto(link):
        return _run_with_thinlto_cache(job, link)
    return run_job(job, link.toolchain, link.workspace)


def _from_host(link: DeviceLink) -> list[str]:
    """What the host tolerates among its objects, the device has to tolerate among their other halves."""
    words = link.invocation.line.words
    if any(word.lower()[1:] in ("force", "force:multiple") for word in words if word[:1] in "/-"):
        return ["--allow-multiple-definition"]
    for name, value, _, _ in ld.split_words(words):
        if name == "allow-multiple-definition" or (name, value) == ("z", "muldefs"):
            return ["--allow-multiple-definition"]
    return []


def _clang_job(link: DeviceLink, compiler: CompilerFlags, arguments: list[Argument], options: list[str]) -> Job:
    passed: list[Argument] = []
    for argument in arguments:
        passed += [argument] if isinstance(argument, Extracted) else ["-Xlinker", argument]
    head = ["--no-default-config", f"--target={link.plan.target.triple}", "-Wno-unused-command-line-argument"]
    linker = Located("--ld-path=" + link.toolchain.tool("lld"))
    job = link.job(link.toolchain.tool("clang"), [*head, linker, *options, *passed, *compiler.given, "-o", Output()])
    return job._replace(cacheable=False)  # we cannot know what those options make clang read


def _has_thin_lto(link: DeviceLink) -> bool:
    """Judged by the first bitcode, since reading each would slow every relink."""
    first = next(filter(is_bitcode, (each.content.view() for each in link.plan.taken)), None)
    if first is None:
        return False
    from pylinkwrap.formats.bitcode import Bitcode

    try:
        return Bitcode(first).is_thin
    except FormatError:
        return False


def _run_with_thinlto_cache(job: Job, link: DeviceLink) -> Outcome:
    from pylinkwrap.jobs import thinlto

    folder, options = thinlto.prepare(link.workspace.cache, str(link.plan.target))
    try:
        outcome = run_job(job._replace(unkeyed=tuple(options)), link.toolchain, link.workspace)
    except DeviceLinkFailed as failure:
        if not options or "undefined" in failure.output or "duplicate symbol" in failure.output:
            raise
        return run_job(job, link.toolchain, link.workspace)  # the cache may be full or read-only
    if options and not outcome.cached:
        thinlto.vouch(link.workspace.cache, folder)
    return outcome
