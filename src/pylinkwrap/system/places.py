"""The folders we use, and finding programs."""

from __future__ import annotations

import os
import stat
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

BY_HAND = ("pylinkwrap", "__main__.py")  # our program's names when it stands in for no other
CLANG_DRIVERS = ("clang", "flang", "amdclang")  # how their names begin
PACKAGE = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
_OF_THE_SYSTEM = ("/lib/", "/lib64/", "/usr/lib/", "/usr/lib64/", "/usr/local/cuda", "/opt/rocm", "/opt/cuda/")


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


def spare_cache_folder(*, create: bool = False) -> str:
    """Where a few small files go if the cache cannot be written. It is empty unless the folder is this user's alone."""
    if not hasattr(os, "getuid"):
        return ""
    folder = os.path.join(os.path.abspath(os.environ.get("TMPDIR") or "/tmp"), f".pylinkwrap-cache-{os.getuid()}")
    try:
        if create and not os.path.lexists(folder):
            os.mkdir(folder, 0o700)
        status = os.lstat(folder)
    except OSError:
        return ""
    return (
        folder if status.st_uid == os.getuid() and stat.S_ISDIR(status.st_mode) and not status.st_mode & 0o077 else ""
    )


def listed_folders(variable: str) -> list[str]:
    """The folders in a variable such as PATH. Relative ones would reach into the working directory."""
    default = os.defpath if variable == "PATH" else ""
    return [folder for folder in os.environ.get(variable, default).split(os.pathsep) if os.path.isabs(folder)]


def is_installed(path: str, more_folders: list[str]) -> bool:
    """Whether a package manager put it there: the system's, conda or pip."""
    real = os.path.realpath(path)
    prefixes = [folder for variable in ("ROCM_PATH", "CUDA_PATH", "CUDA_HOME") for folder in listed_folders(variable)]
    folders = [*_OF_THE_SYSTEM, *(os.path.join(os.path.realpath(folder), "") for folder in prefixes + more_folders)]
    is_of_conda = os.path.isdir(os.path.join(os.path.dirname(os.path.dirname(real)), "conda-meta"))
    return real.startswith(tuple(folders)) or is_of_conda or "/site-packages/" in real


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
            return os.fsdecode(file.read()).split("\0")[:-1]
    except OSError:
        return []


def tool_folders() -> Iterator[str]:
    """Where the driver that called us would have gone on looking. gcc exports that; clang does not."""
    of_the_driver = _calling_driver_folders() if sys.platform == "linux" else []
    yield from of_the_driver
    yield from listed_folders("COMPILER_PATH")
    for folder in os.environ.get("PATH", os.defpath).split(os.pathsep):
        # A stray colon names the working directory. We run a linker from there only where a driver would have.
        if of_the_driver or os.path.normpath(folder) != os.curdir:
            yield folder or os.curdir


def _calling_driver_folders() -> list[str]:
    caller = calling_program()
    if not program_name(caller).startswith((*CLANG_DRIVERS, "collect2")):
        return []
    words = calling_arguments()
    if program_name(caller) == "collect2":  # gcc's -B folders may be relative, and the user named them
        return [folder for folder in os.environ.get("COMPILER_PATH", "").split(os.pathsep) if folder]
    prefixes = [
        word[2:] or after for word, after in zip(words, [*words[1:], ""], strict=False) if word.startswith("-B")
    ]
    return [*filter(None, prefixes), *listed_folders("COMPILER_PATH"), os.path.dirname(caller)]
