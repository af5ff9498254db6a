"""From names on the line to files, as the real linker would find them.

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

_ELF_NAMES = (("lib{}.so", False), ("lib{}.a", True))  # (pattern, whether a static link takes it)
_MINGW_NAMES = (("lib{}.dll.a", False), ("{}.dll.a", False), ("lib{}.a", True), ("{}.lib", True),
                ("lib{}.lib", True), ("lib{}.dll", False), ("{}.dll", False))  # fmt: skip
_NEVER_SCRIPTS = (".def", ".res", ".c", ".cc", ".cpp", ".cxx", ".s", ".S")


class InputFile(Record):
    path: str
    file_type: str  # one of `identify`'s, or SCRIPT
    identity: tuple[int, int] = (0, 0)
    whole: bool = False
    lazy: bool = False
    searched: bool = False  # found through -l
    size: int = 0


class Mention(Record):
    """One place where the link names a file."""

    name: str  # as it is written there
    how: str  # as in a `InputRequest`
    script: str  # the linker script that it is in; empty for the command line
    path: str  # that the search has found


class SearchRules(Record):
    """Where linkers differ in their search. The defaults are GNU ld's."""

    passes_over_other_machines: bool = True
    looks_beside_scripts_first: bool = True  # before the working directory
    knows_prefixed_lib_files: bool = True  # libNAME.lib, for MinGW
    reads_dependent_libraries: bool = False


class SearchingLinker:
    """The linker whose search we follow. It is asked only when the answer matters, as that may start it."""

    def __init__(self, habits: SearchRules) -> None:
        self._habits = habits

    @property
    def habits(self) -> SearchRules:
        return self._habits

    def builtin_dirs(self) -> list[str]:
        return []


class Search:
    """Follows requests in order, since a script can add folders for the requests after it."""

    def __init__(self, command: LinkCommand, linker: SearchingLinker) -> None:
        self._host, self._linker = command, linker
        self.dirs = [self._in_sysroot(folder) for folder in command.search_dirs]
        self.files: list[InputFile] = []
        self.mentions: list[Mention] = []
        self.missing: list[str] = []
        self.script_output = ""
        self._scripts_left, self._names_left = MAX_SCRIPTS, MAX_SCRIPT_NAMES
        self._found: set[InputRequest] = set()
        self._script_dirs: list[str] = []
        self._builtin_dirs: list[str] | None = None
        self._real_paths: dict[str, str] = {}

    def follow(self, request: InputRequest, scripts: tuple[str, ...] = ()) -> None:
        if not scripts and request in self._found:  # drivers name their libraries several times
            return
        for path in self._candidates(request, scripts):
            found = _open_head(path)
            if found is None:
                continue
            head, identity, size = found
            kind = identify.identify(head)
            searched = request.how == line.LIBRARY
            if searched and self._is_for_another_machine(path, kind, head):
                continue
            is_text = kind == identify.OTHER and head and b"\0" not in head and not path.endswith(_NEVER_SCRIPTS)
            kind = SCRIPT if is_text and self._host.syntax == line.LD else kind
            self.files.append(InputFile(path, kind, identity, request.whole, request.lazy, searched, size))
            self.mentions.append(Mention(request.name, request.how, scripts[-1] if scripts else "", path))
            if kind == SCRIPT:
                self._follow_script(path, request, scripts)
            if not scripts:
                self._found.add(request)
            return
        if request.how != line.DEFAULT_LIBRARY:
            self.missing.append("-l" + request.name if request.how == line.LIBRARY else request.name)

    def _in_sysroot(self, path: str) -> str:
        for prefix in ("=", "$SYSROOT"):
            if path.startswith(prefix) and self._host.syntax == line.LD:
                return self._host.sysroot.rstrip("/") + "/" + path.removeprefix(prefix).lstrip("/")
        return path

    def _all_dirs(self) -> Iterator[str]:
        yield from self.dirs
        if self._builtin_dirs is None:
            self._builtin_dirs = [self._in_sysroot(folder) for folder in self._linker.builtin_dirs()]
        yield from self._builtin_dirs
        yield from self._script_dirs

    def _candidates(self, request: InputRequest, scripts: tuple[str, ...]) -> Iterator[str]:
        name = request.name
        if self._host.syntax == line.LINK:
            yield from self._link_exe_candidates(name)
        elif request.how == line.LIBRARY:
            patterns = _MINGW_NAMES if self._host.container == COFF else _ELF_NAMES
            names = [pattern.format(name) for pattern, static in patterns if static or not request.static]
            for folder in self._all_dirs():
                for file in [name[1:]] if name.startswith(":") else names:
                    path = os.path.join(folder, file.lstrip("/"))
                    if file != f"lib{name}.lib" or (
                        os.path.exists(path) and self._linker.habits.knows_prefixed_lib_files
                    ):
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
                    not os.path.exists(name) or self._linker.habits.looks_beside_scripts_first
                ):
                    yield beside
            yield name
            yield from (os.path.join(folder, name) for folder in self._all_dirs())

    def _link_exe_candidates(self, name: str) -> Iterator[str]:
        for folder in ["", *self.dirs]:
            path = os.path.join(folder, name)
            yield path
            if "." not in name:
                yield path + ".obj"

    def _is_in_sysroot(self, path: str) -> bool:
        root = self._host.sysroot
        return bool(root) and os.path.realpath(path).startswith(os.path.join(os.path.realpath(root), ""))

    def _is_for_another_machine(self, path: str, kind: str, head: bytes) -> bool:
        machine = file_machine(path, kind, head) if self._host.machine else ""
        return machine not in ("", self._host.machine) and self._linker.habits.passes_over_other_machines

    def _follow_script(self, path: str, request: InputRequest, scripts: tuple[str, ...]) -> None:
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
                (self.dirs if request.how == line.SCRIPT else self._script_dirs).append(self._in_sysroot(name))
            elif action == script.OUTPUT:
                self.script_output = name
            elif action == script.INPUT and name.startswith("-l"):
                self.follow(request._replace(name=name[2:], how=line.LIBRARY), (*scripts, path))
            else:
                how = line.SCRIPT if action == script.INCLUDE else line.FILE
                self.follow(request._replace(name=name, how=how), (*scripts, path))


def files_read(files: list[InputFile]) -> list[str]:
    """Their paths, with those of thin archives' members."""
    return [path for file in files for path in (file.path, *thin_member_paths(file.path, file.file_type))]


def _open_head(path: str) -> tuple[bytes, tuple[int, int], int] | None:
    """A file's first bytes, identity and size. Pipes and devices are left unread: their bytes are the linker's."""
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
