"""Keeps our compiled modules in one file, because finding and reading a hundred files is most of a small link.

    file    "PLWC", u32 size of the index, the index, the groups
    index   marshalled {module: (its group's checksum, offset after the index, size)}
    group   marshalled [(module, path of its source, identity of its source, code)]

A *group* holds all the modules that one `import` statement loads, with the imported module last.
The file is in the user's own cache folder, never in a shared one. If the file lacks a module, or a source or the
checksum of its group has changed, Python imports that module as usual, and we add it for the next link.
"""

from __future__ import annotations

import gc
import marshal
import os
import sys
from _frozen_importlib import ModuleSpec  # `importlib` itself would import `warnings`
from _frozen_importlib_external import MAGIC_NUMBER, SourceFileLoader
from _imp import source_hash
from _thread import _count as count_threads

from pylinkwrap.system.places import PACKAGE, cache_folder, spare_cache_folder

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from io import FileIO
    from types import CodeType, ModuleType

    Member = tuple[str, str, object, CodeType]

AREA = "code"
MAGIC = b"PLWC"  # by which `cache clear` knows our files
_LAYOUT = 3
_HEADER_SIZE = 8  # the magic number, and the size of the index
_LARGEST_PART = 1 << 22
_OURS = "pylinkwrap."


def start_quickly() -> CompiledModules:
    """Make this process import our modules from the cached file. Call it only in a process that is ours alone."""
    gc.disable()  # a link is short and makes few cycles
    modules = CompiledModules()
    sys.meta_path.insert(0, modules)
    return modules


class _GroupLoader(SourceFileLoader):
    """Loads a module, and before it the other modules of its group."""

    group: list[Member]

    def exec_module(self, module: ModuleType) -> None:
        """Import the other modules of the group, and then run the module that was asked for, which comes last."""
        *needed, (_, _, _, code) = self.group
        if not count_threads():  # with threads, they have to be imported under Python's locks
            for member in needed:
                _run(member)
        exec(code, module.__dict__)


def _run(member: Member) -> None:
    """Import one module of a group, without Python's search and locks, which take as long as running most modules."""
    name, source, _, code = member
    if name in sys.modules:
        return
    package, _, last_name = name.rpartition(".")
    if package not in sys.modules:
        __import__(package)
    module = type(sys)(name)
    module.__file__ = source
    module.__spec__ = _spec(SourceFileLoader(name, source))
    if module.__spec__.submodule_search_locations:
        module.__path__ = module.__spec__.submodule_search_locations
    sys.modules[name] = module  # pydantic looks it up while it runs
    try:
        exec(code, module.__dict__)
    finally:
        del sys.modules[name]
    sys.modules[name] = module
    setattr(sys.modules[package], last_name, module)


def _spec(loader: SourceFileLoader) -> ModuleSpec:
    """Return the spec for a loader's module. For an `__init__.py`, it is that of a package."""
    spec = ModuleSpec(loader.name, loader, origin=loader.path)
    if loader.path.endswith("__init__.py"):
        spec.submodule_search_locations = [os.path.dirname(loader.path)]
    return spec


