"""Implements `--wrapper-reproduce`: a tar of all that a link reads, for a replay elsewhere. This is format version 1.

NAME/replay.sh      links again, with the pylinkwrap on PATH (or $PYLINKWRAP) and that machine's linker and tools
NAME/arguments.rsp  the arguments, as the linker behind any compiler driver got them
NAME/command.txt    the format version, ours, the command as it was given, and each variable that bears on a link
NAME/root/...       the files, each under its absolute path
"""

from __future__ import annotations

import io
import os
import tarfile
from pathlib import Path

from pylinkwrap import __version__
from pylinkwrap.errors import LinkError, UsageError
from pylinkwrap.formats import identify, response
from pylinkwrap.formats.binary import encode
from pylinkwrap.formats.object_file import COFF
from pylinkwrap.host.arguments import ld, linkexe
from pylinkwrap.host.arguments.line import FILE, LD, LINK
from pylinkwrap.host.arguments.options import BUILD_OPTION, BUILD_VARIABLE, Options
from pylinkwrap.host.inputs.archives import thin_member_paths
from pylinkwrap.host.inputs.collect import Inputs
from pylinkwrap.host.inputs.index import SymbolFinder
from pylinkwrap.host.inputs.search import files_read
from pylinkwrap.host.real import RealLinker
from pylinkwrap.jobs.hidden_inputs import settings_of_tools
from pylinkwrap.linking.start import read_inputs
from pylinkwrap.producers.table import scanner
from pylinkwrap.system.quoting import posix_quote, shell_line
from pylinkwrap.system.workspace import remove_quietly

FORMAT = 1
# These options name files of the first machine, so a replay leaves them out.
_MACHINE_OPTIONS = ("--wrapper-reproduce=", "--linker-path=", "--link-style=", "--toolchain=", "--cuda-path=")
_WRITES_FILE = ("output", "Map", "dependency-file", "out-implib", "output-def", "out", "implib", "pdb", "map")


# A replay sets or unsets these variables as the link had them, and also those that `jobs/hidden_inputs.py` lists.
_REPLAYED = ("PYLINKWRAP_DEVICE_LTO", "LD_RUN_PATH", "LDEMULATION", "GNUTARGET", "SOURCE_DATE_EPOCH",
             "CCC_OVERRIDE_OPTIONS", "NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS",
             "COMPRESSED_BUNDLE_FORMAT_VERSION")  # fmt: skip
# These name installations, which a replay uses where its machine has them too.
_INSTALLATIONS = ("ROCM_PATH", "CUDA_PATH", "CUDA_HOME", "CONDA_PREFIX", "NVCC_CCBIN")
# A replay does not need these. Their effect is already in the arguments, or they concern only the first machine.
_IN_THE_ARGUMENTS = ("LINK", "_LINK_", "LIB")
_MACHINE_VARIABLES = ("PYLINKWRAP_", "LD_PRELOAD", "LLD_REPRODUCE", "LD_LIBRARY_PATH", "COMPILER_PATH")


class _Mirror:
    """Collects the files for the archive, and spells their paths as a replay sees them."""

    def __init__(self) -> None:
        self.files: dict[str, str] = {}
        self.working_folder = self.inside(os.getcwd())

    @staticmethod
    def inside(path: str) -> str:
        """Return the path of a file within the archive."""
        drive, rest = os.path.splitdrive(os.path.abspath(path))
        return "root/" + (drive.strip(":\\/") + rest).replace(os.sep, "/").lstrip("/")

    def respell(self, path: str) -> str:
        """Add a file to the archive, and return its path relative to the replay's working directory."""
        if os.path.isfile(path):
            self.files[self.inside(path)] = path
        return "./" + os.path.relpath(self.inside(path), self.working_folder).replace(os.sep, "/")


