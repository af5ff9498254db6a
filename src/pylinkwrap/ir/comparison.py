"""Telling whether two definitions, or two modules, are the same code.

A definition is described by its text and by that of the local globals that it reaches. The description leaves out what
depends on the rest of the module: the names of local globals and of types, and the numbers of attribute groups and of
metadata. It has what each of those stands for instead.

The results of `describe_definition` and `describe_module` go, as hashes, into the device code that a shared library
exports, and are compared at load with those that other releases wrote. So they must never change for the same input.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import NamedTuple

from pylinkwrap.ir.editing import strip_metadata
from pylinkwrap.ir.module import LINKAGES, Form, Global, Module
from pylinkwrap.ir.names import STRING, name_of, replace_names, spellings_in

_DEBUG_INFO_OR_STRING = re.compile(rb"(?m)^ +#dbg_[^\n]*\n|,? !(?:dbg|srcloc|DIAssignID) !\d+|(" + STRING + rb")")
# A type without a name is spelled like a numbered value, so it is not among these. clang names its structs.
_REFERENCE_OR_STRING = re.compile(STRING + rb"|[#!]\d+|%[A-Za-z_][-\w$.]*|%" + STRING)
# These change how a function is laid out or protected, and never what it computes.
_NEUTRAL_ATTRIBUTE = re.compile(
    rb' "(?:frame-pointer|stack-protector-buffer-size|tune-cpu|probe-stack)"="[^"]*"| (?:ssp|uwtable)\S*'
)
# OpenMP's record of a place in the source. It has the file's path as that was spelled, and only messages use it.
_OPENMP_LOCATION = re.compile(rb"%struct\.ident_t\S* { i32 0, i32 \d+, i32 \d+, i32 \d+, ptr ")
_SHARED_OR_PRIVATE_MEMORY = frozenset([b"addrspace(3)", b"addrspace(5)"])  # these last for one launch


class Description(NamedTuple):
    """The code of a definition, in a form that can be compared between modules."""

    text: bytes  # equal where the code is the same
    reached: list[Global]  # the definition itself, and then the other globals that the text includes


def describe_definition(module: Module, definition: Global) -> Description:
    """Describe a weak definition, to tell whether another module's may take its place. Linkage does not count."""

    def text_of(value: Global) -> bytes:
        words = [word for word in value.words if word not in LINKAGES and not word.endswith(b"unnamed_addr")]
        return spelled_out(module, b" ".join([*words, value.form.value, value.rest.replace(b", comdat", b"")]))

    return _describe(module, definition, text_of, lambda used: used.is_local and not used.name.startswith("llvm."))


def describe_kernel(module: Module, kernel: Global) -> Description:
    """Describe a kernel, to tell whether another object's kernel of that name computes the same.

    The objects may have been compiled with different options and in different folders, so less counts here than in
    `describe_definition`.
    """

    def is_included(used: Global) -> bool:
        return used.is_local or (belongs_to_kernel(kernel.name, used.name) and used.form is not Form.DECLARE)

    def text_of(value: Global) -> bytes:
        text = strip_metadata(b" ".join([*value.words, value.form.value, value.rest]))
        return spelled_out(module, text, without_neutral_attributes=True)

    def stand_in(used: Global) -> bytes | None:
        return b"@location" if _OPENMP_LOCATION.match(used.rest) else None

    return _describe(module, kernel, text_of, is_included, stand_in)


def belongs_to_kernel(kernel: str, symbol: str) -> bool:
    """Tell whether a weak symbol goes with the kernel, as the one that holds an OpenMP kernel's thread limit does."""
    return symbol.startswith(kernel + "_")


def is_static_variable(value: Global) -> bool:
    """Tell whether a global is a local variable that keeps its value from one launch to the next."""
    is_mutable = value.form is Form.GLOBAL and _SHARED_OR_PRIVATE_MEMORY.isdisjoint(value.words)
    return is_mutable and value.linkage == b"internal"


def describe_module(module: Module) -> bytes:
    """Return the text of a module without what an edit of host code can change in it."""
    return strip_metadata(module.text)


def has_source_positions(module: Module) -> bool:
    """Tell whether inline assembly in the module records its offset in the source, which host code moves."""
    return b" !srcloc " in module.text


def spelled_out(module: Module, text: bytes, *, without_neutral_attributes: bool = False) -> bytes:
    """Return a piece of the module without debug information, and with its types, attributes and metadata.

    Each reference to one of those becomes its place in the order of first mention, and its meaning is added once.
    """
    numbers: dict[bytes, bytes] = {}
    pending = [_DEBUG_INFO_OR_STRING.sub(lambda found: found[1] or b"", text)]

    def numbered(found: re.Match[bytes]) -> bytes:
        reference = found[0]
        if reference not in numbers:
            meaning = _meaning_of(module, reference)
            if meaning is None:
                return reference
            if without_neutral_attributes and reference.startswith(b"#"):
                meaning = _NEUTRAL_ATTRIBUTE.sub(b"", meaning)
            numbers[reference] = b"<%d>" % len(numbers)
            pending.append(b"" if b"!DI" in meaning else meaning)
        return numbers[reference]

    pieces = []
    for piece in pending:  # the list grows while we go through it
        pieces.append(_REFERENCE_OR_STRING.sub(numbered, piece))
    return b"\n".join(pieces)


def _meaning_of(module: Module, reference: bytes) -> bytes | None:
    """Return the text that a reference to a type, an attribute group or metadata stands for, or None."""
    if reference.startswith(b"%"):
        return module.types.get(reference)
    if reference.startswith(b"#"):
        return module.attribute_groups.get(reference)
    if reference.startswith(b"!"):
        return module.metadata.get(reference)
    return None


def _describe(
    module: Module,
    root: Global,
    text_of: Callable[[Global], bytes],
    is_included: Callable[[Global], bool],
    stand_in: Callable[[Global], bytes | None] = lambda _: None,
) -> Description:
    """Join the texts of a global and of the included globals that it reaches, with numbers for the names of those.

    A global that has a stand-in is spelled as that, and is not followed.
    """
    reached = [root]
    new_spellings = {root.spelling: b"@0"} if is_included(root) else {}
    texts = []
    for value in reached:  # the list grows while we go through it
        text = text_of(value)
        for spelling in spellings_in(text):
            used = module.by_name.get(name_of(spelling))
            if spelling in new_spellings or used is None or not is_included(used):
                continue
            if replacement := stand_in(used):
                new_spellings[spelling] = replacement
            else:
                new_spellings[spelling] = b"@%d" % len(reached)
                reached.append(used)
        texts.append(replace_names(text, new_spellings))
    return Description(b"\n".join(texts), reached)
