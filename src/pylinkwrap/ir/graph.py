"""LLVM IR as text, as far as which definition uses which. `ir_module.py` has the layout.

In a body, `@NAME(` is a call, any other `@NAME` takes an address, and `%VALUE(` or `)(` calls through a pointer.
Whatever is not listed here as understood makes its file odd.
"""

from __future__ import annotations

from _blake2 import blake2b

from pylinkwrap.formats.binary import encode, pattern
from pylinkwrap.ir.module import DEFINE, NAME, Global, Module, unquoted
from pylinkwrap.record import Record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from re import Match

KERNEL, FUNCTION, VARIABLE, LDS = "kernel", "function", "variable", "LDS"
PRIVATE, STRONG, WEAK = "private", "strong", "weak"
INTERCHANGEABLE = "interchangeable"  # weak, and C++ promises that all its definitions mean the same
PREVIEW = "preview"  # a body to inline, of a definition that is elsewhere
# What a function does, as bits.
USES_LDS, CALLS_POINTER, GROWS_STACK = 1, 2, 4
USES_SERVICES = 8  # it may read the hidden arguments for host calls, the heap or queues
NEEDS_ITS_KERNEL = 16  # it asks for something that is known only where its kernel is compiled
# What a definition is.
IS_VISIBLE, NEVER_INLINED, MUST_BE_COPIED = 32, 64, 128
HAS_IDENTITY = 256  # a variable that is written, or whose address means something

PINNING = ("llvm.used", "llvm.compiler.used")
_STARTING = ("llvm.global_ctors", "llvm.global_dtors")
_BINDINGS = {b"private": PRIVATE, b"internal": PRIVATE, b"weak": WEAK, b"linkonce": WEAK, b"common": WEAK,
             b"weak_odr": INTERCHANGEABLE, b"linkonce_odr": INTERCHANGEABLE,
             b"available_externally": PREVIEW}  # fmt: skip
_DECLARING = {b"external", b"extern_weak"}
_KNOWN_WORDS = {
    *_BINDINGS.keys() - {b"common"},
    *_DECLARING,
    *b"dso_local hidden protected unnamed_addr local_unnamed_addr externally_initialized".split(),
    *(b"addrspace(%d)" % space for space in (1, 3, 4)),
}
_KNOWN_METADATA = {
    f"!{name}"
    for name in """llvm.module.flags llvm.ident llvm.dbg.cu llvm.errno.tbaa llvm.linker.options llvm.commandline
    llvm.dependent-libraries opencl.ocl.version opencl.spir.version nvvm.annotations nvvmir.version""".split()
}
_USE = NAME + rb'(\(?)|"[^"]*"'  # a string is matched too, so that no name is found inside one
_PLACED = rb'(?:^|[ ,])(?:section "(?!llvm\.metadata")|partition "|prefix |prologue )'
# A label or a directive at the start of a statement, or a relocation.
_ASSEMBLY_WITH_SYMBOLS = rb"(?:^|\\0A)(?:\s|\\09)*(?:\.|[A-Za-z_][\w.]*:)|@(?:rel|abs|gotpcrel)"
_FIRST_SERVICE = 72  # the offset of that hidden argument, from code object version 5 on


class Definition(Record):
    kind: str
    binding: str
    flags: int
    size: int  # in instructions
    uses: tuple[str, ...]
    addresses: tuple[str, ...]  # those of `uses` that it does not merely call, or hand to OpenMP's runtime
    code: str = ""  # of a weak one, a digest that is equal where the code is the same


class Graph(Record):
    definitions: dict[str, Definition]
    pinned: tuple[str, ...]  # kept although nothing uses them; also constructors and destructors
    oddity: str  # something that this graph cannot describe, as the rest of a sentence about the file
    promoted: dict[str, str]  # the private variables that are weak ones here, with their new names
    is_wide: bool = False  # it was compiled for waves of 64 lanes

    def as_plain_values(self) -> tuple[object, ...]:
        return {name: tuple(definition) for name, definition in self.definitions.items()}, *self[1:]


