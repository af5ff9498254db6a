"""This module finds the files that a command line names, as the real linker would find them.

What we cannot find or read is left for that linker to judge.
"""

from __future__ import annotations

import os
import stat
from itertools import islice

from pylinkwrap.errors import InputError
from pylinkwrap.formats import identify, script
from pylinkwrap.formats.object_file import COFF
from pylinkwrap.host.arguments import line
from pylinkwrap.host.arguments.line import InputRequest, LinkCommand
from pylinkwrap.host.inputs.archives import file_machine, thin_member_paths
from pylinkwrap.record import Record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

MAX_SCRIPT_DEPTH = 64
MAX_SCRIPTS = 10_000
MAX_SCRIPT_NAMES = 200_000
MAX_SCRIPT_BYTES = 64 << 20
SCRIPT = "script"

_ELF_NAMES = (("lib{}.so", False), ("lib{}.a", True))  # (pattern, whether a static link may use it)
_MINGW_NAMES = (("lib{}.dll.a", False), ("{}.dll.a", False), ("lib{}.a", True), ("{}.lib", True),
                ("lib{}.lib", True), ("lib{}.dll", False), ("{}.dll", False))  # fmt: skip
_NEVER_SCRIPTS = (".def", ".res", ".c", ".cc", ".cpp", ".cxx", ".s", ".S")


class InputFile(Record):
    """A file that the linker reads."""

    path: str
    file_type: str  # one of the file types in `formats/identify.py`, or SCRIPT
    identity: tuple[int, int] = (0, 0)  # the device and the inode
    whole: bool = False  # --whole-archive is in force
    lazy: bool = False  # it is between --start-lib and --end-lib
    searched: bool = False  # found through -l
    size: int = 0


class Mention(Record):
    """One place where the link names a file."""

    name: str  # the name as it is written there
    how: str  # how it is searched for, as in `InputRequest`
    script: str  # the linker script that it is in; empty for the command line
    path: str  # the file that the search has found


class SearchRules(Record):
    """The ways in which linkers differ when they search for files. The defaults are GNU ld's."""

    passes_over_other_machines: bool = True  # -l skips a library that is for another machine
    looks_beside_scripts_first: bool = True  # a script's folder is searched before the working directory
    knows_prefixed_lib_files: bool = True  # for MinGW, -lNAME finds libNAME.lib
    reads_dependent_libraries: bool = False  # it links the libraries in an object's .deplibs section


class SearchingLinker:
    """The linker whose search we follow. It is asked only when the answer matters, as that may start it."""

    def __init__(self, search_rules: SearchRules) -> None:
        self._search_rules = search_rules

    @property
    def search_rules(self) -> SearchRules:
        """Return the linker's search rules."""
        return self._search_rules

    def builtin_dirs(self) -> list[str]:
        """Return the folders that the linker searches for libraries without being told."""
        return []

    def library_found_by_script(self, request: InputRequest) -> str | None:
        """Return the file that the linker takes for a `-l` option if it is a script, or else None.

        The scripts of Spack and Nix add library folders that the command line does not show.
        """
        return None


