"""Finding a toolchain without paying for its discovery on every link."""

from __future__ import annotations

import os

from pylinkwrap.jobs.cache import Cache
from pylinkwrap.system.digests import make_key
from pylinkwrap.system.identity import lasting_identity
from pylinkwrap.system.places import listed_folders, program_in
from pylinkwrap.toolchain.toolchain import TOOLS, Toolchain, names_a_file, profile_folders


class Toolchains:
    """Resolves each toolchain once for a link, and remembers it in the cache for the next."""

    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self.compiler = ""  # the clang that runs this link, if one does
        self.prefixes: list[str] = []  # the installations that this link points at
        self._resolved: dict[tuple[str, int], Toolchain] = {}

    def get(self, choice: str, llvm: int = 0) -> Toolchain:
        """The profile that `choice` names, else the best installed one for objects from that LLVM."""
        if (choice, llvm) not in self._resolved:
            self._resolved[choice, llvm] = self._load(os.path.abspath(choice) if names_a_file(choice) else choice, llvm)
        return self._resolved[choice, llvm]

    def _hinted_folders(self) -> list[str]:
        prefixes = [*self.prefixes, *listed_folders("ROCM_PATH"), *listed_folders("CONDA_PREFIX"), "/opt/rocm"]
        return [os.path.join(prefix, below, "bin") for prefix in dict.fromkeys(prefixes) for below in ("", "llvm")]

    def _load(self, choice: str, llvm: int) -> Toolchain:
        places = [("folder", folder) for folder in profile_folders() + listed_folders("PATH")]
        hinted = tuple(filter(None, (program_in(folder, "clang") for folder in self._hinted_folders())))
        places += [("hinted", path) for path in hinted]
        shape = ("fields", " ".join((*Toolchain._fields, *TOOLS)))
        key = make_key(
            "toolchain", [("choice", choice), ("llvm", str(llvm)), ("compiler", self.compiler), *places, shape]
        )
        evidence, fields = self._cache.recall(key) or ([], ())
        if fields and all(lasting_identity(path) == identity for path, identity in evidence):
            return Toolchain(*fields)
        from pylinkwrap.toolchain.discovery import discover  # imports pydantic and plumbum

        toolchain, paths, is_sure = discover(choice, llvm, self.compiler, hinted)
        if is_sure:
            self._cache.remember(key, ([(path, lasting_identity(path)) for path in paths], tuple(toolchain)))
        return toolchain
