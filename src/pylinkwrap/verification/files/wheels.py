"""Opens a Python wheel, so that the commands can read the binary files in it."""

from __future__ import annotations

import os
import re
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from wheel.wheelfile import WheelError, WheelFile

from pylinkwrap.errors import FormatError, InputError, NoSections
from pylinkwrap.formats import identify
from pylinkwrap.formats.binary import read_file
from pylinkwrap.runtimes.table import section_for_container
from pylinkwrap.verification.files.parts import errors_of, has_only_debug_information

_RECORD = re.compile(r"[\w.+!-]+\.dist-info/RECORD")
_LIBRARY_FOLDER = re.compile(r"^[^/]+\.data/(platlib|purelib)/")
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

    @contextmanager
    def noting_unreadable_members(self, notes: list[str]) -> Iterator[None]:
        """Turn the error for a file without a section table into a note, if that file is only one of a wheel's."""
        try:
            yield
        except NoSections as error:
            if not self.folder:
                raise
            notes.append(error.message)


def is_wheel(path: str) -> bool:
    """Tell whether a file is meant to be a wheel."""
    return path.endswith(".whl")


@contextmanager
def open_wheel(path: str) -> Iterator[WheelFile]:
    """Open a wheel. Raise InputError if it is damaged, or if a file that is read differs from the wheel's RECORD."""
    try:
        with errors_of(path), _under_a_standard_name(path) as standard_path, WheelFile(standard_path) as wheel:
            yield wheel
    except _DAMAGE as error:
        raise InputError(f"{path}: it is not a valid wheel: {error}") from None


@contextmanager
def _under_a_standard_name(path: str) -> Iterator[str]:
    """Yield a path to the wheel that has the project's name and version, since WheelFile finds the RECORD by those.

    A downloaded wheel is often renamed, as to `kernels (1).whl`.
    """
    with zipfile.ZipFile(path) as archive:
        records = [name for name in archive.namelist() if _RECORD.fullmatch(name)]
    if len(records) != 1:
        raise WheelError(f"it has {len(records)} .dist-info folders with a RECORD, and should have one")

    with tempfile.TemporaryDirectory(prefix="pylinkwrap-") as folder:
        alias = os.path.join(folder, records[0].removesuffix(".dist-info/RECORD") + "-py3-none-any.whl")
        make_alias = shutil.copyfile if os.name == "nt" else os.symlink
        make_alias(os.path.abspath(path), alias)
        yield alias


@contextmanager
def open_input(path: str) -> Iterator[OpenedInput]:
    """Unpack the binary files of a wheel into a temporary folder. Any other file is read where it is."""
    if not is_wheel(path):
        yield OpenedInput(path, [path])
        return

    with tempfile.TemporaryDirectory(prefix="pylinkwrap-") as name:
        folder = os.path.realpath(name)
        with open_wheel(path) as wheel:
            files = [_unpack(wheel, member, folder) for member in wheel.infolist() if is_binary_member(wheel, member)]
            unpacked_bytes = sum(member.file_size for member in wheel.infolist())
        files = [file for file in files if not _is_debug_file(file)]
        opened = OpenedInput(path, files, folder, unpacked_bytes)
        try:
            yield opened
        except InputError as error:
            raise InputError(opened.with_users_names(error.message)) from None


def _unpack(wheel: WheelFile, member: zipfile.ZipInfo, folder: str) -> str:
    """Unpack a file to the place that pip would give it beside the others, and return its path."""
    path = wheel.extract(member, folder)  # this keeps a name such as ../x inside the folder
    installed_name = _LIBRARY_FOLDER.sub("", os.path.relpath(path, folder).replace(os.sep, "/"))
    installed_path = os.path.normpath(os.path.join(folder, installed_name))
    os.makedirs(os.path.dirname(installed_path), exist_ok=True)
    os.replace(path, installed_path)
    return installed_path


def _is_debug_file(path: str) -> bool:
    """Tell whether a file has only debug information. The command that reads a damaged file reports the damage."""
    try:
        return has_only_debug_information(read_file(path))
    except FormatError:
        return False


def is_binary_member(wheel: WheelFile, member: zipfile.ZipInfo) -> bool:
    """Tell whether a file in a wheel is a program, a library, an object, an archive or a fat binary."""
    if member.is_dir() or ".dist-info/" in member.filename:
        return False
    with wheel.open(member) as file:
        head = file.read(identify.HEAD_SIZE)
    if head.startswith(b"MZ"):
        return member.filename.lower().endswith((".dll", ".pyd", ".exe"))
    return head.startswith((b"\x7fELF", b"!<arch>\n")) or bool(section_for_container(head) and b"\0" in head)
