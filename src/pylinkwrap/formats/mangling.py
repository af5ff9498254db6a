"""Mangled names, read with LLVM's demanglers. A link whose names all match never imports this.

_Z...              Itanium C++
_ZN...17hHASHE     Rust, legacy: the path and a hash; generic arguments are only in the hash
_R...              Rust, v0: the path with its generic arguments
?...               Microsoft C++
"""

from __future__ import annotations

import re

import pycxxfilt

from pylinkwrap.record import Record

_LEGACY_RUST = re.compile(r"_ZN.*17h[0-9a-f]{16}E(\..*)?", re.DOTALL)
_LEGACY_ESCAPES = {"SP": "@", "BP": "*", "RF": "&", "LT": "<", "GT": ">", "LP": "(", "RP": ")", "C": ","}
_OPENMP_KERNEL = re.compile(r"__omp_offloading_[0-9a-f]+_[0-9a-f]+_(.+)_l(\d+)(_\d+)?", re.DOTALL)
_ANONYMOUS = "(anonymous namespace)"
_MAX_LENGTH = 1 << 14


class Name(Record):
    """What matching compares. Spaces are removed, and Rust's `::<` is written `<`."""

    signature: str  # with C++ parameters
    path: str  # with generic arguments
    last: str  # the last segment of the path; empty for a generic item


def is_legacy_rust(symbol: str) -> bool:
    return _LEGACY_RUST.fullmatch(symbol) is not None


def demangle(symbol: str) -> str:
    """Without hashes and disambiguators. A name that is not mangled comes back as it is."""
    try:
        text = (
            pycxxfilt.demangle(symbol) if symbol.startswith(("_Z", "_R", "?")) and len(symbol) < _MAX_LENGTH else None
        )
    except ValueError:
        text = None
    if text is None:
        return symbol
    text = re.sub(r" \(\.[^()]*\)$", "", text)  # a suffix from LTO
    if not is_legacy_rust(symbol):
        return text
    text = re.sub(r"(^|::)_\$", r"\1$", re.sub(r"::h[0-9a-f]{16}$", "", text)).replace("..", "::")
    return re.sub(r"\$([A-Z]{1,2}|u[0-9a-f]{2,4})\$", _unescape, text)


def _unescape(found: re.Match[str]) -> str:
    return chr(int(found[1][1:], 16)) if found[1].startswith("u") else _LEGACY_ESCAPES.get(found[1], found[0])


def parse_name(symbol: str) -> Name:
    """Of a mangled name, or of one that is already spelled as a path."""
    text = demangle(symbol).replace(_ANONYMOUS, "{anonymous}").replace(" ::", "::").replace(":: ", "::")
    depth = start = segment = 0
    end = len(text)
    for at, character in enumerate(text):
        if character == "(" and depth == 0:
            end = at
            break
        depth += (character in "<[{") - (character in ">]}" and text[at - 1] != "-")
        if depth == 0 and character == " ":
            start = segment = at + 1  # what came before is a return type or calling convention
        elif depth == 0 and character == ":":
            segment = at + 1
    path = _squeeze(text[start:end])
    return Name(_squeeze(text[start:]), path, "" if "<" in path[1:] else text[segment:end])


def _squeeze(text: str) -> str:
    return text.replace(" ", "").replace("::<", "<")


def openmp_region(symbol: str) -> tuple[str, str] | None:
    """The enclosing function and the line of an OpenMP kernel."""
    found = _OPENMP_KERNEL.fullmatch(symbol)
    return (found[1], found[2]) if found else None


def describe(symbol: str) -> str:
    """The symbol, and what it means if that differs."""
    if region := openmp_region(symbol):
        return f"{symbol} (the target region in {demangle(region[0])}, line {region[1]})"
    readable = demangle(symbol)
    return symbol if readable == symbol else f"{readable} ({symbol})"