def write_reproduce_archive(linker: RealLinker, path: str, environment: dict[str, str]) -> None:
    """Write the archive to `path`. Raise UsageError if that would overwrite an input."""
    invocation = linker.invocation
    command = linker.command
    try:
        inputs = read_inputs(linker)
    except Exception:  # the fault to report may lie in that very step
        paths = [request.name for request in command.requests if request.how == FILE]
        inputs = Inputs(command, [], [], command.search_dirs, [], command.output, SymbolFinder([]), [], scanner())
    else:
        paths = files_read(inputs.files)

    mirror = _Mirror()
    for file in paths:
        mirror.respell(file)
    if os.path.exists(path) and any(os.path.samefile(path, file) for file in mirror.files.values()):
        raise UsageError(f"--wrapper-reproduce={path}: that file is an input of the link")

    if command.syntax == LINK:
        words = _link_exe_words(inputs, mirror)
        syntax = response.WINDOWS
    else:
        words = _ld_words(inputs, mirror)
        syntax = response.GNU
    for word in invocation.options.spelled:
        if not word.removeprefix(BUILD_OPTION + "=").startswith(_MACHINE_OPTIONS):
            words.append(_respell_our_option(word, mirror))

    record = f"format {FORMAT}\npylinkwrap {__version__}\n{shell_line(invocation.argv)}\n"
    for name in _variables_that_affect_a_link(environment):
        record += f"{name}={posix_quote(environment[name])}\n"
    texts = {
        "replay.sh": encode(_replay_script(linker, environment, mirror)),
        "arguments.rsp": response.render(words, syntax),
        "command.txt": encode(record),
    }
    _write_tar(path, texts, mirror)


def _replay_script(linker: RealLinker, environment: dict[str, str], mirror: _Mirror) -> str:
    """Return the text of `replay.sh`."""
    response_file = os.path.relpath("arguments.rsp", mirror.working_folder).replace(os.sep, "/")
    style = LINK if linker.command.syntax == LINK else LD
    arguments = [
        f"--linker-path={linker.flavour.program(linker.command)}",
        f"--link-style={style}",
        f"@{response_file}",
    ]
    lines = [
        "#!/bin/sh",
        f'cd "$(dirname "$0")"/{posix_quote(mirror.working_folder)} || exit',
        *_environment_lines(environment, linker.invocation.options, mirror),
        f'exec "${{PYLINKWRAP:-pylinkwrap}}" {" ".join(map(posix_quote, arguments))} "$@"',
    ]
    return "\n".join(lines) + "\n"


def _device_tool_variables(environment: dict[str, str]) -> list[str]:
    """Return the names of the variables that are set and that the device tools read."""
    names = (setting.partition("=")[0] for setting in settings_of_tools(environment))
    return [name for name in names if name.isidentifier() and name.isascii()]


def _variables_that_affect_a_link(environment: dict[str, str]) -> list[str]:
    """Return the names of the set variables that may affect a link.

    Others may hold secrets, and the archive is shared.
    """
    listed = {*_REPLAYED, *_INSTALLATIONS, *_IN_THE_ARGUMENTS, *_device_tool_variables(environment)}
    listed |= {"LIBRARY_PATH", "HIP_DEVICE_LIB_PATH"}
    return sorted(name for name in environment if name in listed or name.startswith(_MACHINE_VARIABLES))


def _environment_lines(environment: dict[str, str], options: Options, mirror: _Mirror) -> list[str]:
    """Return the lines of `replay.sh` that give the replay the link's environment variables."""
    values = {}
    for name in (*_REPLAYED, *_device_tool_variables(environment)):
        if name in environment and (name in _REPLAYED or not name.startswith(_MACHINE_VARIABLES)):
            values[name] = posix_quote(environment[name])
    if options.device_lto:  # a cluster's address implies it
        values["PYLINKWRAP_DEVICE_LTO"] = options.device_lto

    search_paths = {"LIBRARY_PATH": _device_library_patterns(options), "HIP_DEVICE_LIB_PATH": ["*.bc"]}
    for name, patterns in search_paths.items():
        folders = list(filter(os.path.isdir, environment.get(name, "").split(os.pathsep)))
        if folders and patterns:
            values[name] = _mirror_search_path(folders, patterns, mirror)

    lines = [
        "unset "
        + " ".join((*_REPLAYED, *_IN_THE_ARGUMENTS, *search_paths, "PYLINKWRAP_DEVICE_WORKERS", BUILD_VARIABLE))
    ]
    lines += [f"export {name}={value}" for name, value in values.items()]
    for name in _INSTALLATIONS:
        if name in environment:
            path = posix_quote(environment[name])
            lines.append(f"if [ -e {path} ]; then export {name}={path}; fi")
    return lines


def _device_library_patterns(options: Options) -> list[str]:
    """Return a glob pattern for each library that the user passes to a device linker with `-l`."""
    words = [value.split("=")[-1] for value in options.device_linker]
    patterns = []
    for option in ld.split_words(words):
        if option.name != "library":
            continue
        is_file_name = option.value.startswith(":")
        patterns.append(option.value[1:] if is_file_name else f"lib{option.value}.*")
    return patterns


