"""Compiles the kernels' package and its dependencies for one device."""

from __future__ import annotations

import json
import os
import sys
from pathlib import Path

from pylinkwrap.cargo.crates import planned_crates
from pylinkwrap.cargo.features import HostFeatures
from pylinkwrap.cargo.request import BuildRequest
from pylinkwrap.cargo.running import run_cargo
from pylinkwrap.cargo.workspace import CargoWorkspace
from pylinkwrap.errors import ToolFailed
from pylinkwrap.system.process import Children, Finished

if sys.platform != "win32":
    import fcntl


def compile_kernels(request: BuildRequest, host: HostFeatures, children: Children) -> list[str]:
    """Compile the kernels with the host's features, and return the lines that describe the result to the link."""
    os.makedirs(request.build_folder, exist_ok=True)
    with open(os.path.join(request.build_folder, "pylinkwrap.lock"), "w") as lock:
        if sys.platform != "win32":  # cargo runs the links of a package's programs and tests side by side.
            fcntl.flock(lock, fcntl.LOCK_EX)
        workspace = CargoWorkspace(
            Path(request.build_folder, "workspace"),
            Path(request.workspace),
            Path(request.manifest),
            request.release,
            request.features,
        )
        if workspace.has_settings_for_non_members:
            workspace.members = _members(request, children)
        added_features = _add_host_features(workspace, request, host, children)
        built = _cargo_rustc(["--message-format=json-render-diagnostics"], workspace, request, children)
    if built.status:
        raise ToolFailed(_explain_failure(built, added_features, request))

    lines = [f"folder {os.path.join(request.build_folder, request.target)}"]
    for crate in workspace.added.values():
        lines += [f"added {crate.package} {feature}" for feature in sorted(crate.features)]
    return lines + [f"message {message}" for message in built.stdout.splitlines()]


def _add_host_features(
    workspace: CargoWorkspace, request: BuildRequest, host: HostFeatures, children: Children
) -> list[str]:
    """Write the workspace so that each crate has the host's features. Return the added ones as PACKAGE/FEATURE.

    A feature can bring another dependency into the build, so we repeat this until no crate lacks a feature.
    """
    names: list[str] = []
    while True:
        workspace.write()
        plan = _cargo_rustc(["--unit-graph"], workspace, request, children)
        if plan.status:
            raise ToolFailed(_explain_failure(plan, names, request))
        kernels, *dependencies = planned_crates(plan.stdout, None)

        wanted = None if request.has_own_script else host.of_kernels(kernels)
        if wanted is not None and wanted != workspace.features:
            workspace.features = wanted
            continue

        known_names = len(names)
        for crate in dependencies:
            wanted = host.of_dependency(crate) or frozenset()
            missing = wanted - crate.features
            if missing and crate.key not in workspace.added:
                workspace.added[crate.key] = crate._replace(features=wanted)
                names += [f"{crate.package_name}/{feature}" for feature in sorted(missing)]
        if len(names) == known_names:
            return names


def _cargo_rustc(options: list[str], workspace: CargoWorkspace, request: BuildRequest, children: Children) -> Finished:
    """Run `cargo rustc` with these options on the kernels' package, for the request's device."""
    arguments = ["rustc", "--lib", "--crate-type=rlib", "--quiet", *options]
    arguments += [*_profile_options(request.profile), f"--target={request.target}"]
    arguments += [f"--manifest-path={workspace.manifest}", f"--package={workspace.package_spec}"]
    return _cargo(arguments, request, children)


def _profile_options(profile: str) -> list[str]:
    """Return the options for a profile's settings. Given `test` or `bench` itself, `cargo rustc` builds a harness."""
    if profile not in ("test", "bench"):
        return [f"--profile={profile}"]
    return [f'--config=profile.kernels-{profile}.inherits="{profile}"', f"--profile=kernels-{profile}"]


def _members(request: BuildRequest, children: Children) -> set[str]:
    """Return the names of the members of the program's workspace."""
    arguments = ["metadata", "--no-deps", "--format-version=1", f"--manifest-path={request.workspace}"]
    metadata = _cargo(arguments, request, children)
    if metadata.status:
        raise ToolFailed(_explain_failure(metadata, [], request))
    return {package["name"] for package in json.loads(metadata.stdout)["packages"]}


def _cargo(arguments: list[str], request: BuildRequest, children: Children) -> Finished:
    """Run cargo with these arguments, in the request's directory and build folder."""
    folders = dict.fromkeys(("CARGO_TARGET_DIR", "CARGO_BUILD_BUILD_DIR"), request.build_folder)
    variables = request.variables | folders
    return run_cargo(request.cargo, request.directory, [*request.options, *arguments], variables, children)


def _explain_failure(finished: Finished, added_features: list[str], request: BuildRequest) -> str:
    """Return the message for a cargo that failed, with advice if we gave any crate more features."""
    lines = [
        f"cargo could not compile the kernels of {request.manifest} for {request.target}:",
        finished.stderr.strip(),
    ]
    if added_features:
        lines.append(
            f"The device's build has these features because the host's build has them: {', '.join(added_features)}."
            " If one of them cannot work on a device and does not change what the kernels compute, list it in"
            " PYLINKWRAP_HOST_ONLY_FEATURES, as under [env] in .cargo/config.toml"
        )
    return "\n".join(lines)
