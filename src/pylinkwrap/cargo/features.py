"""Finds the features that a crate has on the host, and decides which of them the device's build must have too."""

from __future__ import annotations

import json
import re
import tomllib
from functools import cached_property
from pathlib import Path

from pylinkwrap.cargo.crates import Crate
from pylinkwrap.cargo.host_build import crates_of_the_host
from pylinkwrap.cargo.request import BuildRequest
from pylinkwrap.formats.binary import contains, read_file
from pylinkwrap.system.process import Children

# By convention these features link a crate against parts of the standard library that a device lacks.
_STANDARD_LIBRARY = frozenset(("std", "use_std", "use-std", "alloc", "use_alloc", "use-alloc"))
_NO_STD = re.compile(r"(?m)^\s*#!\[no_std\]")
_EXTERN_STANDARD_LIBRARY = re.compile(r"extern\s+crate\s+(std|alloc)\b")


class HostFeatures:
    """Looks up features in the plan of the running cargo, or else in the fingerprints that cargo has left."""

    def __init__(
        self,
        script: str,
        out_dir: Path,
        request: BuildRequest | None,
        link_inputs: list[str] | None,
        children: Children,
    ) -> None:
        """`script` is the build script's package. `link_inputs` is None until the host's crates are compiled."""
        self._script = script
        self._request = request
        self._out_dir = out_dir
        self._link_inputs = link_inputs
        self._children = children

    def of_kernels(self, crate: Crate) -> frozenset[str] | None:
        """Return the features for the device's build of the kernels' own package, or None if they are not known."""
        features = self._on_the_host(crate)
        if features is None:
            return None
        return features - self._host_only(crate)

    def of_dependency(self, crate: Crate) -> frozenset[str] | None:
        """Return the features for the device's build of a dependency, or None if they are not known."""
        features = self.of_kernels(crate)
        if features is None:
            return None
        features -= {"default"}  # It may stand for `std`. Each feature that it stands for is in the set too.
        if crate.runs_at_build_time:
            return features
        return features - {name for name in features & _STANDARD_LIBRARY if _links_standard_library(crate, name)}

    def _host_only(self, crate: Crate) -> set[str]:
        """Return the crate's features that the user keeps from the device with PYLINKWRAP_HOST_ONLY_FEATURES."""
        names = self._request.host_only if self._request else []
        prefix = crate.package_name + "/"
        return {name.removeprefix(prefix) for name in names if name.startswith(prefix)}

    def _on_the_host(self, crate: Crate) -> frozenset[str] | None:
        """Return the features that the crate has in the host's build, or None if they are not known."""
        if not self._planned:
            return self._from_fingerprints(crate)
        return self._planned.get(crate.key)

    @cached_property
    def _planned(self) -> dict[tuple[str, bool], frozenset[str]]:
        """Map the key of each crate of the running cargo to its features, unless that cargo builds something else."""
        crates = crates_of_the_host(self._request.host if self._request else None, self._children)
        of_the_script = [crate for crate in crates if crate.package_name == self._script]
        if not of_the_script:
            return {}

        features = {crate.key: crate.features for crate in crates}
        if all(crate.runs_at_build_time for crate in of_the_script):  # Only another build script launches the kernels.
            features |= {(crate.package, False): crate.features for crate in crates if crate.runs_at_build_time}
        return features

    def _from_fingerprints(self, crate: Crate) -> frozenset[str] | None:
        """Return the features in the crate's fingerprint. The target folder may also have those of earlier builds."""
        profile_folder = next((above.parent for above in self._out_dir.parents if above.name == "build"), None)
        if profile_folder is None or self._link_inputs is None:
            return None

        by_file_name = {}
        for fingerprint in profile_folder.glob(f".fingerprint/{crate.package_name}-*/lib-{crate.name}.json"):
            suffix = fingerprint.parent.name.rpartition("-")[2]
            try:
                features = json.loads(json.loads(fingerprint.read_bytes())["features"])
            except (OSError, ValueError, KeyError, TypeError):  # cargo does not promise this layout.
                return None
            by_file_name[f"{crate.name}-{suffix}"] = frozenset(features)

        candidates = set(by_file_name.values())
        if len(candidates) > 1:
            candidates = {features for name, features in by_file_name.items() if self._is_linked(name)}
        return candidates.pop() if len(candidates) == 1 else None

    def _is_linked(self, file_name: str) -> bool:
        """Return whether the link has the rlib of that name, or its objects inside a staticlib."""
        for path in self._link_inputs or []:
            if file_name in path or (path.endswith(".a") and contains(read_file(path), file_name.encode())):
                return True
        return False


def _links_standard_library(crate: Crate, feature: str) -> bool:
    """Tell whether a feature such as `std` does what its name says, in the crate or in one that it enables it for.

    If it does not, it is an ordinary switch, which may change what a kernel computes.
    """
    root = Path(crate.source)
    try:
        source = root.read_text(errors="replace")
        manifest = next(folder / "Cargo.toml" for folder in root.parents if (folder / "Cargo.toml").exists())
        enables = tomllib.loads(manifest.read_text()).get("features", {}).get(feature)
    except (OSError, StopIteration, ValueError):
        return True

    is_always_no_std = _NO_STD.search(source) is not None
    imports_standard_library = _EXTERN_STANDARD_LIBRARY.search(source) is not None
    return enables != [] or not is_always_no_std or imports_standard_library
