"""LLVM IR as text, cut into its globals.

    @NAME = WORDS global|constant|alias|ifunc REST
    define WORDS @NAME(REST {   BODY   }
    %NAME = type ...      attributes #N = {...}      $NAME = comdat ...      !NAME = ...      declare ...

WORDS hold the linkage, the visibility and the address space or calling convention.
"""

from __future__ import annotations

from pylinkwrap.formats.binary import decode, pattern
from pylinkwrap.record import Record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from re import Match

NAME = rb'@([-\w$.]+|"[^"]*")'
VARIABLE_LINE = rb"(?m)^" + NAME + rb' = ([^\n"]*?)\b(global|constant|alias|ifunc) ([^\n]*)'
DEFINE = b"define"
_FUNCTION = rb"\ndefine ([^\n@]*)" + NAME
_OTHER_LINE = rb"(?m)^(?![@%$;]|![\d]|declare |attributes |target |source_filename )(\S[^ \n]*)"
_ATTACHMENT = rb'(?m)^ +#dbg_[^\n]*\n|,? !(?:dbg|srcloc|DIAssignID) !\d+|("[^"]*")'
_REFERENCE = rb'"[^"]*"|[#!]\d+|%[A-Za-z_][-\w$.]*|%"[^"]*"'


class Global(Record):
    name: str
    words: list[bytes]
    form: bytes  # define, global, constant, alias or ifunc
    rest: bytes


class Module:
    def __init__(self, text: bytes) -> None:
        self.globals: list[Global] = []
        outside, end = [], 0
        while start := pattern(_FUNCTION).search(text, end):
            outside.append(text[end : start.start() + 1])
            end = text.find(b"\n}", start.end()) + 2
            end = end if end > 1 else len(text)
            self.globals.append(Global(unquoted(start[2]), start[1].split(), DEFINE, text[start.end() : end]))
        self.outside = b"".join([*outside, text[end:]])  # all but the functions' definitions
        for spelled, before, form, rest in pattern(VARIABLE_LINE).findall(self.outside):
            self.globals.append(Global(unquoted(spelled), before.split(), form, rest))
        self._meanings: dict[bytes, bytes] = {}

    def other_lines(self) -> set[str]:
        """The first words of those that are none of the above, and the names of the named metadata."""
        return set(map(decode, pattern(_OTHER_LINE).findall(self.outside)))

    def attributes_of(self, function: Global) -> bytes:
        group = pattern(rb" (#\d+)").search(function.rest.partition(b"\n")[0])
        return self._meaning(group[1]) if group else b""

    def spelled_out(self, rest: bytes) -> bytes:
        """Without debug information, and with what the numbers and the types' names of this module stand for."""
        plain = pattern(_ATTACHMENT).sub(lambda found: found[1] or b"", rest)
        return self._expanded(plain, {})

    def _expanded(self, text: bytes, seen: dict[bytes, bytes]) -> bytes:
        """Each reference becomes its place in the order of first mention, and its meaning is added once."""
        pieces, pending = [], [text]

        def numbered(found: Match[bytes]) -> bytes:
            if found[0] not in seen and (meaning := self._meaning(found[0])):
                seen[found[0]] = b"<%d>" % len(seen)
                pending.append(b"" if b"!DI" in meaning else meaning)
            return seen.get(found[0], found[0])

        for piece in pending:  # grows
            pieces.append(pattern(_REFERENCE).sub(numbered, piece))
        return b"\n".join(pieces)

    def _meaning(self, reference: bytes) -> bytes:
        if not self._meanings:
            lines = pattern(rb'(?m)^(?:attributes )?([#!]\d+|%[-\w$.]+|%"[^"]*") = ([^\n]*)').findall(self.outside)
            self._meanings = {b"": b"", **dict(lines)}
        return self._meanings.get(reference, b"")


def unquoted(spelled: bytes) -> str:
    if spelled.startswith(b'"'):
        spelled = pattern(rb"\\([0-9A-F]{2}|\\)").sub(lambda escape: _unescaped(escape[1]), spelled[1:-1])
    return decode(spelled).removeprefix("\1")


def _unescaped(digits: bytes) -> bytes:
    return digits if digits == b"\\" else bytes.fromhex(digits.decode())
