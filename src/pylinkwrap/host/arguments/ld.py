"""This module parses the ld dialect, which GNU ld, gold, ld.lld and mold use for ELF and for MinGW."""

from __future__ import annotations

import os

from pylinkwrap.formats.object_file import COFF, ELF
from pylinkwrap.formats.response import GNU
from pylinkwrap.host.arguments import line
from pylinkwrap.host.arguments.line import Additions, Dialect, InputRequest, LinkCommand
from pylinkwrap.record import Record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

# The one-letter options that take a value, with the names under which we report them.
_SHORT = {"o": "output", "l": "library", "L": "library-path", "T": "script", "b": "format", "R": "just-symbols",
          "c": "mri-script", **{letter: letter for letter in "aAefFhImOPuyYz"}}  # fmt: skip

# Options whose value is a file that the linker reads.
READS_FILE = frozenset(
    """call-graph-ordering-file dT default-script dynamic-list export-dynamic-symbol-list in-implib irpgo-profile
    just-symbols lto-sample-profile mri-script remap-inputs-file retain-symbols-file script section-ordering-file
    symbol-ordering-file version-script""".split()
)
# Options whose value may be the next word. That word is never an input, whatever it looks like.
TAKES_VALUE = READS_FILE | frozenset(
    """Map Tbss Tdata Tldata-segment Trodata-segment Ttext Ttext-segment android-memtag-mode architecture
    assert audit auxiliary base-file base_file bp-compression-sort bp-startup-sort
    build-id-chunk-size-for-treehash build-id-min-file-size-for-treehash call-graph-profile-sort chroot
    compress-debug-sections compress-sections ctf-share-types debug defsym delayload depaudit dependency-file
    dependent-load-flag directory dll-search-prefix dynamic-linker entry error-handling-script error-limit
    exclude-libs exclude-modules-for-implib exclude-symbols export-dynamic-symbol file-alignment filler filter fini
    flavor format fuse-ld gpsize hash-bucket-empty-fraction hash-size hash-style heap icf icf-iterations
    ignore-unresolved-symbol image-base incremental-base incremental-patch init keep-unique library library-path
    load-pass-plugin lto-aa-pipeline lto-basic-block-sections lto-cs-profile-file lto-known-safe-vtables
    lto-newpm-passes lto-partitions major-image-version major-os-version major-subsystem-version max-cache-size
    minor-image-version minor-os-version minor-subsystem-version mllvm oformat opt-remarks-filename
    opt-remarks-format opt-remarks-hotness-threshold opt-remarks-passes optimize orphan-handling out-implib output
    output-def pack-dyn-relocs pdb plugin plugin-opt print-symbol-counts print-symbol-order
    randomize-section-padding remap-inputs reproduce require-defined rosegment-gap rpath rpath-link rsp-quoting
    section-alignment section-start shuffle-sections soname sort-section spare-dynamic-tags
    split-stack-adjust-size stack stub-group-size subsystem sysroot target2 task-link thinlto-cache-dir
    thinlto-cache-policy thinlto-distributor thinlto-distributor-arg thinlto-jobs thinlto-remote-compiler
    thinlto-remote-compiler-arg thinlto-remote-compiler-prepend-arg thinlto-single-module thread-count
    thread-count-final thread-count-initial thread-count-middle thumb-entry time-trace-granularity trace-symbol
    undefined undefined-glob unresolved-symbols version-exports-section warn-backrefs-exclude why-extract why-live
    wrap""".split()
)
# Some linkers take the next word as the value of these, and others do not. We judge by how that word begins.
_DIGITS = tuple("0123456789")
_MAY_TAKE_VALUE = {
    "G": _DIGITS,
    "threads": _DIGITS,
    "package-metadata": ("{", "%"),
    "flto-partition": ("1to1", "balanced", "cache", "max", "none", "one"),
    "Xlink": ("-", "/"),
}
# The options that apply to the inputs after them, each with the switch that it sets.
_STATE = {
    **dict.fromkeys(("Bstatic", "static", "dn", "non_shared", "N", "n", "omagic", "nmagic"), ("static", True)),
    **dict.fromkeys(("Bdynamic", "dy", "call_shared"), ("static", False)),
    "whole-archive": ("whole", True),
    "no-whole-archive": ("whole", False),
    "start-lib": ("lazy", True),
    "end-lib": ("lazy", False),
}
_OUTPUT_KINDS = {
    **dict.fromkeys(("shared", "Bshareable", "dll"), line.SHARED_LIBRARY),
    **dict.fromkeys(("r", "i", "Ur", "relocatable"), line.RELOCATABLE),
}
STRIPS_ALL = ("s", "strip-all")
_STRIPS_DEBUG = ("S", "strip-debug")
_REPORTS = ("Map", "print-archive-stats", "print-symbol-counts", "why-extract")
_LAYOUT_OPTIONS = ("script", "Ttext", "Tdata", "Tbss", "Ttext-segment", "Trodata-segment", "Tldata-segment")
_QUESTIONS = ("version", "help", "target-help")
_FLAGS = frozenset({*_STATE, *_OUTPUT_KINDS, *_QUESTIONS, "push-state", "pop-state", "gc-sections",
                    "no-gc-sections", "nostdlib", "export-dynamic", "trace", "thread", "threads", "no-undefined",
                    "print-map", "repro", "build-id", "time-trace", "dynamic", "stats", "pie", "eh-frame-hdr",
                    "as-needed", "no-as-needed", "cref", "save-temps", "print-gc-sections", "print-archive-stats",
                    "start-group", "end-group", "strip-all", "strip-debug", "discard-all",
                    "allow-shlib-undefined", "no-allow-shlib-undefined"})  # fmt: skip
