"""Changing which symbols a module defines and uses. Each edit raises UnsupportedIR rather than give a wrong module."""

from __future__ import annotations

import re
from collections.abc import Iterable

from pylinkwrap.errors import UnsupportedIR
from pylinkwrap.ir.module import LINKAGES, LOCAL_LINKAGES, Form, Global, Module
from pylinkwrap.ir.names import STRING, names_in, replace_names, spelling_of

# These name a kernel without using it: clang's list of the kernels that only the host launches, and offload entries.
_KERNEL_LISTS = ("__clang_gpu_used_external", ".offloading.entry.", ".omp_offloading.entry.")
_NOT_FOR_A_LOCAL = LINKAGES | {b"hidden", b"protected", b"dllexport"}
_ADDRESS_SPACE = rb"ptr (addrspace\(\d+\))"
_CAST_RESULT = re.compile(rb" to (?:" + _ADDRESS_SPACE + rb"|ptr)\)")
_POINTER_TO_A_GLOBAL = re.compile(_ADDRESS_SPACE + rb" @")
_METADATA_OR_STRING = re.compile(rb"(?m)^(?:[!;]| +#dbg_)[^\n]*\n|,? ![\w.]+ !\d+|(" + STRING + rb")")


def rename(module: Module, new_names: dict[str, str]) -> Module:
    """Give these globals new names, wherever they are mentioned.

    If two globals would then have one name, a declaration is merged into the other global, as a linker would do.
    """
    _refuse_unknown_uses(module, new_names)
    renamed = [value for value in module.globals if value.name in new_names]
    if not renamed:
        return module

    replacements = []
    spellings = {value.spelling: spelling_of(new_names[value.name]) for value in renamed}
    merged = _merged_declarations(module, new_names)
    for value in module.globals:
        if value.name in merged:
            replacements.append((value, b""))
        elif value.name in new_names and value.comdat:  # a bare `comdat` would come to mean the new name
            replacements.append((value, value.with_comdat(value.comdat).text))
    return Module(replace_names(module.with_replaced(replacements).text, spellings))


def _merged_declarations(module: Module, new_names: dict[str, str]) -> set[str]:
    """Return the old names of the declarations that another global makes redundant after the renaming."""
    holders: dict[str, list[Global]] = {name: [] for name in new_names.values()}
    for value in module.globals:
        name = new_names.get(value.name, value.name)
        if name in holders:
            holders[name].append(value)

    merged = set()
    for name, values in holders.items():
        # A definition stays rather than a declaration, and a strong reference rather than a weak one.
        values.sort(key=lambda value: (value.is_declaration, b"extern_weak" in value.words))
        for value in values[1:]:
            if not value.is_declaration or values[0].is_local:
                raise UnsupportedIR(f"its LLVM IR would have two globals named {name}")
            merged.add(value.name)
    return merged


def declare(module: Module, names: set[str]) -> Module:
    """Turn the definitions of these globals into declarations, so that another module's definitions are used.

    An alias of such a global keeps pointing at this module's definition, as it does in an ELF object. So that
    definition stays, under a local name.
    """
    _refuse_unknown_uses(module, names)
    preempted = [value for value in module.globals if value.name in names and not value.is_declaration]
    if not preempted:
        return module
    local_names = _local_names_for_aliases(module, names)
    dissolved = _competing_comdats(module, preempted)

    replacements = []
    for value in module.globals:
        if value.is_declaration:
            continue
        kept = value
        if value.is_indirect:
            kept = kept._replace(rest=replace_names(kept.rest, local_names))
        elif dissolved and value.comdat in dissolved:
            if value.linkage is None and value.name not in names:
                raise UnsupportedIR(f"{value.name} is in one comdat with a preempted symbol, and is not weak")
            kept = kept.with_comdat(None)

        if value.spelling in local_names:
            local = kept.with_comdat(None).with_words(first=b"internal", without=_NOT_FOR_A_LOCAL)
            local = local._replace(spelling=local_names[value.spelling])
            replacements.append((value, _declaration(module, value) + b"\n" + local.text))
        elif value.name in names:
            replacements.append((value, _declaration(module, value)))
        elif kept is not value:
            replacements.append((value, kept.text))
    return module.with_replaced(replacements)


