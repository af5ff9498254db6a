"""The folders we use, and finding programs."""

from __future__ import annotations

import os

from pylinkwrap.errors import LinkError
from pylinkwrap.jobs.cache import DEFAULT_SIZE_LIMIT, Cache

PACKAGE = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
_UNITS = {"K": 1 << 10, "M": 1 << 20, "G": 1 << 30, "T": 1 << 40}


def _user_folder(variable: str, below_home: str, on_windows: str) -> str:
    base = os.environ.get(variable, "")
    if os.path.isabs(base):
        return os.path.join(base, "pylinkwrap")
    if os.name == "nt" and "LOCALAPPDATA" in os.environ:
        return os.path.join(os.environ["LOCALAPPDATA"], "pylinkwrap", on_windows)
    home = os.path.expanduser("~")
    # Without a home, name a place that cannot exist rather than one in the working directory.
    return os.path.join(home if os.path.isabs(home) else os.devnull, below_home, "pylinkwrap")


def data_folder() -> str:
    return _user_folder("XDG_DATA_HOME", os.path.join(".local", "share"), "data")


def config_folder() -> str:
    return _user_folder("XDG_CONFIG_HOME", ".config", "config")


def user_cache() -> Cache:
    """The cache as the environment configures it."""
    root = os.environ.get("PYLINKWRAP_CACHE_DIR") or _user_folder("XDG_CACHE_HOME", ".cache", "cache")
    enabled = os.environ.get("PYLINKWRAP_CACHE", "").lower() not in ("0", "off", "no", "false")
    limit = os.environ.get("PYLINKWRAP_CACHE_SIZE", "")
    return Cache(os.path.abspath(root), enabled, _parse_size(limit) if limit else DEFAULT_SIZE_LIMIT)


def _parse_size(text: str) -> int:
    number = text.upper().removesuffix("B").removesuffix("I")
    unit = _UNITS.get(number[-1:], 1)
    try:
        size = int(float(number.rstrip("KMGT")) * unit)
    except (ValueError, OverflowError):
        size = -1
    if size < 0:
        raise LinkError(f"PYLINKWRAP_CACHE_SIZE={text} is not a size; write it like 500M or 5G")
    return size


def listed_folders(variable: str) -> list[str]:
    """The folders in a variable such as PATH. Relative ones would reach into the working directory."""
    default = os.defpath if variable == "PATH" else ""
    return [folder for folder in os.environ.get(variable, default).split(os.pathsep) if os.path.isabs(folder)]


def program_in(folder: str, name: str) -> str:
    """The path of an executable in `folder`, or the empty string."""
    path = os.path.join(folder, name)
    if os.name == "nt" and not name.lower().endswith((".exe", ".bat", ".cmd")):
        path += ".exe"
    return path if os.path.isfile(path) and os.access(path, os.X_OK) else ""


def program_name(path: str) -> str:
    name = os.path.basename(path)
    return name[:-4] if name.lower().endswith(".exe") else name
