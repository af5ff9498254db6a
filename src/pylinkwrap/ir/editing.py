"""LLVM IR as text, as far as changing its symbols goes.

    @NAME = [LINKAGE and other words] [addrspace(N)] global|constant TYPE INITIALIZER[, ...]
    define [LINKAGE and other words] TYPE @NAME(...

A name with unusual characters is in double quotes.
"""

from __future__ import annotations

from pylinkwrap.formats.binary import decode, encode, pattern

TYPE_CHECKING = False
if TYPE_CHECKING:
    from re import Match

_TOKEN = rb'@[-\w$.]+|@"[^"]*"|"[^"]*"'  # a string is a token too, so that no name is found inside one
_VARIABLE = rb'(?m)^(@[-\w$.]+|@"[^"]*") = ([^\n"]*?)(?:global|constant) [^\n]*'
_DEFINITION = rb'(?m)^(?:define [^\n@]*(@[-\w$.]+|@"[^"]*")\(|(@[-\w$.]+|@"[^"]*") = [^\n"]*?(?:global|constant) )'
_FUNCTION = rb'(?ms)^define [^\n@]*(@[-\w$.]+|@"[^"]*")\(.*?^}'
_PRIVACY = rb"(?<= )(?:internal|private|hidden) "
_METADATA = rb'(?m)^(?:[!;]| +#dbg_)[^\n]*\n|,? ![\w.]+ !\d+|("[^"]*")'
# These name a kernel without using it: the list of those that only the host launches, and entries.
_LISTING = rb'(?m)^@"?(?:__clang_gpu_used_external|\.(?:omp_)?offloading\.entry\.)[^\n]*'
_PLACEMENT = rb"thread_local(?:\(\w+\))? |addrspace\(\d+\) "


def with_names(text: bytes, renamed: dict[str, str]) -> bytes:
    spellings = {spelling: b'@"%s"' % encode(new) for old, new in renamed.items() for spelling in _spellings(old)}
    return pattern(_TOKEN).sub(lambda token: spellings.get(token[0], token[0]), text)


def with_declared(text: bytes, names: set[str]) -> bytes:
    """Their definitions become declarations. Each use states its own type, so a declaration may have any."""
    spellings = {spelling for name in names for spelling in _spellings(name)}
    for line in pattern(_VARIABLE).finditer(text):
        if line[1] in spellings:
            placement = b"".join(pattern(_PLACEMENT).findall(line[2]))
            text = text.replace(b"\n" + line[0], b"\n%s = external %sglobal [0 x i8]" % (line[1], placement), 1)
    return pattern(_FUNCTION).sub(
        lambda body: b"declare void %s()" % body[1] if body[1] in spellings else body[0], text
    )


def names_in_use(text: bytes) -> set[str]:
    """Those that code or data refers to, apart from metadata and from lists of kernels."""
    uses = pattern(_LISTING + rb'|^![^\n]*|^(?:define|declare) [^\n@]*(?:@[-\w$.]+|@"[^"]*")').sub(b"", text)
    return {decode(token[1:].strip(b'"')) for token in set(pattern(_TOKEN).findall(uses)) if token.startswith(b"@")}


def without_kernels(text: bytes, names: set[str]) -> bytes:
    """Nothing but lists and metadata may name them. They stay as declarations, for the sake of the metadata."""
    spellings = {spelling for name in names for spelling in _spellings(name)}

    def without_them(line: Match[bytes]) -> bytes:
        return pattern(_TOKEN).sub(lambda token: b"null" if token[0] in spellings else token[0], line[0])

    return with_declared(pattern(_LISTING).sub(without_them, text), names)


def with_exported(text: bytes, names: set[str]) -> bytes:
    spellings = {spelling for name in names for spelling in _spellings(name)}
    return pattern(_DEFINITION).sub(
        lambda start: pattern(_PRIVACY).sub(b"", start[0]) if (start[1] or start[2]) in spellings else start[0], text
    )


def without_metadata(text: bytes) -> bytes:
    """Nor the comments, one of which has the file's path."""
    return pattern(_METADATA).sub(lambda found: found[1] or b"", text)


def _spellings(name: str) -> tuple[bytes, bytes]:
    return b"@" + encode(name), b'@"%s"' % encode(name)
