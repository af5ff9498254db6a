"""This module reads the symbols of PTX text, which are declared like this:

[.visible | .weak | .extern] .entry NAME | .func [(RESULT)] NAME | .global or .const [.ATTRIBUTES] NAME
"""

from __future__ import annotations

from pylinkwrap.formats.binary import decode, encode, pattern
from pylinkwrap.formats.object_file import ObjectFile, Symbol

TRIPLE = "nvptx64-nvidia-cuda"
_DECLARATION = (
    rb"[ \t]*+\.(?:(visible|weak|extern|common)\s+\.)?(entry|func|global|const)\s+"
    rb"(?:\([^()]{0,999}\)\s*|\.align\s+\d+\s+|\.attribute\([^()]{0,99}\)\s*|\.\w+\s+){0,8}([\w$%]+)"
)

# Comments, source positions and debug sections. An edit of host code can change those.
_NOT_CODE = rb"//[^\n]*|\n\s*\.(?:loc|file)\s[^\n]*|\.section\s+\.debug_\w+\s*\{[^}]*\}"
_ADDRESS_IN_CODE = rb"\bmov\.\w+\s+%\w+,\s*([A-Za-z_$][\w$]*)"
_INITIAL_VALUE = rb"\.(?:global|const)\s[^;=(]*=([^;]*);"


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
            for linkage, directive, name in self._declarations()
            if linkage or directive != b"func"
        ]

    def mutable_variables(self) -> list[str]:
        """Return all variables that the module defines, since PTX does not say which are constant."""
        _, variables = self.kernels_and_variables()
        return variables

    def kernels(self) -> list[str]:
        kernels, _ = self.kernels_and_variables()
        return kernels

    def kernels_and_variables(self) -> tuple[list[str], list[str]]:
        """Return the names of the module's kernels, and those of the variables that it defines."""
        kernels = []
        variables = []
        for linkage, directive, name in self._declarations():
            if directive == b"entry":
                kernels.append(decode(name))
            elif directive != b"func" and linkage != b"extern":
                variables.append(decode(name))
        return kernels, variables

    def without_source_positions(self) -> bytes:
        """Return the text without its comments, its debug information and its layout."""
        return b" ".join(pattern(_NOT_CODE).sub(b"", self._text).split())

    def calls_pointers(self) -> bool:
        """Tell whether the code calls a function through a pointer."""
        return pattern(rb"\.call(?:prototype|targets)\b").search(self._text) is not None

    def addressed_functions(self) -> set[str]:
        """Return the functions whose address the code or an initial value takes."""
        words = pattern(_ADDRESS_IN_CODE).findall(self._text)
        for value in pattern(_INITIAL_VALUE).findall(self._text):
            words += pattern(rb"[A-Za-z_$][\w$]*").findall(value)
        functions = {name for _, directive, name in self._declarations() if directive == b"func"}
        return set(map(decode, functions.intersection(words)))

    def with_weak(self, names: set[str]) -> bytes:
        """Return the text with the definitions of these names made weak."""
        wanted = set(map(encode, names))
        return pattern(_DECLARATION).sub(
            lambda match: match[0].replace(b".visible", b".weak") if match[3] in wanted else match[0], self._text
        )

    def _declarations(self) -> list[tuple[bytes, bytes, bytes]]:
        """Return the linkage, the directive and the name of each declaration."""
        first_line = pattern(_DECLARATION).match(self._text)
        declarations = [first_line.groups(b"")] if first_line else []
        # A pattern that starts with a fixed byte is several times quicker than one that starts with `^`.
        return declarations + pattern(b"\n" + _DECLARATION).findall(self._text)  # type: ignore[return-value]
