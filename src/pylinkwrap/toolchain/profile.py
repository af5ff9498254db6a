"""Reads toolchain profiles, which are TOML files in format version 1. docs/toolchains.md describes every key."""

from __future__ import annotations

import difflib
import json
import os
import tomllib
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationError, ValidationInfo

from pylinkwrap.errors import ToolchainError
from pylinkwrap.toolchain.toolchain import names_a_file, profile_folders

FORMAT = 1
_MAX_BYTES = 1 << 20
_MAX_EXTENDS = 16


def _beside_profile(path: str, info: ValidationInfo) -> str:
    """Resolve a path in a profile against the folder of that profile."""
    if "\0" in path:
        raise ValueError("a path cannot hold a NUL character")
    return os.path.join(str(info.context), os.path.expanduser(path))


ProfilePath = Annotated[str, AfterValidator(_beside_profile)]


class _Table(BaseModel):
    """The base of a profile's TOML tables, which reject unknown keys and values of the wrong type."""

    model_config = ConfigDict(extra="forbid", frozen=True, strict=True)


class Tools(_Table):
    """The `[tools]` table: the folders to search for LLVM's tools, and the paths of single tools."""

    dirs: list[ProfilePath] = []
    lld: ProfilePath | None = None
    lld_link: ProfilePath | None = None
    clang: ProfilePath | None = None
    objcopy: ProfilePath | None = None
    extract: ProfilePath | None = None  # version 1 has this key; no link runs that tool
    bundler: ProfilePath | None = None
    sycl_linker: ProfilePath | None = None
    nvptx_lto: ProfilePath | None = None


class Libraries(_Table):
    """The `[libraries]` table: the folders with the host's runtime libraries, and with device libraries."""

    runtime_dirs: list[ProfilePath] = []
    device_dirs: list[ProfilePath] = []


class CudaSettings(_Table):
    """The `[cuda]` table: the CUDA installation, and the paths of single tools."""

    path: ProfilePath | None = None
    ptxas: ProfilePath | None = None
    nvlink: ProfilePath | None = None
    fatbinary: ProfilePath | None = None


class SymbolFamily(_Table):
    """One `[[device_symbols]]` table: shell patterns for the device-only symbols of one library or SDK."""

    family: str
    functions: list[str] = []
    variables: list[str] = []


class Profile(_Table):
    """The content of a profile."""

    format: Literal[1]
    extends: str | None = None
    llvm: int | None = None
    tools: Tools = Tools()
    libraries: Libraries = Libraries()
    cuda: CudaSettings = CudaSettings()
    device_symbols: list[SymbolFamily] = []


_TABLES: dict[object, type[_Table]] = {
    "tools": Tools, "libraries": Libraries, "cuda": CudaSettings, "device_symbols": SymbolFamily,
}  # fmt: skip


def available_profiles() -> dict[str, str]:
    """Map the name of each profile to its file. A user's profile hides ours of the same name."""
    paths: dict[str, str] = {}
    for folder in filter(os.path.isdir, profile_folders()):
        for name in sorted(os.listdir(folder)):
            if name.endswith(".toml"):
                paths.setdefault(name.removesuffix(".toml"), os.path.join(folder, name))
    return paths


def locate_profile(choice: str, extended_by: str = "") -> str:
    """Return the file of a profile that is given by its name or its path.

    `extended_by` is the profile whose `extends` key names it. A relative path starts there, and that file is skipped.
    """
    if names_a_file(choice):
        return os.path.join(os.path.dirname(extended_by), choice)
    for folder in profile_folders():
        path = os.path.join(folder, choice + ".toml")
        if path != extended_by and os.path.isfile(path):
            return path
    where = f"{extended_by}: " if extended_by else ""
    known = ", ".join(sorted(available_profiles()))
    raise ToolchainError(f"{where}there is no toolchain '{choice}'; name a .toml file, or one of: {known}")


def load_profile(path: str, extenders: tuple[str, ...] = ()) -> tuple[Profile, list[str]]:
    """Return a profile, merged with those that it extends, and the files that were read."""
    if os.path.realpath(path) in map(os.path.realpath, extenders) or len(extenders) > _MAX_EXTENDS:
        raise ToolchainError(f"{path}: the profile extends itself, or others more than {_MAX_EXTENDS} deep")
    profile = _validate(path, _read(path))
    if profile.extends is None:
        return profile, [path]
    base, files = load_profile(locate_profile(profile.extends, path), (*extenders, path))
    merged = {name: _merge(getattr(base, name), getattr(profile, name)) for name in ("tools", "libraries", "cuda")}
    families = base.device_symbols + profile.device_symbols
    changes = {**merged, "llvm": profile.llvm or base.llvm, "device_symbols": families}
    return profile.model_copy(update=changes), [path, *files]


def _merge(base: _Table, overrides: _Table) -> _Table:
    """Return one table of a profile, such as `[tools]`, completed from that table of the profile that it extends.

    A key that `overrides` sets wins over the one in `base`. Lists of folders are joined, with those of `base` last.
    """
    values = {}
    for key in overrides.model_fields_set:
        value = getattr(overrides, key)
        if isinstance(value, list):
            value = value + getattr(base, key)
        values[key] = value
    return base.model_copy(update=values)


def _read(path: str) -> dict[str, Any]:
    """Parse a profile's file, in whichever Unicode encoding it was saved."""
    try:
        with open(path, "rb") as file:
            data = file.read(_MAX_BYTES + 1)
        if len(data) > _MAX_BYTES:
            raise ToolchainError(f"{path}: a profile may have at most {_MAX_BYTES} bytes")
        return tomllib.loads(data.decode(json.detect_encoding(data)))
    except OSError as error:
        raise ToolchainError(f"{path}: cannot read the toolchain profile: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise ToolchainError(f"{path}: not valid TOML: {error}") from None


def _validate(path: str, content: dict[str, Any]) -> Profile:
    """Check the keys of a profile. Raise ToolchainError for the first mistake, naming the nearest valid key."""
    version = content.get("format")
    if isinstance(version, int) and version != FORMAT:
        raise ToolchainError(f"{path}: profile format {version} is not known; this pylinkwrap reads format {FORMAT}")
    try:
        return Profile.model_validate(content, context=os.path.dirname(os.path.abspath(path)))
    except ValidationError as failure:
        # A misspelt key also shows up as a missing one; the misspelling is the cause.
        error = min(failure.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
    location = error["loc"]
    key = ".".join(map(str, location))
    if error["type"] == "missing":
        fix = f"; add format = {FORMAT}" if key == "format" else ""
        raise ToolchainError(f"{path}: the key '{key}' is missing{fix}")
    if error["type"] != "extra_forbidden":
        raise ToolchainError(f"{path}: key '{key}': {error['msg']}")

    enclosing_table = _TABLES[location[0]] if len(location) > 1 else Profile
    in_other_tables = [f"{name}.{key}" for name, table in _TABLES.items() if key in table.model_fields]
    nearest = in_other_tables or difflib.get_close_matches(
        str(location[-1]), enclosing_table.model_fields, n=1, cutoff=0
    )
    raise ToolchainError(f"{path}: unknown key '{key}'; the nearest valid one is '{nearest[0]}'")
