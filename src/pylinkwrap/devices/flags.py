"""What `--device-compiler=` and `--device-linker=` ask of one target's link."""

from __future__ import annotations

import os

from pylinkwrap.cmdline import ld
from pylinkwrap.cmdline.response_files import ResponseFiles, all_words
from pylinkwrap.devices.base import DeviceLink
from pylinkwrap.errors import ToolchainError
from pylinkwrap.formats.response import GNU
from pylinkwrap.inputs.search import Habits, InputFile, Search, SearchingLinker, files_read
from pylinkwrap.jobs.job import Located
from pylinkwrap.record import Record

_LEVELS = {"": "1", "0": "0", "1": "1", "2": "2", "3": "3", "g": "1", "s": "2", "z": "2", "fast": "3"}
# Compiler options as ld.lld takes them; a name that ends in = has a value.
_FOR_LLD = {
    "-flto=thin": "-plugin-opt=thinlto",
    "-flto-partitions=": "--lto-partitions={}",
    "-flto-jobs=": "-plugin-opt=jobs={}",
    "-ffunction-sections": "-plugin-opt=-function-sections=1",
    "-fdata-sections": "-plugin-opt=-data-sections=1",
    "-Rpass=": "-plugin-opt=-pass-remarks={}",
    "-Rpass-missed=": "-plugin-opt=-pass-remarks-missed={}",
    "-Rpass-analysis=": "-plugin-opt=-pass-remarks-analysis={}",
}
# These act while compiling; clang's own link ignores them too.
_COMPILE_TIME = frozenset({"-flto", "-flto=full", "-fno-lto", "-v", "-w", "-nogpulib", "-nogpuinc", "-fPIC",
                           "--rocm-path=", "--hip-path=", "-mcode-object-version=", "-gdwarf", "-ggdb",
                           "-gline-tables-only", "-gline-directives-only", "-g0", "-g1", "-g2", "-g3", "-gdwarf-2",
                           "-gdwarf-3", "-gdwarf-4", "-gdwarf-5", "-gcodeview", "-g", "--cuda-path="})  # fmt: skip
# Linker options that write other files, or read files that we cannot list.
_SIDE_EFFECTS = ("-Map", "-print-", "save-temps", "-why-", "-reproduce", "-dependency-file", "remarks-file", "-trace",
                 "obj-path", "thinlto-cache", "thinlto-index", "-remap-inputs", "-verbose")  # fmt: skip
_DEVICE_LINKER = SearchingLinker(Habits(passes_over_other_machines=False))


class CompilerFlags(Record):
    level: str  # empty if none was asked for
    debug: bool
    cuda_path: str
    for_lld: list[str]
    for_ptxas: list[str]
    needs_clang: bool  # something here has no translation


class LinkerFlags(Record):
    arguments: list[str | Located]
    reads: tuple[str, ...]
    cacheable: bool
    libraries: list[InputFile]
    options: list[str]  # the arguments that name no input
    has_version_script: bool


def compiler_flags(link: DeviceLink) -> CompilerFlags:
    options = link.context.options
    level, debug, cuda_path, needs_clang = "", False, options.cuda_path, options.clang_backend
    for_lld, for_ptxas = [], list(options.ptxas_options)
    pending = iter(link.compiler_arguments)
    for flag in pending:
        name, equals, value = flag.partition("=")
        if flag.startswith("-O") and flag[2:] in _LEVELS:
            level = _LEVELS[flag[2:]]
        elif flag == "-Xcuda-ptxas":
            for_ptxas.append(next(pending, ""))
        elif flag == "-mllvm":
            for_lld += ["-mllvm", next(pending, "")]
        elif flag in _FOR_LLD or name + equals in _FOR_LLD:
            for_lld.append(_FOR_LLD.get(flag, "") or _FOR_LLD[name + equals].format(value))
        elif flag in _COMPILE_TIME or name + equals in _COMPILE_TIME:
            debug = flag != "-g0" if flag.startswith("-g") else debug
            if name == "--cuda-path" and not cuda_path:
                cuda_path = value
        else:
            needs_clang = True
    return CompilerFlags(level, debug, cuda_path, for_lld, for_ptxas, needs_clang)


def device_search_dirs(link: DeviceLink) -> list[str]:
    """Where clang looks for a GPU's libraries, then the host's own folders."""
    roots = link.context.toolchain.device_dirs
    per_target = [os.path.join(root, link.target.triple) for root in roots]
    from_environment = filter(None, link.context.environment.get("LIBRARY_PATH", "").split(os.pathsep))
    return list(dict.fromkeys([*per_target, *from_environment, *roots, *link.inputs.search_dirs]))


def linker_flags(link: DeviceLink, search_dirs: list[str], *, static: bool) -> LinkerFlags:
    """The user's device linker arguments, with the files they make the linker read."""
    options, target = link.context.options, link.target
    words = all_words(ResponseFiles().expand(link.linker_arguments, GNU))
    words += [word for option in options.llvm_options for word in ("-mllvm", option)]
    line = ld.read("", words)
    search = Search(line._replace(search_dirs=line.search_dirs + search_dirs), _DEVICE_LINKER)
    for request in line.requests:
        search.follow(request._replace(static=static or request.static))
    for name in search.missing:
        if name.startswith("-l"):
            message = f"the device library {name} for {target} was not found in: {', '.join(search.dirs)}"
            if name == "-lompdevice":
                message += "; this LLVM has no OpenMP device runtime for it, and -nogpulib links without one"
            raise ToolchainError(message)

    arguments: list[str | Located] = []
    reads, plain, names = files_read(search.files), [], set()
    for name, value, start, end in ld.split_words(words):
        names.add(name)
        if name in ("", "library-path") or (name in ld.READS_FILE and os.path.isfile(value)):
            arguments += [Located(word, name) for word in words[start:end]]
        else:
            arguments += words[start:end]
        if name not in ("", "library", "library-path"):
            plain += words[start:end]
            reads += [path for path in {value, value.rpartition("=")[2]} if os.path.isfile(path)]
    used = {os.path.normpath(os.path.dirname(file.path)) for file in search.files}
    arguments += [Located("-L" + folder) for folder in search_dirs if os.path.normpath(folder) in used]
    has_side_effects = names & {"t", "M"} or any(mark in word for word in plain for mark in _SIDE_EFFECTS)
    cacheable = not search.missing and not has_side_effects
    return LinkerFlags(arguments, tuple(reads), cacheable, search.files, plain, "version-script" in names)
