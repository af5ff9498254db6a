"""Opens a Python wheel, so that the commands can read the binary files in it."""

from __future__ import annotations

import os
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from wheel.wheelfile import WheelError, WheelFile

from pylinkwrap.errors import InputError
from pylinkwrap.formats import identify
from pylinkwrap.runtimes.table import section_for_container
from pylinkwrap.verification.files.parts import errors_of

_DAMAGE = (WheelError, zipfile.BadZipFile, zlib.error, EOFError, ValueError, NotImplementedError, RuntimeError)


@dataclass(frozen=True)
class OpenedInput:
    """The files that a command reads for one of its arguments: those of a wheel, or else the file itself."""

    path: str
    files: list[str]
    folder: str | None = None  # the temporary folder with a wheel's files
    unpacked_bytes: int = 0  # of all of a wheel's files

    def with_users_names(self, text: str) -> str:
        """Return the text with the wheel's path in the place of the temporary folder."""
        return text.replace(self.folder, self.path) if self.folder else text


def is_wheel(path: str) -> bool:
    """Tell whether a file is meant to be a wheel."""
    return path.endswith(".whl")


@contextmanager
def open_wheel(path: str) -> Iterator[WheelFile]:
    """Open a wheel. Raise InputError if it is damaged, or if a file that is read differs from the wheel's RECORD."""
    try:
        with errors_of(path), WheelFile(path) as wheel:
            yield wheel
    except _DAMAGE as error:
        raise InputError(f"{path}: it is not a valid wheel: {error}") from None


@contextmanager
def open_input(path: str) -> Iterator[OpenedInput]:
    """Unpack the binary files of a wheel into a temporary folder. Any other file is read where it is."""
    if not is_wheel(path):
        yield OpenedInput(path, [path])
        return

    with tempfile.TemporaryDirectory(prefix="pylinkwrap-") as name:
        folder = os.path.realpath(name)
        with open_wheel(path) as wheel:
            # `extract` keeps a name such as ../x inside the folder.
            files = [wheel.extract(member, folder) for member in wheel.infolist() if is_binary_member(wheel, member)]
            opened = OpenedInput(path, files, folder, sum(member.file_size for member in wheel.infolist()))
        try:
            yield opened
        except InputError as error:
            raise InputError(opened.with_users_names(error.message)) from None


def is_binary_member(wheel: WheelFile, member: zipfile.ZipInfo) -> bool:
    """Tell whether a file in a wheel is a program, a library, an object, an archive or a fat binary."""
    if member.is_dir() or ".dist-info/" in member.filename:
        return False
    with wheel.open(member) as file:
        head = file.read(identify.HEAD_SIZE)
    if head.startswith(b"MZ"):
        return member.filename.lower().endswith((".dll", ".pyd", ".exe"))
    return head.startswith((b"\x7fELF", b"!<arch>\n")) or bool(section_for_container(head) and b"\0" in head)
