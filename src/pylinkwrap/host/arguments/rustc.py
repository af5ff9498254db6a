"""Being rustc's linker. It does not say which target it links for, nor which linker it would have run without us."""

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

_TOOL_FOLDERS = 2  # that rustc may put at the start of PATH before its own: SYSROOT/lib/rustlib/HOST/bin
# How the flavors begin whose lines we do not read, and the linker of each for a target that names none.
_UNREAD_FLAVORS = {"llbc": "llvm-bitcode-linker", "ptx": "rust-ptx-linker", "bpf": "bpf-linker", "em": "emcc",
                   "darwin-cc": "cc", "unix-cc": "cc", "wasm-lld-cc": "cc", "darwin": "", "ld64": "", "wasm": "",
                   "unix": "ld"}  # fmt: skip


def rust_link(words: list[str], children: Children, cache: Cache) -> RustLink:
    folders = listed_folders("PATH")[: _TOOL_FOLDERS + 1]
    tools = [folder for folder in folders if _target_in(folder) and os.path.basename(folder) == "bin"]
    if not tools:
        return RustLink()
    rustc, arguments = _caller(tools)
    host = _target_in(tools[0])
    target = _value("--target", arguments) or next(filter(None, map(_target_in, words)), host)
    variable = _variable_for(target)
    named = children.environment.get(variable, "")
    if target == host and "-linux-" in host:
        return RustLink(named)
    linker, flavor = linker_of_target(rustc, target, children, cache)
    if asked := _value("linker-flavor", [word.removeprefix("-C").removeprefix("--codegen=") for word in arguments]):
        linker, flavor = "", asked
    for beginning, usual in _UNREAD_FLAVORS.items():
        if flavor.startswith(beginning):
            return RustLink(named, _located(linker or usual, tools), OTHER)
    if linker or not flavor.endswith("cc"):
        return RustLink(named, _located(linker, tools), CC if linker and flavor.endswith("cc") else "")
    if not is_foreign_linux(target, host) or _cc_links_for(target, words, children):
        return RustLink(named)
    names = cross_gcc_names(target)
    found = next(filter(_on_path, names), "")
    advice = (
        f"cc does not link for {target}. Install {names[0]}, or name a linker for that target in the variable"
        f" {variable} or with -Clink-arg=--linker-path=PATH"
    )
    return RustLink(named, found, advice="" if found else advice)


def _target_in(path: str) -> str:
    """Of a path such as SYSROOT/lib/rustlib/TARGET/lib."""
    target, separator, _ = path.replace("\\", "/").partition("/rustlib/")[2].partition("/")
    return target if separator and "-" in target else ""


def _caller(tools: list[str]) -> tuple[str, list[str]]:
    """A rustc that we can ask, and the arguments of the one that runs this link, where the system tells."""
    caller = calling_program()
    installed = (program_in(os.path.join(folder, *[os.pardir] * 4, "bin"), "rustc") for folder in tools)
    if program_name(caller) not in ("rustc", "clippy-driver"):
        return next(filter(None, installed), ""), []
    arguments = [part for word in calling_arguments() for part in _expanded(word)]
    return caller if program_name(caller) == "rustc" else next(filter(None, installed), ""), arguments


def _expanded(word: str) -> list[str]:
    """rustc's own response files have one argument on each line."""
    if not word.startswith("@") or not os.path.isfile(word[1:]):
        return [word]
    with open(word[1:], "rb") as file:
        return os.fsdecode(file.read()).splitlines()


def _value(option: str, arguments: list[str]) -> str:
    value = ""
    for word, following in zip(arguments, [*arguments[1:], ""], strict=False):
        if word == option:
            value = following
        elif word.startswith(option + "="):
            value = word.removeprefix(option + "=")
    return value


def _variable_for(target: str) -> str:
    name = os.path.basename(target).removesuffix(".json")
    return "PYLINKWRAP_LINKER_" + name.upper().replace("-", "_").replace(".", "_")


def _on_path(name: str) -> str:
    return first_program_in(listed_folders("PATH"), name)


def _located(name: str, tools: list[str]) -> str:
    """rustc adds its self-contained tools to PATH only for a linker that it knows. Some installations lack rust-lld."""
    if not name or _on_path(name):
        return name
    bundled = (program_in(os.path.join(folder, "self-contained"), name) for folder in tools)
    return next(filter(None, bundled), "" if name == "rust-lld" else name)


def _cc_links_for(target: str, words: list[str], children: Children) -> bool:
    """It may be a clang that the line gives a target, or a cross compiler itself."""
    if any(word.startswith(("--target=", "-target")) for word in words):
        return True
    cc = _on_path("cc")
    return bool(cc) and not is_foreign_linux(target, children.ask([cc, "-dumpmachine"]).stdout.strip())
