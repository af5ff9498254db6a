"""Rewriting a module so that the partitions of an incremental link can be made from it.

The text that `without_origin` and `without_paths` leave is hashed, and names in the image are made from that hash. So
even a change of its spacing changes images.
"""

from __future__ import annotations

import re

from pylinkwrap.errors import UnsupportedIR
from pylinkwrap.formats.binary import encode
from pylinkwrap.ir.editing import rename
from pylinkwrap.ir.graph import USED_LISTS, Graph
from pylinkwrap.ir.module import LINKAGES, Form, Global, Module
from pylinkwrap.ir.names import spelling_of
from pylinkwrap.ir.source_positions import without_source_positions

_ABOUT_THE_COMPILATION = re.compile(rb"\n(?:source_filename = |!omp_offload\.info = )[^\n]*")
_HASH_IN_ANONYMOUS_NAME = re.compile(rb"@anon\.[0-9a-f]{32}\.")  # the hash is that of the module's other names
_HIP_UNIT_ID = re.compile(rb"@__hip_cuid_\w+( = )?(?:dso_local |hidden |protected )*")
_SIZED_STRING = re.compile(rb'\[(\d+)( x i8\] c"[^"]*")')

_WORDS_OF_A_STRING = re.compile(rb"private unnamed_addr ((?:addrspace\(\d\) )?)")
_STRING_WITH_A_PATH = re.compile(rb'(\[\d+ x i8\] c"(?:[^"]* at )?/[^"]+/[^"]*"), align 1')

_CONSTRAINTS = re.compile(rb' asm [a-z ]*"[^"]*", "([^"]*)"')
_AGPR_CONSTRAINT = re.compile(rb"(?:^|[,=&{^])(?:a(?![a-z])|VA)")
_ATTRIBUTES_OF_A_FUNCTION = re.compile(rb'(\nattributes #\d+ = \{ )(?![^\n]*-agpr)(?=[^\n]*"target-cpu"="gfx9)')

_AFTER_THE_COMDAT = re.compile(rb"(?:, align \d+)?(?:, ![\w.]+ !\d+)*(?: #\d+)?$")
_OPENING_OF_A_BODY = re.compile(rb"(?: ![\w.]+ !\d+)* \{\s*$")


def without_origin(module: Module, ids: dict[str, str]) -> Module:
    """Remove what differs between two compilations of the same code. `ids` maps pieces of names to new ones.

    Debug information loses the checksums of its sources, which would no longer hold after an edit of host code.
    """
    text = without_source_positions(module.text)
    text = _ABOUT_THE_COMPILATION.sub(b"", text)
    text = _HASH_IN_ANONYMOUS_NAME.sub(b"@anon.", text)
    text = _HIP_UNIT_ID.sub(_as_local_unit_id, text)
    for old, new in ids.items():
        text = _with_id_replaced(text, encode(old), encode(new))
    return Module(text)


def _as_local_unit_id(match: re.Match[bytes]) -> bytes:
    """Return the replacement for a mention of HIP's compilation unit id: a fixed name, defined as internal."""
    is_definition = bool(match[1])
    return b"@__hip_cuid = internal " if is_definition else b"@__hip_cuid"


def _with_id_replaced(text: bytes, old: bytes, new: bytes) -> bytes:
    """Replace an id in names and in strings alike. The type of a string states its length, so that changes too."""

    def resized(string: re.Match[bytes]) -> bytes:
        length = int(string[1]) + (len(new) - len(old)) * string[2].count(old)
        return b"[%d%s" % (length, string[2])

    return _SIZED_STRING.sub(resized, text).replace(old, new)