def _local_names_for_aliases(module: Module, names: set[str]) -> dict[bytes, bytes]:
    """Return a new spelling for each of these globals that a remaining alias or ifunc still has to point at."""
    spellings = {}
    pending = [value for value in module.globals if value.is_indirect and value.name not in names]
    while pending:
        aliasee = module.aliasee_of(pending.pop())
        if aliasee.name not in names or aliasee.spelling in spellings:
            continue
        local_name = aliasee.name + ".preempted"
        while local_name in module.by_name:
            local_name += "_"
        spellings[aliasee.spelling] = spelling_of(local_name)
        if aliasee.is_indirect:
            pending.append(aliasee)
    return spellings


def _competing_comdats(module: Module, preempted: list[Global]) -> set[bytes]:
    """Return the comdats that lose a member, and that the other members therefore have to leave.

    Otherwise the linker might keep this incomplete comdat, and discard the one with the definition that has to win.
    """
    comdats = set()
    for value in preempted:
        comdat = module.object_of(value).comdat
        if comdat is not None and module.comdats.get(comdat) != b"nodeduplicate":
            comdats.add(comdat)
    return comdats


def _declaration(module: Module, value: Global) -> bytes:
    """Return a declaration in the place of a definition. Each use states its own type, so any type will do."""
    if module.object_of(value).form in (Form.DEFINE, Form.IFUNC):
        return b"declare void %s()" % value.spelling

    placement = [word for word in value.words if word.startswith((b"thread_local", b"addrspace("))]
    if value.form is Form.ALIAS:
        placement += _address_space_of_alias(value)
    return b" ".join([value.spelling, b"= external", *placement, b"global [0 x i8]"])


def _address_space_of_alias(alias: Global) -> list[bytes]:
    """Return the word for the address space of an alias, if it needs one. Only its aliasee's type tells that."""
    casts = _CAST_RESULT.findall(alias.rest)
    spaces = casts[-1:] or _POINTER_TO_A_GLOBAL.findall(alias.rest)
    return [space for space in spaces if space]


def export(module: Module, names: set[str]) -> Module:
    """Make these local or hidden definitions visible outside the image."""
    replacements = []
    for value in module.globals:
        if value.name in names and not value.is_declaration:
            replacements.append((value, value.with_words(without=LOCAL_LINKAGES | {b"hidden"}).text))
    return module.with_replaced(replacements)


def names_in_use(module: Module) -> set[str]:
    """Return the globals that code, data or an alias refers to. Metadata and the lists of kernels do not count."""
    users = [value.rest for value in module.globals if not _is_kernel_list(value)]
    return names_in(b"\n".join(users)) | module.names_in_unknown_statements()


def remove_kernels(module: Module, kernels: set[str]) -> Module:
    """Remove kernels that are not among `names_in_use`. They stay as declarations, since metadata may name them."""
    nulls = {value.spelling: b"null" for value in module.globals if value.name in kernels}
    replacements = []
    for value in filter(_is_kernel_list, module.globals):
        replacements.append((value, value._replace(rest=replace_names(value.rest, nulls)).text))
    return declare(module.with_replaced(replacements), kernels)


def _is_kernel_list(value: Global) -> bool:
    return value.name.startswith(_KERNEL_LISTS) and not value.is_function


def strip_metadata(text: bytes) -> bytes:
    """Return a module's or a global's text without metadata. Comment lines go too, since one has the file's path."""
    return _METADATA_OR_STRING.sub(lambda found: found[1] or b"", text)


def _refuse_unknown_uses(module: Module, names: Iterable[str]) -> None:
    """Raise UnsupportedIR if a statement that we cannot edit, such as assembly, mentions one of the names."""
    mentioned = module.names_in_unknown_statements().intersection(names)
    if mentioned:
        raise UnsupportedIR(f"assembly or another statement that pylinkwrap cannot edit mentions {min(mentioned)}")
