"""Caches the discovery of toolchains, so that a link does not have to repeat it."""

from __future__ import annotations

import os

from pylinkwrap.jobs.cache import Cache, DoNotStore
from pylinkwrap.system.identity import lasting_identity
from pylinkwrap.system.places import listed_folders, program_in
from pylinkwrap.toolchain.shims import folders_on_path
from pylinkwrap.toolchain.toolchain import TOOLS, Toolchain, names_a_file, profile_folders

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    # The stat signatures of the paths that discovery looked at, and the fields of the toolchain that it found.
    _Discovery = tuple[dict[str, str], tuple[Any, ...]]


class Toolchains:
    """Resolves each toolchain once for a link, and remembers it in the cache for the next."""

    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self.compiler = ""  # the clang that runs this link, if one does
        self.prefixes: list[str] = []  # the installations that this link points at
        self._resolved: dict[tuple[str, int, str], Toolchain] = {}

    def get(self, choice: str, llvm: int = 0, fork: str = "") -> Toolchain:
        """Return the toolchain of the profile that `choice` names, or else the best one for objects from that LLVM.

        `fork` is the vendor of that LLVM, such as "AMD", if it is not the LLVM project's own.
        """
        if (choice, llvm, fork) not in self._resolved:
            profile = os.path.abspath(choice) if names_a_file(choice) else choice
            self._resolved[choice, llvm, fork] = self._load(profile, llvm, fork)
        return self._resolved[choice, llvm, fork]

    def _hinted_folders(self) -> list[str]:
        """Return the folders in which the command line or the environment suggests that there may be a clang."""
        prefixes = [*self.prefixes, *listed_folders("ROCM_PATH"), *listed_folders("CONDA_PREFIX"), "/opt/rocm"]
        folders = []
        for prefix in dict.fromkeys(prefixes):
            folders += [
                os.path.join(prefix, "bin"),
                os.path.join(prefix, "llvm", "bin"),
                os.path.join(prefix, "lib", "llvm", "bin"),
            ]
        return folders

    def _load(self, choice: str, llvm: int, fork: str) -> Toolchain:
        """Return the toolchain that discovery finds, or that it found while the same files were installed."""
        clangs = [program_in(folder, "clang") for folder in self._hinted_folders()]
        if fork:  # AMD has amdclang, for example
            clangs += [
                program_in(folder, name) for folder in folders_on_path() for name in ("clang", f"{fork.lower()}clang")
            ]
        hinted = tuple(filter(None, clangs))

        def discovered() -> _Discovery:
            from pylinkwrap.toolchain.discovery import discover  # imports pydantic and plumbum

            toolchain, paths, is_sure = discover(choice, llvm, self.compiler, hinted, fork)
            if not is_sure:
                raise DoNotStore(({}, tuple(toolchain)))
            return {path: lasting_identity(path) for path in paths}, tuple(toolchain)

        # Which tools discovery runs is known only afterwards, so they are checked with the stored value instead.
        folders = profile_folders() + folders_on_path()
        inputs = choice, llvm, fork, self.compiler, folders, hinted, Toolchain._fields, list(TOOLS)
        _, fields = self._cache.memo("toolchain", inputs, [], discovered, is_valid=_is_current)
        return Toolchain(*fields)


def _is_current(discovery: _Discovery) -> bool:
    """Tell whether all the files and folders that a discovery looked at are unchanged."""
    signatures, _ = discovery
    return all(lasting_identity(path) == signature for path, signature in signatures.items())
