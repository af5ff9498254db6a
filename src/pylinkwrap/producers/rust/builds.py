"""Reads the descriptions of what the crate pylinkwrap-build has compiled.

cargo names each build's folder on the linker's command line, as a folder to search for libraries. The file `build` in
that folder has lines of a word, a space and a value. Version 1:

    version, script (its package), runtime
    device   TRIPLE[:ARCH]; the lines up to the next are about it
    library  one of the sysroot's
    folder   where cargo wrote the device's libraries
    added    PACKAGE FEATURE, for a feature that a dependency got because the host's build has it
    message  one of cargo's, in JSON

A device also has the lines of its request, which `cargo/request.py` describes. Earlier releases wrote no request.
"""

from __future__ import annotations

import os
from pathlib import Path
from typing import NamedTuple

from pylinkwrap.cargo.crates import Crate, built_crates
from pylinkwrap.cargo.request import BuildRequest, read_request, split_lines, values_of
from pylinkwrap.errors import InputError

_FOLDER = "pylinkwrap-kernels"
_FILE = "build"
_VERSION = "1"


class DeviceBuild(NamedTuple):
    """The crates that one build script compiled for one device."""

    device: str
    sysroot: list[str]
    request: BuildRequest | None
    crates: list[Crate]  # the kernels' own crate is first
    build_time_crates: list[Crate]
    added: set[tuple[str, str]]  # a package's id and a feature


class Build(NamedTuple):
    """What one build script compiled, for all its devices."""

    script: str
    runtime: str
    devices: list[DeviceBuild]
    out_dir: Path  # the build script's OUT_DIR

    @property
    def setting(self) -> str:
        """Return the devices and the runtime, as text. Only builds with the same setting can go into one program."""
        names = (build.device.partition(":")[2] or "cpu" for build in self.devices)
        return f"{','.join(names)} under {self.runtime}"

    @property
    def crates(self) -> list[Crate]:
        """Return the crates that were built for the first device."""
        return self.devices[0].crates


def builds_among(folders: list[str]) -> list[Build]:
    """Read the build of each library search folder that pylinkwrap-build made."""
    return [_read(Path(folder, _FILE)) for folder in dict.fromkeys(folders) if os.path.basename(folder) == _FOLDER]


def with_result(device: DeviceBuild, lines: list[tuple[str, str]]) -> DeviceBuild:
    """Return the device's build with the crates that the lines `folder`, `added` and `message` describe."""
    crates = built_crates(values_of("message", lines), dict(lines)["folder"])
    added = set()
    for value in values_of("added", lines):
        package, _, feature = value.rpartition(" ")
        added.add((package, feature))
    return device._replace(
        crates=[crate for crate in crates if not crate.runs_at_build_time],
        build_time_crates=[crate for crate in crates if crate.runs_at_build_time],
        added=added,
    )


def _read(path: Path) -> Build:
    """Read one build's description. Raise InputError if it is damaged, or has a version that we do not know."""
    try:
        lines = split_lines(path.read_text(encoding="utf-8"))
        values = dict(lines)
        if values["version"] != _VERSION:
            raise InputError(f"{path}: it has version {values['version']}, which needs a newer pylinkwrap")
        starts = [at for at, (word, _) in enumerate(lines) if word == "device"]
        devices = [_device(lines[start:end]) for start, end in zip(starts, [*starts[1:], len(lines)], strict=True)]
        return Build(values["script"], values["runtime"], devices, path.absolute().parent.parent)
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        raise InputError(f"{path}: this description of Rust kernels cannot be read. Run `cargo clean`") from None


def _device(lines: list[tuple[str, str]]) -> DeviceBuild:
    """Return the build for one device, from the lines about that device."""
    values = dict(lines)
    request = read_request(lines) if "cargo" in values else None
    return with_result(DeviceBuild(values["device"], values_of("library", lines), request, [], [], set()), lines)
