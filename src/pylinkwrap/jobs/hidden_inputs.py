"""Finds what a tool reads although its command line does not name it, so that a cache key can include that too."""

from __future__ import annotations

import os

from pylinkwrap.formats.binary import contains, decode

# How the variables begin that lld, LLVM, the bundler and NVIDIA's tools read.
_VARIABLES = ("LLD_", "LLVM_OVERRIDE_", "COMPRESSED_BUNDLE_", "OFFLOAD_BUNDLER_", "CUDA_DEVCODE_", "PTXAS", "NVLINK",
              "FATBINARY", "LD_PRELOAD")  # fmt: skip
_WRITES_FILES = "LLD_REPRODUCE"
_BITCODE = b"BC\xc0\xde"
_LONGEST_SCRIPT = 1 << 16
_QUOTES_AND_SEPARATORS = str.maketrans(dict.fromkeys("\"'=;()`", " "))


def settings_of_tools(environment: dict[str, str]) -> list[str]:
    """Return the environment variables that can change a tool's result, as NAME=VALUE."""
    return sorted(f"{name}={value}" for name, value in environment.items() if name.startswith(_VARIABLES))


def asks_for_side_effects(environment: dict[str, str]) -> bool:
    """Tell whether the environment makes a tool write other files, so that the cache must not skip its run."""
    return _WRITES_FILES in environment


def programs_behind(path: str) -> list[str]:
    """Return a program and, if it is a script, the programs that it may run.

    Those are the executables that the script names by an absolute path, or as in `$(dirname $0)/tool`.
    """
    programs = [path]
    for program in programs:  # the list grows while we go through it
        with open(program, "rb") as file:
            text = file.read(_LONGEST_SCRIPT) if file.read(2) == b"#!" else b""
        words = decode(text).partition("\n")[2].replace("\0", " ").translate(_QUOTES_AND_SEPARATORS).split()
        folder = os.path.dirname(os.path.realpath(program))

        for word in words:
            if "/" not in word:
                continue
            for candidate in (word, f"{folder}/{word.partition('/')[2]}"):
                is_program = os.path.isabs(candidate) and os.path.isfile(candidate) and os.access(candidate, os.X_OK)
                if is_program and candidate not in programs:
                    programs.append(candidate)
    return programs


def may_include_files(content: memoryview) -> bool:
    """Tell whether the content has bitcode whose assembly uses `.include` or `.incbin`.

    Only LTO will read those files.
    """
    if not contains(content, _BITCODE):
        return False

    spellings: list[bytes] = []
    for directive in (b".include", b".incbin", b".INCLUDE", b".INCBIN"):
        spellings += _in_a_record(directive)
    return contains(content, *spellings)


def _in_a_record(text: bytes) -> list[bytes]:
    """Return the byte strings that this text may appear as in a bitcode record, one for each bit offset.

    Assembly is stored as two 6-bit pieces for each character. The partial bytes at both ends are left out.
    """
    bits = sum((character & 31 | 32 | character >> 5 << 6) << 12 * at for at, character in enumerate(text))
    size = 12 * len(text) // 8
    return [(bits << shift).to_bytes(size + 1, "little")[1:size] for shift in range(8)]
