"""`pylinkwrap cargo-workspace FOLDER ROOT MANIFEST [FEATURES]`, which the crate pylinkwrap-build runs.

A package outside the program's workspace would get its own versions and profiles if cargo built it alone. So FOLDER
becomes a workspace that depends on it, and has the lock file, patches and profiles of the program's ROOT manifest.
This is here because the crate has no reader for TOML.
"""

from __future__ import annotations

import json
import os
import shutil
import tomllib
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl

from pylinkwrap.errors import InputError, UsageError


def write_workspace(arguments: list[str]) -> int:
    """Prints the package's name, as cargo's --package takes it."""
    if len(arguments) not in (3, 4):
        raise UsageError("cargo-workspace is for the crate pylinkwrap-build")
    folder, root, manifest = (Path(argument).absolute() for argument in arguments[:3])
    program, name, lock = _read(root), _read(manifest)["package"]["name"], root.with_name("Cargo.lock")
    version = os.environ.get("CARGO_PKG_VERSION") if name == os.environ.get("CARGO_PKG_NAME") else None
    locked = [each for each in _read(lock).get("package", ()) if (each["name"], each["version"]) == (name, version)]
    if len(locked) == 1 and "source" in locked[0]:
        dependency, spelled = _from_its_source(locked[0]), f"{name}@{version}"
    else:
        package = manifest.parent.resolve()
        dependency, spelled = {"path": str(package)}, f"path+{package.as_uri()}#{name}"
    if arguments[3:]:
        dependency |= {"default-features": False, "features": list(filter(None, arguments[3].split(",")))}
    for replacements in (*program.get("patch", {}).values(), program.get("replace", {})):
        for source in (source for source in replacements.values() if isinstance(source, dict) and "path" in source):
            source["path"] = str(root.parent / source["path"])
    tables = {
        "package": {"name": "pylinkwrap-kernels", "edition": "2024"},
        "workspace": {},
        "lib": {"path": "lib.rs"},
        "dependencies": {name: dependency},
    } | {table: program[table] for table in ("patch", "replace", "profile") if table in program}
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "Cargo.toml").write_text("\n".join(map(_pair, tables.items())), encoding="utf-8")
    (folder / "lib.rs").touch()
    shutil.copyfile(lock, folder / "Cargo.lock")
    print(spelled)
    return 0


def _from_its_source(locked: dict[str, str]) -> dict[str, object]:
    """Its folder would not do for a vendored package, whose own dependencies have moved."""
    kind, _, address = locked["source"].partition("+")
    if kind == "git":
        url, _, choice = address.partition("#")[0].partition("?")
        return {"git": url, **dict(parse_qsl(choice))}
    return {"version": f"={locked['version']}", "registry-index": address if kind == "registry" else locked["source"]}


def _read(manifest: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(manifest.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise InputError(f"{manifest}: {error}") from None


def _pair(item: tuple[str, object]) -> str:
    """These tables hold only what JSON and TOML spell alike."""
    key, value = item
    text = (
        f"{{ {', '.join(map(_pair, value.items()))} }}"
        if isinstance(value, dict)
        else json.dumps(value, ensure_ascii=False)
    )
    return f"{json.dumps(key, ensure_ascii=False)} = {text}"
