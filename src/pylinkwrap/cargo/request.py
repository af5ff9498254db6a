"""Reads the request in which the crate pylinkwrap-build says how to compile its kernels for one device.

The crate writes lines of a word, a space and a value. A line in brackets is optional, and one with * may be repeated.

    cargo         the program
    directory     the working directory, above which cargo looks for its configuration
    option*       one of cargo's options that go before the subcommand
    variable*     NAME=VALUE, for cargo's environment
    manifest      the Cargo.toml of the package with the kernels
    [release]     that package's version, if the build script is that package's own
    [features]    that package's features, separated by commas; without this line it has its default features
    workspace     the Cargo.toml at the root of the program's workspace
    profile       cargo's profile
    host, target  the triples of the host and of the device
    build-folder  where cargo builds
    host-only*    PACKAGE/FEATURE, for a feature that the device's build must not get
"""

from __future__ import annotations

from typing import NamedTuple


class BuildRequest(NamedTuple):
    """The values of a request. The module's docstring describes each."""

    cargo: str
    directory: str
    options: list[str]
    variables: dict[str, str]
    manifest: str
    release: str | None
    features: frozenset[str] | None
    workspace: str
    profile: str
    host: str
    target: str
    build_folder: str
    host_only: list[str]

    @property
    def has_own_script(self) -> bool:
        """Return whether the build script belongs to the kernels' package, and so knows that package's features."""
        return self.release is not None


def split_lines(text: str) -> list[tuple[str, str]]:
    """Return the word and the value of each line."""
    lines = []
    for line in text.split("\n"):
        word, _, value = line.partition(" ")
        lines.append((word, value))
    return lines


def values_of(wanted: str, lines: list[tuple[str, str]]) -> list[str]:
    """Return the values of all lines that begin with the wanted word."""
    return [value for word, value in lines if word == wanted]


def read_request(lines: list[tuple[str, str]]) -> BuildRequest:
    """Return the request that these lines describe. Raise KeyError or ValueError if they are damaged."""
    values = dict(lines)
    return BuildRequest(
        cargo=values["cargo"],
        directory=values["directory"],
        options=values_of("option", lines),
        variables=dict(variable.split("=", 1) for variable in values_of("variable", lines)),
        manifest=values["manifest"],
        release=values.get("release"),
        features=split_features(values["features"]) if "features" in values else None,
        workspace=values["workspace"],
        profile=values["profile"],
        host=values["host"],
        target=values["target"],
        build_folder=values["build-folder"],
        host_only=values_of("host-only", lines),
    )


def split_features(listed: str) -> frozenset[str]:
    """Return the features in a list with commas."""
    return frozenset(listed.split(",")) - {""}
