"""Why an incremental link must not split a module. Whatever is not listed here as understood is such a reason."""

from __future__ import annotations

import re

from pylinkwrap.formats.binary import decode
from pylinkwrap.ir.graph import CONSTRUCTOR_LISTS, FUNCTION, KERNEL, PRIVATE, USED_LISTS, VARIABLE, Definition
from pylinkwrap.ir.module import LINKAGES, Form, Global, Module

_KNOWN_WORDS = {
    *LINKAGES - {b"common", b"appending"},
    *b"dso_local hidden protected unnamed_addr local_unnamed_addr externally_initialized".split(),
    *b"addrspace(1) addrspace(3) addrspace(4)".split(),
}
_KNOWN_METADATA = set(
    """!llvm.module.flags !llvm.ident !llvm.dbg.cu !llvm.errno.tbaa !llvm.linker.options !llvm.commandline
    !llvm.dependent-libraries !opencl.ocl.version !opencl.spir.version !nvvm.annotations !nvvmir.version""".split()
)
_STRING_CONSTANT = re.compile(rb' c"[^"]*"')
_PLACEMENT = re.compile(rb'(?:^|[ ,])(?:section "(?!llvm\.metadata")|partition "|prefix |prologue )')
_INLINE_ASSEMBLY = re.compile(rb' asm [a-z ]*"([^"]*)"')
# A label or a directive at the start of a statement, or a relocation.
_ASSEMBLY_WITH_SYMBOLS = re.compile(rb"(?:^|\\0A)(?:\s|\\09)*(?:\.|[A-Za-z_][\w.]*:)|@(?:rel|abs|gotpcrel)")


def reason_not_to_split(
    module: Module, values: list[Global], definitions: dict[str, Definition], llvm_used: list[str]
) -> str | None:
    """Return something in the module that its graph cannot describe, as the rest of a sentence about the file.

    `values` are the globals of the module, apart from the declarations of functions.
    """
    unknown = module.named_metadata - _KNOWN_METADATA
    for statement in module.unknown_statements:
        if not statement.startswith(b" "):  # an indented line continues a statement
            unknown.add(decode(statement.split()[0]))
    if unknown:
        first_word = min(unknown)
        return "has assembly outside its functions" if first_word == "module" else f"has {first_word} in its IR"

    is_for_amd = not module.is_for_nvptx
    for value in values:
        if value.name in CONSTRUCTOR_LISTS:
            return "has constructors or destructors"
        if value.name in USED_LISTS:
            continue
        if reason := _reason_of_global(value, definitions.get(value.name), is_for_amd=is_for_amd):
            return f"has {value.name}, which {reason}"

    for name in llvm_used:
        definition = definitions.get(name)
        if definition and definition.binding == PRIVATE and definition.kind != VARIABLE:
            return f"has {name}, which is static and marked as used"
    return None


def _reason_of_global(value: Global, definition: Definition | None, *, is_for_amd: bool) -> str | None:
    """Return why this global keeps its module from being split, as the rest of a sentence, or None."""
    if value.form is Form.IFUNC or (not value.is_function and not _KNOWN_WORDS.issuperset(value.words)):
        return "is an unknown kind of global"
    if definition is None:
        return None

    if _PLACEMENT.search(_STRING_CONSTANT.sub(b"", value.head)):
        return "has a section of its own"
    if value.form is Form.ALIAS and definition.kind != FUNCTION:
        return "is an alias of a variable or a kernel"
    if definition.binding == PRIVATE and definition.kind == KERNEL:
        return "is a static kernel"
    if definition.binding == PRIVATE and (not value.name.isprintable() or "\\" in value.name):
        return "has an unusual name"
    if is_for_amd and value.is_function:
        for assembly in _INLINE_ASSEMBLY.findall(value.rest):
            if _ASSEMBLY_WITH_SYMBOLS.search(assembly):
                return "has assembly with symbols"
    return None
