"""This module predicts which files this machine's dynamic loader would load for the libraries that a file needs."""

from __future__ import annotations

import os

from pylinkwrap.formats import elf
from pylinkwrap.formats.binary import decode, encode, read_file
from pylinkwrap.host.inputs.index import open_elf, unless_damaged
from pylinkwrap.system.places import listed_folders

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

_CACHE = "/etc/ld.so.cache"  # this file has each library's path as a NUL-ended string
_SYSTEM_FOLDERS = ("/lib/{}-linux-gnu", "/usr/lib/{}-linux-gnu", "/lib64", "/usr/lib64", "/lib", "/usr/lib")


def needed_by(file: elf.ElfFile | None) -> list[str]:
    """Return the names in a file's DT_NEEDED tags."""
    return _strings(file, elf.DT_NEEDED)


def _strings(file: elf.ElfFile | None, tag: int) -> list[str]:
    """Return the strings of a file's dynamic entries with this tag. A missing or damaged file has none."""
    return unless_damaged(lambda: file.dynamic_strings(tag), list[str]()) if file else []


def _folders_in(file: elf.ElfFile, tag: int, path: str) -> list[str]:
    """Return the folders in the DT_RPATH or DT_RUNPATH of the file at `path`."""
    folders = []
    for value in _strings(file, tag):
        folders += value.split(":")
    return with_origin(folders, path)


def loader_name(path: str) -> str:
    """Return the name under which a program that is linked with this library asks for it."""
    return next(iter(_strings(open_elf(path), elf.DT_SONAME)), os.path.basename(path))


def is_of_the_c_library(name: str) -> bool:
    """Tell whether a library is a part of the C library. Every process has these under their own names."""
    return name.partition(".")[0] in ("libc", "libm", "libpthread", "libdl", "librt") or name.startswith("ld-")


def with_origin(folders: list[str], path: str) -> list[str]:
    """Return the folders with $ORIGIN replaced by the real folder of `path`."""
    origin = os.path.dirname(os.path.realpath(path))
    return [folder.replace("${ORIGIN}", origin).replace("$ORIGIN", origin) for folder in folders]


def found_in(folders: list[str], name: str, machine: str) -> str | None:
    """Return the path of the first library of this name and machine in the folders, or None."""
    return _first_library([os.path.join(folder, name) for folder in folders], machine)


def found_by_default(name: str, machine: str) -> str | None:
    """Return the path of a library in the loader's cache or in a system folder, or None."""
    cache = unless_damaged(lambda: bytes(read_file(_CACHE)), b"")
    *texts_before_name, _ = cache.split(encode(f"/{name}\0"))
    listed = [decode(text.rpartition(b"\0")[2]) for text in texts_before_name]
    return found_in(
        [*filter(os.path.isabs, listed), *(folder.format(machine) for folder in _SYSTEM_FOLDERS)], name, machine
    )


def _first_library(paths: list[str], machine: str) -> str | None:
    """Return the first of the paths that is an ELF file for this machine, or None if none is."""
    for path in paths:
        file = open_elf(path) if os.path.isfile(path) else None
        if file and file.machine == machine:
            return path
    return None


class Loader:
    """Finds the libraries that ELF files need, as the dynamic loader would."""

    def __init__(self, linked: list[str], folders: tuple[str, ...] = (), *, searches_origin: bool = True) -> None:
        """Assume that the loader will find the `linked` libraries of a link, and the libraries in `folders`.

        With `searches_origin`, also assume that it will find the libraries in the folder of the file that needs them.
        """
        self._linked = linked
        self._folders = ("$ORIGIN", *folders) if searches_origin else folders
        self._by_name: dict[str, str] | None = None

    def libraries_of(self, file: elf.ElfFile, path: str, inherited: tuple[str, ...] = ()) -> dict[str, str | None]:
        """Map the name of each library that a file needs directly to its path, or to None if it is not found.

        `inherited` are the folders in the DT_RPATH of the files that have led to this one.
        """
        if self._by_name is None:
            self._by_name = {loader_name(library): library for library in reversed(self._linked)}

        run_path = _folders_in(file, elf.DT_RUNPATH, path)
        rpath = [] if run_path else [*_folders_in(file, elf.DT_RPATH, path), *inherited]
        folders = with_origin([*rpath, *listed_folders("LD_LIBRARY_PATH"), *run_path, *self._folders], path)

        libraries = {}
        for name in needed_by(file):
            on_command_line = self._by_name.get(os.path.basename(name))
            if "/" in name:  # the loader opens such a name as it is, without a search
                library = found_in([""], with_origin([name], path)[0], file.machine) or on_command_line
            else:
                library = on_command_line or found_in(folders, name, file.machine)
            libraries[name] = library or found_by_default(name, file.machine)
        return libraries

    def all_libraries_of(self, file: elf.ElfFile, path: str) -> dict[str, str | None]:
        """Return `libraries_of` with the indirect ones too, in the order in which the loader searches for a symbol."""
        paths: dict[str, str | None] = {}
        pending: list[tuple[str, tuple[str, ...]]] = [(path, ())]
        for position, (user, inherited) in enumerate(pending):  # the list grows
            library = open_elf(user) if position else file
            if not library:
                continue
            for name, needed in self.libraries_of(library, user, inherited).items():
                if name not in paths or (needed and not paths[name]):
                    paths[name] = needed
                    if needed:
                        pending.append((needed, (*_folders_in(library, elf.DT_RPATH, user), *inherited)))
        return paths

    def libraries_behind(self, is_followed: Callable[[str], bool]) -> dict[str, str]:
        """Map each library that only other libraries need to the linked one that leads to it, in the loader's order."""
        reached_through = {library: library for library in self._linked}
        pending = list(reached_through)
        for user in pending:  # the list grows
            file = open_elf(user) if is_followed(user) else None
            if not file:
                continue
            for needed in self.libraries_of(file, user).values():
                if needed and needed not in reached_through:
                    reached_through[needed] = reached_through[user]
                    pending.append(needed)
        return {library: linked for library, linked in reached_through.items() if library != linked}
