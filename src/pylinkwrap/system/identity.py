"""Telling, without reading a file, whether it is still the one that we saw."""

from __future__ import annotations

import os
import stat
import time

from pylinkwrap.formats.binary import CHUNK, ByteRange
from pylinkwrap.system.digests import digest

_FINE_TICK_NS, _COARSE_TICK_NS = 20 * 10**6, 2 * 10**9
_BUILD_ID_NOTE = b"\3\0\0\0GNU\0"
_ELF_HEAD_SIZE = 4096
_BOOT_ID = "/proc/sys/kernel/random/boot_id"
_disks: dict[int, str] = {}


def file_identity(path: str) -> str:
    """Changes when the file is written during this link. It is empty if there is no such file."""
    try:
        return _spelled(os.stat(path))
    except (OSError, ValueError):
        return ""


def quick_identity(path: str) -> str | None:
    """An identity that also holds from one link to the next, or None if that would take reading a large file."""
    try:
        status = os.stat(path)
        if _has_real_times(path, status):
            return _spelled(status)
        if disk := _attached_disk(status.st_dev):
            return f"{disk}:{_spelled(status)}"
        content = _summary_of(path, status)
    except (OSError, ValueError):
        return ""
    return None if content is None else f"{status.st_size}:{digest(ByteRange.of_bytes(content))}"


def lasting_identity(path: str) -> str:
    """An identity that holds from one link to the next, whatever it costs."""
    identity = quick_identity(path)
    try:
        return digest(ByteRange.of_file(path)) if identity is None else identity
    except OSError:
        return ""


def is_settled(path: str) -> bool:
    """A newer file may change again within one tick of its clock. Some file systems count only whole seconds."""
    changed = os.stat(path).st_ctime_ns
    return time.time_ns() - changed > (_FINE_TICK_NS if changed % 10**7 and os.name != "nt" else _COARSE_TICK_NS)


def _spelled(status: os.stat_result) -> str:
    return f"{status.st_dev}:{status.st_ino}:{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


def _has_real_times(path: str, status: os.stat_result) -> bool:
    """An image such as squashfs has the times that its maker chose, and the next image repeats its inodes too.

    Those times are whole seconds, also when seen through an overlay, or else one time serves as both.
    """
    if status.st_ctime_ns % 10**9 == 0:
        return False
    if status.st_ctime_ns != status.st_mtime_ns or not hasattr(os, "statvfs"):
        return True
    return not os.statvfs(path).f_flag & os.ST_RDONLY


def _attached_disk(device: int) -> str:
    """Linux numbers each attachment of a disk or an image anew, until it boots again. Empty where it does not tell."""
    if device not in _disks and hasattr(os, "major"):
        folder = f"/sys/dev/block/{os.major(device)}:{os.minor(device)}"
        numbers = filter(os.path.exists, (f"{folder}/diskseq", f"{folder}/../diskseq"))  # the second is a partition's
        paths = [_BOOT_ID, *numbers] if os.path.exists(_BOOT_ID) else []
        _disks[device] = _first_line(paths[0]) + "/" + _first_line(paths[1]) if len(paths) > 1 else ""
    return _disks.get(device, "")


def _first_line(path: str) -> str:
    with open(path, "rb") as file:
        return file.readline().strip().decode()


def _summary_of(path: str, status: os.stat_result) -> bytes | None:
    """A folder's names, all of a small file, or the first page of a program whose build id is in it."""
    if stat.S_ISDIR(status.st_mode):
        return os.fsencode("/".join(sorted(os.listdir(path))))
    if not stat.S_ISREG(status.st_mode):
        return b""
    with open(path, "rb") as file:
        if status.st_size <= CHUNK:
            return file.read()
        head = file.read(_ELF_HEAD_SIZE)
    return head if head.startswith(b"\x7fELF") and head[16:18] != b"\1\0" and _BUILD_ID_NOTE in head else None
