"""Remembering a computed value from one link to the next.

A caller says what the value is for, what it is computed from and which tools compute it. The key is made from those
three, here and nowhere else. The tools cannot be left out; a value that only our own code computes has `tools=[]`.

    Cache.memo          A fact about this machine, such as a linker's version. It is kept even with the cache off.
    Cache.memo_of_file  What our own code has read from a file, for as long as the file stays the same.
    Runner.memo         A value that takes the place of steps of the link, if `Runner.uses_cache` allows that.
    Runner.slot         The same in two steps, for a result that is a file or that is computed in a batch.

A value consists of the types that `marshal` knows. None stands for a miss, so it is computed again each time.
"""

from __future__ import annotations

import os

from pylinkwrap.errors import UsageError
from pylinkwrap.formats.binary import ByteRange
from pylinkwrap.jobs.cache_folder import DEFAULT_SIZE_LIMIT, NOTES, SCANS, CacheFolder
from pylinkwrap.system.digests import digest, make_key
from pylinkwrap.system.identity import is_settled, lasting_identity, quick_identity
from pylinkwrap.system.places import cache_folder

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import Any, TypeAlias, TypeVar

    Value = TypeVar("Value")
    # Sets are not allowed, since their order changes from one run to the next.
    Input: TypeAlias = "str | bytes | int | Sequence[Input]"

_UNITS = {"K": 1 << 10, "M": 1 << 20, "G": 1 << 30, "T": 1 << 40}


class DoNotStore(Exception):
    """Raised by a computation whose value serves this link only, as when a tool has run out of memory."""

    def __init__(self, value: Any) -> None:
        super().__init__()
        self.value = value


class Cache(CacheFolder):
    """A cache folder, with the methods by which code outside `jobs/` uses it."""

    def memo(
        self,
        purpose: str,
        inputs: Sequence[Input],
        tools: list[str],
        compute: Callable[[], Value],
        *,
        is_valid: Callable[[Value], bool] | None = None,
    ) -> Value:
        """Return the stored value for these inputs and tools, or else compute the value and store it.

        `tools` are the paths of the programs that `compute` runs, and each counts by its stat signature. A stored value
        that `is_valid` rejects is computed again.
        """
        key = key_of(purpose, inputs, [lasting_identity(path) for path in tools])
        return Slot(self, key, NOTES).value_or(compute, is_valid)

    def memo_of_file(
        self, purpose: str, path: str, read: Callable[[], Value], *, inputs: Sequence[Input] = (), is_scan: bool = False
    ) -> Value:
        """Return what `read` finds in a file, which is stored for as long as the file stays as it is.

        `read` runs no tool. A scan is large and slow to repeat, so it is evicted by its last use, as results are.
        """
        key = key_of(purpose, [os.path.abspath(path), inputs], [])
        slot = Slot(self, key, SCANS if is_scan else NOTES)
        signature = quick_identity(path)
        may_store = bool(signature) and is_settled(path)

        stored: tuple[str, Value] | None = slot.load()
        if stored is not None and stored[0] == signature:
            return stored[1]

        value = read()
        if may_store:
            slot.save((signature, value))
        return value

    def file_digest(self, path: str) -> str:
        """Return the content hash of a file."""
        return self.memo_of_file("digest", path, lambda: digest(ByteRange.of_file(path)))


class Slot:
    """The place in the cache for one value or one file. Without a folder, a slot is always empty."""

    def __init__(self, folder: CacheFolder | None, key: str, area: str = SCANS) -> None:
        self.key = key
        self._folder = folder
        self._area = area

    def load(self) -> Any:
        """Return the stored value, or None."""
        if self._folder is None:
            return None
        return self._folder.recall(self.key, self._area)

    def save(self, value: Any) -> None:
        """Store a value, unless the slot has no cache folder."""
        if self._folder is not None:
            self._folder.remember(self.key, value, self._area)

    def value_or(self, compute: Callable[[], Value], is_valid: Callable[[Value], bool] | None = None) -> Value:
        """Return the stored value if there is a valid one, or else compute the value and store it."""
        value: Value | None = self.load()
        if value is not None and (is_valid is None or is_valid(value)):
            return value

        try:
            value = compute()
        except DoNotStore as refusal:
            unstored: Value = refusal.value
            return unstored
        self.save(value)
        return value

    def save_file(self, *parts: ByteRange) -> None:
        """Store a file that consists of these parts, unless the slot has no cache folder."""
        if self._folder is not None:
            self._folder.store(self.key, list(parts), "")

    def load_file(self, destination: str) -> ByteRange | None:
        """Copy the stored file to `destination` and return the copy, or return None if there is none."""
        if self._folder is not None and self._folder.fetch(self.key, destination) is not None:
            return ByteRange.of_file(destination)
        return None

    def file_or(self, compute: Callable[[], ByteRange], destination: str) -> ByteRange:
        """Copy the stored file to `destination` and return the copy, or else compute the content and store it."""
        content = self.load_file(destination)
        if content is None:
            content = compute()
            self.save_file(content)
        return content


NO_SLOT = Slot(None, "")


def key_of(purpose: str, inputs: Sequence[object], tools: list[str]) -> str:
    """Return the key of a value. `tools` has a string for each tool, which changes when the tool does."""
    return make_key(purpose, [("inputs", ascii(inputs)), ("tools", ascii(tools))])


def user_cache() -> Cache:
    """Return the cache as the environment configures it."""
    root = os.environ.get("PYLINKWRAP_CACHE_DIR") or cache_folder()
    enabled = os.environ.get("PYLINKWRAP_CACHE", "").lower() not in ("0", "off", "no", "false")
    limit = os.environ.get("PYLINKWRAP_CACHE_SIZE", "")
    size_limit = _parse_size(limit) if limit else DEFAULT_SIZE_LIMIT
    return Cache(os.path.abspath(root), reuses_results=enabled, size_limit=size_limit, may_spare=True)


def _parse_size(text: str) -> int:
    """Return the number of bytes in a size such as 500M or 5GiB. Raise UsageError if the text is not a size."""
    number = text.upper().removesuffix("B").removesuffix("I")
    unit = _UNITS.get(number[-1:], 1)
    try:
        size = int(float(number.rstrip("KMGT")) * unit)
    except (ValueError, OverflowError):
        size = -1
    if size < 0:
        raise UsageError(f"PYLINKWRAP_CACHE_SIZE={text} is not a size; write it like 500M or 5G")
    return size