_KNOWN = TAKES_VALUE | _FLAGS | _MAY_TAKE_VALUE.keys()

# The machine and the file format for each value of -m.
EMULATIONS = {
    "elf_x86_64": ("x86_64", ELF), "aarch64linux": ("aarch64", ELF), "aarch64elf": ("aarch64", ELF),
    "elf_i386": ("i386", ELF), "armelf_linux_eabi": ("arm", ELF), "elf64lppc": ("powerpc64le", ELF),
    "elf64lriscv": ("riscv64", ELF), "elf64loongarch": ("loongarch64", ELF),
    "i386pep": ("x86_64", COFF), "i386pe": ("i386", COFF), "arm64pe": ("aarch64", COFF),
}  # fmt: skip


class Word(Record):
    """An option under its long name, or an input under the name ''. It fills words[start:end]."""

    name: str
    value: str
    start: int
    end: int


def _option(word: str) -> tuple[str, str | None]:
    """Return an option's name, with its value if that is in the same word."""
    two_dashes = word.startswith("--")
    name, equals, value = word[2 if two_dashes else 1 :].partition("=")
    may_be_long = (two_dashes or word[1] not in _SHORT) and (len(name) > 2 or name == "Ma")
    if may_be_long and name not in _KNOWN:  # GNU ld accepts any unambiguous beginning
        longer = [known for known in _KNOWN if known.startswith(name)]
        # Whole words, such as --rosegment before -gap, are more likely a flag of their own.
        if len(longer) == 1 and not (longer[0] in TAKES_VALUE and longer[0][len(name)] == "-"):
            name = longer[0]
    if two_dashes or (name in _KNOWN and name not in ("output", "omagic", "oformat")):
        return name, value if equals else None
    if word[1] in _SHORT:
        return _SHORT[word[1]], word[2:] or None
    return name, ""


def takes_value(word: str) -> bool:
    """Tell whether this option takes the next word as its value."""
    if len(word) < 2 or word[0] != "-":
        return False
    name, value = _option(word)
    return value is None and (name in TAKES_VALUE or name in _SHORT)


def split_words(words: list[str]) -> Iterator[Word]:
    """Yield the options and the inputs of a command line, in order."""
    at = 0
    while at < len(words):
        word = words[at]
        start = at
        at += 1
        if len(word) < 2 or word[0] != "-":
            yield Word("", word, start, at)
            continue
        name, value = _option(word)
        if value is None and at < len(words) and (name in TAKES_VALUE or name in _SHORT or _is_value(words[at], name)):
            value = words[at]
            at += 1
        yield Word(name, value or "", start, at)


def _is_value(word: str, option: str) -> bool:
    """Tell whether a word is the value of an option that takes one only in some linkers."""
    return word.startswith(_MAY_TAKE_VALUE.get(option, ())) and not os.path.isfile(word)


