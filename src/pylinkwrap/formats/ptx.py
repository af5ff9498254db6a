"""PTX text, as far as its symbols go.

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
    def __init__(self, text: memoryview) -> None:
        self._text = text

    @property
    def machine(self) -> str:
        return TRIPLE.partition("-")[0]

    @property
    def target(self) -> list[str]:
        """The words of its .target line, such as sm_80 and debug."""
        found = pattern(rb"(?m)^\s*\.target\s+([\w, ]+)").search(self._text)
        return decode(found[1]).replace(",", " ").split() if found else []

    def may_name(self, text: bytes) -> bool:
        return True

    def symbols(self) -> list[Symbol]:
        return [
            Symbol(decode(name), linkage != b"extern", linkage in (b"weak", b"common"), kind in (b"entry", b"func"))
            for linkage, kind, name in pattern(_DECLARATION).findall(self._text)
            if linkage or kind != b"func"
        ]

    def mutable_variables(self) -> list[str]:
        """PTX does not say which are constant."""
        declared = pattern(_DECLARATION).findall(self._text)
        kinds = (b"global", b"const")
        return [decode(name) for linkage, kind, name in declared if kind in kinds and linkage != b"extern"]

    def kernels(self) -> list[str]:
        return [decode(name) for _, kind, name in pattern(_DECLARATION).findall(self._text) if kind == b"entry"]
