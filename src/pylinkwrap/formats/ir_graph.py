"""LLVM IR as text, as far as which definition uses which.

    @NAME = WORDS global|constant|alias|ifunc REST
    define WORDS @NAME(REST {   BODY   }
    module asm "TEXT"

WORDS hold the linkage, the visibility and the address space or calling convention. In REST and BODY, `@NAME(` is a
call, any other `@NAME` takes an address, and `%VALUE(` or `)(` calls through a pointer.
"""

from __future__ import annotations

from pylinkwrap.formats.binary import decode, pattern
from pylinkwrap.record import Record

KERNEL, FUNCTION, VARIABLE, LDS = "kernel", "function", "variable", "LDS"
PRIVATE, STRONG, WEAK = "private", "strong", "weak"
INTERCHANGEABLE = "interchangeable"  # weak, and C++ promises that all its definitions mean the same
PREVIEW = "preview"  # a body to inline, of a definition that is elsewhere

_BINDINGS = {b"private": PRIVATE, b"internal": PRIVATE, b"weak": WEAK, b"linkonce": WEAK, b"weak_odr": INTERCHANGEABLE,
             b"linkonce_odr": INTERCHANGEABLE, b"available_externally": PREVIEW}  # fmt: skip
_NAME = rb'@([-\w$.]+|"[^"]*")'
_VARIABLE = rb"(?m)^" + _NAME + rb' = ([^\n"]*?)\b(global|constant|alias|ifunc) ([^\n]*)'
_FUNCTION = rb"(?m)^define ([^\n@]*)" + _NAME
_USE = _NAME + rb'(\(?)|"[^"]*"'  # a string is matched too, so that no name is found inside one
_POINTER_CALL = rb'(?:%[-\w$.]+|%"[^"]*"|\))\('
_PINNING = ("llvm.used", "llvm.compiler.used")
_STARTING = ("llvm.global_ctors", "llvm.global_dtors")


class Definition(Record):
    kind: str
    binding: str
    is_visible: bool  # to a runtime
    has_identity: bool  # a variable whose copy would not be as good: it is written, or its address is compared
    uses: tuple[str, ...]
    addresses: tuple[str, ...]  # those of `uses` that it does not merely call
    calls_pointer: bool


class Graph(Record):
    definitions: dict[str, Definition]
    pinned: tuple[str, ...]  # kept although nothing uses them
    started: tuple[str, ...]  # constructors and destructors
    has_assembly: bool  # outside any function
    oddity: str  # something that this graph cannot describe

    def as_plain_values(self) -> tuple[object, ...]:
        return {name: tuple(definition) for name, definition in self.definitions.items()}, *self[1:]


def read_graph(text: bytes) -> Graph:
    definitions, lists, oddity = {}, dict[str, tuple[str, ...]](), ""
    for start in pattern(_FUNCTION).finditer(text):
        body = text[start.end() : text.find(b"\n}\n", start.end())]
        words = start[1].split()
        kind = KERNEL if b"amdgpu_kernel" in words or b"ptx_kernel" in words else FUNCTION
        definitions[_name(start[2])] = _definition(kind, words, False, body)
    aliases = []
    for spelled, before, form, rest in pattern(_VARIABLE).findall(text):
        name, words = _name(spelled), before.split()
        is_copyable = form == b"constant" and (b"unnamed_addr" in words or b"local_unnamed_addr" in words)
        kind = LDS if b"addrspace(3)" in words else FUNCTION if form == b"alias" else VARIABLE
        definition = _definition(kind, words, kind == VARIABLE and not is_copyable, rest)
        if name in _PINNING or name in _STARTING:
            lists[name] = definition.uses
        elif form == b"ifunc" or b"common" in words or b"appending" in words:
            oddity = f"{name} is an ifunc, a common symbol or an appended array"
        elif form == b"alias":
            aliases.append(name)
            definitions[name] = definition._replace(addresses=())
        elif b"external" not in words and b"extern_weak" not in words:
            definitions[name] = definition
    for name in aliases:
        if any(definitions[target].kind != FUNCTION for target in definitions[name].uses if target in definitions):
            oddity = f"{name} is an alias of a variable or a kernel"
    pinned, started = ([name for key in keys for name in lists.get(key, ())] for keys in (_PINNING, _STARTING))
    return Graph(_with_broken_promises(definitions), tuple(pinned), tuple(started), b"\nmodule asm " in text, oddity)


def _name(spelled: bytes) -> str:
    if spelled.startswith(b'"'):
        spelled = pattern(rb"\\([0-9A-F]{2}|\\)").sub(lambda escape: _unescaped(escape[1]), spelled[1:-1])
    return decode(spelled).removeprefix("\1")


def _unescaped(digits: bytes) -> bytes:
    return digits if digits == b"\\" else bytes.fromhex(digits.decode())


def _definition(kind: str, words: list[bytes], has_identity: bool, rest: bytes) -> Definition:
    mentions = {(_name(name), bool(call)) for name, call in set(pattern(_USE).findall(rest)) if name}
    mentions = {(name, is_call) for name, is_call in mentions if not name.startswith("llvm.")}
    binding = next((_BINDINGS[word] for word in words if word in _BINDINGS), STRONG)
    return Definition(
        kind,
        binding,
        is_visible=binding not in (PRIVATE, PREVIEW) and b"hidden" not in words,
        has_identity=has_identity,
        uses=tuple(sorted({name for name, _ in mentions})),
        addresses=tuple(sorted(name for name, is_call in mentions if not is_call)),
        calls_pointer=kind in (KERNEL, FUNCTION) and pattern(_POINTER_CALL).search(rest) is not None,
    )


def _with_broken_promises(definitions: dict[str, Definition]) -> dict[str, Definition]:
    """An inline function that uses a static variable means something else in each file, so it matters which wins."""
    users: dict[str, list[str]] = {}
    for name, definition in definitions.items():
        for used in definition.uses:
            users.setdefault(used, []).append(name)
    pending = [name for name, own in definitions.items() if own.binding == PRIVATE and own.has_identity]
    seen = set(pending)
    while pending:
        for name in users.get(pending.pop(), ()):
            if definitions[name].binding == INTERCHANGEABLE:
                definitions[name] = definitions[name]._replace(binding=WEAK)
            elif definitions[name].binding == PRIVATE and name not in seen:
                seen.add(name)
                pending.append(name)
    return definitions
