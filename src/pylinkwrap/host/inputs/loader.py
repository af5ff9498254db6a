"""Which files this machine's loader would take for the libraries that an ELF file names."""

from __future__ import annotations

import os

from pylinkwrap.formats import elf
from pylinkwrap.formats.binary import decode, encode, read_file
from pylinkwrap.host.inputs.index import open_elf, unless_damaged
from pylinkwrap.system.places import listed_folders

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

_CACHE = "/etc/ld.so.cache"  # has each library's path as a NUL-ended string
_SYSTEM_FOLDERS = ("/lib/{}-linux-gnu", "/usr/lib/{}-linux-gnu", "/lib64", "/usr/lib64", "/lib", "/usr/lib")


def needed_by(file: elf.ElfFile | None) -> list[str]:
    return _strings(file, elf.DT_NEEDED)


def _strings(file: elf.ElfFile | None, tag: int) -> list[str]:
    return unless_damaged(lambda: file.dynamic_strings(tag), list[str]()) if file else []


def loader_name(path: str) -> str:
    """The name under which a program that is linked with this library asks for it."""
    return next(iter(_strings(open_elf(path), elf.DT_SONAME)), os.path.basename(path))


def is_of_the_c_library(name: str) -> bool:
    """Every process has these under their own names."""
    return name.partition(".")[0] in ("libc", "libm", "libpthread", "libdl", "librt") or name.startswith("ld-")


def with_origin(folders: list[str], path: str) -> list[str]:
    origin = os.path.dirname(os.path.realpath(path))
    return [folder.replace("${ORIGIN}", origin).replace("$ORIGIN", origin) for folder in folders]


def found_in(folders: list[str], name: str, machine: str) -> str:
    return _first_library([os.path.join(folder, name) for folder in folders], machine)


def found_by_default(name: str, machine: str) -> str:
    cache = unless_damaged(lambda: bytes(read_file(_CACHE)), b"")
    *before_each, _ = cache.split(encode(f"/{name}\0"))
    listed = [decode(text.rpartition(b"\0")[2]) for text in before_each]
    return found_in(
        [*filter(os.path.isabs, listed), *(folder.format(machine) for folder in _SYSTEM_FOLDERS)], name, machine
    )


def _first_library(paths: list[str], machine: str) -> str:
    libraries = ((path, open_elf(path)) for path in paths if os.path.isfile(path))
    return next((path for path, file in libraries if file and file.machine == machine), "")


class Loader:
    def __init__(self, linked: list[str], folders: tuple[str, ...] = ()) -> None:
        """`linked` are the libraries of a link, which stand in for whatever the loader will find. So do `folders`."""
        self._linked, self._folders = linked, folders
        self._by_name: dict[str, str] | None = None

    def libraries_of(self, file: elf.ElfFile, path: str) -> dict[str, str]:
        """By name, those that it names itself. One that is not found has an empty path."""
        if self._by_name is None:
            self._by_name = {loader_name(library): library for library in reversed(self._linked)}
        stored = _strings(file, elf.DT_RUNPATH) + _strings(file, elf.DT_RPATH)
        folders = [folder for value in stored for folder in value.split(":")]
        folders = with_origin([*folders, *listed_folders("LD_LIBRARY_PATH"), "$ORIGIN", *self._folders], path)
        return {
            name: (found_in([""], name, file.machine) if "/" in name else "")
            or self._by_name.get(os.path.basename(name))
            or found_in([] if "/" in name else folders, name, file.machine)
            or found_by_default(name, file.machine)
            for name in needed_by(file)
        }

    def all_libraries_of(self, file: elf.ElfFile, path: str) -> dict[str, str]:
        """With those that they name, in the order in which the loader searches them for a symbol."""
        found = self.libraries_of(file, path)
        for user in (pending := list(filter(None, found.values()))):
            library = open_elf(user)
            for name, further in self.libraries_of(library, user).items() if library else ():
                if name not in found or (further and not found[name]):
                    found[name] = further
                    pending += filter(None, [further])
        return found

    def libraries_behind(self, is_followed: Callable[[str], bool]) -> dict[str, str]:
        """Those that only other libraries name, in the loader's order. Each with the linked one that leads to it."""
        leading = {library: library for library in self._linked}
        for user in (pending := list(leading)):
            file = open_elf(user) if is_followed(user) else None
            for further in self.libraries_of(file, user).values() if file else ():
                if further and further not in leading:
                    leading[further] = leading[user]
                    pending.append(further)
        return {library: first for library, first in leading.items() if library != first}
