"""Asks the cargo that we run under which crates it builds, and with which features."""

from __future__ import annotations

import argparse
import os
import re
from pathlib import Path

from pylinkwrap.cargo.crates import Crate, planned_crates
from pylinkwrap.cargo.running import run_cargo
from pylinkwrap.system.process import Children, ancestors

# For each subcommand, one that selects the same crates and that can print its plan instead of building.
_PLANNED_BY = {
    "build": "build",
    "check": "check",
    "doc": "check",
    "fix": "check",
    "install": "build",
    "run": "build",
    "rustc": "build",
    "rustdoc": "check",
    "bench": "bench",
    "test": "test",
}
_SELECTING_FLAGS = """--workspace --all --all-features --no-default-features --lib --bins --examples --tests --benches
--all-targets --doc""".split()
_SELECTING_OPTIONS = """-p --package --exclude -F --features --manifest-path --target --bin --example --test --bench
--config -Z""".split()
_OTHER_OPTIONS = "-C -j --jobs --color --profile --target-dir --message-format".split()
_MOST_NESTED_ALIASES = 8


def crates_of_the_host(triple: str | None, children: Children) -> list[Crate]:
    """Return the crates that the nearest cargo above this process builds, or none if we cannot find that out."""
    for pid in ancestors():
        try:
            cargo = os.readlink(f"/proc/{pid}/exe")
            if os.path.basename(cargo) != "cargo":
                continue
            directory = os.readlink(f"/proc/{pid}/cwd")
            words = os.fsdecode(Path(f"/proc/{pid}/cmdline").read_bytes()).split("\0")[1:-1]
        except OSError:
            continue

        try:
            question = _planning_arguments(words, cargo, directory, children)
            if question is None:
                return []
            answer = run_cargo(cargo, directory, question, {}, children)
            return [] if answer.status else planned_crates(answer.stdout, triple)
        except (argparse.ArgumentError, ValueError, KeyError):  # A later cargo may have other options or another JSON.
            return []
    return []


def _planning_arguments(words: list[str], cargo: str, directory: str, children: Children) -> list[str] | None:
    """Return the arguments that make cargo print the plan for this command line, or None for an unknown subcommand."""
    selection: list[str] = []
    for _ in range(_MOST_NESTED_ALIASES):
        before_the_subcommand, rest = _read_options(words, stops_at_operand=True)
        selection += before_the_subcommand
        if not rest:
            return None

        subcommand, *arguments = rest
        if subcommand in _PLANNED_BY:
            # The first operand of `cargo run` and all that follows it is for the program.
            selection += _read_options(arguments, stops_at_operand=subcommand == "run")[0]
            if subcommand == "install" and not any(word.startswith("--manifest-path=") for word in selection):
                return None
            return [_PLANNED_BY[subcommand], "--unit-graph", "--frozen", *selection]

        commands = run_cargo(cargo, directory, ["--list", "--color=never", *selection], {}, children).stdout
        alias = re.search(rf"(?m)^ +{re.escape(subcommand)} +alias: (.+)", commands)
        if alias is None:
            return None
        words = [*alias[1].split(), *arguments]
    return None


def _read_options(words: list[str], *, stops_at_operand: bool) -> tuple[list[str], list[str]]:
    """Return the options that select crates and features, and the words from the first operand on if we stop there."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    for flag in (*_SELECTING_FLAGS, "-q", "-r", "-v"):
        parser.add_argument(flag, dest=flag, action="store_true")
    for option in (*_SELECTING_OPTIONS, *_OTHER_OPTIONS, "--path"):
        parser.add_argument(option, dest=option, action="append", default=[])
    if stops_at_operand:
        parser.add_argument("rest", nargs=argparse.REMAINDER)
    given = vars(parser.parse_known_args(words)[0])

    selection = [flag for flag in _SELECTING_FLAGS if given[flag]]
    for option in _SELECTING_OPTIONS:
        selection += [f"{option}={value}" for value in given[option]]
    selection += [f"--manifest-path={folder}/Cargo.toml" for folder in given["--path"]]
    return selection, given.get("rest", [])
