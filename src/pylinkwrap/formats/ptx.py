"""This module reads the symbols of PTX text, which are declared like this:

[.visible | .weak | .extern] .entry NAME | .func [(RESULT)] NAME | .global or .const [.ATTRIBUTES] NAME
"""

from __future__ import annotations

from pylinkwrap.formats.binary import decode, pattern
from pylinkwrap.formats.object_file import ObjectFile, Symbol

TRIPLE = "nvptx64-nvidia-cuda"
_DECLARATION = (
    rb"(?m)^[ \t]*(?:\.(visible|weak|extern|common)\s+)?\.(entry|func|global|const)\s+"
    rb"(?:\([^()]{0,999}\)\s*|\.align\s+\d+\s+|\.attribute\([^()]{0,99}\)\s*|\.\w+\s+){0,8}([\w$%]+)"
)


class Ptx(ObjectFile):
    """A reader of one PTX module."""

    def __init__(self, text: memoryview) -> None:
        self._text = text

    @property
    def machine(self) -> str:
        return TRIPLE.partition("-")[0]

    @property
    def target(self) -> list[str]:
        """Return the words of the .target line, such as sm_80 and debug."""
        match = pattern(rb"(?m)^\s*\.target\s+([\w, ]+)").search(self._text)
        return decode(match[1]).replace(",", " ").split() if match else []

    def may_name(self, text: bytes) -> bool:
        return True

    def symbols(self) -> list[Symbol]:
        return [
            Symbol(
                decode(name), linkage != b"extern", linkage in (b"weak", b"common"), directive in (b"entry", b"func")
            )
            for linkage, directive, name in pattern(_DECLARATION).findall(self._text)
            if linkage or directive != b"func"
        ]

    def mutable_variables(self) -> list[str]:
        """Return all variables that the module defines, since PTX does not say which are constant."""
        declared = pattern(_DECLARATION).findall(self._text)
        directives = (b"global", b"const")
        return [
            decode(name) for linkage, directive, name in declared if directive in directives and linkage != b"extern"
        ]

    def kernels(self) -> list[str]:
        return [
            decode(name) for _, directive, name in pattern(_DECLARATION).findall(self._text) if directive == b"entry"
        ]
