"""The cache folder, which stores entries under keys. It may be damaged or missing: that costs time, never the link.

    results/KEY   what a device tool produced
    notes/KEY     what was learned about this machine: toolchains, compiled registration code, facts about files
    scans/KEY     what an archive or a file of bitcode holds
    thinlto/      ld.lld's own cache (`thinlto.py`)
    counters/     one file per counter; its size is the count

An entry is "PLWC" 01, a 20-byte checksum of the key and all that follows, the u32 size of a marshalled value, the
value, and then any payload. An entry is written under another name and renamed into place. `eviction.py` removes
entries. Only code in `jobs/` handles keys; all other code calls `Cache.memo` or one of its relatives.
"""

from __future__ import annotations

import marshal
import os
from _thread import get_ident

from pylinkwrap.formats.binary import CHUNK, ByteRange
from pylinkwrap.system.digests import DIGEST_SIZE, new_hash
from pylinkwrap.system.places import spare_cache_folder
from pylinkwrap.system.startup import MAGIC
from pylinkwrap.system.workspace import remove_quietly

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

RESULTS = "results"
NOTES = "notes"
SCANS = "scans"
THINLTO = "thinlto"
COUNTERS = "counters"
DEFAULT_SIZE_LIMIT = 5 << 30
# The folder's size is measured once a link has written 1/256 of the limit. Of smaller writes, one in 256 causes that.
_NOTABLE_SHARE = 256

_MAGIC = MAGIC + b"\1"
_HEAD_SIZE = len(_MAGIC) + DIGEST_SIZE + 4


class CacheFolder:
    """Reads and writes the entries of one cache folder.

    Every link needs the notes. So with `may_spare`, a note that the folder cannot take goes to a spare folder.
    """

    def __init__(
        self, root: str, *, reuses_results: bool = True, size_limit: int = DEFAULT_SIZE_LIMIT, may_spare: bool = False
    ) -> None:
        self.root = root
        self.reuses_results = reuses_results
        self.size_limit = size_limit
        self.spare = spare_cache_folder() if may_spare else None
        self.may_be_too_large = False
        self._may_spare = may_spare
        self._bytes_written = 0

    def area(self, name: str) -> str:
        """Return the folder of an area, and create it if it is missing. Raise OSError if that fails."""
        folder = os.path.join(self.root, name)
        if not os.path.isdir(folder):
            os.makedirs(self.root, mode=0o700, exist_ok=True)
            os.makedirs(folder, exist_ok=True)
            self._share(folder, 0o2777)
        return folder

    def recall(self, key: str, area: str = NOTES) -> Any:
        """Return the value that is stored under the key, or None."""
        if area == NOTES and self.spare:
            value = CacheFolder(self.spare).recall(key)
            if value is not None:
                return value
        return self._read(area, key, None)

    def remember(self, key: str, value: Any, area: str = NOTES) -> None:
        """Store a value of the types that `marshal` knows."""
        is_written = self._write(area, key, value, [])
        if area != NOTES or not self._may_spare:
            return

        if is_written and self.spare:
            remove_quietly(os.path.join(self.spare, NOTES, key))  # it would hide the new value
        elif not is_written and (spare := spare_cache_folder(create=True)):
            self.spare = spare
            self.may_be_too_large = True
            CacheFolder(spare).remember(key, value)

    def has(self, key: str) -> bool:
        """Tell whether a result is stored under the key, without checking that it is whole."""
        return os.path.exists(os.path.join(self.root, RESULTS, key))

    def fetch(self, key: str, destination: str) -> str | None:
        """Copy a result to `destination` and return what its tool printed. Return None on a miss."""
        printed = self._read(RESULTS, key, destination)
        if printed is None:
            self.tally("misses")
            return None
        self.tally("hits")
        return str(printed)

    def store(self, key: str, parts: list[ByteRange], printed: str) -> None:
        """Store a file that a tool has produced, given in parts, with what the tool printed."""
        if sum(part.size for part in parts) < self.size_limit:
            self._write(RESULTS, key, printed, parts)
        self.may_be_too_large = True

    def counter_path(self, counter: str) -> str:
        return os.path.join(self.root, COUNTERS, f"pylinkwrap-{counter}")

    def tally(self, counter: str) -> None:
        """Add one to a counter."""
        try:
            self.area(COUNTERS)
            with open(self.counter_path(counter), "ab", buffering=0) as file:
                if not file.tell():
                    self._share(file.name, 0o666)
                file.write(b".")
        except OSError:
            pass

    def _share(self, path: str, permissions: int) -> None:
        """If others may write to the cache, open a new file to them too, whatever our umask and group are."""
        root = os.stat(self.root)
        if root.st_mode & 0o022 and hasattr(os, "chown"):
            try:
                os.chmod(path, root.st_mode & permissions)
                os.chown(path, -1, root.st_gid)
            except OSError:
                pass  # another member made it, or we are not in that group

    def _read(self, area: str, key: str, destination: str | None) -> Any:
        """Return the value of an entry and copy its payload to `destination`. Return None if it is not whole."""
        path = os.path.join(self.root, area, key)
        checksum = new_hash()
        try:
            with open(path, "rb") as file:
                head = file.read(_HEAD_SIZE)
                size = int.from_bytes(head[-4:], "little")
                if not head.startswith(_MAGIC) or size > os.fstat(file.fileno()).st_size:
                    return None
                packed = file.read(size)
                checksum.update(key.encode() + head[-4:] + packed)
                if destination:
                    with open(destination, "wb") as copy:
                        while chunk := file.read(CHUNK):
                            checksum.update(chunk)
                            copy.write(chunk)
            is_whole = checksum.digest() == head[len(_MAGIC) : -4]
            value = marshal.loads(packed) if is_whole else None
        except (OSError, ValueError, EOFError):
            return None

        if area != NOTES:  # an evicted note is quickly learned again
            _mark_as_used(path)
        return value

    def _write(self, area: str, key: str, value: Any, payload: list[ByteRange]) -> bool:
        """Write an entry, and tell whether that succeeded."""
        path = os.path.join(self.root, area, key)
        draft = f"{path}.{os.getpid()}.{get_ident()}.draft"
        packed = marshal.dumps(value, 4)
        packed = len(packed).to_bytes(4, "little") + packed
        checksum = new_hash()
        checksum.update(key.encode() + packed)

        try:
            self.area(area)
            with open(draft, "xb") as file:
                file.write(_MAGIC + bytes(DIGEST_SIZE) + packed)
                for part in payload:
                    for chunk in part.chunks():
                        checksum.update(chunk)
                        file.write(chunk)
                file.seek(len(_MAGIC))
                file.write(checksum.digest())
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
    """Update a file's modification time, by which eviction finds the least recently used files."""
    try:
        os.utime(path)
    except OSError:
        pass  # the cache is read-only
