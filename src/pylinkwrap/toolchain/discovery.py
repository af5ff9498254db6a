"""Turning a profile into a `Toolchain` by looking at this machine."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Callable

from plumbum import local

from pylinkwrap.jobs.failures import ran_out
from pylinkwrap.record import Record
from pylinkwrap.system.places import listed_folders, program_in
from pylinkwrap.system.process import ENGLISH, Finished
from pylinkwrap.system.recursion import recursion_markers
from pylinkwrap.toolchain.profile import Profile, available_profiles, load_profile, locate_profile
from pylinkwrap.toolchain.shims import is_ours, is_real_tool
from pylinkwrap.toolchain.toolchain import OLDEST_LLVM, TOOLS, Toolchain, profile_folders

DEFAULT_PROFILE = "default"
_ON_PATH = "llvm"  # the profile that names no place


class Discovered(Record):
    toolchain: Toolchain
    evidence: list[str]  # files and folders whose change could change the answer
    is_sure: bool  # false if a tool died when it was asked for its version


def discover(choice: str, llvm: int, compiler: str = "", hinted: tuple[str, ...] = ()) -> Discovered:
    """`llvm` made the objects, `compiler` is the clang that runs this link, and `hinted` are others."""
    profiles = available_profiles()
    if choice or DEFAULT_PROFILE in profiles:
        chosen = resolve_profile(locate_profile(choice or DEFAULT_PROFILE))
        candidates, toolchain = [chosen], chosen.toolchain._replace(reason="the profile was asked for")
    else:
        ours = os.listdir(profile_folders()[-1])
        candidates = [resolve_profile(path) for name, path in profiles.items() if f"{name}.toml" in ours]
        debians = glob.glob(f"/usr/lib/llvm-{llvm}/bin/clang")  # for a version that has no profile
        for clang in filter(None, (compiler, *hinted, *debians)):
            if not any(_is_home_of(clang, found.toolchain) for found in candidates):
                candidates.append(resolve_profile(profiles[_ON_PATH], os.path.dirname(os.path.realpath(clang))))
        toolchain = _best([found.toolchain for found in candidates], llvm, compiler, hinted if llvm else ())
    evidence = profile_folders() + listed_folders("PATH") + [path for found in candidates for path in found.evidence]
    return Discovered(toolchain, sorted(set(evidence)), all(found.is_sure for found in candidates))


def _is_home_of(compiler: str, toolchain: Toolchain) -> bool:
    """Whether the compiler, or its twin for another language, lies beside the toolchain's linker."""
    folders = {os.path.dirname(os.path.realpath(path)) for path in (compiler, toolchain.tools.get("lld", os.devnull))}
    return bool(compiler) and len(folders) == 1


def _best(candidates: list[Toolchain], llvm: int, compiler: str, hinted: tuple[str, ...]) -> Toolchain:
    on_path = next((found.tools.get("clang", "") for found in candidates if found.name == _ON_PATH), "")

    def merit(toolchain: Toolchain) -> tuple[int, ...]:
        complete, usable = "lld" in toolchain.tools and "clang" in toolchain.tools, toolchain.llvm >= OLDEST_LLVM
        called = _is_home_of(compiler, toolchain) and 0 < llvm <= toolchain.llvm
        origin = [_is_home_of(clang, toolchain) for clang in (compiler, on_path, *hinted)]
        return complete and usable, usable, toolchain.llvm == llvm, called, toolchain.llvm, *origin, len(toolchain.name)

    best, *others = sorted(candidates, key=merit, reverse=True)
    reasons = [f"the objects are from LLVM {llvm}"] if best.llvm == llvm else []
    if _is_home_of(compiler, best):
        reasons.append("its clang runs this link")
    elif _is_home_of(on_path, best):
        reasons.append("its clang is the first on PATH")
    elif any(_is_home_of(clang, best) for clang in hinted):
        reasons.append("the line or the environment points at it")
    # An installation may lack a tool or a runtime; conda's has no libomptarget. The next LLVM's is likeliest to do.
    spare = [other for other in others if other.llvm >= best.llvm and best.name == _ON_PATH]
    spare.sort(key=lambda other: other.llvm)
    return best._replace(
        tools={role: path for other in reversed(spare) for role, path in other.tools.items()} | best.tools,
        runtime_dirs=list(
            dict.fromkeys(best.runtime_dirs + [folder for other in spare for folder in other.runtime_dirs])
        ),
        reason=", and ".join(reasons) or "it is the newest LLVM that is installed",
    )


