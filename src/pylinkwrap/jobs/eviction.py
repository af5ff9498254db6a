"""Removes files from the cache.

Its folder may hold the user's files too, so we remove only those that are surely ours.
"""

from __future__ import annotations

import os
import time

from pylinkwrap.jobs.cache import Cache
from pylinkwrap.jobs.cache_folder import COUNTERS, NOTES, RESULTS, SCANS, THINLTO
from pylinkwrap.record import Record
from pylinkwrap.system import startup
from pylinkwrap.system.digests import DIGEST_SIZE, make_key
from pylinkwrap.system.workspace import remove_quietly

COUNTED = ("hits", "misses", "evictions")
MAX_ENTRIES = 100_000  # an incremental link has two for each file and GPU
_FREE_NOTES = 64 << 10  # bytes that do not count, so that the toolchain and the registration code stay
_SPARE_LIMIT = 16 << 20
_LARGE_FOLDER = 1 << 17  # the size of a folder that has some thousands of entries
_BETWEEN_SURVEYS_NS = 600 * 10**9
_ABANDONED_NS = 3600 * 10**9
_LIMITED_AREAS = (RESULTS, NOTES, SCANS)
_SHORT_NAME = 16  # of the file of compiled modules, and of a ThinLTO folder


class StoredFile(Record):
    """One file in the cache. Sorting puts the least recently used first."""

    last_use: int
    size: int
    path: str
    area: str


def entries_in(cache: Cache, area: str) -> list[StoredFile]:
    """Return the files in one area of the cache that are named as ours are: a hash, with a suffix for a draft."""
    length = _SHORT_NAME if area == startup.AREA else 2 * DIGEST_SIZE

    def is_our_name(name: str) -> bool:
        key, dot, _ = name.partition(".")
        return _is_digest(key, length) and (not dot or name.endswith(".draft"))

    return [
        file for file in _files_in(os.path.join(cache.root, area), area) if is_our_name(os.path.basename(file.path))
    ]


def thinlto_files(cache: Cache) -> list[StoredFile]:
    """Return the files that ld.lld has put into our ThinLTO folders."""
    files = []
    for folder in _thinlto_folders(cache):
        files += _files_in(folder, THINLTO)
    return [file for file in files if os.path.basename(file.path).startswith("llvmcache")]


def keep_within_limit(cache: Cache) -> None:
    """Remove the least recently used files until the cache is within its limits, and remove abandoned drafts."""
    if cache.spare:
        keep_within_limit(Cache(cache.spare, size_limit=_SPARE_LIMIT))
    if _was_surveyed_lately(cache):
        return

    files: list[StoredFile] = []
    for area in _LIMITED_AREAS:
        files += entries_in(cache, area)
    files.sort(reverse=True)  # the most recently used come first

    kept_count = 0
    kept_size = 0
    exempt_size = 0  # of the notes that do not count towards the limits
    for file in files:
        if file.path.endswith(".draft"):
            if time.time_ns() - file.last_use > _ABANDONED_NS:
                _remove_if_ours(file)
        elif file.area == NOTES and exempt_size + file.size <= _FREE_NOTES:
            exempt_size += file.size
        elif kept_count < MAX_ENTRIES and kept_size + file.size <= cache.size_limit:
            kept_count += 1
            kept_size += file.size
        elif _remove_if_ours(file) and file.area == RESULTS:
            cache.tally("evictions")


def clear(cache: Cache) -> None:
    """Remove all our files and folders from the cache. Raise OSError if one of the files cannot be removed."""
    if cache.spare:
        clear(Cache(cache.spare))

    areas = (*_LIMITED_AREAS, startup.AREA)
    paths = []
    for area in areas:
        paths += [file.path for file in entries_in(cache, area) if _is_ours(file)]
    paths += [file.path for file in thinlto_files(cache)]
    paths += [cache.counter_path(counter) for counter in COUNTED]
    for path in filter(os.path.isfile, paths):
        os.unlink(path)

    area_folders = [os.path.join(cache.root, area) for area in (*areas, THINLTO, COUNTERS)]
    for folder in _thinlto_folders(cache) + area_folders:
        try:
            os.rmdir(folder)
        except OSError:
            pass  # it has the user's files


def _is_digest(text: str, length: int) -> bool:
    return len(text) == length and not text.strip("0123456789abcdef")


def _listing(folder: str) -> list[os.DirEntry[str]]:
    """Return a folder's entries. A folder that cannot be read counts as empty."""
    try:
        return list(os.scandir(folder))
    except OSError:
        return []


def _files_in(folder: str, area: str) -> list[StoredFile]:
    """Return the regular files directly in a folder, with their sizes and their times of last use."""
    files = []
    for entry in _listing(folder):
        try:
            if entry.is_file(follow_symlinks=False):
                status = entry.stat()
                files.append(StoredFile(status.st_mtime_ns, status.st_size, entry.path, area))
        except OSError:
            continue  # another link evicted it
    return files


def _thinlto_folders(cache: Cache) -> list[str]:
    """Return the folders that we made for ld.lld's ThinLTO caches. Their names are digests."""
    folders = (entry for entry in _listing(os.path.join(cache.root, THINLTO)) if entry.is_dir(follow_symlinks=False))
    return [folder.path for folder in folders if _is_digest(folder.name, _SHORT_NAME)]


def _is_ours(file: StoredFile) -> bool:
    """Tell by its first bytes whether a file is ours, since other tools name files by hashes too.

    An empty draft counts as ours.
    """
    try:
        with open(file.path, "rb", buffering=0) as stream:
            head = stream.read(len(startup.MAGIC))
    except OSError:
        return False
    return head == startup.MAGIC or (not head and file.path.endswith(".draft"))


def _remove_if_ours(file: StoredFile) -> bool:
    """Remove a file if it is ours, and tell whether it was."""
    if is_ours := _is_ours(file):
        remove_quietly(file.path)
    return is_ours


def _was_surveyed_lately(cache: Cache) -> bool:
    """Tell whether a large cache was listed in the last ten minutes. If not, record that it is listed now.

    Listing a large cache takes longer than a relink.
    """
    folders = filter(os.path.isdir, (os.path.join(cache.root, area) for area in _LIMITED_AREAS))
    if sum(map(os.path.getsize, folders)) < _LARGE_FOLDER:
        return False
    key = make_key("survey", [("limit", str(cache.size_limit))])
    if 0 <= time.time_ns() - (cache.recall(key) or 0) < _BETWEEN_SURVEYS_NS:
        return True
    cache.remember(key, time.time_ns())
    return False