class Search:
    """Finds the file for each request. The order matters, since a script can add folders for later requests."""

    def __init__(self, command: LinkCommand, linker: SearchingLinker) -> None:
        self._command = command
        self._linker = linker
        self.dirs = [self._in_sysroot(folder) for folder in command.search_dirs]
        self.files: list[InputFile] = []
        self.mentions: list[Mention] = []
        self.missing: list[str] = []
        self.script_output = ""
        self._scripts_left = MAX_SCRIPTS
        self._names_left = MAX_SCRIPT_NAMES
        self._satisfied: set[InputRequest] = set()
        self._script_dirs: list[str] = []
        self._builtin_dirs: list[str] | None = None
        self._real_paths: dict[str, str] = {}

    def follow(self, request: InputRequest, scripts: tuple[str, ...] = ()) -> None:
        """Add the requested file to `files`, or its name to `missing`. For a script, follow its requests too.

        `scripts` are the linker scripts that lead to this request, outermost first.
        """
        if not scripts and request in self._satisfied:  # drivers name their libraries several times
            return
        for path in self._candidates(request, scripts):
            opened = _open_head(path)
            if opened is None:
                continue
            head, identity, size = opened
            file_type = identify.identify(head)
            searched = request.how == line.LIBRARY
            if searched and self._is_for_another_machine(path, file_type, head):
                continue
            is_text = file_type == identify.OTHER and head and b"\0" not in head and not path.endswith(_NEVER_SCRIPTS)
            if is_text and self._command.syntax == line.LD:
                file_type = SCRIPT
            self.files.append(InputFile(path, file_type, identity, request.whole, request.lazy, searched, size))
            self.mentions.append(Mention(request.name, request.how, scripts[-1] if scripts else "", path))
            if file_type == SCRIPT:
                self._follow_script(path, request, scripts)
            if not scripts:
                self._satisfied.add(request)
            return
        if request.how != line.DEFAULT_LIBRARY:
            self.missing.append("-l" + request.name if request.how == line.LIBRARY else request.name)

    def _in_sysroot(self, path: str) -> str:
        """Return the path with a leading `=` or `$SYSROOT` replaced by the sysroot."""
        for prefix in ("=", "$SYSROOT"):
            if path.startswith(prefix) and self._command.syntax == line.LD:
                return self._command.sysroot.rstrip("/") + "/" + path.removeprefix(prefix).lstrip("/")
        return path

    def _all_dirs(self) -> Iterator[str]:
        """Yield the library folders in order. The linker is asked for its own only if the search gets that far."""
        yield from self.dirs
        if self._builtin_dirs is None:
            self._builtin_dirs = [self._in_sysroot(folder) for folder in self._linker.builtin_dirs()]
        yield from self._builtin_dirs
        yield from self._script_dirs

    def _candidates(self, request: InputRequest, scripts: tuple[str, ...]) -> Iterator[str]:
        """Yield the paths that the linker tries for a request, in order."""
        name = request.name
        if self._command.syntax == line.LINK:
            yield from self._link_exe_candidates(name)
        elif request.how == line.LIBRARY:
            yield from self._library_candidates(request)
            if path := self._linker.library_found_by_script(request):
                yield path
        elif not scripts and request.how == line.FILE:
            yield from dict.fromkeys((name, self._in_sysroot(name)))
        elif name.startswith(("=", "$SYSROOT")):
            yield self._in_sysroot(name)
        elif os.path.isabs(name):
            yield self._in_sysroot("=" + name) if scripts and self._is_in_sysroot(scripts[-1]) else name
        else:
            if scripts and request.how == line.FILE:
                beside = os.path.join(os.path.dirname(scripts[-1]), name)
                if os.path.exists(beside) and (
                    not os.path.exists(name) or self._linker.search_rules.looks_beside_scripts_first
                ):
                    yield beside
            yield name
            for folder in self._all_dirs():
                yield os.path.join(folder, name)

    def _library_candidates(self, request: InputRequest) -> Iterator[str]:
        """Yield the paths that the linker tries for `-lNAME` or `-l:FILE`, in order."""
        name = request.name
        if name.startswith(":"):
            file_names = [name[1:]]
        else:
            patterns = _MINGW_NAMES if self._command.container == COFF else _ELF_NAMES
            file_names = [pattern.format(name) for pattern, static in patterns if static or not request.static]

        for folder in self._all_dirs():
            for file in file_names:
                path = os.path.join(folder, file.lstrip("/"))
                # Asking for the linker's rules may start it, so we ask only if the file exists.
                if file != f"lib{name}.lib" or (
                    os.path.exists(path) and self._linker.search_rules.knows_prefixed_lib_files
                ):
                    yield path

    def _link_exe_candidates(self, name: str) -> Iterator[str]:
        """Yield the paths at which link.exe looks for an input, in order."""
        for folder in ["", *self.dirs]:
            path = os.path.join(folder, name)
            yield path
            if "." not in name:
                yield path + ".obj"

    def _is_in_sysroot(self, path: str) -> bool:
        root = self._command.sysroot
        return bool(root) and os.path.realpath(path).startswith(os.path.join(os.path.realpath(root), ""))

    def _is_for_another_machine(self, path: str, file_type: str, head: bytes) -> bool:
        """Tell whether the linker skips this library because it is for another machine."""
        machine = file_machine(path, file_type, head) if self._command.machine else ""
        return machine not in ("", self._command.machine) and self._linker.search_rules.passes_over_other_machines

    def _follow_script(self, path: str, request: InputRequest, scripts: tuple[str, ...]) -> None:
        """Follow the commands of a linker script. Raise InputError if it includes itself or exceeds a limit."""
        if path not in self._real_paths:
            self._real_paths[path] = os.path.realpath(path)
        if self._real_paths[path] in map(self._real_paths.get, scripts):
            raise InputError(f"{path}: the linker script includes itself ({' -> '.join((*scripts, path))})")
        self._scripts_left -= 1
        if len(scripts) >= MAX_SCRIPT_DEPTH or self._scripts_left < 0 or os.path.getsize(path) > MAX_SCRIPT_BYTES:
            limits = f"{MAX_SCRIPT_DEPTH} levels of nesting, {MAX_SCRIPTS} files and {MAX_SCRIPT_BYTES >> 20} MiB each"
            raise InputError(f"{path}: linker scripts are limited to {limits}")

        with open(path, "rb") as file:
            commands = list(islice(script.read_script(file.read()), self._names_left + 1))
        self._names_left -= len(commands)
        if self._names_left < 0:
            raise InputError(f"{path}: linker scripts are limited to {MAX_SCRIPT_NAMES} names of files and folders")

        for action, name in commands:
            if action == script.SEARCH_DIR:
                folders = self.dirs if request.how == line.SCRIPT else self._script_dirs
                folders.append(self._in_sysroot(name))
            elif action == script.OUTPUT:
                self.script_output = name
            elif action == script.INPUT and name.startswith("-l"):
                self.follow(request._replace(name=name[2:], how=line.LIBRARY), (*scripts, path))
            else:
                how = line.SCRIPT if action == script.INCLUDE else line.FILE
                self.follow(request._replace(name=name, how=how), (*scripts, path))


def files_read(files: list[InputFile]) -> list[str]:
    """Return the paths of these files, with those of the members of thin archives."""
    paths = []
    for file in files:
        paths.append(file.path)
        paths += thin_member_paths(file.path, file.file_type)
    return paths


def _open_head(path: str) -> tuple[bytes, tuple[int, int], int] | None:
    """Return a file's first bytes, identity and size, or None for a folder or a file that cannot be opened.

    Pipes and devices are not read, because that would use up bytes that the linker needs.
    """
    try:
        status = os.stat(path)
        if stat.S_ISDIR(status.st_mode):
            return None
        if not stat.S_ISREG(status.st_mode):
            return b"", (status.st_dev, status.st_ino), status.st_size
        with open(path, "rb", buffering=0) as file:
            return file.read(identify.HEAD_SIZE), (status.st_dev, status.st_ino), status.st_size
    except (OSError, ValueError):
        return None
