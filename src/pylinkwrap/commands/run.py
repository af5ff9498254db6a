"""Implements `pylinkwrap run`. Some builds start every link with it, so it avoids the other commands' slow imports."""

from __future__ import annotations

import os

from pylinkwrap.errors import LinkError, ToolchainError, UsageError
from pylinkwrap.formats.response import NATIVE
from pylinkwrap.host.arguments.line import CC, LD, LINK
from pylinkwrap.host.arguments.options import (
    BUILD_VARIABLE,
    OFFLOAD_ARCH,
    OPTIONS,
    PTX_PREFIX,
    build_options_in,
    parse_build_option,
)
from pylinkwrap.host.arguments.response_files import ResponseFiles
from pylinkwrap.host.arguments.style import style_of_program
from pylinkwrap.system.diagnostics import Diagnostics
from pylinkwrap.system.places import first_program_in, is_script, program_in, program_name
from pylinkwrap.system.process import given_environment, replace_process
from pylinkwrap.system.quoting import posix_quote
from pylinkwrap.toolchain.shim_folder import FOR_MOVED_GCC, ON_PATH, install_shims_anywhere
from pylinkwrap.toolchain.shims import ZIG, is_ours
from pylinkwrap.toolchain.toolchain import names_a_file

_HELP = """\
Run a link or a whole build with pylinkwrap in the linker's place.

Usage: pylinkwrap run [OPTIONS] COMMAND...

OPTIONS are pylinkwrap's link options, which `pylinkwrap help options` lists. They apply to every
link of the build that they concern, as if they stood at the end of its command line.

Examples:

    pylinkwrap run make -j8
    pylinkwrap run --gc-kernels --device-lto=incremental ninja -C build
    cmake -B build "-DCMAKE_CXX_LINKER_LAUNCHER=pylinkwrap;run"\
"""
_RUSTCS_LINKER = "pylinkwrap"  # rustc gives a linker of this name the arguments of a C compiler
_EDITS_OF_ARGUMENTS = ("CCC_OVERRIDE_OPTIONS", "FCC_OVERRIDE_OPTIONS")  # clang's variable, and flang's
_NAMES_A_LINKER = ("--ld-path=", "-fuse-ld=")
# The options whose value may be a path, or may end in one after an `=`.
_NAMES_A_PATH = ("--cuda-path", "--rocm-path", "--device-workers", "--bitcode-library", "--builtin-bitcode")


def run(arguments: list[str], diagnostics: Diagnostics) -> int:
    """Replace this process by the command, with our shims where it looks for a linker.

    The command's signals and exit status are then its own.
    """
    options, command = _split_off_options(arguments)
    if "--help" in options:
        print(_HELP)
        return 0
    if not command:
        raise UsageError("name a command, as in: pylinkwrap run make", 2)

    shims = install_shims_anywhere()
    environment = given_environment()
    if options:
        environment[BUILD_VARIABLE] = " ".join(map(posix_quote, [*build_options_in(environment), *options]))
    program = _find_program(command[0])
    arguments = command[1:]

    environment |= _search_paths(shims, environment)
    try:
        environment |= _argument_edits(shims, environment, command)
    except LinkError as error:
        diagnostics.warn(f"a clang that is given another -B will bypass pylinkwrap: {error.message}")

    style = "" if is_ours(program) else style_of_program(program)
    if style in (LD, LINK) and (shim := program_in(shims, "ld.pylinkwrap")):
        return replace_process([shim, *arguments, f"--linker-path={program}"], environment)
    if program_name(program) == ZIG and not is_ours(program):
        from pylinkwrap.commands.zig import arguments_for_us

        if (ours := arguments_for_us(program, arguments)) and (shim := program_in(shims, "ld.pylinkwrap")):
            return replace_process([shim, *ours], environment)
    if style == CC:
        arguments = _with_our_linker(arguments, shims, may_add_folders=is_script(program))
    elif program_name(command[0]) == "cargo":
        arguments = _with_linker_for_cargo(arguments, shims)
    return replace_process([command[0], *arguments], environment, program)


def _search_paths(shims: str, environment: dict[str, str]) -> dict[str, str]:
    """Return COMPILER_PATH, where compilers look for the linker, and PATH, where makefiles do, with our shims first."""
    for_compilers = [shims, os.path.join(shims, FOR_MOVED_GCC), environment.get("COMPILER_PATH", "")]
    for_makefiles = [os.path.join(shims, ON_PATH), environment.get("PATH", os.defpath)]
    return {
        "COMPILER_PATH": os.pathsep.join(filter(None, for_compilers)),
        "PATH": os.pathsep.join(filter(None, for_makefiles)),
    }


