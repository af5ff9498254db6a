"""The cache folder. It may be damaged or missing: that costs time, never the link.

    results/KEY   what a device tool produced
    notes/KEY     what was learned about this machine: toolchains, compiled registration code, facts about files
    scans/KEY     what an archive or a file of bitcode holds
    thinlto/      ld.lld's own cache (`thinlto.py`)
    counters/     one file per counter; its size is the count

An entry is "PLWC" 01, a 20-byte checksum of the key and all that follows, u32 size of a marshalled value,
the value, then any payload. It is written under another name and renamed into place.
`eviction.py` removes entries.
"""

from __future__ import annotations

import marshal
import os
from _thread import get_ident

from pylinkwrap.errors import UsageError
from pylinkwrap.formats.binary import CHUNK, Extent
from pylinkwrap.system.digests import DIGEST_SIZE, digest, make_key, new_hash
from pylinkwrap.system.identity import is_settled, quick_identity
from pylinkwrap.system.places import cache_folder, spare_cache_folder
from pylinkwrap.system.startup import MAGIC
from pylinkwrap.system.workspace import remove_quietly

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

RESULTS, NOTES, SCANS, THINLTO, COUNTERS = "results", "notes", "scans", "thinlto", "counters"
DEFAULT_SIZE_LIMIT = 5 << 30
_NOTABLE_SHARE = 256  # of the limit; smaller writes cause a survey only once in as many times

_UNITS = {"K": 1 << 10, "M": 1 << 20, "G": 1 << 30, "T": 1 << 40}
_MAGIC = MAGIC + b"\1"
_HEAD_SIZE = len(_MAGIC) + DIGEST_SIZE + 4


class Cache:
    """With `may_spare`, notes that the folder cannot take go to the spare one, since every link needs them."""

    def __init__(
        self, root: str, *, reuses_results: bool = True, size_limit: int = DEFAULT_SIZE_LIMIT, may_spare: bool = False
    ) -> None:
        self.root, self.reuses_results, self.size_limit = root, reuses_results, size_limit
        self._may_spare = may_spare
        self.spare = spare_cache_folder() if may_spare else ""
        self.may_be_too_large = False
        self._bytes_written = 0

    def area(self, name: str) -> str:
        """The folder of an area, created if need be. Raises OSError."""
        folder = os.path.join(self.root, name)
        if not os.path.isdir(folder):
            os.makedirs(self.root, mode=0o700, exist_ok=True)
            os.makedirs(folder, exist_ok=True)
            self._share(folder, 0o2777)
        return folder

    def _share(self, path: str, permissions: int) -> None:
        """In a cache that others may write to, what we make is open to them too, whatever our umask and group."""
        root = os.stat(self.root)
        if root.st_mode & 0o022 and hasattr(os, "chown"):
            try:
                os.chmod(path, root.st_mode & permissions)
                os.chown(path, -1, root.st_gid)
            except OSError:
                pass  # another member made it, or we are not in that group

    def recall(self, key: str, area: str = NOTES) -> Any:
        """The value remembered under `key`, or None."""
        if area == NOTES and self.spare and (spared := Cache(self.spare).recall(key)) is not None:
            return spared
        return self._read(area, key, "")

    def remember(self, key: str, value: Any, area: str = NOTES) -> None:
        is_written = self._write(area, key, value, Extent.of_bytes(b""))
        if area != NOTES or not self._may_spare:
            return
        if is_written and self.spare:
            remove_quietly(os.path.join(self.spare, NOTES, key))  # it would hide the new value
        elif not is_written and (spare := spare_cache_folder(create=True)):
            self.spare, self.may_be_too_large = spare, True
            Cache(spare).remember(key, value)

    def has(self, key: str) -> bool:
        """Whether there is such a result, whole or not."""
        return os.path.exists(os.path.join(self.root, RESULTS, key))

    def fetch(self, key: str, destination: str) -> str | None:
        """Copy a result to `destination` and return what its tool printed; None on a miss."""
        found = self._read(RESULTS, key, destination)
        self.tally("misses" if found is None else "hits")
        return None if found is None else str(found)

    def store(self, key: str, result: Extent, printed: str) -> None:
        if result.size < self.size_limit:
            self._write(RESULTS, key, printed, result)
        self.may_be_too_large = True

    def fact_about(self, path: str, topic: str, area: str = NOTES) -> Fact:
        return Fact(self, path, topic, area)

    def file_digest(self, path: str) -> str:
        fact = self.fact_about(path, "digest")
        if fact.value is None:
            fact.learn(digest(Extent.of_file(path)))
        return str(fact.value)

    def counter_path(self, counter: str) -> str:
        return os.path.join(self.root, COUNTERS, f"pylinkwrap-{counter}")

    def tally(self, counter: str) -> None:
        try:
            self.area(COUNTERS)
            with open(self.counter_path(counter), "ab", buffering=0) as file:
                if not file.tell():
                    self._share(file.name, 0o666)
                file.write(b".")
        except OSError:
            pass

    def _read(self, area: str, key: str, destination: str) -> Any:
        path, state = os.path.join(self.root, area, key), new_hash()
        try:
            with open(path, "rb") as file:
                head = file.read(_HEAD_SIZE)
                size = int.from_bytes(head[-4:], "little")
                if not head.startswith(_MAGIC) or size > os.fstat(file.fileno()).st_size:
                    return None
                value = file.read(size)
                state.update(key.encode() + head[-4:] + value)
                if destination:
                    with open(destination, "wb") as copy:
                        while chunk := file.read(CHUNK):
                            state.update(chunk)
                            copy.write(chunk)
            found = marshal.loads(value) if state.digest() == head[len(_MAGIC) : -4] else None
        except (OSError, ValueError, EOFError):
            return None
        if area != NOTES:  # those are quickly learned again
            _mark_as_used(path)
        return found

    def _write(self, area: str, key: str, value: Any, payload: Extent) -> bool:
        path = os.path.join(self.root, area, key)
        draft = f"{path}.{os.getpid()}.{get_ident()}.draft"
        packed = marshal.dumps(value, 4)
        packed = len(packed).to_bytes(4, "little") + packed
        state = new_hash()
        state.update(key.encode() + packed)
        try:
            self.area(area)
            with open(draft, "xb") as file:
                file.write(_MAGIC + bytes(DIGEST_SIZE) + packed)
                for chunk in payload.chunks():
                    state.update(chunk)
                    file.write(chunk)
                file.seek(len(_MAGIC))
                file.write(state.digest())
            self._share(draft, 0o666)
            os.replace(draft, path)
        except BaseException as error:
            remove_quietly(draft)
            if not isinstance(error, OSError):
                raise
            return False
        self._bytes_written += len(packed)
        if self._bytes_written * _NOTABLE_SHARE > self.size_limit or key.startswith("00"):
            self.may_be_too_large = True
        return True


