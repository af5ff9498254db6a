"""Locates the user's folders, programs, and the compiler driver that called us."""

from __future__ import annotations

import os
import stat
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

BY_HAND = ("pylinkwrap", "__main__.py")  # our names when the user runs us directly, and not as a linker
CLANG_DRIVERS = ("clang", "flang", "amdclang")  # how their names begin
PACKAGE = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
_SYSTEM_FOLDERS = ("/lib/", "/lib64/", "/usr/lib/", "/usr/lib64/", "/usr/local/cuda", "/opt/rocm", "/opt/cuda/")


def _user_folder(variable: str, below_home: str, on_windows: str) -> str:
    """Return our folder below an XDG base folder, or below its counterpart on Windows."""
    base = os.environ.get(variable, "")
    if os.path.isabs(base):
        return os.path.join(base, "pylinkwrap")
    if os.name == "nt" and "LOCALAPPDATA" in os.environ:
        return os.path.join(os.environ["LOCALAPPDATA"], "pylinkwrap", on_windows)
    home = os.path.expanduser("~")
    # Without a home, name a place that cannot exist rather than one in the working directory.
    return os.path.join(home if os.path.isabs(home) else os.devnull, below_home, "pylinkwrap")


def data_folder() -> str:
    """Return the folder that holds the user's shims."""
    return _user_folder("XDG_DATA_HOME", os.path.join(".local", "share"), "data")


def config_folder() -> str:
    """Return the folder that holds the user's toolchain profiles."""
    return _user_folder("XDG_CONFIG_HOME", ".config", "config")


def cache_folder() -> str:
    """Return the default folder of the cache."""
    return _user_folder("XDG_CACHE_HOME", ".cache", "cache")


def spare_cache_folder(*, create: bool = False) -> str | None:
    """Return a temporary folder for the few files that we keep when the cache cannot be written.

    Return None unless the folder exists and only this user can reach it.
    """
    if not hasattr(os, "getuid"):
        return None
    folder = os.path.join(os.path.abspath(os.environ.get("TMPDIR") or "/tmp"), f".pylinkwrap-cache-{os.getuid()}")
    try:
        if create and not os.path.lexists(folder):
            os.mkdir(folder, 0o700)
        status = os.lstat(folder)
    except OSError:
        return None
    is_private = status.st_uid == os.getuid() and not status.st_mode & 0o077
    return folder if is_private and stat.S_ISDIR(status.st_mode) else None


def listed_folders(variable: str) -> list[str]:
    """Return the absolute folders in a variable such as PATH. A relative one would search the working directory."""
    default = os.defpath if variable == "PATH" else ""
    return [folder for folder in os.environ.get(variable, default).split(os.pathsep) if os.path.isabs(folder)]


def is_installed(path: str, more_folders: list[str]) -> bool:
    """Tell whether a file came from a package manager or a GPU toolkit, or lies in one of `more_folders`."""
    real_path = os.path.realpath(path)
    toolkits = listed_folders("ROCM_PATH") + listed_folders("CUDA_PATH") + listed_folders("CUDA_HOME")
    prefixes = [os.path.join(os.path.realpath(folder), "") for folder in toolkits + more_folders]
    if real_path.startswith((*_SYSTEM_FOLDERS, *prefixes)) or "/site-packages/" in real_path:
        return True
    conda_prefix = os.path.dirname(os.path.dirname(real_path))
    return os.path.isdir(os.path.join(conda_prefix, "conda-meta"))


def program_in(folder: str, name: str) -> str | None:
    """Return the path of the executable `name` in a folder, or None if it is not there."""
    path = os.path.join(folder, name)
    if os.name == "nt" and not name.lower().endswith((".exe", ".bat", ".cmd")):
        path += ".exe"
    return path if os.path.isfile(path) and os.access(path, os.X_OK) else None


def first_program_in(folders: list[str], name: str) -> str | None:
    """Return the path of the executable `name` in the first folder that has it, or None if none has."""
    for folder in folders:
        if path := program_in(folder, name):
            return path
    return None


def is_script(path: str) -> bool:
    """Tell whether a program is a script."""
    try:
        with open(path, "rb") as file:
            return file.read(2) == b"#!"
    except OSError:
        return False


def program_name(path: str) -> str:
    """Return a program's name without its folder and without `.exe`."""
    name = os.path.basename(path)
    return name[:-4] if name.lower().endswith(".exe") else name


def beside(output: str) -> str:
    """Return the path after which the side files of an output are named, such as `OUTPUT.temps`.

    If the output is a device such as /dev/null, its side files go into the working directory.
    """
    is_device = os.path.exists(output) and not os.path.isfile(output)
    return os.path.basename(output) if is_device else output


def calling_program() -> str | None:
    """Return the path of the program that started us, or None if the system does not tell."""
    try:
        return os.readlink(f"/proc/{os.getppid()}/exe")
    except OSError:
        return None


def calling_arguments() -> list[str]:
    """Return the arguments of the program that started us, or none if the system does not tell."""
    try:
        with open(f"/proc/{os.getppid()}/cmdline", "rb") as file:
            return os.fsdecode(file.read()).split("\0")[:-1]
    except OSError:
        return []


def tool_folders() -> Iterator[str]:
    """Yield the folders in which the calling compiler driver would have looked for a tool, had it not found us.

    gcc lists its folders in COMPILER_PATH. clang does not, so we read its `-B` options.
    """
    driver_folders = _calling_driver_folders() if sys.platform == "linux" else []
    yield from driver_folders
    yield from listed_folders("COMPILER_PATH")
    for folder in os.environ.get("PATH", os.defpath).split(os.pathsep):
        # A stray colon names the working directory. We run a linker from there only where a driver would have.
        if driver_folders or os.path.normpath(folder) != os.curdir:
            yield folder or os.curdir


def _calling_driver_folders() -> list[str]:
    """Return the folders that the calling compiler driver searches before PATH, or none if no driver called us."""
    caller = calling_program()
    if caller is None:
        return []
    if program_name(caller) == "collect2":  # gcc's -B folders may be relative, and the user named them
        return [folder for folder in os.environ.get("COMPILER_PATH", "").split(os.pathsep) if folder]
    if not program_name(caller).startswith((*CLANG_DRIVERS, "collect2")):
        return []

    words = calling_arguments()
    prefixes = []
    for word, next_word in zip(words, [*words[1:], ""], strict=False):
        if word.startswith("-B"):
            prefixes.append(word[2:] or next_word)
    return [*filter(None, prefixes), *listed_folders("COMPILER_PATH"), os.path.dirname(caller)]
