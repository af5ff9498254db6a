"""Parses the options of `--device-linker=` for one target, and finds the files that they make the linker read."""

from __future__ import annotations

import os

from pylinkwrap.device_link.request import DeviceLink
from pylinkwrap.device_link.understood import SPLIT_DWARF, is_understood, profile_named
from pylinkwrap.errors import ToolchainError
from pylinkwrap.formats import identify
from pylinkwrap.formats.binary import contains, read_file
from pylinkwrap.formats.response import GNU
from pylinkwrap.host.arguments import ld
from pylinkwrap.host.arguments.line import LIBRARY, InputRequest, LinkCommand
from pylinkwrap.host.arguments.response_files import ResponseFiles, all_words
from pylinkwrap.host.inputs.archives import file_machine
from pylinkwrap.host.inputs.search import InputFile, Search, SearchingLinker, SearchRules, files_read
from pylinkwrap.jobs.job import Located
from pylinkwrap.record import Record
from pylinkwrap.toolchain.toolchain import Toolchain

_DEVICE_LINKER = SearchingLinker(SearchRules(passes_over_other_machines=False))
_WRITES_FILE = ("Map", "dependency-file", "opt-remarks-filename", "print-archive-stats", "reproduce", "why-extract")
_SEARCHED = ("", "library", "library-path", "script", "dT", "default-script")  # the search for inputs handles these


class LinkerFlags(Record):
    """The user's options for one device linker, with what the cache has to know about them."""

    arguments: list[str | Located]
    reads: tuple[str, ...]  # the files that the arguments name
    cacheable: bool  # false if the arguments may make the linker read or write other files
    libraries: list[InputFile]
    options: list[str]  # the arguments that name no input
    has_version_script: bool


def linker_words(link: DeviceLink) -> list[str]:
    """Return the user's arguments for this device linker, with response files expanded and `--offload-opt` added."""
    words = all_words(ResponseFiles().expand(list(link.plan.linker_arguments), GNU))
    for option in link.parent.options.llvm_options:
        words = [*words, "-mllvm", option]
    return words


def device_library_folders(triple: str, toolchain: Toolchain, environment: dict[str, str]) -> list[str]:
    """Return the folders in which clang looks for a GPU's libraries, in order."""
    names = dict.fromkeys([triple, triple.replace("amdgcn-", "amdgpu-")])  # LLVM 23 has a second name for AMD's triple
    per_target = [os.path.join(root, name) for root in toolchain.device_dirs for name in names]
    from_environment = filter(None, environment.get("LIBRARY_PATH", "").split(os.pathsep))
    return [*per_target, *from_environment, *toolchain.device_dirs]


def gpu_linker_flags(link: DeviceLink, words: list[str]) -> LinkerFlags:
    """Parse the arguments of a GPU's linker.

    Libraries are searched where clang looks for them, then in the host's folders.
    """
    device_folders = device_library_folders(link.target.triple, link.parent.toolchain, link.parent.environment)
    search_dirs = list(dict.fromkeys([*device_folders, *link.inputs.search_dirs]))
    folders = [word.value for word in ld.split_words(words) if word.name == "library-path"] + search_dirs

    kept = []
    for name, value, start, end in ld.split_words(words):
        if name == "library":
            kept += _without_host_library(value, folders, link)
        else:
            kept += words[start:end]
    return linker_flags(link, kept, search_dirs, static=True)


def _without_host_library(name: str, folders: list[str], link: DeviceLink) -> list[str]:
    """Return the arguments that take the place of `-lNAME`, so that the GPU's linker gets no host library.

    The host has libraries of the same names, such as libm. If there is only the host's, warn and return no argument.
    """
    passed_over: list[InputFile] = []
    for folder in folders:
        search = Search(LinkCommand([], [], [folder]), _DEVICE_LINKER)
        search.follow(InputRequest(name, LIBRARY, static=True))
        if search.files and not any(_is_only_for_hosts(file, link) for file in search.files):
            return [search.files[0].path] if passed_over else ["-l" + name]
        passed_over += search.files[:1]
    if not passed_over:
        return ["-l" + name]
    link.parent.diagnostics.warn(
        f"there is no device library -l{name} for {link.target}; {passed_over[0].path} is the host's, and is left out"
    )
    return []


def _is_only_for_hosts(file: InputFile, link: DeviceLink) -> bool:
    """Tell whether a library is for another machine than the link's target, and holds no device code of nvcc's."""
    content = read_file(file.path)
    machine = file_machine(file.path, file.file_type, bytes(content[: identify.HEAD_SIZE]))
    from pylinkwrap.formats.fatbin import RELOCATABLE_SECTION

    return machine not in ("", link.target.machine) and not contains(content, RELOCATABLE_SECTION.encode())


def linker_flags(link: DeviceLink, words: list[str], search_dirs: list[str], *, static: bool) -> LinkerFlags:
    """Parse the arguments of a device linker. With `static`, `-l` finds only archives."""
    command = ld.read("", words)
    search = Search(command._replace(search_dirs=command.search_dirs + search_dirs), _DEVICE_LINKER)
    for request in command.requests:
        search.follow(request._replace(static=static or request.static))
    _refuse_missing_libraries(search, link)

    arguments: list[str | Located] = []
    options = []
    reads = files_read(search.files)
    cacheable = not search.missing
    for name, value, start, end in ld.split_words(words):
        spelling = words[start:end]
        writes_files = name in _WRITES_FILE or value.startswith(SPLIT_DWARF)
        if writes_files and value not in ("", "-") and not value.startswith("/dev/"):
            spelling[-1] += link.file_suffix

        if name in ld.READS_FILE and name not in _SEARCHED:
            path = _first_file(value, search.dirs)
            reads += filter(None, [path])
            cacheable = cacheable and bool(path) and is_understood(name, "")
        elif name not in _SEARCHED:
            reads += profile_named(name, value)
            cacheable = cacheable and is_understood(name, value)

        if name in ("", "library-path") or name in ld.READS_FILE:  # the cache key has the file's content, not its path
            arguments += [Located(word, name) for word in spelling]
        else:
            arguments += spelling
        if name not in ("", "library", "library-path"):
            options += spelling

    used_folders = {os.path.normpath(os.path.dirname(path)) for path in reads}
    arguments += [Located("-L" + folder) for folder in search_dirs if os.path.normpath(folder) in used_folders]
    has_version_script = any(word.name == "version-script" for word in ld.split_words(words))
    return LinkerFlags(arguments, tuple(reads), cacheable, search.files, options, has_version_script)


def _first_file(name: str, folders: list[str]) -> str:
    """Return the file of this name in the working directory or in the first folder that has it, or else ""."""
    return next(filter(os.path.isfile, (os.path.join(folder, name) for folder in ("", *folders))), "")


def _refuse_missing_libraries(search: Search, link: DeviceLink) -> None:
    """Raise ToolchainError for the first `-l` option whose device library the search did not find."""
    for name in search.missing:
        if name.startswith("-l"):
            message = f"the device library {name} for {link.target} was not found in: {', '.join(search.dirs)}"
            if name == "-lompdevice":
                message += "; this LLVM has no OpenMP device runtime for it, and -nogpulib links without one"
            raise ToolchainError(message)
