"""Writes the workspace in which cargo builds the kernels' package for a device.

If cargo built that package alone, it could choose other versions, profiles and features than the program has. So we
write a workspace that depends on the package, and that has the lock file, patches and profiles of the program's.
"""

from __future__ import annotations

import json
import os
import shutil
import tomllib
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlparse

from pylinkwrap.cargo.crates import Crate, split_package_id
from pylinkwrap.errors import InputError

_NON_MEMBERS = "*"  # in a profile's settings for single packages


class CargoWorkspace:
    """A workspace of our own, whose one member depends on the kernels' package."""

    def __init__(
        self, folder: Path, program: Path, package: Path, version: str | None, features: frozenset[str] | None
    ) -> None:
        """`program` and `package` are manifests. If `features` is None, the package has its default features."""
        self.manifest = folder / "Cargo.toml"
        self.features = features
        self.added: dict[tuple[str, bool], Crate] = {}  # dependencies that must have at least these features
        self.members: set[str] = set()  # the package names of the members of the program's workspace

        self._program = _read_toml(program)
        self._program_folder = program.parent
        self._lock_file = program.with_name("Cargo.lock")
        self._locked = _read_toml(self._lock_file).get("package", []) if self._lock_file.exists() else []
        self._name = _read_toml(package)["package"]["name"]

        # The package's folder would not do for a vendored package, whose own dependencies have moved.
        locked = [entry for entry in self._locked if (entry["name"], entry["version"]) == (self._name, version)]
        if version and len(locked) == 1 and "source" in locked[0]:
            self._source = _dependency_on(locked[0]["source"], version)
            self.package_spec = f"{self._name}@{version}"
        else:
            package_folder = Path(os.path.abspath(package.parent))
            self._source = {"path": str(package_folder)}
            self.package_spec = f"path+{package_folder.as_uri()}#{self._name}"

    @property
    def has_settings_for_non_members(self) -> bool:
        """Tell whether a profile of the program has a `package."*"` table, for packages outside its workspace."""
        profiles = self._program.get("profile", {}).values()
        return any(_NON_MEMBERS in profile.get("package", {}) for profile in profiles)

    def write(self) -> None:
        """Write the manifest, the lock file and an empty library."""
        tables: dict[str, Any] = {
            "cargo-features": self._program.get("cargo-features", []),
            "package": {"name": "pylinkwrap-kernels", "edition": "2024"},
            "workspace": {},
            "lib": {"path": "lib.rs"},
            **self._dependency_tables(),
            "patch": {source: self._moved(patches) for source, patches in self._program.get("patch", {}).items()},
            "replace": self._moved(self._program.get("replace", {})),
            "profile": {name: self._profile(profile) for name, profile in self._program.get("profile", {}).items()},
        }
        lines = [_toml_pair(key, value) for key, value in tables.items() if value or key == "workspace"]

        self.manifest.parent.mkdir(parents=True, exist_ok=True)
        self.manifest.write_text("\n".join(lines), encoding="utf-8")
        self.manifest.with_name("lib.rs").touch()
        if self._lock_file.exists():
            shutil.copyfile(self._lock_file, self.manifest.with_name("Cargo.lock"))

    def _dependency_tables(self) -> dict[str, dict[str, object]]:
        """Return the dependencies. cargo gives a crate the features that any package of the workspace asks for."""
        tables: dict[str, dict[str, object]] = {"dependencies": {}, "build-dependencies": {}}
        tables["dependencies"][self._name] = self._source | _with_features(self.features)
        for number, crate in enumerate(self.added.values()):
            source, name, version = split_package_id(crate.package)
            dependency = _dependency_on(source, version) | {"package": name} | _with_features(crate.features)
            table = "build-dependencies" if crate.runs_at_build_time else "dependencies"
            tables[table][f"pylinkwrap-added-{number}"] = dependency
        return tables

    def _moved(self, replacements: dict[str, Any]) -> dict[str, Any]:
        """Return a table of patches in which the paths no longer depend on the manifest's folder."""
        moved = dict(replacements)
        for name, source in replacements.items():
            if isinstance(source, dict) and "path" in source:
                moved[name] = source | {"path": str(self._program_folder / source["path"])}
        return moved

    def _profile(self, profile: dict[str, Any]) -> dict[str, Any]:
        """Return the profile with `package."*"` replaced by the names of the packages that it means for the program.

        `*` means the packages outside the workspace. The temporary one that we write has none of the program's members.
        """
        packages = dict(profile.get("package", {}))
        for_non_members = packages.pop(_NON_MEMBERS, None)
        if for_non_members is None or not self.members:
            return profile

        for name in sorted({entry["name"] for entry in self._locked} - self.members):
            specs = [spec for spec in packages if spec == name or spec.startswith((f"{name}@", f"{name}:"))]
            for spec in specs or [name]:
                packages[spec] = for_non_members | packages.get(spec, {})
        return profile | {"package": packages}


def _with_features(features: frozenset[str] | None) -> dict[str, object]:
    """Return the keys of a dependency that select exactly these features. None selects the default features."""
    if features is None:
        return {}
    return {"default-features": False, "features": sorted(features)}


def _dependency_on(source: str, version: str) -> dict[str, object]:
    """Return the dependency for a package from that source, which is spelled as in a lock file or a package's id."""
    protocol, _, address = source.partition("+")
    if protocol == "path":
        from urllib.request import url2pathname  # This module is slow to import.

        return {"path": url2pathname(urlparse(address).path)}
    if protocol == "git":
        url, _, choice = address.partition("#")[0].partition("?")
        return {"git": url, **dict(parse_qsl(choice))}
    return {"version": f"={version}", "registry-index": address if protocol == "registry" else source}


def _read_toml(path: Path) -> dict[str, Any]:
    """Read a TOML file. Raise InputError if it is not valid."""
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise InputError(f"{path}: {error}") from None


def _toml_pair(key: str, value: object) -> str:
    """Return `key = value` in TOML. Apart from tables, our values are those that JSON and TOML spell alike."""
    if isinstance(value, dict):
        pairs = [_toml_pair(inner_key, inner_value) for inner_key, inner_value in value.items()]
        text = "{ " + ", ".join(pairs) + " }"
    else:
        text = json.dumps(value, ensure_ascii=False)
    return f"{json.dumps(key, ensure_ascii=False)} = {text}"
