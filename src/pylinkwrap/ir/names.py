r"""The names of globals in IR text: `@name`, or `@"name"` with escapes such as `\22` if it has unusual characters."""

from __future__ import annotations

import re
from collections.abc import Callable

from pylinkwrap.formats.binary import decode, encode

STRING = rb'"[^"\n]*"'
IDENTIFIER = rb"(?:[-\w$.]+|" + STRING + rb")"
NAME = rb"@" + IDENTIFIER

# These two match strings as well, so that no name is found inside a string.
_NAME_OR_STRING = re.compile(NAME + rb"|" + STRING)
_USE_OR_STRING = re.compile(NAME + rb"\(?|" + STRING)
_ESCAPE = re.compile(rb"\\([0-9A-Fa-f]{2}|\\)")
_NEEDS_ESCAPE = re.compile(rb'["\\\n]')


def name_of(spelling: bytes) -> str:
    r"""Return the symbol that `@name` stands for. A leading `\01` only tells LLVM not to mangle the name."""
    name = spelling[1:]
    if name.startswith(b'"'):
        name = unescaped(name[1:-1])
    return decode(name).removeprefix("\1")


def spelling_of(name: str, sigil: bytes = b"@") -> bytes:
    """Return the name as IR text has it. Quotes are always allowed, so they are always there."""
    escaped = _NEEDS_ESCAPE.sub(lambda character: b"\\%02X" % character[0][0], encode(name))
    return b'%s"%s"' % (sigil, escaped)


def unescaped(string: bytes) -> bytes:
    """Return the bytes that the inside of a string stands for."""

    def character(escape: re.Match[bytes]) -> bytes:
        return b"\\" if escape[1] == b"\\" else bytes.fromhex(escape[1].decode())

    return _ESCAPE.sub(character, string)


def names_in(text: bytes) -> set[str]:
    """Return the globals that the text mentions."""
    tokens = set(_NAME_OR_STRING.findall(text))
    return {name_of(token) for token in tokens if token.startswith(b"@")}


def uses_in(text: bytes) -> tuple[set[str], set[str]]:
    """Return the globals that the text mentions, and those of them that it does not merely call."""
    mentioned = set()
    addressed = set()
    for token in set(_USE_OR_STRING.findall(text)):
        if token.startswith(b"@"):
            name = name_of(token.removesuffix(b"("))
            mentioned.add(name)
            if not token.endswith(b"("):
                addressed.add(name)
    return mentioned, addressed


def replace_names(text: bytes, replacement_of: Callable[[bytes], bytes | None]) -> bytes:
    """Replace each `@name` in the text by what the function returns for that spelling, unless that is None."""

    def replace(token: re.Match[bytes]) -> bytes:
        found = token[0]
        if found.startswith(b'"'):
            return found
        return replacement_of(found) or found

    return _NAME_OR_STRING.sub(replace, text)