def _argument_edits(shims: str, environment: dict[str, str], command: list[str]) -> dict[str, str]:
    """Return the variables that make clang and flang put `-B` with our shims before their other arguments.

    Both prefer any `-B` to COMPILER_PATH, and a compiler script may add one. In those variables, ^ inserts a first
    argument, # hides the edit, and a space ends it. Raise LinkError if we have no folder of shims without a space.
    """
    compilers = [*command, environment.get("CC", ""), environment.get("CXX", "")]
    if os.name == "nt" or any("clang-cl" in word or "driver-mode=cl" in word for word in compilers):
        return {}  # clang-cl would warn of -B

    if " " in shims:
        shims = install_shims_anywhere(without=" ")
    variables = {}
    for variable in _EDITS_OF_ARGUMENTS:
        edits = environment.get(variable, "#")
        if edits:
            variables[variable] = f"{edits} ^-B{shims}"
    return variables


def _split_off_options(arguments: list[str]) -> tuple[list[str], list[str]]:
    """Return our options, each as one word, and the command that follows them. Raise UsageError for a wrong option."""
    options = []
    rest = list(arguments)
    while rest and rest[0].startswith("-"):
        word = rest.pop(0)
        if word == "--":
            break
        if word in ("--help", "-h"):
            return ["--help"], []
        if word in OPTIONS and OPTIONS[word].value and rest:
            word += "=" + rest.pop(0)
        name, value = parse_build_option(word)
        if value is not None:
            _check_names(name, value)
        options.append(word if value is None else f"{name}={_with_absolute_path(name, value)}")
    return options, rest


def _check_names(option: str, value: str) -> None:
    """Raise an error if an option names a GPU or a toolchain that does not exist, before the build has started."""
    if option in (OFFLOAD_ARCH, "--device-arch"):
        from pylinkwrap.devices.table import parse_gpu

        for arch in value.split(","):
            parse_gpu(arch.replace(PTX_PREFIX, "sm_") if option == OFFLOAD_ARCH else arch, option)
    elif option == "--toolchain":
        from pylinkwrap.jobs.cache import user_cache
        from pylinkwrap.toolchain.resolved import Toolchains

        Toolchains(user_cache()).get(value)


def _with_linker_for_cargo(arguments: list[str], shims: str) -> list[str]:
    """Return cargo's arguments with pylinkwrap as the linker, since rustc gives the compiler a `-B` of its own."""
    import json  # a TOML string is written as a JSON string is

    setting = f"target.'cfg(all())'.linker={json.dumps(os.path.join(shims, _RUSTCS_LINKER), ensure_ascii=False)}"
    toolchain = [word for word in arguments[:1] if word.startswith("+")]  # rustup wants this first
    return [*toolchain, "--config", setting, *arguments[len(toolchain) :]]


def _with_absolute_path(name: str, value: str) -> str:
    """Return an option's value with its path made absolute, because a build links in other folders too."""
    if name == "--toolchain":
        return os.path.abspath(value) if names_a_file(value) else value
    if name not in _NAMES_A_PATH:
        return value
    target, equals, path = value.partition("=") if "bitcode" in name else ("", "", value)
    return target + equals + (os.path.abspath(path) if os.path.exists(path) else path)


def _find_program(name: str) -> str:
    """Return the path of a program as a shell would find it. Raise ToolchainError if there is none."""
    folders = [folder or os.curdir for folder in os.environ.get("PATH", os.defpath).split(os.pathsep)]
    path = name if os.path.dirname(name) else first_program_in(folders, name)
    if not path:
        raise ToolchainError(f"cannot run {name}: there is no such program", 127)
    return path


def _with_our_linker(arguments: list[str], shims: str, *, may_add_folders: bool) -> list[str]:
    """Return a compiler's arguments, changed so that their own `-B` or `--ld-path` cannot bypass our shims.

    `may_add_folders` tells that the compiler is a script, which may have a `-B` of its own.
    """
    files = ResponseFiles()
    arguments = [word for given in arguments for word in _opened_if_it_names_a_linker(given, files)]
    words = [f"-B{shims}"] if may_add_folders or any(word.startswith("-B") for word in arguments) else []
    for word in arguments:
        path = word.partition("=")[2] if word.startswith(_NAMES_A_LINKER) else ""
        if os.path.dirname(path) and not is_ours(path):
            shim = program_in(shims, program_name(path)) or os.path.join(shims, "ld")
            words += [f"--ld-path={shim}", "-Xlinker", f"--linker-path={path}"]
        else:
            words.append(word)
    return words


def _opened_if_it_names_a_linker(given: str, files: ResponseFiles) -> list[str]:
    """Return the words of a response file if they choose a linker, and else the argument as it is."""
    words = files.expand([given], NATIVE)[0].words if given.startswith("@") and os.path.isfile(given[1:]) else []
    return words if any(word.startswith((*_NAMES_A_LINKER, "-B")) and "/" in word for word in words) else [given]