def _mirror_search_path(folders: list[str], patterns: list[str], mirror: _Mirror) -> str:
    """Add the matching files of a search path to the archive, and return that search path as shell text."""
    mirrored_folders = []
    for folder in folders:
        for pattern in patterns:
            for path in Path(folder).glob(pattern):
                mirror.respell(str(path))
        mirrored_folders.append('"$PWD"/' + posix_quote(mirror.respell(folder)))
    return ":".join(mirrored_folders)


def _ld_words(inputs: Inputs, mirror: _Mirror) -> list[str]:
    """Return the replay's arguments for a linker in GNU ld's style, with all paths leading into the archive."""
    given = inputs.command.words
    words = []
    left_out = ["library-path", "sysroot", "flavor", "fuse-ld"]
    if any("lto_plugin" in word for word in given):  # gcc's works only under gcc
        left_out += ["plugin", "plugin-opt"]
    for name, value, start, end in ld.split_words(given):
        if not name and value:
            words.append(mirror.respell(value))
        elif name in ld.READS_FILE and os.path.isfile(value):
            words.append(f"--{name}={mirror.respell(value)}")
        elif name in _WRITES_FILE:
            words.append(f"--{name}={os.path.basename(value)}")
        elif name not in left_out and not given[start].startswith(("-flto", "-fno-lto")):
            words += given[start:end]
    folders = inputs.search_dirs + [os.path.dirname(file.path) for file in inputs.files if file.searched]
    if inputs.command.container != COFF:  # what shared libraries need in turn is not in the archive
        words += [
            "--allow-shlib-undefined",
            *(f"-rpath-link={folder}" for folder in dict.fromkeys(folders) if os.path.isabs(folder)),
        ]
    # With the mirror as the sysroot, the absolute paths in scripts such as libc.so lead into it.
    return [f"--sysroot={mirror.respell(inputs.command.sysroot or os.sep)}", *words,
            *("-L" + mirror.respell(folder) for folder in dict.fromkeys(folders))]  # fmt: skip


def _link_exe_words(inputs: Inputs, mirror: _Mirror) -> list[str]:
    """Return the replay's arguments for a linker in link.exe's style."""
    words = []
    for name, value in linkexe.split_options(inputs.command.words):
        if name in ("", "wholearchive", "defaultlib", *linkexe.READS_FILE) and os.path.isfile(value):
            value = mirror.respell(value)
        elif name in _WRITES_FILE:
            value = os.path.basename(value)
        if not name:
            words.append(value)
        elif name != "libpath":
            words.append(f"/{name}:{value}" if value else f"/{name}")
    return words + [f"/libpath:{mirror.respell(folder)}" for folder in inputs.search_dirs]


def _respell_our_option(word: str, mirror: _Mirror) -> str:
    """Return one of our options with its path leading into the archive.

    A path is what follows an `=` and names a file.
    """
    for at, character in enumerate(word):
        rest = word[at + 1 :]
        if character == "=" and os.path.isfile(rest):
            for member in thin_member_paths(rest, identify.ARCHIVE):
                mirror.respell(member)
            return word[: at + 1] + mirror.respell(rest)
        if character == "=" and rest.startswith("-L") and os.path.isdir(rest[2:]):
            for name in os.listdir(rest[2:]):
                if name.startswith("lib") and name.endswith(".a"):
                    mirror.respell(os.path.join(rest[2:], name))
            return word[: at + 1] + "-L" + mirror.respell(rest[2:])
    return word


def _write_tar(path: str, texts: dict[str, bytes], mirror: _Mirror) -> None:
    """Write the archive atomically, with these text files and the mirror's files."""
    top = os.path.splitext(os.path.basename(path))[0].strip(".") or "link"
    draft = f"{path}.{os.getpid()}.draft"

    def member(name: str, size: int, mode: int = 0o644, file_type: bytes = tarfile.REGTYPE) -> tarfile.TarInfo:
        info = tarfile.TarInfo(f"{top}/{name}")
        info.size = size
        info.mode = mode
        info.type = file_type
        return info

    try:
        with tarfile.open(draft, "w") as archive:
            for name, text in texts.items():
                archive.addfile(member(name, len(text), 0o755 if name.endswith(".sh") else 0o644), io.BytesIO(text))
            archive.addfile(member(mirror.working_folder, 0, 0o755, tarfile.DIRTYPE))
            for name, source in sorted(mirror.files.items()):
                with open(source, "rb") as file:
                    archive.addfile(member(name, os.path.getsize(source)), file)
        os.replace(draft, path)
    except OSError as error:
        raise LinkError(f"{path}: cannot write the reproduce archive: {error.strerror}") from None
    finally:
        remove_quietly(draft)
