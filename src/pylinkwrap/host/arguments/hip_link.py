"""This module takes over the device link of `clang -fgpu-rdc --hip-link`.

clang runs a bundler and lld before the linker. Our shims for those only note their arguments in a journal, which the
linker's shim then turns into our own options. The journal is named after the clang process, and holds for each call

    TOOL NUL, the number of arguments NUL, each argument NUL
"""

from __future__ import annotations

import os
import time
from contextlib import suppress

from pylinkwrap.formats import bundle, response
from pylinkwrap.formats.object_file import ELF
from pylinkwrap.host.arguments import cc, ld
from pylinkwrap.host.arguments.calling_driver import JOURNAL, names_gpus
from pylinkwrap.host.arguments.line import RELOCATABLE
from pylinkwrap.host.arguments.options import BUILD_OPTION
from pylinkwrap.system.places import CLANG_DRIVERS, program_name
from pylinkwrap.toolchain.shims import BUNDLER, DEVICE_LINKER

_TRIPLE = "amdgcn-amd-amdhsa"
# clang starts every AMDGPU device link with these arguments.
_LLD_PREFIX = ["-flavor", "gnu", "-m", "elf64_amdgpu", "--no-undefined", "-shared"]
_OPTIONS_THAT_KEEP_FILES = ("-save-temps", "--save-temps", "-working-directory")
_ASSUMED_GPU = "gfx906"  # clang's default, if the user names no GPU
_DAY = 24 * 3600
_COMPILERS = (*CLANG_DRIVERS, "llvm-mc")


def may_link_device_code(driver_words: list[str], tool_words: list[str]) -> bool:
    """Tell whether this call of clang may link relocatable device code.

    This is a quick way to rule out the many calls that only compile. A configuration file may hold -fgpu-rdc.
    """
    preceded = zip(["", *driver_words], driver_words, strict=False)
    words = {word for previous, word in preceded if not cc.takes_value(previous)}
    if words & {"-c", "-S", "-E"} or any(word.startswith(_OPTIONS_THAT_KEEP_FILES) for word in words):
        return False
    return "-unbundle" in tool_words or any(word.startswith(("-fgpu-rdc", "-fcuda-rdc", "--config")) for word in words)


def question(driver_words: list[str]) -> list[str]:
    """Return the arguments that make clang print its steps.

    -MJ is removed, because clang would delete the file that it names even under `-###`.
    """
    preceded = zip(["", *driver_words], driver_words, strict=False)
    return ["-###", *(word for previous, word in preceded if previous != "-MJ" and not word.startswith("-MJ"))]


def can_take_over(printed: str, shims: str) -> bool:
    """Tell whether we know each step that `clang -###` printed, and each step with device code runs one of `shims`."""
    commands = [
        response.split(os.fsencode(line), response.GNU) for line in printed.split("\n") if line.startswith(' "')
    ]
    if not commands or not _is_in(shims, commands[-1][0]):
        return False
    steps = commands[:-1]
    linker, *words = commands[-1]
    command = ld.read(linker, words)

    fat_binaries = []
    for step in steps:
        fat_binaries += [path for path in _values(step, "-output=") if path.endswith(".hipfb")]
    return (
        program_name(linker).startswith("ld")
        and command.container == ELF
        and len(fat_binaries) == 1
        and command.output_kind != RELOCATABLE
        and _object_of(fat_binaries[0]) in words
        and all(_is_known_step(step, shims) for step in steps)
    )


def _is_known_step(step: list[str], shims: str) -> bool:
    """Tell whether a command of clang's is a device link or a bundler call through our shims, or a compilation."""
    name = program_name(step[0])
    words = step[1:]
    if name == DEVICE_LINKER:
        return _is_in(shims, step[0]) and words[: len(_LLD_PREFIX)] == _LLD_PREFIX and "-o" in words
    if name == BUNDLER:
        writes_fat_binary = any(path.endswith(".hipfb") for path in _values(words, "-output="))
        is_for_hip = all(target.startswith(("host-", "hip")) and "spirv" not in target for target in _targets(words))
        unbundles = "-unbundle" in words and _values(words, "-type=") in (["o"], ["a"])
        return _is_in(shims, step[0]) and is_for_hip and (writes_fat_binary or unbundles)
    return name.startswith(_COMPILERS) and "-fcuda-include-gpubinary" not in words


def _is_in(folder: str, program: str) -> bool:
    """Tell whether a program is directly in this folder."""
    parent = os.path.dirname(program)
    return os.path.normpath(parent) == os.path.normpath(folder) or os.path.realpath(parent) == os.path.realpath(folder)


def note_call(journal: str, argv: list[str]) -> bool:
    """Start the journal with this call of a tool. Return False if that is not possible."""
    record = [program_name(argv[0]), str(len(argv) - 1), *argv[1:]]
    try:
        with open(journal, "xb", opener=lambda path, flags: os.open(path, flags | os.O_APPEND, 0o600)) as file:
            file.write(os.fsencode("\0".join(record) + "\0"))
    except OSError:
        return False
    return True


def remove_abandoned_journals(journal: str) -> None:
    """Delete the journals beside this one that are more than a day old.

    A clang that fails to compile a source, or is interrupted, never runs the linker that would delete its journal.
    """
    with os.scandir(os.path.dirname(journal)) as entries:
        for entry in entries:
            if not entry.name.startswith(JOURNAL):
                continue
            with suppress(OSError):
                if entry.stat().st_mtime < time.time() - _DAY:
                    os.unlink(entry.path)


