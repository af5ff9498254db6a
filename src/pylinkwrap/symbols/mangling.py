"""Reads mangled names with LLVM's demanglers. The demanglers are not loaded in a link whose names all match.

_Z...              Itanium C++
_ZN...17hHASHE     Rust, legacy: the path and a hash; generic arguments are only in the hash
_R...              Rust, v0: the path with its generic arguments
?...               Microsoft C++
"""

from __future__ import annotations

from pylinkwrap.formats.binary import pattern
from pylinkwrap.record import Record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from re import Match

_LEGACY_RUST = r"(?s)_ZN.*17h[0-9a-f]{16}E(\..*)?"
_LEGACY_ESCAPES = {"SP": "@", "BP": "*", "RF": "&", "LT": "<", "GT": ">", "LP": "(", "RP": ")", "C": ","}
TARGET_REGION = "__omp_offloading_"  # the prefix of an OpenMP kernel's name
_OPENMP_KERNEL = r"(?s)__omp_offloading_[0-9a-f]+_[0-9a-f]+_.+_l(\d+)(_\d+)?"
# Clang puts one of these and the file's id after the device's name of a static symbol. HIP has dots, and CUDA has none.
STATIC_MARKERS = (".static.", ".intern.", "__static__", "__intern__")
STATIC_MARKER_PATTERN = "|".join(STATIC_MARKERS).replace(".", r"\.")
_FILE_SUFFIX = rf"(?:{STATIC_MARKER_PATTERN}|\.llvm\.)[0-9a-f]+$"  # LTO adds the last
_ANONYMOUS = "(anonymous namespace)"
_MAX_LENGTH = 1 << 14
_LONGEST_DESCRIPTION = 240


class Name(Record):
    """The forms of a demangled name that we compare to match kernels. Spaces are removed, and Rust's `::<` is `<`."""

    signature: str  # with C++ parameters
    path: str  # with generic arguments
    last: str  # the last segment of the path; empty for a generic item


class Region(Record):
    """Where an OpenMP kernel was written."""

    function: str
    line: str


def is_legacy_rust(symbol: str) -> bool:
    """Tell whether the symbol has Rust's legacy mangling, which hides generic arguments in a hash."""
    return pattern(_LEGACY_RUST).fullmatch(symbol) is not None


def without_file_prefix(symbol: str) -> str:
    """Remove the file's id, and its length, that nvcc has put before the name of a static kernel or variable."""
    if not symbol.startswith("__nv_static_"):
        return symbol
    prefix = pattern(r"__nv_static_(\d{1,4})_").match(symbol)
    if not prefix:
        return symbol
    id_length = int(prefix[1])
    return symbol[prefix.end() + id_length + 1 :] or symbol


def without_file_suffix(symbol: str) -> str:
    """Remove the file's id that clang or LTO has put after the name of a static kernel or variable."""
    return pattern(_FILE_SUFFIX).sub("", symbol)


def demangle(symbol: str) -> str:
    """Return the readable name, without hashes and disambiguators. A name that is not mangled is returned as it is."""
    symbol = without_file_prefix(symbol)
    if not symbol.startswith(("_Z", "_R", "?")) or len(symbol) >= _MAX_LENGTH:
        return symbol
    import pycxxfilt

    try:
        text = pycxxfilt.demangle(symbol)
    except ValueError:
        text = None
    if text is None:
        return symbol
    text = pattern(r" \(\.[^()]*\)$").sub("", text)  # a suffix from LTO
    if not is_legacy_rust(symbol):
        return text
    text = pattern(r"::h[0-9a-f]{16}$").sub("", text)
    text = pattern(r"(^|::)_\$").sub(r"\1$", text).replace("..", "::")
    return pattern(r"\$([A-Z]{1,2}|u[0-9a-f]{2,4})\$").sub(_unescape, text)


def _unescape(found: Match[str]) -> str:
    """Return the character that an escape in a legacy Rust name stands for, such as `<` for `$LT$`."""
    return chr(int(found[1][1:], 16)) if found[1].startswith("u") else _LEGACY_ESCAPES.get(found[1], found[0])


def parse_name(symbol: str) -> Name:
    """Return the forms that we compare of a mangled name, or of a name that is already written as a path."""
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
    """Remove the spaces from a name, and write Rust's `::<` as `<`."""
    return text.replace(" ", "").replace("::<", "<")


def openmp_region(symbol: str) -> Region | None:
    """Return the function and the line of an OpenMP kernel, or None if the symbol is no such kernel."""
    match = pattern(_OPENMP_KERNEL).fullmatch(symbol)
    return Region(function_of_region(symbol), match[1]) if match else None


def function_of_region(kernel: str) -> str:
    """Return the symbol of the function that holds an OpenMP kernel, from `__omp_offloading_ID_ID_FUNCTION_lLINE`."""
    function_and_line = kernel.removeprefix(TARGET_REGION).split("_", 2)[-1]
    return function_and_line.rpartition("_l")[0] or function_and_line


def kernel_name(symbol: str) -> str:
    """Return a kernel's readable name. SYCL's symbol for a kernel is that of the `typeinfo name` of a type."""
    return demangle(symbol).removeprefix("typeinfo name for ")


def describe(symbol: str) -> str:
    """Return a symbol as messages show it, with its readable name if that differs."""
    if region := openmp_region(symbol):
        return f"{symbol} (the target region in {demangle(region.function)}, line {region.line})"
    readable = demangle(symbol)
    return symbol if readable == symbol else f"{readable} ({symbol})"


def describe_briefly(symbol: str) -> str:
    """Return what `describe` does, or only the template's name if that would fill several lines."""
    description = describe(symbol)
    if len(description) <= _LONGEST_DESCRIPTION:
        return description
    name = kernel_name(symbol)
    return name if len(name) <= _LONGEST_DESCRIPTION // 2 else f"{without_template_arguments(name)}<...>"


def without_template_arguments(name: str) -> str:
    """Return a demangled name without its parameters and without any template arguments."""
    template = parse_name(name).path or name
    while template != (shorter := pattern(r"<[^<>]*>").sub("", template)):
        template = shorter
    return template


def has_internal_linkage(name: str) -> bool:
    """Tell whether a C++ name belongs to one file, because it involves something static or in an unnamed namespace.

    The mangling marks something static with an `L` before the length of its name. An `L` may also end an identifier,
    or begin a template argument. Only the mark can be left out without changing the demangled name.
    """
    if name.startswith(("_ZL", "_ZZL")) or "_GLOBAL__N_" in name or "?A0x" in name:
        return True
    if not name.startswith("_Z"):
        return False
    position = name.find("L")
    while position >= 0:
        rest = name[position + 1 :]
        if rest[:1].isdigit() and demangle(name[:position] + rest) == demangle(name):
            return True
        position = name.find("L", position + 1)
    return False


def is_target_region(symbol: str) -> bool:
    """Tell whether the compiler made this kernel, and the code that launches it, from an OpenMP `target` directive."""
    return symbol.startswith(TARGET_REGION)
