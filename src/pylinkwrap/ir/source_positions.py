"""Removes from IR text what an edit of host code changes: the checksums of the sources, and offsets into them."""

from __future__ import annotations

import re

_OPENMP_REGIONS = re.compile(rb"\n!omp_offload\.info = !\{([^}]*)")
_POSITION_OF_ASSEMBLY = re.compile(rb"!srcloc (!\d+)")
_NODE_OF_NUMBERS = re.compile(rb"\n(!\d+) = !\{i\d\d [^\n]*")
_CHECKSUM = re.compile(rb', checksumkind: CSK_\w+, checksum: "(\w+)"')


def checksums_in(text: bytes) -> list[bytes]:
    """Return the checksums of the source files in the debug information, in order."""
    return _CHECKSUM.findall(text)


def without_source_positions(text: bytes) -> bytes:
    """Return the text without its checksums, and without its first line, which is a comment with the file's path.

    The metadata nodes that hold the file's inode, or the offset of assembly in the preprocessed source, are emptied.
    """
    text = _CHECKSUM.sub(b"", text[text.find(b"\n") :])
    nodes = set(_POSITION_OF_ASSEMBLY.findall(text))
    if regions := _OPENMP_REGIONS.search(text):
        nodes.update(regions[1].split(b", "))
    if not nodes:
        return text

    def emptied(node: re.Match[bytes]) -> bytes:
        return b"\n%s = !{}" % node[1] if node[1] in nodes else node[0]

    return _NODE_OF_NUMBERS.sub(emptied, text)
