"""Tells how much more memory the tools that we start can use."""

from __future__ import annotations

import os

from pylinkwrap.record import Record


class _CgroupFiles(Record):
    """Where one version of cgroups states a group's memory."""

    mount: str
    limits: tuple[str, ...]
    usage: str
    file_pages: tuple[str, ...]  # the keys in `memory.stat` for cached files, which the kernel can drop


_VERSION_2 = _CgroupFiles(
    "sys/fs/cgroup", ("memory.max", "memory.high"), "memory.current", ("active_file", "inactive_file")
)
_VERSION_1 = _CgroupFiles(
    "sys/fs/cgroup/memory",
    ("memory.limit_in_bytes",),
    "memory.usage_in_bytes",
    ("total_active_file", "total_inactive_file"),
)


def available_memory(root: str = "/") -> int | None:
    """Return the bytes that are free on the machine and within the limit of each of our cgroups.

    Return None on a system that does not tell. `root` is the folder that holds `proc` and `sys`.
    """
    amounts = []
    if kilobytes := _table_in(os.path.join(root, "proc/meminfo")).get("MemAvailable:"):
        amounts.append(kilobytes * 1024)

    for line in _text_of(os.path.join(root, "proc/self/cgroup")).splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers:
            amounts += _free_in_groups(root, group, _VERSION_2)
        elif "memory" in controllers.split(","):
            amounts += _free_in_groups(root, group, _VERSION_1)
    return min(amounts, default=None)


def _free_in_groups(root: str, group: str, files: _CgroupFiles) -> list[int]:
    """Return the bytes that are left under each limit of a cgroup and of the groups above it."""
    amounts = []
    names = [name for name in group.split("/") if name]
    for depth in range(len(names) + 1):
        folder = os.path.join(root, files.mount, *names[:depth])
        for name in files.limits:
            limit = _text_of(os.path.join(folder, name))
            if not limit.isdecimal():  # it is "max", or the group is not visible in this container
                continue
            statistics = _table_in(os.path.join(folder, "memory.stat"))
            droppable = sum(statistics.get(key, 0) for key in files.file_pages)
            used = int(_text_of(os.path.join(folder, files.usage)) or 0) - droppable
            amounts.append(max(int(limit) - used, 0))
    return amounts


def _table_in(path: str) -> dict[str, int]:
    """Read a file in which each line has a key and then a number."""
    table = {}
    for line in _text_of(path).splitlines():
        key, number, *_ = line.split()
        table[key] = int(number)
    return table


def _text_of(path: str) -> str:
    """Return the text of a file, or "" if it cannot be read."""
    try:
        with open(path, "rb") as file:
            return os.fsdecode(file.read()).strip()
    except OSError:
        return ""
