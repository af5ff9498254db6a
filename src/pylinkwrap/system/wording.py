"""Words the numbers and lists in messages and reports, so that all of them read alike."""

from __future__ import annotations

_BYTE_UNITS = ("KiB", "MiB", "GiB", "TiB")


def in_bytes(size: int) -> str:
    """Return a size with its unit, such as `512 B` or `3.4 MiB`."""
    if abs(size) < 1024:
        return f"{size} B"
    value = float(size)
    for unit in _BYTE_UNITS:  # noqa: B007  the loop ends at the unit to use
        value /= 1024
        if abs(round(value, 1)) < 1024:
            break
    return f"{value:.1f} {unit}"


def counted(count: int, noun: str, plural: str | None = None) -> str:
    """Return a count with its noun, such as `1 kernel` or `1,200 kernels`."""
    if count == 1:
        return f"1 {noun}"
    return f"{count:,} {plural or noun + 's'}"


def first_few(names: list[str], most: int = 3) -> str:
    """Return the first names of a list, and how many more there are."""
    text = ", ".join(names[:most])
    return f"{text} and {len(names) - most:,} more" if len(names) > most else text
