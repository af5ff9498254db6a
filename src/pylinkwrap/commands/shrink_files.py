"""Makes the smaller copy of a finished file, and the report of `shrink`, for the command and for the library."""

from __future__ import annotations

import os
import shutil
import tempfile
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from wheel.wheelfile import WheelFile

from pylinkwrap.commands.file_shrinker import FileShrinker
from pylinkwrap.commands.schema import ShrinkReport, ShrunkGpu
from pylinkwrap.cores import usable_cores
from pylinkwrap.devices.table import listed_names
from pylinkwrap.errors import LinkError, UsageError
from pylinkwrap.formats.compression import LZ4, ZSTD, Compression
from pylinkwrap.shrinking.choice import Settings
from pylinkwrap.shrinking.rewriter import Rewriter
from pylinkwrap.verification.files.parts import ShowProgress, errors_of
from pylinkwrap.verification.files.wheels import is_binary_member, is_wheel, open_wheel

_SIGNATURES = ("RECORD.jws", "RECORD.p7s")


def settings_for(archs: Sequence[str], *, ptx: bool, compress: bool | str | None, level: int | None) -> Settings:
    """Return the settings for the options of `shrink`. With none at all, it compresses. Raise UsageError."""
    if isinstance(compress, str) and compress not in (ZSTD, LZ4):
        raise UsageError(f"--compress={compress}: the value must be one of {ZSTD}, {LZ4}", 2)
    names = listed_names(archs)
    if compress is None:
        compress = level is not None or (ptx and not names)
    compression = Compression(compress if isinstance(compress, str) else None, level) if compress else None
    return Settings.parse(names, removes_ptx=not ptx, compression=compression)


def shrink_file(path: str, output: str, settings: Settings, progress: ShowProgress | None = None) -> ShrinkReport:
    """Write a smaller copy of a program, a library, an object, an archive or a wheel. `output` may be a folder."""
    if os.path.isdir(output):
        output = os.path.join(output, os.path.basename(path))
    _refuse_unsuitable_output(path, output)

    shrinker = FileShrinker(Rewriter(settings, usable_cores()), progress)
    with _written_atomically(output, os.path.basename(path)) as temporary:
        if is_wheel(path):
            _shrink_wheel(path, temporary, shrinker)
        elif not shrinker.shrink(path, path, temporary):
            shutil.copyfile(path, temporary)
        shrinker.tally.refuse_unserved_gpus(settings, path)
        os.chmod(temporary, os.stat(path).st_mode & 0o777)

    tally = shrinker.tally
    gpus = []
    for (arch, is_ptx), before in tally.bytes_before.most_common():
        after = tally.bytes_after[arch, is_ptx]
        gpus.append(ShrunkGpu(gpu=arch, is_ptx=is_ptx, bytes_before=before, bytes_after=after))
    return ShrinkReport(
        path=path,
        output=output,
        bytes_before=os.path.getsize(path),
        bytes_after=os.path.getsize(output),
        gpus=gpus,
        warnings=tally.warnings(settings),
    )


def _refuse_unsuitable_output(path: str, output: str) -> None:
    """Raise an error if the input is not a file, or if writing the output would replace the input or a device."""
    with errors_of(path):
        os.stat(path)
    if not os.path.exists(output):
        return
    if os.path.samefile(path, output):
        raise UsageError(f"{output} is the input, which shrink never changes. Name another output with -o", 2)
    if not os.path.isfile(output):
        raise UsageError(f"{output} is not a regular file. Name another output with -o", 2)


@contextmanager
def _written_atomically(output: str, name: str) -> Iterator[str]:
    """Yield the path of a file with this name, which replaces the output if the block ends without an error."""
    destination = os.path.realpath(output)
    try:
        with tempfile.TemporaryDirectory(prefix=".pylinkwrap-", dir=os.path.dirname(destination)) as folder:
            temporary = os.path.join(folder, name)
            yield temporary
            os.replace(temporary, destination)
    except OSError as error:
        raise LinkError(f"cannot write {output}: {error.strerror}") from None


def _shrink_wheel(path: str, destination: str, shrinker: FileShrinker) -> None:
    """Write a wheel with its binary files shrunk. WheelFile writes the new RECORD."""
    with open_wheel(path) as wheel:
        standard_path = os.path.join(os.path.dirname(destination), os.path.basename(str(wheel.filename)))
        with WheelFile(standard_path, "w") as result:
            _copy_members(wheel, result, path, shrinker)
    os.replace(standard_path, destination)


def _copy_members(wheel: WheelFile, result: WheelFile, path: str, shrinker: FileShrinker) -> None:
    """Copy the files of the wheel at `path`, except its RECORD and its signatures, and shrink the binary ones."""
    for member in wheel.infolist():
        if member.filename == wheel.record_path:
            continue
        if member.filename in [f"{wheel.dist_info_path}/{name}" for name in _SIGNATURES]:
            shrinker.tally.remarks.append((path, "its signature is left out, because it would no longer match"))
            continue
        content = wheel.read(member)
        if is_binary_member(wheel, member):
            content = _shrunk_member(content, f"{path}/{member.filename}", shrinker)
        result.writestr(_copy_of(member), content, member.compress_type)


def _shrunk_member(content: bytes, label: str, shrinker: FileShrinker) -> bytes:
    """Return the new content of a binary file in a wheel."""
    with tempfile.TemporaryDirectory(prefix="pylinkwrap-") as folder:
        source = os.path.join(folder, "input")
        destination = os.path.join(folder, "output")
        with open(source, "wb") as file:
            file.write(content)
        if not shrinker.shrink(source, label, destination, is_in_wheel=True):
            return content
        with open(destination, "rb") as file:
            return file.read()


def _copy_of(member: zipfile.ZipInfo) -> zipfile.ZipInfo:
    """Return a description for a new member with the same name, date and permissions."""
    copy = zipfile.ZipInfo(member.filename, member.date_time)
    copy.external_attr = member.external_attr
    copy.create_system = member.create_system
    return copy
