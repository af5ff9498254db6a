"""Our compiled modules in one file, because finding and reading a hundred files is most of a small link.

    u32 size of the index, the index, each module's marshalled code
    index   marshalled {module: (its source, the source's identity, the code's checksum, offset after the index, size)}

The file is in the user's own cache folder, never in a shared one. A module that it lacks, or whose source or
checksum has changed, is imported as usual and added for the next link.
"""

from __future__ import annotations

import marshal
import os
import sys
from _blake2 import blake2b
from _frozen_importlib import ModuleSpec  # `importlib` itself would import `warnings`
from _frozen_importlib_external import MAGIC_NUMBER, SourceFileLoader

from pylinkwrap.system.places import PACKAGE, cache_folder

TYPE_CHECKING = False
if TYPE_CHECKING:
    from io import FileIO
    from types import ModuleType

AREA = "code"
_LARGEST_PART = 1 << 20


class _Compiled(SourceFileLoader):
    identity: tuple[int, int, int]
    code: bytes

    def exec_module(self, module: ModuleType) -> None:
        exec(marshal.loads(self.code), module.__dict__)


class CompiledModules:
    """A finder for `sys.meta_path`."""

    def __init__(self) -> None:
        installation = _checksum(os.fsencode(f"{PACKAGE} {sys.flags.optimize}") + MAGIC_NUMBER)
        self._path = os.path.join(cache_folder(), AREA, installation.hex())
        self._lacking: list[str] = []
        self._index: dict[str, tuple[str, tuple[int, int, int], bytes, int, int]] = {}
        self._file: FileIO | None = None
        try:
            self._file = open(self._path, "rb", buffering=0)  # noqa: SIM115  modules are read as they are imported
            size = int.from_bytes(self._file.read(4), "little")
            self._index, self._start = dict(marshal.loads(self._file.read(min(size, _LARGEST_PART)))), 4 + size
        except (OSError, ValueError, EOFError, TypeError, MemoryError):
            pass  # missing or damaged; `save` writes it anew

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if not name.startswith("pylinkwrap."):
            return None
        module = self._read(name)
        if module is None:
            self._lacking.append(name)
            return None
        spec = ModuleSpec(name, module, origin=module.path)
        spec.has_location, spec.cached = True, self._path
        if module.path.endswith("__init__.py"):
            spec.submodule_search_locations = [os.path.dirname(module.path)]
        return spec

    def save(self) -> None:
        if not self._lacking:
            return
        draft = f"{self._path}.{os.getpid()}.draft"
        try:
            os.makedirs(cache_folder(), mode=0o700, exist_ok=True)
            os.makedirs(os.path.dirname(draft), mode=0o700, exist_ok=True)
            try:
                with open(draft, "xb") as file:
                    file.write(_pack([*map(self._read, self._index), *map(_compile, self._lacking)]))
                if self._file:
                    self._file.close()
                os.replace(draft, self._path)
            except OSError:
                os.unlink(draft)
        except OSError:
            pass  # a cache only ever costs time

    def _read(self, name: str) -> _Compiled | None:
        if self._file is None or name not in self._index:
            return None
        try:
            source, identity, checksum, offset, size = self._index[name]
            module = _Compiled(name, source)
            self._file.seek(self._start + offset)
            module.identity, module.code = _identity(source), self._file.read(min(size, _LARGEST_PART))
        except (OSError, ValueError, TypeError, OverflowError):
            return None
        return module if module.identity == identity and _checksum(module.code) == checksum else None


def _compile(name: str) -> _Compiled | None:
    loader = getattr(sys.modules.get(name), "__loader__", None)
    if not isinstance(loader, SourceFileLoader):
        return None
    module = _Compiled(name, loader.path)
    module.identity, module.code = _identity(loader.path), marshal.dumps(loader.get_code(name))
    return module


def _pack(modules: list[_Compiled | None]) -> bytes:
    index, code = {}, bytearray()
    for module in filter(None, modules):
        index[module.name] = module.path, module.identity, _checksum(module.code), len(code), len(module.code)
        code += module.code
    packed = marshal.dumps(index)
    return len(packed).to_bytes(4, "little") + packed + code


def _identity(path: str) -> tuple[int, int, int]:
    status = os.stat(path)
    return status.st_mtime_ns, status.st_ctime_ns, status.st_size


def _checksum(data: bytes) -> bytes:
    return blake2b(data, digest_size=8).digest()
