"""Rewriting LLVM IR as text, so that the parts of an incremental link can be made from it. See `ir_module.py`."""

from __future__ import annotations

from pylinkwrap.formats.binary import encode, pattern
from pylinkwrap.ir.editing import with_names
from pylinkwrap.ir.graph import PINNING, Graph
from pylinkwrap.ir.module import NAME, VARIABLE_LINE, unquoted

TYPE_CHECKING = False
if TYPE_CHECKING:
    from re import Match

_LINKAGE = rb"\b(?:private|internal|weak|weak_odr|linkonce|linkonce_odr) "
_COMDAT = rb',? comdat(?:\(\$(?:[-\w$.]+|"[^"]*")\))?(?=[ ,]|$)|("[^"]*")'
_OF_THE_COMPILATION = rb"\n(?:source_filename = |!omp_offload\.info = )[^\n]*"
_STRING_WITH_A_PATH = (
    rb"\n@([-\w$.]+) = private unnamed_addr ((?:addrspace\(\d\) )?)constant "
    rb'(\[\d+ x i8\] c"(?:[^"]* at )?/[^"]+/[^"]*")(?=, align 1\n)'
)
_CHECKSUM = rb', checksumkind: CSK_\w+, checksum: "\w+"'


def without_origin(text: bytes, ids: dict[str, str]) -> bytes:
    """Without what differs between two compilations of the same code. `ids` are pieces of names, old and new.

    Debug information loses the checksums of its sources, which would no longer hold after an edit of host code.
    """
    regions = pattern(rb"\n!omp_offload\.info = !\{([^}]*)").search(text)
    # These nodes hold the file's inode, and the offsets of assembly in the preprocessed source.
    idle = {*(regions[1].split(b", ") if regions else ()), *pattern(rb"!srcloc (!\d+)").findall(text)}
    text = pattern(_OF_THE_COMPILATION).sub(b"", text[text.find(b"\n") :])
    if idle:
        text = pattern(rb"\n(!\d+) = !\{i\d\d [^\n]*").sub(
            lambda node: b"\n%s = !{}" % node[1] if node[1] in idle else node[0], text
        )
    text = pattern(_CHECKSUM).sub(b"", text)
    text = pattern(rb"@anon\.[0-9a-f]{32}\.").sub(b"@anon.", text)  # the digest is of the module's other names
    text = pattern(rb"@__hip_cuid_\w+( = )?(?:dso_local |hidden |protected )*").sub(_private_id, text)
    for old, new in ((encode(old), encode(new)) for old, new in ids.items()):
        text = _with_strings_resized(text, old, len(new) - len(old)).replace(old, new)
    return text


def _private_id(found: Match[bytes]) -> bytes:
    return b"@__hip_cuid = internal " if found[1] else b"@__hip_cuid"


def _with_strings_resized(text: bytes, piece: bytes, growth: int) -> bytes:
    def resized(string: Match[bytes]) -> bytes:
        return b"[%d%s" % (int(string[1]) + growth * string[2].count(piece), string[2])

    return pattern(rb'\[(\d+)( x i8\] c"[^"]*")').sub(resized, text)


def without_paths(text: bytes, tag: str) -> tuple[bytes, list[bytes]]:
    """`__FILE__` differs between checkouts, so strings with a path become references, with `tag` in their names.

    Also returns their definitions, after the lines that a module of them has to start with. Equal ones get merged.
    """
    names, definitions = dict[str, str](), []

    def declared(line: Match[bytes]) -> bytes:
        name = names[unquoted(line[1])] = f"_path_{tag}_{len(names)}"
        definitions.append(b"@%s = hidden unnamed_addr %sconstant %s" % (encode(name), line[2], line[3]))
        return b"\n@%s = external hidden %sconstant [0 x i8]" % (line[1], line[2])

    if b"\n!llvm.dbg.cu = " in text:  # which has the path anyway
        return text, []
    text = pattern(_STRING_WITH_A_PATH).sub(declared, text)
    if not names:
        return text, []
    head = b"".join(pattern(rb"\ntarget [^\n]*").findall(text))
    if version := pattern(rb'!\{i32 1, !"amdhsa_code_object_version", i32 \d+\}').search(text):
        head += b"\n!llvm.module.flags = !{!0}\n!0 = " + version[0]
    return with_names(text, names), [head, *definitions]


def as_its_graph_says(text: bytes, graph: Graph) -> bytes:
    """Unless the file is odd, its promoted variables are weak, and nothing is pinned: each part says what to keep."""
    if graph.oddity:
        return text
    has_groups, written = b'\ntarget triple = "nvptx' not in text, set()

    def rewritten(line: Match[bytes]) -> bytes:
        name = unquoted(line[1])
        if name in PINNING or graph.promoted.get(name) in written:
            return b""
        if name not in graph.promoted:
            return line[0]
        written.add(graph.promoted[name])
        words, rest = pattern(_LINKAGE + b"|dso_local ").sub(b"", line[2]), _without_comdat(line[4])
        # The group goes before the alignment and the metadata, and lets the final link keep one copy.
        grouped = pattern(rb"(?:, align \d+)?(?:, ![\w.]+ !\d+)*(?: #\d+)?$").sub(rb", comdat\g<0>", rest, count=1)
        group = b'$"%s" = comdat any\n' % encode(graph.promoted[name])
        definition = b"@%s = weak_odr hidden %s%s " % (line[1], words, line[3])
        return group + definition + grouped if has_groups else definition + rest

    return with_names(pattern(VARIABLE_LINE).sub(rewritten, text), graph.promoted)


def with_previews(text: bytes, names: set[str]) -> bytes:
    """These definitions are another part's. A function becomes a declaration; a constant can still be folded."""

    def previewed(line: Match[bytes]) -> bytes:
        if unquoted(line[2]) not in names:
            return line[0]
        return line[1] + b"available_externally " + _without_comdat(pattern(_LINKAGE).sub(b"", line[3], count=1))

    def declared(function: Match[bytes]) -> bytes:
        if unquoted(function[2]) not in names:
            return function[0]
        return b"declare " + _without_comdat(pattern(_LINKAGE).sub(b"", function[1], count=1))

    text = pattern(rb"(?m)^(" + NAME + rb" = )([^\n]*)").sub(previewed, text)
    return pattern(rb"(?ms)^define ([^\n@]*" + NAME + rb"\([^\n]*?)(?: ![\w.]+ !\d+)* \{\n.*?^}").sub(declared, text)


def _without_comdat(text: bytes) -> bytes:
    return pattern(_COMDAT).sub(lambda found: found[1] or b"", text)