def _mark_as_used(path: str) -> None:
    try:
        os.utime(path)
    except OSError:
        pass  # the cache is read-only


class Fact:
    """Something learned from a file, which holds for as long as the file stays as it is."""

    def __init__(self, cache: Cache, path: str, topic: str, area: str) -> None:
        self._area = area
        self._cache, self._key = cache, make_key(topic, [("path", os.path.abspath(path))])
        self._identity = quick_identity(path)
        self._is_settled = bool(self._identity) and is_settled(path)
        identity, value = cache.recall(self._key, area) or ("", None)
        self.value: Any = value if identity == self._identity else None

    def learn(self, value: Any) -> None:
        self.value = value
        if self._is_settled:
            self._cache.remember(self._key, (self._identity, value), self._area)


def user_cache() -> Cache:
    """The cache as the environment configures it."""
    root = os.environ.get("PYLINKWRAP_CACHE_DIR") or cache_folder()
    enabled = os.environ.get("PYLINKWRAP_CACHE", "").lower() not in ("0", "off", "no", "false")
    limit = os.environ.get("PYLINKWRAP_CACHE_SIZE", "")
    size_limit = _parse_size(limit) if limit else DEFAULT_SIZE_LIMIT
    return Cache(os.path.abspath(root), reuses_results=enabled, size_limit=size_limit, may_spare=True)


def _parse_size(text: str) -> int:
    number = text.upper().removesuffix("B").removesuffix("I")
    unit = _UNITS.get(number[-1:], 1)
    try:
        size = int(float(number.rstrip("KMGT")) * unit)
    except (ValueError, OverflowError):
        size = -1
    if size < 0:
        raise UsageError(f"PYLINKWRAP_CACHE_SIZE={text} is not a size; write it like 500M or 5G")
    return size
