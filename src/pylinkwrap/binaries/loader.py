"""The libraries that a finished ELF file would load on this machine."""

from __future__ import annotations

import glob
import os

import lief

from pylinkwrap.formats.binary import decode, read_file
from pylinkwrap.system.places import listed_folders

_SYSTEM_FOLDERS = (
    "/lib/*-linux-gnu",
    "/usr/lib/*-linux-gnu",
    "/lib64",
    "/usr/lib64",
    "/lib",
    "/usr/lib",
    "/usr/local/lib",
)


def loaded_libraries(path: str) -> list[str]:
    """Those that it names itself, as far as they are found."""
    lief.logging.disable()
    # By path where possible, which spares a copy; lief takes only UTF-8 paths.
    binary = lief.ELF.parse(path if path.isascii() else bytes(read_file(path)))
    if binary is None:
        return []
    origin, folders = os.path.dirname(os.path.realpath(path)), []
    for entry in binary.dynamic_entries:
        if isinstance(entry, lief.ELF.DynamicEntryRunPath | lief.ELF.DynamicEntryRpath):
            folders += [_text(folder).replace("${ORIGIN}", origin).replace("$ORIGIN", origin) for folder in entry.paths]
    folders += [*listed_folders("LD_LIBRARY_PATH"), origin]
    folders += [folder for pattern in _SYSTEM_FOLDERS for folder in glob.glob(pattern)]
    candidates = ([os.path.join(folder, _text(name)) for folder in folders] for name in binary.libraries)
    return [found for paths in candidates if (found := next(filter(os.path.isfile, paths), ""))]


def _text(name: str | bytes) -> str:
    return name if isinstance(name, str) else decode(name)