def resolve_profile(path: str, first_folder: str = "") -> Discovered:
    profile, files = load_profile(path)
    if first_folder:
        profile = profile.model_copy(update={"tools": profile.tools.model_copy(update={"dirs": [first_folder]})})
    tools: dict[str, str] = {}
    answers: list[Finished] = []

    def version_of(tool: str) -> str:
        answers.append(_ask_for_version(tool))
        return _version_line(answers[-1])

    for role in TOOLS:
        # The tools of one LLVM live together, also when only some are linked into PATH.
        beside = [os.path.dirname(os.path.realpath(tool)) for tool in tools.values()]
        if found := _find_tool(profile, role, beside, version_of):
            tools[role] = found
    version = version_of(tools["lld"]) if "lld" in tools else ""
    llvm = profile.llvm or _major(version)
    homes = [os.path.realpath(tools[role]) for role in ("clang", "lld") if role in tools]
    folders = profile.tools.dirs + [os.path.dirname(home) for home in homes]
    own_libs = list(dict.fromkeys(os.path.join(os.path.dirname(os.path.normpath(folder)), "lib") for folder in folders))
    patterns = [os.path.join(glob.escape(folder), f"libLLVM*.so.{llvm}*") for folder in own_libs]
    llvm_library = next((found for pattern in patterns for found in sorted(glob.glob(pattern))), "")
    resources = [os.path.join(folder, "clang", str(llvm), "lib") for folder in own_libs]
    toolchain = Toolchain(
        name=os.path.splitext(os.path.basename(path))[0],
        profile=path,
        llvm=llvm,
        version=version,
        tools=tools,
        llvm_library=llvm_library,
        runtime_dirs=profile.libraries.runtime_dirs + own_libs,
        device_dirs=profile.libraries.device_dirs + own_libs + resources,
        cuda_path=profile.cuda.path or "",
        cuda_tools=profile.cuda.model_dump(exclude={"path"}, exclude_none=True),
        device_symbols=[(table.family, table.functions, table.variables) for table in profile.device_symbols],
    )
    named = profile.tools.model_dump(exclude={"dirs"}, exclude_none=True).values()
    return Discovered(
        toolchain, [*files, *folders, *named, *tools.values(), llvm_library], not any(map(ran_out, answers))
    )


def _find_tool(profile: Profile, role: str, beside: list[str], version_of: Callable[[str], str]) -> str:
    named: str | None = getattr(profile.tools, role)
    if named:
        return program_in(*os.path.split(named))
    program, search_path = TOOLS[role].program, listed_folders("PATH")
    certain = [program_in(folder, program) for folder in profile.tools.dirs]
    certain += [program_in(folder, f"{program}-{profile.llvm}") for folder in search_path if profile.llvm]

    def is_usable(path: str) -> bool:
        """A clang that we started as the driver of this link has led back to us, and can still compile."""
        return bool(path) and not is_ours(path) if role == "clang" else is_real_tool(path)

    for path in certain:
        if is_usable(path):
            return path
    for path in (program_in(folder, program) for folder in beside + search_path):
        if is_usable(path) and profile.llvm in (None, _major(version_of(path))):
            return path
    return ""


def tool_version(path: str) -> str:
    """The line of `--version` that has the number, or the empty string."""
    return _version_line(_ask_for_version(path))


def _ask_for_version(path: str) -> Finished:
    try:
        variables = {
            **ENGLISH,
            **recursion_markers([path]),
            "LLD_REPRODUCE": os.devnull,
        }  # it writes that even for this
        status, out, errors = local[path]["--version"].with_env(**variables).run(retcode=None)
    except OSError as error:
        return Finished(1, "", str(error))
    return Finished(status or 0, str(out), str(errors))


def _version_line(answer: Finished) -> str:
    return next((line.strip() for line in answer.stdout.splitlines() if re.search(r"\d+\.\d+", line)), "")


def _major(version: str) -> int:
    found = re.search(r"(\d+)\.\d+", version)
    return int(found[1]) if found else 0