def read_graph(text: bytes) -> Graph:
    """Of the module as `ir_sharing.py` rewrites it: a private variable that other files can reach has become weak.

    So a copy of a function uses the same variable as the original. A constant is then named by its value if it can be.
    """
    module = Module(text)
    known = {each.name: each for each in module.globals if not each.name.startswith("llvm.")}
    definitions = {name: _definition(each, module) for name, each in known.items() if _is_defined(each)}
    for alias in (each for each in known.values() if each.form == b"alias"):
        for target in definitions.keys() & definitions[alias.name].uses:
            definitions[target] = _with_flags(definitions[target], MUST_BE_COPIED)
            if definitions[target].kind != FUNCTION:
                definitions[alias.name] = definitions[alias.name]._replace(kind=VARIABLE)
    lists = [each for each in module.globals if each.name in PINNING + _STARTING]
    pinned = [name for each in lists for name, _ in sorted(_mentions(each.rest))]
    oddity = _oddity(module, definitions, pinned, is_for_amd=b'\ntarget triple = "nvptx' not in text)
    promoted = {} if oddity else _promotions(definitions, known, pinned, module, text)
    definitions = _with_broken_promises(definitions)
    for name, definition in definitions.items():
        if definition.binding == WEAK or (definition.binding, definition.kind) == (INTERCHANGEABLE, VARIABLE):
            definitions[name] = definition._replace(code=_code_of(name, definitions, known, promoted, module))
    definitions = {promoted.get(name, name): _renamed(name, each, promoted) for name, each in definitions.items()}
    is_wide = b"+wavefrontsize64" in module.outside
    return Graph(definitions, tuple(promoted.get(name, name) for name in pinned), oddity, promoted, is_wide)


def _is_defined(each: Global) -> bool:
    """Dynamic LDS is only ever declared."""
    return _DECLARING.isdisjoint(each.words) or b"addrspace(3)" in each.words


def _with_flags(definition: Definition, flags: int) -> Definition:
    return definition._replace(flags=definition.flags | flags)


def _mentions(text: bytes) -> set[tuple[str, bool]]:
    """Each name, and whether it is called there."""
    mentions = {(unquoted(name), bool(call)) for name, call in set(pattern(_USE).findall(text)) if name}
    return {(name, is_call) for name, is_call in mentions if not name.startswith("llvm.")}


def _definition(each: Global, module: Module) -> Definition:
    words, mentions = each.words, _mentions(each.rest)
    binding = (
        PREVIEW if _DECLARING & {*words} else next((_BINDINGS[word] for word in words if word in _BINDINGS), STRONG)
    )
    flags = IS_VISIBLE if binding not in (PRIVATE, PREVIEW) and b"hidden" not in words else 0
    uses, size = tuple(sorted({name for name, _ in mentions})), 1
    if each.form == DEFINE:
        kind = KERNEL if b"amdgpu_kernel" in words or b"ptx_kernel" in words else FUNCTION
        flags |= _deeds(each, module.attributes_of(each))
        size = each.rest.count(b"\n  ") - each.rest.count(b"\n    ")
        if b"@__kmpc_" in each.rest:  # the runtime calls these within the same launch
            mentions = _mentions(pattern(rb"@__kmpc_\w+\([^\n]*").sub(b"", each.rest))
    elif each.form == b"alias":
        kind, flags, mentions = FUNCTION, flags | MUST_BE_COPIED, set()
    elif b"addrspace(3)" in words:
        kind, flags = LDS, flags | USES_LDS | HAS_IDENTITY
    else:
        is_a_value = each.form == b"constant" and b"externally_initialized" not in words
        is_a_value = is_a_value and (b"unnamed_addr" in words or b"local_unnamed_addr" in words)
        kind, flags = VARIABLE, flags | (0 if is_a_value else HAS_IDENTITY)
    return Definition(kind, binding, flags, size, uses, tuple(sorted(name for name, called in mentions if not called)))


