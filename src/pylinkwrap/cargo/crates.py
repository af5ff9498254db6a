"""Reads the crates of a build from cargo's JSON."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any, NamedTuple

_BUILD_SCRIPT = "custom-build"
_PROC_MACRO = "proc-macro"


class Crate(NamedTuple):
    """One library that cargo builds, with the features that it has in that build."""

    name: str
    package: str  # cargo's id, which is SOURCE#NAME@VERSION, or SOURCE#VERSION if the source ends with the name
    features: frozenset[str]
    # cargo chooses the features of procedural macros and build dependencies apart from those of the program's crates.
    runs_at_build_time: bool
    library: str = ""  # the rlib, if it was built for the device
    manifest: str = ""
    source: str = ""  # the path of its root module

    @property
    def key(self) -> tuple[str, bool]:
        """Return what identifies the crate within one build."""
        return self.package, self.runs_at_build_time

    @property
    def package_name(self) -> str:
        """Return the name of the crate's package, without its source and version."""
        return split_package_id(self.package)[1]


def split_package_id(package: str) -> tuple[str, str, str]:
    """Return the source, the name and the version of a package."""
    source, _, fragment = package.rpartition("#")
    name, _, version = fragment.rpartition("@")
    if not name:
        name = source.partition("?")[0].rpartition("/")[2]
    return source, name, version


def may_have_features(crate: Crate) -> bool:
    """Return False if the crate's manifest certainly declares no feature. An optional dependency declares one."""
    try:
        manifest = Path(crate.manifest).read_bytes()
    except OSError:
        return True
    return b"features" in manifest or b"optional" in manifest


def built_crates(messages: list[str], device_folder: str) -> list[Crate]:
    """Return the crates that cargo's messages report, beginning with the one that cargo was asked to build."""
    crates = []
    for line in reversed(messages):
        if not line.startswith("{"):
            continue
        message = json.loads(line)
        if message["reason"] != "compiler-artifact" or _BUILD_SCRIPT in message["target"].get("kind", []):
            continue

        library = ""
        for file in message["filenames"]:
            if file.endswith(".rlib") and Path(file).is_relative_to(device_folder):
                library = file
        features = frozenset(message["features"])
        manifest = message.get("manifest_path", "")
        crate = Crate(_crate_name(message), message["package_id"], features, not library, library, manifest)
        crates.append(crate._replace(source=message["target"].get("src_path", "")))
    return crates


def planned_crates(unit_graph: str, triple: str | None) -> list[Crate]:
    """Return the crates in the output of `cargo build --unit-graph`, beginning with one that was asked for.

    If cargo builds for several triples, those for other triples than this one are left out.
    """
    graph = json.loads(unit_graph)
    pending = [(index, False) for index in graph["roots"]]
    visited = set()
    crates = []
    while pending:
        index, is_needed_at_build_time = pending.pop()
        unit = graph["units"][index]
        kinds = unit["target"]["kind"]
        runs_at_build_time = is_needed_at_build_time or _BUILD_SCRIPT in kinds or _PROC_MACRO in kinds
        if (index, runs_at_build_time) in visited:
            continue
        visited.add((index, runs_at_build_time))

        is_for_the_triple = runs_at_build_time or triple is None or unit["platform"] in (None, triple)
        if is_for_the_triple and _BUILD_SCRIPT not in kinds:
            crate = Crate(_crate_name(unit), unit["pkg_id"], frozenset(unit["features"]), runs_at_build_time)
            crates.append(crate._replace(source=unit["target"]["src_path"]))
        pending += [(dependency["index"], runs_at_build_time) for dependency in unit["dependencies"]]
    return crates


def _crate_name(description: dict[str, Any]) -> str:
    """Return the name by which Rust code refers to the crate that cargo describes."""
    return str(description["target"]["name"]).replace("-", "_")
