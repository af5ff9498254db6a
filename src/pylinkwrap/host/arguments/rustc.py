"""This module finds the real linker when rustc calls us.

rustc does not say which target it links for, nor which linker it would have run without us.
"""

from __future__ import annotations

import os

from pylinkwrap.host.arguments.line import CC, OTHER, RustLink
from pylinkwrap.jobs.cache import Cache
from pylinkwrap.system.places import (
    calling_arguments,
    calling_program,
    first_program_in,
    listed_folders,
    program_in,
    program_name,
)
from pylinkwrap.system.process import Children
from pylinkwrap.toolchain.rust import cross_gcc_names, is_foreign_linux, linker_of_target

_TOOL_FOLDERS = 2  # how many folders rustc may put at the start of PATH before SYSROOT/lib/rustlib/HOST/bin
# The prefixes of the linker flavours whose command lines we do not read, each with the linker to use if the target
# names none.
_UNREAD_FLAVORS = {"llbc": "llvm-bitcode-linker", "ptx": "rust-ptx-linker", "bpf": "bpf-linker", "em": "emcc",
                   "darwin-cc": "cc", "unix-cc": "cc", "wasm-lld-cc": "cc", "darwin": "", "ld64": "", "wasm": "",
                   "unix": "ld"}  # fmt: skip


def rust_link(words: list[str], children: Children, cache: Cache) -> RustLink:
    """Work out rustc's target, and return the linker for it. The result is empty if rustc is not the caller."""
    folders = listed_folders("PATH")[: _TOOL_FOLDERS + 1]
    tools = [folder for folder in folders if _target_in(folder) and os.path.basename(folder) == "bin"]
    host = _target_in(tools[0]) if tools else None
    if host is None:
        return RustLink()
    rustc = _find_rustc(tools)
    arguments = _arguments_of_calling_rustc()
    target = _value("--target", arguments) or next(filter(None, map(_target_in, words)), host)
    variable = _variable_for(target)
    named = children.environment.get(variable, "")
    if target == host and "-linux-" in host:
        return RustLink(named)

    linker, flavor = linker_of_target(rustc, target, children, cache)
    if asked := _value("linker-flavor", [word.removeprefix("-C").removeprefix("--codegen=") for word in arguments]):
        linker = ""
        flavor = asked
    for prefix, usual_linker in _UNREAD_FLAVORS.items():
        if flavor.startswith(prefix):
            return RustLink(named, _located(linker or usual_linker, tools), OTHER)
    if linker or not flavor.endswith("cc"):
        return RustLink(named, _located(linker, tools), CC if linker and flavor.endswith("cc") else "")
    if not is_foreign_linux(target, host) or _cc_links_for(target, words, children):
        return RustLink(named)

    names = cross_gcc_names(target)
    cross_gcc = next(filter(_is_on_path, names), "")
    advice = (
        f"cc does not link for {target}. Install {names[0]}, or name a linker for that target in the variable"
        f" {variable} or with -Clink-arg=--linker-path=PATH"
    )
    return RustLink(named, cross_gcc, advice="" if cross_gcc else advice)


def _target_in(path: str) -> str | None:
    """Return the TARGET of a path such as SYSROOT/lib/rustlib/TARGET/lib, or None."""
    target, separator, _ = path.replace("\\", "/").partition("/rustlib/")[2].partition("/")
    return target if separator and "-" in target else None


def _find_rustc(tools: list[str]) -> str | None:
    """Return the path of the rustc that runs this link, or else of the one that these tool folders belong to."""
    caller = calling_program()
    if caller and program_name(caller) == "rustc":
        return caller

    # Each folder of tools is SYSROOT/lib/rustlib/HOST/bin, and rustc is in SYSROOT/bin.
    sysroot_bins = [os.path.join(folder, os.pardir, os.pardir, os.pardir, os.pardir, "bin") for folder in tools]
    return first_program_in(sysroot_bins, "rustc")


def _arguments_of_calling_rustc() -> list[str]:
    """Return the arguments of the rustc that runs this link, or none if the system does not tell them."""
    caller = calling_program()
    arguments: list[str] = []
    if caller and program_name(caller) in ("rustc", "clippy-driver"):
        for word in calling_arguments():
            arguments += _expanded(word)
    return arguments


def _expanded(word: str) -> list[str]:
    """Return the arguments that a word stands for. rustc's own response files have one on each line."""
    if not word.startswith("@") or not os.path.isfile(word[1:]):
        return [word]
    with open(word[1:], "rb") as file:
        return os.fsdecode(file.read()).splitlines()


def _value(option: str, arguments: list[str]) -> str:
    """Return the last value of an option, given as `OPTION VALUE` or `OPTION=VALUE`, or ""."""
    value = ""
    for word, following in zip(arguments, [*arguments[1:], ""], strict=False):
        if word == option:
            value = following
        elif word.startswith(option + "="):
            value = word.removeprefix(option + "=")
    return value


def _variable_for(target: str) -> str:
    """Return the name of the variable in which the user can set the linker for a target."""
    name = os.path.basename(target).removesuffix(".json")
    return "PYLINKWRAP_LINKER_" + name.upper().replace("-", "_").replace(".", "_")


def _is_on_path(name: str) -> bool:
    return first_program_in(listed_folders("PATH"), name) is not None


def _located(name: str, tools: list[str]) -> str:
    """Return the name or the path by which to run a linker, or "" for a rust-lld that is not installed.

    rustc adds its self-contained tools to PATH only for a linker that it knows, so we look among them ourselves.
    """
    if not name or _is_on_path(name):
        return name
    bundled = (program_in(os.path.join(folder, "self-contained"), name) for folder in tools)
    return next(filter(None, bundled), "" if name == "rust-lld" else name)


def _cc_links_for(target: str, words: list[str], children: Children) -> bool:
    """Tell whether `cc` links for the target: it is a clang that is given a target, or a cross compiler."""
    if any(word.startswith(("--target=", "-target")) for word in words):
        return True
    cc = first_program_in(listed_folders("PATH"), "cc")
    return cc is not None and not is_foreign_linux(target, children.ask([cc, "-dumpmachine"]).stdout.strip())