def take_calls(journal: str) -> list[list[str]]:
    """Return the calls in a journal, each as a tool's name and its arguments, and delete the journal."""
    with open(journal, "rb") as file:
        fields = os.fsdecode(file.read()).split("\0")[:-1]
    os.unlink(journal)
    calls = []
    at = 0
    while at < len(fields):
        end = at + 2 + int(fields[at + 1])
        calls.append([fields[at], *fields[at + 2 : end]])
        at = end
    return calls


def as_our_command_line(words: list[str], calls: list[list[str]], driver_words: list[str]) -> list[str]:
    """Return the linker's arguments with the user's own objects, and with our options for what the calls asked."""
    bundler_calls = [call for call in calls if call[0] == BUNDLER]
    unbundlings = [call for call in bundler_calls if "-unbundle" in call]
    [bundling] = [call for call in bundler_calls if "-unbundle" not in call]

    originals = {}  # for each file that clang would have unbundled, the user's file that it comes from
    for call in unbundlings:
        for path in _values(call, "-output="):
            originals[path] = _values(call, "-input=")[0]
    fat_binary_object = _object_of(_values(bundling, "-output=")[0])
    host_words = [originals.get(word, word) for word in words if word != fat_binary_object]

    # For -lNAME clang takes device code from libNAME.a even if the host links libNAME.so.
    archives = [_values(call, "-input=")[0] for call in unbundlings if "-type=a" in call]
    for path in dict.fromkeys(archives):
        if path not in host_words and os.path.exists(path[:-2] + ".so"):
            host_words.append(path)

    options = ["--as-hip-link"]
    users_words = [word.removeprefix(BUILD_OPTION + "=") for word in words]
    links = _device_links_by_gpu(calls, bundling)
    is_assumed = list(links) == [_ASSUMED_GPU] and not names_gpus(driver_words)
    if not is_assumed and not _values(users_words, "--device-arch"):
        options += [f"--device-arch={arch}" for arch in links]

    overridden: tuple[str, ...] = ("-plugin-opt=mcpu=",)
    if any(word.startswith(("--opt-level", "--device-compiler=-O", "--compiler-arg=-O")) for word in users_words):
        overridden += ("-plugin-opt=O", "--lto-CGO")
    options += _linker_options({arch: _settings(call, overridden) for arch, call in links.items()})

    for arch, call in links.items():
        for path in _inputs_of(call):
            if path not in originals:  # clang has compiled it in this run
                options.append(f"--device-input=hip-{_TRIPLE}:{arch}={path}")
    options += [f"--device-order={path}" for path in _device_order(list(links.values()), originals)]
    return options + _compression_options(bundling) + host_words


def _device_links_by_gpu(calls: list[list[str]], bundling: list[str]) -> dict[str, list[str]]:
    """Map each GPU to the call of the device linker for it. The bundler's call tells which output is for which GPU."""
    # The bundler's first target and input are the host's.
    archs = [bundle.split_id(bundle_id)[2] for bundle_id in _targets(bundling)[1:]]
    images = _values(bundling, "-input=")[1:]
    arch_of = dict(zip(images, archs, strict=True))
    return {arch_of[call[_output_at(call)]]: call for call in calls if call[0] == DEVICE_LINKER}


def _compression_options(bundling: list[str]) -> list[str]:
    """Return our options for the compression that the bundler was asked for."""
    if "-compress" not in bundling and "--compress" not in bundling:
        return []
    levels = _values(bundling, "-compression-level=") + _values(bundling, "--compression-level=")
    return ["--compress", *(f"--compression-level={level}" for level in levels)]


def _device_order(calls: list[list[str]], originals: dict[str, str]) -> list[str]:
    """Return the user's files in the order in which these calls of lld read their device code."""
    numbered: list[tuple[int, str]] = []
    for call in calls:
        numbered += enumerate(_inputs_of(call))
    return list(dict.fromkeys(originals.get(path, path) for _, path in sorted(numbered)))


def _inputs_of(call: list[str]) -> list[str]:
    """Return the files that a call of lld links. They stand between the output and --no-whole-archive."""
    return call[_output_at(call) + 1 : -1]


def _output_at(call: list[str]) -> int:
    """Return the index of the output's path, which follows the last -o."""
    return len(call) - call[::-1].index("-o")


def _settings(call: list[str], overridden: tuple[str, ...]) -> list[str]:
    """Return the arguments that the driver's options have added to a call of lld.

    The user's own words follow --whole-archive, so that option stays only if they name an input.
    """
    words = [word for word in call[1 + len(_LLD_PREFIX) : _output_at(call) - 1] if not word.startswith(overridden)]
    if any(word.name in ("", "library") for word in ld.split_words(words)):
        return [*words, "--no-whole-archive"]
    return [word for word in words if word != "--whole-archive"]


def _linker_options(settings: dict[str, list[str]]) -> list[str]:
    """Return `--device-linker` options for each GPU's settings. They name the GPU only if those differ."""
    first, *others = settings.values()
    if all(words == first for words in others):
        return [f"--device-linker={_TRIPLE}={word}" for word in first]

    options = []
    for arch, words in settings.items():
        options += [f"--device-linker={_TRIPLE}:{arch}={word}" for word in words]
    return options


def _values(words: list[str], option: str) -> list[str]:
    """Return the value of each word that starts with `option`."""
    return [word.removeprefix(option) for word in words if word.startswith(option)]


def _targets(words: list[str]) -> list[str]:
    """Return the bundle ids in a bundler's `-targets=` options."""
    return ",".join(_values(words, "-targets=")).split(",")


def _object_of(fat_binary: str) -> str:
    """Return the object that holds a fat binary: clang assembles NAME-1a2b3c.hipfb into NAME.o."""
    return fat_binary.rpartition("-")[0] + ".o"
