"""Chooses a profile, and turns it into a `Toolchain` by looking at what this machine has installed.

This is slow, so `resolved.py` caches the result.
"""

from __future__ import annotations

import glob
import os
import re
import subprocess
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from pylinkwrap.formats.binary import decode
from pylinkwrap.jobs.failures import ran_out
from pylinkwrap.system.places import program_in
from pylinkwrap.system.process import ENGLISH, Finished
from pylinkwrap.system.recursion import recursion_markers
from pylinkwrap.toolchain.profile import Profile, available_profiles, load_profile, locate_profile
from pylinkwrap.toolchain.shims import folders_on_path, is_ours, is_real_tool
from pylinkwrap.toolchain.toolchain import OLDEST_LLVM, TOOLS, Toolchain, profile_folders

DEFAULT_PROFILE = "default"
_VERSION_NUMBER = re.compile(r"(\d+)\.\d+")
_ON_PATH = "llvm"  # the profile that names no place


class Discovered(NamedTuple):
    """A toolchain, with what the cache needs to tell later whether discovery would still find the same."""

    toolchain: Toolchain
    evidence: list[str]  # files and folders whose change could change the answer
    is_sure: bool  # false if a tool died when it was asked for its version


def discover(choice: str, llvm: int, compiler: str = "", hinted: tuple[str, ...] = (), fork: str = "") -> Discovered:
    """Return the toolchain of the profile `choice`, or else that of the default profile.

    If there is neither, return the installed toolchain that best suits the link.

    `llvm` is the version that made the objects, and `compiler` is the clang that runs this link. `hinted` are other
    clangs that the command line or the environment points at. `fork` is the vendor whose fork of LLVM made the objects.
    """
    ask = cache(_ask_for_version)  # several profiles may lead to one tool
    profiles = available_profiles()
    if choice or DEFAULT_PROFILE in profiles:
        candidates = [resolve_profile(locate_profile(choice or DEFAULT_PROFILE), ask=ask)]
        toolchain = candidates[0].toolchain._replace(reason="the profile was asked for")
    else:
        shipped_profiles = os.listdir(profile_folders()[-1])
        candidates = [
            resolve_profile(path, ask=ask) for name, path in profiles.items() if f"{name}.toml" in shipped_profiles
        ]
        debian_clangs = glob.glob(f"/usr/lib/llvm-{llvm}/bin/clang")  # for a version that has no profile
        for clang in filter(None, (compiler, *hinted, *debian_clangs)):
            if not any(_is_home_of(clang, candidate.toolchain) for candidate in candidates):
                candidates.append(resolve_profile(profiles[_ON_PATH], os.path.dirname(os.path.realpath(clang)), ask))
        toolchain = _best(
            [candidate.toolchain for candidate in candidates], llvm, compiler, hinted if llvm else (), fork
        )

    evidence = {*profile_folders(), *folders_on_path()}
    for candidate in candidates:
        evidence.update(candidate.evidence)
    return Discovered(toolchain, sorted(evidence), all(candidate.is_sure for candidate in candidates))


def _is_home_of(compiler: str, toolchain: Toolchain) -> bool:
    """Tell whether a compiler lies in the same folder as the toolchain's clang or ld.lld.

    Either may be a symbolic link into another package, as under Nix.
    """
    tools = [toolchain.tools[role] for role in ("clang", "lld") if role in toolchain.tools]
    folders = [os.path.dirname(os.path.realpath(tool)) for tool in tools]
    return bool(compiler) and os.path.dirname(os.path.realpath(compiler)) in folders


def _is_from(fork: str, toolchain: Toolchain) -> bool:
    """Tell whether a toolchain is that vendor's fork of LLVM. Its version then reads like "AMD LLD 19.0.0"."""
    return bool(fork) and toolchain.version.split()[:1] == [fork]


def _best(candidates: list[Toolchain], llvm: int, compiler: str, hinted: tuple[str, ...], fork: str) -> Toolchain:
    """Return the candidate that suits the link best, with the reason for that choice."""
    on_path = next((candidate.tools.get("clang", "") for candidate in candidates if candidate.name == _ON_PATH), "")

    def merit(toolchain: Toolchain) -> tuple[int, ...]:
        is_usable = toolchain.llvm >= OLDEST_LLVM
        is_complete = "lld" in toolchain.tools and "clang" in toolchain.tools
        runs_this_link = _is_home_of(compiler, toolchain) and 0 < llvm <= toolchain.llvm
        is_pointed_at = [_is_home_of(clang, toolchain) for clang in (compiler, on_path, *hinted)]
        return (
            is_usable and is_complete,
            is_usable,
            _is_from(fork, toolchain) and toolchain.llvm >= llvm,
            toolchain.llvm == llvm,
            runs_this_link,
            toolchain.llvm,
            *is_pointed_at,
            len(toolchain.name),
        )

    best, *others = sorted(candidates, key=merit, reverse=True)
    reasons = [f"the objects are from LLVM {llvm}"] if best.llvm == llvm else []
    if _is_from(fork, best):
        reasons = [f"the objects are from {fork}'s LLVM {llvm}"]
    if _is_home_of(compiler, best):
        reasons.append("its clang runs this link")
    elif _is_home_of(on_path, best):
        reasons.append("its clang is the first on PATH")
    elif any(_is_home_of(clang, best) for clang in hinted):
        reasons.append("the command line or the environment points at it")
    best = best._replace(reason=", and ".join(reasons) or "it is the newest LLVM that is installed")
    return _completed_from(best, others if best.name == _ON_PATH else [])


