"""The folders we use, and finding programs."""

from __future__ import annotations

import os

BY_HAND = ("pylinkwrap", "__main__.py")  # our program's names when it stands in for no other
PACKAGE = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))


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


def cache_folder() -> str:
    return _user_folder("XDG_CACHE_HOME", ".cache", "cache")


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


def first_program_in(folders: list[str], name: str) -> str:
    return next(filter(None, (program_in(folder, name) for folder in folders)), "")


def program_name(path: str) -> str:
    name = os.path.basename(path)
    return name[:-4] if name.lower().endswith(".exe") else name


def beside(output: str) -> str:
    """What the files that go with an output are named after. Those of /dev/null go into the working directory."""
    return os.path.basename(output) if os.path.exists(output) and not os.path.isfile(output) else output


def calling_program() -> str:
    """The path of the program that started us, where the system tells."""
    try:
        return os.readlink(f"/proc/{os.getppid()}/exe")
    except OSError:
        return ""


def calling_arguments() -> list[str]:
    """Its arguments, likewise."""
    try:
        with open(f"/proc/{os.getppid()}/cmdline", "rb") as file:
            return os.fsdecode(file.read()).split("\0")
    except OSError:
        return []