def _deeds(function: Global, attributes: bytes) -> int:
    head, _, body = function.rest.partition(b"\n")
    after_the_entry = body.partition(b"\n\n")[2]
    has_open_alloca = b"= alloca " in after_the_entry or pattern(rb"= alloca [^\n]*, i\d+ %").search(body)
    asks_its_kernel = pattern(rb"@llvm\.(?:amdgcn\.(?:groupstaticsize|lds\.kernel\.id)|(?:return|frame)address)")
    return (
        NEVER_INLINED * (b" noinline " in attributes)
        | MUST_BE_COPIED * (b"...)" in head)
        | CALLS_POINTER * bool(pattern(rb'call [^@\n]*(?:%[-\w$.]+|%"[^"]*")\(|\)\(').search(body))
        | GROWS_STACK * bool(has_open_alloca)
        | NEEDS_ITS_KERNEL * bool(asks_its_kernel.search(body))
        | USES_SERVICES * _may_use_services(body)
    )


def _may_use_services(body: bytes) -> bool:
    """False only if it does no more with the hidden arguments than load the launch's sizes."""
    pointers = pattern(rb"(%[-\w$.]+) = [^\n%]*@llvm\.amdgcn\.implicitarg\.ptr\(") if b"implicitarg" in body else None
    for pointer in pointers.findall(body) if pointers else ():
        for line in _lines_that_use(pointer, body):
            part = pattern(
                rb" +(%\S+) = getelementptr [a-z ]*i8, ptr addrspace\(4\) %\S+, i\d+ (\S+?)(?:, !.*)?"
            ).fullmatch(line)
            chosen = part and pattern(
                rb"\n +" + _escaped(part[2]) + rb" = select i1 \S+, i\d+ (\d+), i\d+ (\d+)"
            ).search(body)
            offsets = chosen.groups() if chosen else part.groups()[1:] if part else ()
            if not all(offset.isdigit() and int(offset) < _FIRST_SERVICE for offset in offsets):
                return True
            if not all(b" = load " in use for use in (_lines_that_use(part[1], body) if part else [line])):
                return True
    return False


def _escaped(value: bytes) -> bytes:
    return pattern(rb"\W").sub(rb"\\\g<0>", value)


def _lines_that_use(value: bytes, body: bytes) -> list[bytes]:
    places = (found.start() for found in pattern(_escaped(value) + rb"(?![-\w$.]| = )").finditer(body))
    lines = (body[body.rfind(b"\n", 0, at) + 1 : body.find(b"\n", at)] for at in places)
    return [line for line in lines if not line.lstrip().startswith(b"#dbg_")]


def _oddity(module: Module, definitions: dict[str, Definition], pinned: list[str], *, is_for_amd: bool) -> str:
    for first_word in sorted(module.other_lines() - _KNOWN_METADATA):
        return "has assembly outside its functions" if first_word == "module" else f"has {first_word} in its IR"
    for each in module.globals:
        if each.name in _STARTING:
            return "has constructors or destructors"
        if each.name not in PINNING and (reason := _oddity_of(each, definitions.get(each.name), is_for_amd=is_for_amd)):
            return f"has {each.name}, which {reason}"
    for name in pinned:
        if name in definitions and definitions[name].binding == PRIVATE and definitions[name].kind != VARIABLE:
            return f"has {name}, which is static and marked as used"
    return ""


def _oddity_of(each: Global, definition: Definition | None, *, is_for_amd: bool) -> str:
    head = each.rest.partition(b"\n")[0]
    if each.form == b"ifunc" or (each.form != DEFINE and not _KNOWN_WORDS.issuperset(each.words)):
        return "is a kind of global that we do not know"
    if definition is None:
        return ""
    if pattern(_PLACED).search(pattern(rb' c"[^"]*"').sub(b"", head)):
        return "has a section of its own"
    if each.form == b"alias" and definition.kind != FUNCTION:
        return "is an alias of a variable or a kernel"
    if definition.binding == PRIVATE and (
        definition.kind == KERNEL or not each.name.isprintable() or "\\" in each.name
    ):
        return "is a static kernel" if definition.kind == KERNEL else "has an unusual name"
    texts = pattern(rb' asm [a-z ]*"([^"]*)"').findall(each.rest) if is_for_amd and each.form == DEFINE else ()
    return "has assembly with symbols" if any(map(pattern(_ASSEMBLY_WITH_SYMBOLS).search, texts)) else ""


