"""Starts a second cargo while the program's cargo runs."""

from __future__ import annotations

from pylinkwrap.system.process import Children, Finished
from pylinkwrap.system.recursion import NESTED

# The build scripts of other packages would take these variables for their own.
_SCRIPT_VARIABLES = ("CARGO_FEATURE_", "CARGO_CFG_", "DEP_")


def run_cargo(
    cargo: str, directory: str, arguments: list[str], variables: dict[str, str], children: Children
) -> Finished:
    """Run cargo in that directory with its unstable options allowed, and capture what it prints."""
    changes: dict[str, str | None] = {name: None for name in children.environment if name.startswith(_SCRIPT_VARIABLES)}
    changes["RUSTC_WORKSPACE_WRAPPER"] = None
    changes[NESTED] = None  # cargo links build scripts through pylinkwrap, and those are ordinary links.
    changes["RUSTC_BOOTSTRAP"] = "1"
    changes.update(variables)
    return children.run([cargo, "-Zunstable-options", "-C", directory, *arguments], capture=True, variables=changes)
