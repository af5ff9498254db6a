"""Toolchain profiles: TOML files, format version 1. docs/toolchains.md describes every key."""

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
    if "\0" in path:
        raise ValueError("a path cannot hold a NUL character")
    return os.path.join(str(info.context), os.path.expanduser(path))


Place = Annotated[str, AfterValidator(_beside_profile)]


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True)


class Tools(_Table):
    dirs: list[Place] = []
    lld: Place | None = None
    lld_link: Place | None = None
    clang: Place | None = None
    objcopy: Place | None = None
    extract: Place | None = None  # version 1 has this key; no link runs that tool
    bundler: Place | None = None
    sycl_linker: Place | None = None
    nvptx_lto: Place | None = None


class Libraries(_Table):
    runtime_dirs: list[Place] = []
    device_dirs: list[Place] = []


class CudaSettings(_Table):
    path: Place | None = None
    ptxas: Place | None = None
    nvlink: Place | None = None
    fatbinary: Place | None = None


class SymbolFamily(_Table):
    family: str
    functions: list[str] = []
    variables: list[str] = []


class Profile(_Table):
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
    """Name to file. A user's profile hides ours of the same name."""
    found: dict[str, str] = {}
    for folder in profile_folders():
        for name in sorted(os.listdir(folder)) if os.path.isdir(folder) else ():
            if name.endswith(".toml"):
                found.setdefault(name.removesuffix(".toml"), os.path.join(folder, name))
    return found


def locate_profile(choice: str, extended_by: str = "") -> str:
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
    """The profile with what it extends merged in, and the files it came from."""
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


def _merge(base: _Table, own: _Table) -> _Table:
    """Own values replace the base's; own folders are searched before the base's."""
    values = {name: getattr(own, name) for name in own.model_fields_set}
    lists = {name: value + getattr(base, name) for name, value in values.items() if isinstance(value, list)}
    return base.model_copy(update=values | lists)


def _read(path: str) -> dict[str, Any]:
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
    version = content.get("format")
    if isinstance(version, int) and version != FORMAT:
        raise ToolchainError(f"{path}: profile format {version} is not known; this pylinkwrap reads format {FORMAT}")
    try:
        return Profile.model_validate(content, context=os.path.dirname(os.path.abspath(path)))
    except ValidationError as failure:
        # A misspelt key also shows up as a missing one; the misspelling is the cause.
        error = min(failure.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
    place = error["loc"]
    key = ".".join(map(str, place))
    if error["type"] == "missing":
        way_out = f"; add format = {FORMAT}" if key == "format" else ""
        raise ToolchainError(f"{path}: the key '{key}' is missing{way_out}")
    if error["type"] != "extra_forbidden":
        raise ToolchainError(f"{path}: key '{key}': {error['msg']}")
    siblings = (_TABLES[place[0]] if len(place) > 1 else Profile).model_fields
    elsewhere = [f"{name}.{field}" for name, table in _TABLES.items() for field in table.model_fields if field == key]
    nearest = elsewhere or difflib.get_close_matches(str(place[-1]), siblings, 1, 0)
    raise ToolchainError(f"{path}: unknown key '{key}'; the nearest valid one is '{nearest[0]}'")