def _private_closure(names: list[str], definitions: dict[str, Definition]) -> list[str]:
    """These names, and the private definitions and previews that they reach, in the order of first mention."""
    found = dict.fromkeys(names)
    for name in (pending := list(found)):
        for used in definitions[name].uses:
            if used not in found and used in definitions and definitions[used].binding in (PRIVATE, PREVIEW):
                found[used] = None
                pending.append(used)
    return list(found)


def _promotions(
    definitions: dict[str, Definition], known: dict[str, Global], pinned: list[str], module: Module, text: bytes
) -> dict[str, str]:
    lent = [
        name for name, each in definitions.items() if each.binding not in (PRIVATE, PREVIEW) and each.kind != KERNEL
    ]
    promoted, of_the_file = {}, _digest(text)
    for name in _private_closure([*lent, *(name for name in pinned if name in definitions)], definitions):
        definition = definitions[name]
        if (definition.binding, definition.kind) != (PRIVATE, VARIABLE):
            continue
        if definition.flags & HAS_IDENTITY or definition.uses:
            promoted[name] = "_{}_{}".format(
                pattern(r"[^A-Za-z0-9]").sub("_", name), _digest(encode(name + of_the_file))
            )
        else:
            space = [word for word in known[name].words if word.startswith(b"addrspace")]
            promoted[name] = "_constant_" + _digest(b" ".join([*space, module.spelled_out(known[name].rest)]))
    return promoted


def _digest(text: bytes) -> str:
    return blake2b(text, digest_size=12).hexdigest()


def _renamed(name: str, definition: Definition, promoted: dict[str, str]) -> Definition:
    if name in promoted:
        definition = definition._replace(binding=INTERCHANGEABLE)
    if promoted.keys().isdisjoint(definition.uses):
        return definition
    uses, addresses = (
        tuple(promoted.get(used, used) for used in own) for own in (definition.uses, definition.addresses)
    )
    return definition._replace(uses=uses, addresses=addresses)


def _code_of(
    name: str, definitions: dict[str, Definition], known: dict[str, Global], promoted: dict[str, str], module: Module
) -> str:
    """Empty if it uses a variable of its own file, so that no other file can have the same."""
    places, pieces = {name: 0}, []

    def numbered(found: Match[bytes]) -> bytes:
        used = unquoted(found[1]) if found[1] else ""
        if used not in definitions or definitions[used].binding != PRIVATE:
            return found[0]
        if used not in places:
            places[used] = len(places)
            pending.append(used)
        return b"@%d%s" % (places[used], found[2])

    for each in (pending := [name]):
        if each != name and definitions[each].flags & HAS_IDENTITY:
            return ""
        if each in promoted and definitions[each].uses:
            return ""  # its new name is its file's
        kept = [word for word in known[each].words if word not in _BINDINGS and not word.endswith(b"unnamed_addr")]
        text = b" ".join([*kept, known[each].form, known[each].rest.replace(b", comdat", b"")])
        pieces.append(pattern(_USE).sub(numbered, module.spelled_out(text)))
    return _digest(b"\n".join(pieces))


def _with_broken_promises(definitions: dict[str, Definition]) -> dict[str, Definition]:
    """An inline function that uses a static variable means something else in each file, so it matters which wins."""
    users: dict[str, list[str]] = {}
    for name, definition in definitions.items():
        for used in definition.uses:
            users.setdefault(used, []).append(name)
    pending = [name for name, own in definitions.items() if own.binding == PRIVATE and own.flags & HAS_IDENTITY]
    seen = set(pending)
    while pending:
        for name in users.get(pending.pop(), ()):
            if definitions[name].binding == INTERCHANGEABLE:
                definitions[name] = definitions[name]._replace(binding=WEAK)
            elif definitions[name].binding == PRIVATE and name not in seen:
                seen.add(name)
                pending.append(name)
    return definitions
