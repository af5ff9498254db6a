"""`pylinkwrap cargo-workspace`, which the crate pylinkwrap-build runs.

cargo-workspace --build REQUEST                    compiles the kernels, and prints lines that describe the result
cargo-workspace FOLDER ROOT MANIFEST [FEATURES]    only writes the workspace; earlier releases of the crate run this
"""

from __future__ import annotations

import os
import sys
from pathlib import Path

from pylinkwrap.cargo.compiling import compile_kernels
from pylinkwrap.cargo.features import HostFeatures
from pylinkwrap.cargo.request import read_request, split_features, split_lines
from pylinkwrap.cargo.workspace import CargoWorkspace
from pylinkwrap.errors import InputError, Interrupted, UsageError
from pylinkwrap.system.process import Children, given_environment


def write_workspace(arguments: list[str]) -> int:
    """Run the command in the form that the arguments choose, and return the exit status."""
    if len(arguments) == 2 and arguments[0] == "--build":
        _build(Path(arguments[1]))
    elif len(arguments) in (3, 4):
        _write_only(arguments)
    else:
        raise UsageError("cargo-workspace is for the crate pylinkwrap-build")
    return 0


def _build(path: Path) -> None:
    """Compile the kernels as the request in that file says."""
    try:
        request = read_request(split_lines(path.read_text(encoding="utf-8")))
    except (KeyError, ValueError):
        raise InputError(f"{path}: this is not a request from the crate pylinkwrap-build of this release") from None

    children = Children(given_environment())
    host = HostFeatures(os.environ.get("CARGO_PKG_NAME", ""), path.parent, request, None, children)
    try:
        lines = compile_kernels(request, host, children)
    except Interrupted:
        children.stop()
        raise
    sys.stdout.buffer.write("\n".join(lines).encode())


def _write_only(arguments: list[str]) -> None:
    """Write the workspace, and print the package's name as cargo's --package takes it."""
    folder, root, manifest = (Path(argument).absolute() for argument in arguments[:3])
    features = split_features(arguments[3]) if arguments[3:] else None
    is_own_package = manifest.parent == Path(os.environ.get("CARGO_MANIFEST_DIR", ""))
    version = os.environ.get("CARGO_PKG_VERSION") if is_own_package else None

    workspace = CargoWorkspace(folder, root, manifest, version, features)
    workspace.write()
    print(workspace.package_spec)
