"""What a tool reads that its command line does not name."""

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
    return sorted(f"{name}={value}" for name, value in environment.items() if name.startswith(_VARIABLES))


def asks_for_side_effects(environment: dict[str, str]) -> bool:
    return _WRITES_FILES in environment


def programs_behind(path: str) -> list[str]:
    """A program, and if it is a script, the programs that it names by their paths or has beside it."""
    found = [path]
    for program in found:  # grows
        with open(program, "rb") as file:
            text = file.read(_LONGEST_SCRIPT) if file.read(2) == b"#!" else b""
        words = decode(text).partition("\n")[2].replace("\0", " ").translate(_QUOTES_AND_SEPARATORS).split()
        folder = os.path.dirname(os.path.realpath(program))
        for named in (named for word in words if "/" in word for named in (word, f"{folder}/{word.partition('/')[2]}")):
            if os.path.isabs(named) and os.path.isfile(named) and os.access(named, os.X_OK) and named not in found:
                found.append(named)
    return found


def may_include_files(content: memoryview) -> bool:
    """Whether it has bitcode with `.include` or `.incbin` in assembly, which only LTO will carry out."""
    spellings = (piece for word in (b".include", b".incbin", b".INCLUDE", b".INCBIN") for piece in _in_a_record(word))
    return contains(content, _BITCODE) and contains(content, *spellings)


def _in_a_record(text: bytes) -> list[bytes]:
    """Assembly is stored as 6-bit pieces, two for each character, at any bit. These are the whole bytes of that."""
    bits = sum((character & 31 | 32 | character >> 5 << 6) << 12 * at for at, character in enumerate(text))
    size = 12 * len(text) // 8
    return [(bits << shift).to_bytes(size + 1, "little")[1:size] for shift in range(8)]
