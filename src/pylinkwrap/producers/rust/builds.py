"""What pylinkwrap-build has compiled. cargo names each build's folder on the line, as one to search for libraries.

The file `build` there has lines of a word, a space and a value. Version 1:

    version, script (its package), runtime
    device   TRIPLE[:ARCH]; the lines up to the next are about it
    folder   where cargo wrote the device's libraries
    library  one of the sysroot's
    message  one of cargo's, in JSON
"""

from __future__ import annotations

import json
import os
from pathlib import Path

from pylinkwrap.errors import InputError
from pylinkwrap.record import Record

_FOLDER, _FILE, _VERSION = "pylinkwrap-kernels", "build", "1"


class Crate(Record):
    name: str
    package: str  # cargo's id
    features: frozenset[str]
    library: str


class DeviceBuild(Record):
    device: str
    crates: list[Crate]  # the package's own is first
    sysroot: list[str]


class Build(Record):
    script: str
    runtime: str
    devices: list[DeviceBuild]

    @property
    def setting(self) -> str:
        """Builds can go into one program if this is the same."""
        names = (each.device.partition(":")[2] or "cpu" for each in self.devices)
        return f"{','.join(names)} under {self.runtime}"

    @property
    def crates(self) -> list[Crate]:
        return self.devices[0].crates


def builds_among(folders: list[str]) -> list[Build]:
    return [_read(Path(folder, _FILE)) for folder in dict.fromkeys(folders) if os.path.basename(folder) == _FOLDER]


def _read(path: Path) -> Build:
    try:
        parts = (line.partition(" ") for line in path.read_text(encoding="utf-8").split("\n"))
        lines = [(word, value) for word, _, value in parts]
        values = dict(lines)
        if values["version"] != _VERSION:
            raise InputError(f"{path}: it has version {values['version']}, which needs a newer pylinkwrap")
        starts = [at for at, (word, _) in enumerate(lines) if word == "device"]
        devices = [_device(lines[start:end]) for start, end in zip(starts, [*starts[1:], len(lines)], strict=True)]
        return Build(values["script"], values["runtime"], devices)
    except (OSError, ValueError, KeyError, TypeError):
        raise InputError(f"{path}: this description of Rust kernels cannot be read. Run `cargo clean`") from None


def _device(lines: list[tuple[str, str]]) -> DeviceBuild:
    values, crates = dict(lines), []
    for message in (json.loads(value) for word, value in reversed(lines) if word == "message" and value[:1] == "{"):
        for file in message["filenames"] if message["reason"] == "compiler-artifact" else ():
            if file.endswith(".rlib") and Path(file).is_relative_to(values["folder"]):
                name = message["target"]["name"].replace("-", "_")
                crates.append(Crate(name, message["package_id"], frozenset(message["features"]), file))
    return DeviceBuild(values["device"], crates, [value for word, value in lines if word == "library"])
