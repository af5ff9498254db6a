"""The cache folder. It may be damaged or missing: that costs time, never the link.

    results/KEY   what a device tool produced
    notes/KEY     what was learned about this machine: toolchains, compiled registration code, facts about files
    scans/KEY     what an archive or a file of bitcode holds for offloading
    thinlto/      ld.lld's own cache (`thinlto.py`)
    counters/     one file per counter; its size is the count

An entry is "PLWC" 01, a 20-byte checksum of the key and all that follows, u32 size of a marshalled value,
the value, then any payload. It is written under another name and renamed into place.
"""

from __future__ import annotations

import marshal
import os
import time
from _thread import get_ident

from pylinkwrap.errors import UsageError
from pylinkwrap.formats.binary import CHUNK, Extent
from pylinkwrap.record import Record
from pylinkwrap.system.digests import DIGEST_SIZE, digest, file_identity, make_key, new_hash
from pylinkwrap.system.places import cache_folder
from pylinkwrap.system.workspace import remove_quietly

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

RESULTS, NOTES, SCANS, THINLTO, COUNTERS = AREAS = ("results", "notes", "scans", "thinlto", "counters")
DEFAULT_SIZE_LIMIT = 5 << 30
MAX_ENTRIES = 50_000  # in each area; an incremental link has one for each file and GPU
_LARGE_FOLDER = 1 << 17  # the size of a folder that has some thousands of entries

_UNITS = {"K": 1 << 10, "M": 1 << 20, "G": 1 << 30, "T": 1 << 40}
_MAGIC = b"PLWC\1"
_HEAD_SIZE = len(_MAGIC) + DIGEST_SIZE + 4
_FINE_TICK_NS, _COARSE_TICK_NS = 20 * 10**6, 2 * 10**9
_BETWEEN_SURVEYS_NS = 600 * 10**9
_ABANDONED_NS = 3600 * 10**9


class StoredFile(Record):
    last_use: int
    size: int
    path: str


class Cache(Record):
    root: str
    reuses_results: bool = True
    size_limit: int = DEFAULT_SIZE_LIMIT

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
        return self._read(area, key, "")

    def remember(self, key: str, value: Any, area: str = NOTES) -> None:
        self._write(area, key, value, Extent.of_bytes(b""))
        if key.startswith("00"):  # now and then, for a user whose links store no results
            self._evict(area)

    def has(self, key: str) -> bool:
        """Whether there is such a result, whole or not."""
        return os.path.exists(os.path.join(self.root, RESULTS, key))

    def fetch(self, key: str, destination: str) -> str | None:
        """Copy a result to `destination` and return what its tool printed; None on a miss."""
        found = self._read(RESULTS, key, destination)
        self.tally("misses" if found is None else "hits")
        if found is None:
            return None
        try:
            os.utime(os.path.join(self.root, RESULTS, key))
        except OSError:
            pass
        return str(found)

    def store(self, key: str, result: Extent, printed: str, *, evicts: bool = True) -> None:
        if result.size < self.size_limit:
            self._write(RESULTS, key, printed, result)
        for area in (RESULTS, NOTES, SCANS) if evicts else ():
            self._evict(area)

    def fact_about(self, path: str, topic: str, area: str = NOTES) -> Fact:
        return Fact(self, path, topic, area)

    def file_digest(self, path: str) -> str:
        fact = self.fact_about(path, "digest")
        if fact.value is None:
            fact.learn(digest(Extent.of_file(path)))
        return str(fact.value)

    def tally(self, counter: str) -> None:
        try:
            with open(os.path.join(self.area(COUNTERS), counter), "ab", buffering=0) as file:
                if not file.tell():
                    self._share(file.name, 0o666)
                file.write(b".")
        except OSError:
            pass

    def _read(self, area: str, key: str, destination: str) -> Any:
        state = new_hash()
        try:
            with open(os.path.join(self.root, area, key), "rb") as file:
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
            return marshal.loads(value) if state.digest() == head[len(_MAGIC) : -4] else None
        except (OSError, ValueError, EOFError):
            return None

    def _write(self, area: str, key: str, value: Any, payload: Extent) -> None:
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

    def entries(self, area: str) -> list[StoredFile]:
        found = []
        try:
            for entry in os.scandir(os.path.join(self.root, area)):
                try:
                    status = entry.stat()
                except OSError:
                    continue  # another link evicted it
                found.append(StoredFile(status.st_mtime_ns, status.st_size, entry.path))
        except OSError:
            pass
        return found

    def _was_surveyed_lately(self, area: str) -> bool:
        """Listing a large area takes longer than a relink, so it is done only now and then."""
        try:
            if os.stat(os.path.join(self.root, area)).st_size < _LARGE_FOLDER:
                return False
        except OSError:
            return False
        key = make_key("survey", [("area", area), ("limit", str(self.size_limit))])
        if 0 <= time.time_ns() - (self.recall(key) or 0) < _BETWEEN_SURVEYS_NS:
            return True
        self._write(NOTES, key, time.time_ns(), Extent.of_bytes(b""))
        return False

    def _evict(self, area: str) -> None:
        if self._was_surveyed_lately(area):
            return
        kept = total = 0
        limit = self.size_limit // 10 if area == SCANS else self.size_limit
        for used, size, path in sorted(self.entries(area), reverse=True):
            if path.endswith(".draft"):
                if time.time_ns() - used > _ABANDONED_NS:
                    remove_quietly(path)
                continue
            kept, total = kept + 1, total + size
            if kept > MAX_ENTRIES or (area != NOTES and total > limit):
                remove_quietly(path)
                if area == RESULTS:
                    self.tally("evictions")


def is_settled(path: str) -> bool:
    """A newer file may change again within one tick of its clock. Some file systems count only whole seconds."""
    changed = os.stat(path).st_ctime_ns
    return time.time_ns() - changed > (_FINE_TICK_NS if changed % 10**7 and os.name != "nt" else _COARSE_TICK_NS)


class Fact:
    """Something learned from a file, which holds for as long as the file stays as it is."""

    def __init__(self, cache: Cache, path: str, topic: str, area: str) -> None:
        self._area = area
        self._cache, self._key = cache, make_key(topic, [("path", os.path.abspath(path))])
        self._identity = file_identity(path)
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
    return Cache(os.path.abspath(root), enabled, _parse_size(limit) if limit else DEFAULT_SIZE_LIMIT)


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