def _completed_from(toolchain: Toolchain, others: list[Toolchain]) -> Toolchain:
    """Add the tools and runtimes that a toolchain lacks, from the oldest other LLVM that is at least as new.

    For example, conda's LLVM has no libomptarget.
    """
    tools = dict(toolchain.tools)
    runtime_dirs = list(toolchain.runtime_dirs)
    for other in sorted(others, key=lambda other: other.llvm):
        if other.llvm >= toolchain.llvm:
            tools = other.tools | tools
            runtime_dirs += other.runtime_dirs
    return toolchain._replace(tools=tools, runtime_dirs=list(dict.fromkeys(runtime_dirs)))


def resolve_profile(path: str, first_folder: str = "", ask: Callable[[str], Finished] | None = None) -> Discovered:
    """Find the tools and the library folders of one profile.

    `first_folder` replaces the profile's folders of tools. `ask` runs a tool with `--version`.
    """
    profile, files = load_profile(path)
    if first_folder:
        profile = profile.model_copy(update={"tools": profile.tools.model_copy(update={"dirs": [first_folder]})})
    tools: dict[str, str] = {}
    answers: list[Finished] = []

    def version_of(tool: str) -> str:
        answers.append((ask or _ask_for_version)(_with_real_folder(tool)))
        return _version_line(answers[-1])

    for role in TOOLS:
        # The tools of one LLVM live together, also when only some are linked into PATH.
        beside = [os.path.dirname(os.path.realpath(tool)) for tool in tools.values()]
        if tool_path := _find_tool(profile, role, beside, version_of):
            tools[role] = tool_path
    version = version_of(tools["lld"]) if "lld" in tools else ""
    llvm = profile.llvm or _major(version)

    homes = [os.path.realpath(tools[role]) for role in ("clang", "lld") if role in tools]
    folders = profile.tools.dirs + [os.path.dirname(home) for home in homes]
    lib_folders = list(
        dict.fromkeys(os.path.join(os.path.dirname(os.path.normpath(folder)), "lib") for folder in folders)
    )
    llvm_library = _find_llvm_library(lib_folders, llvm) or ""
    resources = [os.path.join(folder, "clang", str(llvm), "lib") for folder in lib_folders]

    toolchain = Toolchain(
        name=os.path.splitext(os.path.basename(path))[0],
        profile=path,
        llvm=llvm,
        version=version,
        tools=tools,
        llvm_library=llvm_library,
        runtime_dirs=profile.libraries.runtime_dirs + lib_folders,
        device_dirs=profile.libraries.device_dirs + lib_folders + resources,
        cuda_path=profile.cuda.path or "",
        cuda_tools=profile.cuda.model_dump(exclude={"path"}, exclude_none=True),
        device_symbols=[(table.family, table.functions, table.variables) for table in profile.device_symbols],
    )
    named = profile.tools.model_dump(exclude={"dirs"}, exclude_none=True).values()
    evidence = [*files, *folders, *named, *tools.values(), llvm_library]
    return Discovered(toolchain, evidence, is_sure=not any(map(ran_out, answers)))


def _with_real_folder(tool: str) -> str:
    """Return one path for all links to a tool that have its name. The name stays, because lld acts by it."""
    beside_target = os.path.join(os.path.dirname(os.path.realpath(tool)), os.path.basename(tool))
    return beside_target if os.path.realpath(beside_target) == os.path.realpath(tool) else tool


def _find_llvm_library(folders: list[str], llvm: int) -> str | None:
    """Return the first libLLVM of this major version in the folders, or None."""
    for folder in folders:
        paths = glob.glob(os.path.join(glob.escape(folder), f"libLLVM*.so.{llvm}*"))
        if paths:
            return min(paths)
    return None


def _find_tool(profile: Profile, role: str, beside: list[str], version_of: Callable[[str], str]) -> str | None:
    """Return the path of one tool, or None if it is not installed.

    The profile's own settings and a versioned name such as `clang-22` are trusted. Any other copy has to report the
    version.
    """
    named: str | None = getattr(profile.tools, role)
    if named:
        return program_in(*os.path.split(named))

    def is_usable(path: str) -> bool:
        """Tell whether we may run this tool. A clang that has called us as its linker can still compile for us."""
        if role == "clang":
            return not is_ours(path)
        return is_real_tool(path)

    program = TOOLS[role].program
    search_path = folders_on_path()
    trusted = [program_in(folder, program) for folder in profile.tools.dirs]
    if profile.llvm:
        trusted += [program_in(folder, f"{program}-{profile.llvm}") for folder in search_path]
    for path in trusted:
        if path and is_usable(path):
            return path

    for folder in beside + search_path:
        path = program_in(folder, program)
        if path and is_usable(path) and profile.llvm in (None, _major(version_of(path))):
            return path
    return None


def tool_version(path: str) -> str:
    """Return the line of a tool's `--version` that has the number, or "" if there is none."""
    return _version_line(_ask_for_version(path))


def _ask_for_version(path: str) -> Finished:
    """Run a tool with `--version`. A tool that cannot be started counts as one that failed."""
    try:
        # ld.lld would write the archive of LLD_REPRODUCE even for --version.
        variables = {**os.environ, **ENGLISH, **recursion_markers([path]), "LLD_REPRODUCE": os.devnull}
        answer = subprocess.run(
            [path, "--version"], env=variables, capture_output=True, stdin=subprocess.DEVNULL, check=False
        )
    except OSError as error:
        return Finished(1, "", str(error))
    return Finished(answer.returncode, decode(answer.stdout), decode(answer.stderr))


def _version_line(answer: Finished) -> str:
    """Return the first line of the output that has a version number, or "" if none has."""
    for line in answer.stdout.splitlines():
        if _VERSION_NUMBER.search(line):
            return line.strip()
    return ""


def _major(version: str) -> int:
    """Return the major number in a version line, or 0."""
    match = _VERSION_NUMBER.search(version)
    return int(match[1]) if match else 0
