"""Reading from a module which definition uses which."""

from __future__ import annotations

import re
from _blake2 import blake2b

from pylinkwrap.formats.binary import encode
from pylinkwrap.ir.comparison import describe_definition, spelled_out
from pylinkwrap.ir.function_flags import flags_of_function
from pylinkwrap.ir.graph import (
    AVAILABLE_EXTERNALLY,
    CONSTRUCTOR_LISTS,
    FUNCTION,
    HAS_IDENTITY,
    IS_VISIBLE,
    KERNEL,
    LDS,
    MUST_BE_COPIED,
    ODR,
    PRIVATE,
    STRONG,
    USED_LISTS,
    USES_LDS,
    VARIABLE,
    WEAK,
    Binding,
    Definition,
    Graph,
)
from pylinkwrap.ir.module import DECLARING_LINKAGES, LOCAL_LINKAGES, ODR_LINKAGES, WEAK_LINKAGES, Form, Global, Module
from pylinkwrap.ir.names import uses_in
from pylinkwrap.ir.obstacles import reason_not_to_split

_BINDINGS: dict[bytes | None, Binding] = {
    **dict.fromkeys(LOCAL_LINKAGES, PRIVATE),
    **dict.fromkeys(WEAK_LINKAGES, WEAK),
    **dict.fromkeys(ODR_LINKAGES, ODR),
    **dict.fromkeys([b"available_externally", *DECLARING_LINKAGES], AVAILABLE_EXTERNALLY),
}
_IN_LDS = b"addrspace(3)"
_CALL_OF_OPENMP_RUNTIME = re.compile(rb"@__kmpc_\w+\([^\n]*")
_NOT_ALPHANUMERIC = re.compile(r"[^A-Za-z0-9]")


def read_graph(module: Module) -> Graph:
    """Return the graph of the module as `partitioning.apply_promotions` rewrites it.

    There a private variable that other files can reach is promoted to a weak one, so that a copy of a function uses the
    same variable as the original. A promoted constant is named after its value if it can be.
    """
    # The order of the definitions reaches the image, through the linker scripts of the partitions.
    values = [value for value in module.globals if value.form is Form.DEFINE]
    values += [value for value in module.globals if not value.is_function]

    definitions = {}
    llvm_used: list[str] = []
    for value in values:
        if value.name in USED_LISTS + CONSTRUCTOR_LISTS:
            llvm_used += _without_intrinsics(uses_in(value.rest)[0])
        elif _counts_as_definition(value):
            definitions[value.name] = _definition(module, value)
    _follow_aliases(values, definitions)

    reason = reason_not_to_split(module, values, definitions, llvm_used)
    promoted = {} if reason else _promotions(module, definitions, llvm_used)
    _demote_users_of_static_variables(definitions)
    for name, definition in definitions.items():
        if definition.binding == WEAK or (definition.binding == ODR and definition.kind == VARIABLE):
            definitions[name] = definition._replace(code=_hash_of_code(module, name, definitions, promoted))

    return Graph(
        {promoted.get(name, name): _after_promotion(name, old, promoted) for name, old in definitions.items()},
        tuple(promoted.get(name, name) for name in llvm_used),
        reason,
        promoted,
        any(b"+wavefrontsize64" in group for group in module.attribute_groups.values()),
    )


def odr_constants(module: Module) -> set[str]:
    """Return the constants that C++ promises to be the same in every file, such as `inline constexpr` ones."""
    return {value.name for value in module.globals if value.form is Form.CONSTANT and value.linkage in ODR_LINKAGES}


def _counts_as_definition(value: Global) -> bool:
    """Tell whether the graph has the global. It has dynamic LDS too, which is only ever declared."""
    if value.name.startswith("llvm."):
        return False
    return not value.is_declaration or _IN_LDS in value.words


def _without_intrinsics(names: set[str]) -> tuple[str, ...]:
    """Return the names, sorted, except those of LLVM's intrinsics."""
    return tuple(sorted(name for name in names if not name.startswith("llvm.")))


def _definition(module: Module, value: Global) -> Definition:
    """Return the graph's node for one global that the module defines."""
    words = value.words
    binding = _BINDINGS.get(value.linkage, STRONG)
    used, addressed = uses_in(value.rest)
    size = 1
    flags = 0
    if binding not in (PRIVATE, AVAILABLE_EXTERNALLY) and b"hidden" not in words:
        flags |= IS_VISIBLE

    if value.form is Form.DEFINE:
        definition_kind = KERNEL if b"amdgpu_kernel" in words or b"ptx_kernel" in words else FUNCTION
        flags |= flags_of_function(module, value)
        size = value.rest.count(b"\n  ") - value.rest.count(b"\n    ")  # a deeper line continues an instruction
        if b"@__kmpc_" in value.rest:  # the runtime calls what it is handed within the same launch
            _, addressed = uses_in(_CALL_OF_OPENMP_RUNTIME.sub(b"", value.rest))
    elif value.form is Form.ALIAS:
        definition_kind = FUNCTION  # until `_follow_aliases` knows better
        flags |= MUST_BE_COPIED
        addressed = set()
    elif _IN_LDS in words:
        definition_kind = LDS
        flags |= USES_LDS | HAS_IDENTITY
    else:
        definition_kind = VARIABLE
        is_never_written = value.form is Form.CONSTANT and b"externally_initialized" not in words
        address_matters = b"unnamed_addr" not in words and b"local_unnamed_addr" not in words
        if address_matters or not is_never_written:
            flags |= HAS_IDENTITY

    return Definition(definition_kind, binding, flags, size, _without_intrinsics(used), _without_intrinsics(addressed))