def without_paths(module: Module, tag: str) -> tuple[Module, list[bytes]]:
    """Turn the strings that hold a path into declarations, since `__FILE__` differs between checkouts.

    Their new names contain `tag`. Also return the text for a module that defines them: first the lines that such a
    module has to start with, and then one line for each string. The linker merges those that are equal.
    """
    new_names: dict[str, str] = {}
    definitions = []
    declarations = []
    for value in module.globals:
        if value.form is not Form.CONSTANT or value.spelling.startswith(b'@"'):
            continue
        words = _WORDS_OF_A_STRING.fullmatch(value.prefix)
        string = _STRING_WITH_A_PATH.fullmatch(value.rest)
        if words and string:
            name = f"_path_{tag}_{len(new_names)}"
            new_names[value.name] = name
            definitions.append(b"@%s = hidden unnamed_addr %sconstant %s" % (encode(name), words[1], string[1]))
            declaration = b"%s = external hidden %sconstant [0 x i8], align 1" % (value.spelling, words[1])
            declarations.append((value, declaration))
    if not new_names or "!llvm.dbg.cu" in module.named_metadata:  # debug information has the path anyway
        return module, []

    first_lines = module.target_lines
    if version := module.code_object_version:
        first_lines += b'\n!llvm.module.flags = !{!0}\n!0 = !{i32 1, !"amdhsa_code_object_version", i32 %d}' % version
    return rename(module.with_replaced(declarations), new_names), [first_lines, *definitions]


def needs_agprs(module: Module) -> bool:
    """Tell whether inline assembly in the module has an operand or a clobber in AMD's accumulation registers."""
    return any(_AGPR_CONSTRAINT.search(constraints) for constraints in _CONSTRAINTS.findall(module.text))


def with_no_agprs(text: bytes) -> bytes:
    """Mark every function and declaration as needing no AGPRs, as a full link would find if no assembly needs them.

    LLVM otherwise assumes that a function in another partition needs AGPRs, and gives half of its caller's registers to
    those. Together with a callee that uses all registers as VGPRs, that is more than the kernel may have.
    """
    return _ATTRIBUTES_OF_A_FUNCTION.sub(rb'\1"amdgpu-agpr-alloc"="0" "amdgpu-no-agpr" ', text)


def apply_promotions(module: Module, graph: Graph) -> Module:
    """Make the graph's promoted variables weak, and remove `llvm.used`, since each partition says what to keep.

    A module that must not be split stays as it is.
    """
    if graph.reason_not_to_split:
        return module

    has_comdats = not module.is_for_nvptx
    replacements = []
    written = set()
    for value in module.globals:
        new_name = graph.promoted.get(value.name)
        if value.name in USED_LISTS:
            replacements.append((value, b""))
        elif new_name in written:  # an equal constant has the same new name, and `rename` merges this one into it
            replacements.append((value, b"%s = external global [0 x i8]" % value.spelling))
        elif new_name is not None:
            written.add(new_name)
            replacements.append((value, _promoted(value, new_name, has_comdats=has_comdats)))
    return rename(module.with_replaced(replacements), graph.promoted)


def _promoted(variable: Global, new_name: str, *, has_comdats: bool) -> bytes:
    """Return a private variable as a weak one. Its comdat lets the final link keep one copy."""
    variable = variable.with_comdat(None).with_words(first=b"weak_odr hidden", without=LINKAGES | {b"dso_local"})
    if not has_comdats:
        return variable.text
    comdat = spelling_of(new_name, b"$")
    rest = _AFTER_THE_COMDAT.sub(lambda after: b", comdat(%s)%s" % (comdat, after[0]), variable.rest, count=1)
    return b"%s = comdat any\n%s" % (comdat, variable._replace(rest=rest).text)


def leave_to_other_partitions(module: Module, names: set[str]) -> Module:
    """Give up the definitions of these globals, which other partitions have.

    A function becomes a declaration. A variable becomes available_externally, so that a constant can still be folded.
    """
    replacements = []
    for value in module.globals:
        if value.is_indirect and (value.name in names or module.aliasee_of(value).name in names):
            raise UnsupportedIR(f"{value.name} is an alias, and has to stay with what it points at")
        if value.name not in names or value.is_declaration:
            continue

        foreign = value.with_comdat(None).with_words(without=LINKAGES)
        if value.is_function:
            foreign = foreign._replace(form=Form.DECLARE, rest=_OPENING_OF_A_BODY.sub(b"", foreign.head, count=1))
        else:
            foreign = foreign.with_words(first=b"available_externally")
        replacements.append((value, foreign.text))
    return module.with_replaced(replacements)
