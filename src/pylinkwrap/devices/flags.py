"""What `--device-compiler=` and `--device-linker=` ask of one target's link."""

from __future__ import annotations

import os

from pylinkwrap.cmdline import ld
from pylinkwrap.cmdline.line import all_words
from pylinkwrap.cmdline.response import GNU, ResponseFiles
from pylinkwrap.devices.job import DeviceLink, Located
from pylinkwrap.devices.target import arguments_for
from pylinkwrap.errors import LinkError
from pylinkwrap.inputs.search import InputFile, LinkerHabits, Search, files_read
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


class CompilerFlags(Record):
    given: list[str]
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
    options = link.invocation.options
    given = arguments_for(link.plan.target, options.device_compiler)
    level, debug, cuda_path, needs_clang = "", False, options.cuda_path, options.clang_backend
    for_lld, for_ptxas = [], list(options.ptxas_options)
    pending = iter(given)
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
            cuda_path = cuda_path or value * (name == "--cuda-path")
        else:
            needs_clang = True
    return CompilerFlags(given, level, debug, cuda_path, for_lld, for_ptxas, needs_clang)


def linker_flags(link: DeviceLink, search_dirs: list[str], *, static: bool) -> LinkerFlags:
    """The user's device linker arguments, with the files they make the linker read."""
    options, target = link.invocation.options, link.plan.target
    words = all_words(ResponseFiles().expand(arguments_for(target, options.device_linker), GNU))
    words += [word for option in options.llvm_options for word in ("-mllvm", option)]
    line = ld.read("", words)
    search = Search(line._replace(search_dirs=line.search_dirs + search_dirs), LinkerHabits())
    for request in line.requests:
        search.follow(request._replace(static=static or request.static))
    for name in search.missing:
        if name.startswith("-l"):
            way_out = "; this LLVM has no OpenMP device runtime for it, and -nogpulib links without one"
            raise LinkError(
                f"the device library {name} for {target} was not found in: {', '.join(search.dirs)}"
                + way_out * (name == "-lompdevice")
            )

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