class CompiledModules:
    """A finder for `sys.meta_path` that serves our modules from the cached file."""

    def __init__(self) -> None:
        installation = _checksum(os.fsencode(f"{_LAYOUT} {PACKAGE} {sys.flags.optimize}") + MAGIC_NUMBER)
        self._name = os.path.join(AREA, installation.hex())
        spare = spare_cache_folder()
        self._path = os.path.join(cache_folder(), self._name)
        if spare and os.path.exists(os.path.join(spare, self._name)):
            self._path = os.path.join(spare, self._name)
        # Maps each module that the file lacks to the modules that were already loaded when it was asked for.
        self._lacking: dict[str, set[str]] = {}
        self._index: dict[str, tuple[bytes, int, int]] = {}
        self._file: FileIO | None = None
        try:
            self._file = open(self._path, "rb", buffering=0)  # noqa: SIM115  groups are read as they are imported
            header = self._file.read(_HEADER_SIZE)
            size = int.from_bytes(header[len(MAGIC) :], "little")
            packed_index = self._file.read(min(size, _LARGEST_PART))
            self._index = dict(marshal.loads(packed_index))
            self._start = _HEADER_SIZE + size
        except (OSError, ValueError, EOFError, TypeError, MemoryError):
            pass  # missing or damaged; `save` writes it anew

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        """Return the spec of a module that the file has in a current group. Note any module that it lacks."""
        if not name.startswith(_OURS):
            return None
        group = self._current_group(name)
        if not group:
            self._lacking[name] = set(sys.modules)
            return None
        loader = _GroupLoader(name, group[-1][1])
        loader.group = group
        spec = _spec(loader)
        spec.has_location = True
        spec.cached = self._path
        return spec

    def save(self) -> None:
        """Write the file again if this process had to import a module that it lacked."""
        if not self._lacking:
            return
        kept = {name: self._read(name) for name in self._index if name not in self._lacking}
        if self._file:
            self._file.close()

        def content() -> bytes:
            return _pack(kept | _new_groups(self._lacking))

        if not _write(self._path, content) and (spare := spare_cache_folder(create=True)):
            _write(os.path.join(spare, self._name), content)

    def _current_group(self, name: str) -> list[Member]:
        """Return a module's group, or an empty list if the group is missing or one of its sources has changed."""
        packed = self._read(name)
        group: list[Member] = marshal.loads(packed) if packed else []
        try:
            is_current = all(_identity(source) == identity for _, source, identity, _ in group)
        except OSError:
            return []
        return group if is_current else []

    def _read(self, name: str) -> bytes:
        """Return a module's marshalled group, or no bytes if it is missing or damaged."""
        if self._file is None or name not in self._index:
            return b""
        try:
            checksum, offset, size = self._index[name]
            self._file.seek(self._start + offset)
            packed = self._file.read(min(size, _LARGEST_PART))
        except (OSError, ValueError, TypeError, OverflowError):
            return b""
        return packed if _checksum(packed) == checksum else b""


def _write(path: str, content: Callable[[], bytes]) -> bool:
    """Replace a file atomically, and tell whether that was possible. A failure only costs time in the next link."""
    draft = f"{path}.{os.getpid()}.draft"
    try:
        os.makedirs(os.path.dirname(os.path.dirname(path)), mode=0o700, exist_ok=True)
        os.makedirs(os.path.dirname(path), mode=0o700, exist_ok=True)
        try:
            with open(draft, "xb") as file:
                file.write(content())
            os.replace(draft, path)
        except OSError:
            os.unlink(draft)
            raise
    except OSError:
        return False
    return True


def _new_groups(lacking: dict[str, set[str]]) -> dict[str, bytes]:
    """Return a marshalled group for each module that the file lacked.

    `sys.modules` is in the order in which imports ended, so each module comes after those that it needs.
    """
    loaded = [name for name in sys.modules if name.startswith(_OURS)]
    groups: dict[str, bytes] = {}
    grouped: set[str] = set()
    for name, earlier in lacking.items():
        if name in loaded and name not in grouped:
            names = [other for other in loaded[: loaded.index(name) + 1] if other not in earlier]
            grouped.update(names)
            members = list(map(_compile, names))
            groups[name] = marshal.dumps(members) if all(members) else b""
    return groups


def _compile(name: str) -> Member | None:
    """Return a loaded module as a member of a group, or None if it was not loaded from a source file."""
    loader = getattr(getattr(sys.modules[name], "__spec__", None), "loader", None)
    if not isinstance(loader, SourceFileLoader):
        return None
    identity = _identity(loader.path)
    code = loader.get_code(name)
    return (name, loader.path, identity, code) if code else None


def _pack(groups: dict[str, bytes]) -> bytes:
    """Return the content of a file with these groups."""
    index = {}
    content = bytearray()
    for name, packed in groups.items():
        if packed:
            index[name] = _checksum(packed), len(content), len(packed)
            content += packed
    packed_index = marshal.dumps(index)
    return MAGIC + len(packed_index).to_bytes(4, "little") + packed_index + content


def _identity(path: str) -> object:
    """Return a value that changes when a source file does.

    Times in whole seconds may be those of a container's image, which the next image has too. Then the content is
    hashed.
    """
    status = os.stat(path)
    if status.st_ctime_ns % 10**9:
        return status.st_mtime_ns, status.st_ctime_ns, status.st_size
    with open(path, "rb", buffering=0) as file:
        return _checksum(file.read())


def _checksum(data: bytes) -> bytes:
    return source_hash(0, data)  # what .pyc files use; quicker than those of `hashlib`