def read(linker: str, words: list[str]) -> LinkCommand:
    """Parse the arguments of a linker into a `LinkCommand`."""
    requests: list[InputRequest] = []
    dirs: list[str] = []
    state = {"static": False, "whole": False, "lazy": False}
    saved: list[dict[str, bool]] = []  # the stack of --push-state
    last: dict[str, str] = {}  # the last value of each option that needs no handling of its own
    repeated: dict[str, list[str]] = {"wrap": [], "defsym": [], "rpath": [], "rpath-link": [], "file": []}
    output_kind = line.EXECUTABLE
    machine = ""
    container = COFF if "-mingw32" in linker else ELF
    given: dict[str, str] = {}  # every option, with its last value

    for name, value, _, _ in split_words(words):
        given.pop(name, None)  # so that the options stay in the order of their last use
        given[name] = value
        if name in ("", "library", "script", "dT", "default-script"):
            how = {"": line.FILE, "library": line.LIBRARY}.get(name, line.SCRIPT)
            if value and (how == line.SCRIPT or last.get("format") != "binary"):
                requests.append(InputRequest(value, how, state["static"], state["whole"], state["lazy"]))
        elif name == "library-path":
            dirs.append(value)
        elif name in _STATE:
            switch, is_on = _STATE[name]
            state[switch] = is_on
        elif name == "push-state":
            saved.append(dict(state))
        elif name == "pop-state" and saved:
            state = {**saved.pop(), "lazy": state["lazy"]}
        elif name in _OUTPUT_KINDS:
            output_kind = _OUTPUT_KINDS[name]
        elif name == "m":
            machine, container = EMULATIONS.get(value, (machine, container))
        elif name in ("gc-sections", "no-gc-sections"):
            last["gc"] = name
        elif name == "z":
            last[f"z {value}"] = ""
        elif name in ("wrap", "defsym"):
            repeated[name].append(value)
        elif name == "rpath-link":
            repeated[name] += value.split(":")
        elif name == "rpath" or (name == "just-symbols" and not os.path.isfile(value)):  # -R FOLDER is an rpath
            repeated["rpath"] += value.split(":")
        elif name in READS_FILE:
            repeated["file"].append(value)
        else:
            last[name] = value

    if os.path.basename(linker) == "collect2" and "fuse-ld" in last:  # gcc runs the linker through collect2
        linker = f"ld.{last['fuse-ld']}"
    if output_kind == line.RELOCATABLE:
        requests = [request._replace(static=True) for request in requests]
    has_loader = "dynamic-linker" in last or "I" in last
    is_static = not has_loader and ("no-dynamic-linker" in last or state["static"])
    return LinkCommand(
        words,
        requests,
        dirs,
        output=last.get("output", ""),
        output_kind=output_kind,
        container=container,
        machine=machine,
        sysroot=last.get("sysroot", ""),
        uses_builtin_dirs="nostdlib" not in last,
        collects_garbage=last.get("gc") == "gc-sections",
        dependency_file=last.get("dependency-file", ""),
        only_asks=any(question in last for question in _QUESTIONS),
        linker=linker,
        allows_duplicates="allow-multiple-definition" in last or "z muldefs" in last,
        is_static_program=is_static and output_kind == line.EXECUTABLE and container == ELF,
        wrapped=tuple(repeated["wrap"]),
        assignments=tuple(repeated["defsym"]),
        rpaths=tuple(repeated["rpath"]),
        link_paths=tuple(repeated["rpath-link"]),
        strips=_what_is_stripped(last),
        refuses_undefined="no-undefined" in last or "z defs" in last,
        report_files=tuple(last[name] for name in _REPORTS if last.get(name)),
        option_files=tuple(repeated["file"]),
        soname=given.get(_last_of(given, "soname", "h") or "soname", ""),
        emulation=given.get("m", ""),
        asks_for_static="static" in given,
        places_sections=any(name in given for name in _LAYOUT_OPTIONS),
        exports_symbols=any(name == "E" or name.startswith(("export-dynamic", "dynamic-list")) for name in given),
        has_plugin="plugin" in given,
        has_start_stop_gc="z start-stop-gc" in last,
        unresolved_symbols=given.get("unresolved-symbols", ""),
        allows_undefined_in_libraries=_allows_undefined_in_libraries(given),
    )


def _what_is_stripped(options: dict[str, str]) -> str:
    """Return the value for `LinkCommand.strips`, which is "" if the options strip nothing."""
    if options.keys() & STRIPS_ALL:
        return line.EVERYTHING
    return line.DEBUG if options.keys() & _STRIPS_DEBUG else ""


def _last_of(given: dict[str, str], *names: str) -> str | None:
    """Return the one of these options that was given last."""
    return next((name for name in reversed(given) if name in names), None)


def _allows_undefined_in_libraries(given: dict[str, str]) -> bool:
    """Tell whether the options let the link succeed although a shared library has undefined symbols."""
    if _last_of(given, "allow-shlib-undefined", "no-allow-shlib-undefined") == "allow-shlib-undefined":
        return True
    is_ignored = given.get("unresolved-symbols") in ("ignore-all", "ignore-in-shared-libs")
    return is_ignored or "warn-unresolved-symbols" in given


def closing_options(command: LinkCommand, additions: Additions) -> list[str]:
    """Return our options, which go last, after any that undo a state that the user's arguments leave on."""
    is_needed = {"--end-lib": False, "--no-whole-archive": False}
    if additions.options:
        for name, _, _, _ in split_words(command.words):
            if name in ("start-lib", "end-lib"):
                is_needed["--end-lib"] = name == "start-lib"
            elif name in ("whole-archive", "no-whole-archive"):
                is_needed["--no-whole-archive"] = name == "whole-archive"
    return [*(option for option, needed in is_needed.items() if needed), *additions.options]


def surround(command: LinkCommand, additions: Additions) -> tuple[list[str], list[str]]:
    """Return the words that go before and after the user's arguments.

    Our objects go first, so that every library is searched after them and their constructor runs earliest.
    """
    output = ["-o", additions.output] if additions.output else []
    return list(additions.objects), closing_options(command, additions) + output


DIALECT = Dialect(line.LD, GNU, takes_value, lambda linker, words, _children: read(linker, words), surround)