def _follow_aliases(values: list[Global], definitions: dict[str, Definition]) -> None:
    """Record that an aliasee has to be wherever its alias is, and which aliases are not those of functions."""
    for value in values:
        if value.form is not Form.ALIAS or value.name not in definitions:
            continue
        for name in definitions.keys() & definitions[value.name].uses:
            aliasee = definitions[name]
            definitions[name] = aliasee._replace(flags=aliasee.flags | MUST_BE_COPIED)
            if aliasee.kind != FUNCTION:
                definitions[value.name] = definitions[value.name]._replace(kind=VARIABLE)


def _promotions(module: Module, definitions: dict[str, Definition], llvm_used: list[str]) -> dict[str, str]:
    """Return a new name for each private variable that a copy of this module's code in another partition may use."""
    roots = []
    for name, definition in definitions.items():
        if definition.binding not in (PRIVATE, AVAILABLE_EXTERNALLY) and definition.kind != KERNEL:
            roots.append(name)
    roots += [name for name in llvm_used if name in definitions]

    promoted = {}
    hash_of_module = _short_hash(module.text)
    for name in _with_private_dependencies(roots, definitions):
        definition = definitions[name]
        if definition.binding != PRIVATE or definition.kind != VARIABLE:
            continue
        if definition.flags & HAS_IDENTITY or definition.uses:
            plain_name = _NOT_ALPHANUMERIC.sub("_", name)
            promoted[name] = f"_{plain_name}_{_short_hash(encode(name + hash_of_module))}"
        else:
            constant = module.by_name[name]
            space = [word for word in constant.words if word.startswith(b"addrspace")]
            promoted[name] = "_constant_" + _short_hash(b" ".join([*space, spelled_out(module, constant.rest)]))
    return promoted


def _with_private_dependencies(names: list[str], definitions: dict[str, Definition]) -> list[str]:
    """Return these names, and the private and available_externally definitions that they reach, by first mention."""
    reached = list(dict.fromkeys(names))
    seen = set(reached)
    for name in reached:  # the list grows while we go through it
        for used in definitions[name].uses:
            if used in seen or used not in definitions:
                continue
            if definitions[used].binding in (PRIVATE, AVAILABLE_EXTERNALLY):
                seen.add(used)
                reached.append(used)
    return reached


def _after_promotion(name: str, definition: Definition, promoted: dict[str, str]) -> Definition:
    """Return a definition as it is once the private variables in `promoted` are weak and have their new names."""
    if name in promoted:
        definition = definition._replace(binding=ODR)
    if promoted.keys().isdisjoint(definition.uses):
        return definition
    return definition._replace(
        uses=tuple(promoted.get(used, used) for used in definition.uses),
        addresses=tuple(promoted.get(used, used) for used in definition.addresses),
    )


def _demote_users_of_static_variables(definitions: dict[str, Definition]) -> None:
    """Make each ODR definition that reaches a static variable merely weak.

    Such an inline function means something else in each file, so it matters which definition wins.
    """
    users: dict[str, list[str]] = {}
    pending = []
    for name, definition in definitions.items():
        for used in definition.uses:
            users.setdefault(used, []).append(name)
        if definition.binding == PRIVATE and definition.flags & HAS_IDENTITY:
            pending.append(name)

    seen = set(pending)
    while pending:
        for name in users.get(pending.pop(), ()):
            if definitions[name].binding == ODR:
                definitions[name] = definitions[name]._replace(binding=WEAK)
            elif definitions[name].binding == PRIVATE and name not in seen:
                seen.add(name)
                pending.append(name)


def _hash_of_code(module: Module, name: str, definitions: dict[str, Definition], promoted: dict[str, str]) -> str:
    """Return `Definition.code`, which is empty if the definition uses a variable that only its own file has."""
    description = describe_definition(module, module.by_name[name])
    for value in description.reached[1:]:
        definition = definitions.get(value.name)
        if definition is None or definition.flags & HAS_IDENTITY:
            return ""
        if value.name in promoted and definition.uses:  # its new name comes from the hash of its file
            return ""
    return _short_hash(description.text)


def _short_hash(text: bytes) -> str:
    return blake2b(text, digest_size=12).hexdigest()
