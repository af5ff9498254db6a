"""The toolchain as links use it: plain values, found once by `discovery.py` and remembered."""

from __future__ import annotations

import os

from pylinkwrap.errors import LinkError
from pylinkwrap.record import Record
from pylinkwrap.system.digests import file_identity, make_key
from pylinkwrap.system.places import PACKAGE, config_folder, listed_folders

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pylinkwrap.jobs.cache import Cache


class Tool(Record):
    program: str
    debian_package: str


TOOLS = {
    "lld": Tool("ld.lld", "lld"),
    "lld_link": Tool("lld-link", "lld"),
    "clang": Tool("clang", "clang"),
    "objcopy": Tool("llvm-objcopy", "llvm"),
    "extract": Tool("llvm-extract", "llvm"),
    "bundler": Tool("clang-offload-bundler", "clang-tools"),
    "nvptx_lto": Tool("clang-nvlink-wrapper", "clang-tools"),
}
LEGACY_LLVM = 19  # the last version with 32-byte entries


class Toolchain(Record):
    name: str
    profile: str  # the file
    llvm: int  # major version; 0 if unknown
    version: str  # as ld.lld tells it
    tools: dict[str, str]
    llvm_library: str  # the tools are small programs around this file; may be empty
    runtime_dirs: list[str]
    device_dirs: list[str]
    cuda_path: str
    cuda_tools: dict[str, str]
    device_symbols: list[tuple[str, list[str], list[str]]]  # family, functions, variables

    def tool(self, role: str) -> str:
        if role not in self.tools:
            program, package = TOOLS[role]
            raise LinkError(
                f"{program} was not found (toolchain {self.name}, {self.profile}); install it"
                f" (Debian: {package}-{self.llvm or 22}) or choose another toolchain with --toolchain="
            )
        return self.tools[role]


def profile_folders() -> list[str]:
    """The user's profiles, then ours: inside the installed package, or at the top of a checkout."""
    installed = os.path.join(PACKAGE, "toolchain", "profiles")
    checkout = os.path.join(os.path.dirname(os.path.dirname(PACKAGE)), "toolchains")
    return [os.path.join(config_folder(), "toolchains"), installed if os.path.isdir(installed) else checkout]


def names_a_file(choice: str) -> bool:
    return choice.endswith(".toml") or os.sep in choice or "/" in choice


def load_toolchain(choice: str, cache: Cache, *, legacy: bool = False) -> Toolchain:
    """The profile that `choice` names, else the best installed one for objects of that age."""
    choice = os.path.abspath(choice) if names_a_file(choice) else choice
    places = [("folder", folder) for folder in profile_folders() + listed_folders("PATH")]
    shape = ("fields", " ".join(Toolchain._fields))
    key = make_key("toolchain", [("choice", choice), ("legacy", str(legacy)), *places, shape])
    remembered = cache.recall(key)
    if remembered and all(file_identity(path) == identity for path, identity in remembered[0]):
        return Toolchain(*remembered[1])
    from pylinkwrap.toolchain.discovery import discover  # imports pydantic and plumbum

    toolchain, evidence = discover(choice, legacy)
    cache.remember(key, ([(path, file_identity(path)) for path in evidence], tuple(toolchain)))
    return toolchain
