r"""The names of globals in IR text: `@name`, or `@"name"` with escapes such as `\22` if it has unusual characters."""

from __future__ import annotations

import re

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
    return set(map(name_of, spellings_in(text)))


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


def replace_names(text: bytes, spellings: dict[bytes, bytes]) -> bytes:
    """Replace each `@name` in the text that is one of these spellings."""
    return _NAME_OR_STRING.sub(lambda token: spellings.get(token[0], token[0]), text)


def spellings_in(text: bytes) -> list[bytes]:
    """Return each `@name` in the text once, in the order of first mention."""
    return [token for token in dict.fromkeys(_NAME_OR_STRING.findall(text)) if token.startswith(b"@")]
