"""PTX text, as far as its symbols go.

[.visible | .weak | .extern] .entry NAME | .func [(RESULT)] NAME | .global or .const [.ATTRIBUTES] NAME
"""

from __future__ import annotations

import re

from pylinkwrap.formats.binary import decode
from pylinkwrap.formats.object_file import Symbol

_DECLARATION = re.compile(
    rb"^[ \t]*(?:\.(visible|weak|extern|common)\s+)?\.(entry|func|global|const)\s+"
    rb"(?:\([^()]{0,999}\)\s*|\.align\s+\d+\s+|\.attribute\([^()]{0,99}\)\s*|\.\w+\s+){0,8}([\w$%]+)",
    re.MULTILINE,
)


def ptx_symbols(text: memoryview) -> list[Symbol]:
    return [
        Symbol(decode(name), linkage != b"extern", linkage in (b"weak", b"common"), kind in (b"entry", b"func"))
        for linkage, kind, name in _DECLARATION.findall(text)
        if linkage or kind != b"func"
    ]


def ptx_kernels(text: memoryview) -> list[str]:
    return [decode(name) for linkage, kind, name in _DECLARATION.findall(text) if kind == b"entry"]
