"""Tells whether a file has changed, where possible without reading it.

A file's *identity* is a string that changes whenever the file does. Usually it is made from the result of `stat`.
A missing file has the empty identity.
"""

from __future__ import annotations

import os
import stat
import time

from pylinkwrap.formats.binary import CHUNK, ByteRange
from pylinkwrap.system.digests import digest

_FINE_TICK_NS = 20 * 10**6
_COARSE_TICK_NS = 2 * 10**9
_BUILD_ID_NOTE = b"\3\0\0\0GNU\0"
_ELF_HEAD_SIZE = 4096
_BOOT_ID = "/proc/sys/kernel/random/boot_id"
_disks: dict[int, str] = {}


def file_identity(path: str) -> str:
    """Return a file's stat signature, which is enough to notice a write during this link, or "" if it has none."""
    try:
        return _stat_signature(os.stat(path))
    except (OSError, ValueError):
        return ""


def quick_identity(path: str) -> str | None:
    """Return a string that changes when the file does, and that is also valid in later links.

    Return None if that would mean reading a large file, and "" if the file cannot be read.
    """
    try:
        status = os.stat(path)
        if _has_real_times(path, status):
            return _stat_signature(status)
        if disk := _attached_disk(status.st_dev):
            return f"{disk}:{_stat_signature(status)}"
        content = _summary_of(path, status)
    except (OSError, ValueError):
        return ""
    return None if content is None else f"{status.st_size}:{digest(ByteRange.of_bytes(content))}"


def lasting_identity(path: str) -> str:
    """Return `quick_identity`, or else the hash of the whole file. Return "" if the file cannot be read."""
    identity = quick_identity(path)
    if identity is not None:
        return identity
    try:
        return digest(ByteRange.of_file(path))
    except OSError:
        return ""


def is_settled(path: str) -> bool:
    """Tell whether a file is old enough that another write would give it a different time.

    Two writes within one tick of the file system's clock get the same time. Some file systems count whole seconds.
    """
    changed = os.stat(path).st_ctime_ns
    has_fine_clock = changed % 10**7 != 0 and os.name != "nt"
    tick = _FINE_TICK_NS if has_fine_clock else _COARSE_TICK_NS
    return time.time_ns() - changed > tick


def _stat_signature(status: os.stat_result) -> str:
    return f"{status.st_dev}:{status.st_ino}:{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


def _has_real_times(path: str, status: os.stat_result) -> bool:
    """Tell whether a file's times show when it was written.

    In an image such as squashfs, the image's maker chose the times, and the next image repeats the inodes too. Such
    times are whole seconds, even when seen through an overlay. Or else the file is read-only, with equal ctime and
    mtime.
    """
    if status.st_ctime_ns % 10**9 == 0:
        return False
    if status.st_ctime_ns != status.st_mtime_ns or not hasattr(os, "statvfs"):
        return True
    return not os.statvfs(path).f_flag & os.ST_RDONLY


def _attached_disk(device: int) -> str:
    """Return a name for this attachment of a disk or an image, or "" if the system does not tell.

    Linux gives each attachment a new number, and starts counting again when it boots.
    """
    if device not in _disks and hasattr(os, "major"):
        _disks[device] = ""
        folder = f"/sys/dev/block/{os.major(device)}:{os.minor(device)}"
        for sequence_file in (f"{folder}/diskseq", f"{folder}/../diskseq"):  # a partition has the second
            if os.path.exists(sequence_file) and os.path.exists(_BOOT_ID):
                _disks[device] = _first_line(_BOOT_ID) + "/" + _first_line(sequence_file)
                break
    return _disks.get(device, "")


def _first_line(path: str) -> str:
    with open(path, "rb") as file:
        return file.readline().strip().decode()


def _summary_of(path: str, status: os.stat_result) -> bytes | None:
    """Return a few bytes that change whenever the file does, or None if there are no such bytes.

    They are the names in a folder, all of a small file, or the first page of a linked ELF file that has a build id.
    """
    if stat.S_ISDIR(status.st_mode):
        return os.fsencode("/".join(sorted(os.listdir(path))))
    if not stat.S_ISREG(status.st_mode):
        return b""
    with open(path, "rb") as file:
        if status.st_size <= CHUNK:
            return file.read()
        head = file.read(_ELF_HEAD_SIZE)
    is_linked_elf = head.startswith(b"\x7fELF") and head[16:18] != b"\1\0"
    return head if is_linked_elf and _BUILD_ID_NOTE in head else None
