"""What one piece of device code defines and uses, as far as code in other modules could tell."""

from __future__ import annotations

from pylinkwrap.device_link.editing import as_text
from pylinkwrap.formats.binary import Extent, pattern
from pylinkwrap.formats.cubin import ADDRESS_TAKEN, CALLING_POINTERS, members_of_lists
from pylinkwrap.formats.elf import SHF_ALLOC, ElfFile, ElfSymbol
from pylinkwrap.formats.identify import is_elf
from pylinkwrap.ir.graph import CALLS_POINTER, FUNCTION, HAS_IDENTITY, VARIABLE, Definition, read_graph
from pylinkwrap.ir.module import NAME, unquoted
from pylinkwrap.model.code import DeviceCode
from pylinkwrap.model.link import Link
from pylinkwrap.record import Record
from pylinkwrap.runtimes.table import users_definitions, users_variables
from pylinkwrap.shared_libraries.identity import fingerprint
from pylinkwrap.system.digests import digest

# How a piece has a name. Of several definitions in one link, the lowest wins.
STRONG, WEAK, INLINE, WEAK_VARIABLE, UNDEFINED = range(5)
_FORMAT = "4"
_LOCK = "gomp_critical_user_"  # kernels of different images do not exclude each other anyway
# Compilers, their headers and their runtimes define these. Those that are weak do the same in every file.
OF_THE_TOOLCHAIN = ("__assert", "__cxa_", "__omp", "__kmpc_", "__hip", "__ockl_", "__ocml_", "__oclc_", "__nv",
                    "__cuda", "__llvm_", "__clang_")  # fmt: skip
# No program compares the addresses of a class's tables, or of what the standard library or a runtime's header keeps.
_WITHOUT_IDENTITY = r"_ZT[VTCIS]|_ZZ?N?K?St|_Z.*\d__"
_VTABLE = "_ZTV"
# The relocations of a call. AMDGPU's machine code has none of its own, so there every use counts as taking the address.
_CALLS = {"x86_64": (4,), "aarch64": (282, 283)}


class Contents(Record):
    fingerprint: str
    names: dict[str, int]
    bodies: dict[str, str]  # digests of weak definitions, which are equal where the code is
    addressed: dict[str, bool]  # the inline definitions whose address it takes, each with whether it is a function
    variable: str  # one that is mutable, if it has any
    calls_pointers: bool
    takes_addresses: bool  # of functions


def contents_of(code: DeviceCode, link: Link) -> Contents:
    tools = [link.toolchain.program("clang")] if code.is_bitcode else []
    inputs = _FORMAT, code.target.machine, code.content
    return Contents._make(link.runner.memo("shared contents", inputs, tools, lambda: tuple(_read(code, link))))


def _read(code: DeviceCode, link: Link) -> Contents:
    text = as_text(code, link) if code.is_bitcode else b""
    whole = read_graph(text) if text else None
    graph, fixed = (whole.definitions, _inline_constants(text) - set(whole.pinned)) if whole else (None, set())
    variables = [name for name in users_variables(code) if _LOCK not in name and name not in fixed]
    names = _names(code, set(variables))
    functions = {symbol.name for symbol in code.symbols() if symbol.function}
    addressed = {}
    for name in sorted(_addressed(code, graph)):
        has_identity = not name.startswith(OF_THE_TOOLCHAIN) and not pattern(_WITHOUT_IDENTITY).match(name)
        if has_identity and names.get(name) in (INLINE, WEAK):
            addressed[name] = name in functions
    contents = Contents(
        fingerprint(code, text),
        names,
        {name: body for name, body in _bodies(code, graph).items() if body and names.get(name) == WEAK},
        addressed,
        min(variables, default=""),
        *_pointers(code, graph),
    )
    return contents


def strong_names(code: list[DeviceCode], link: Link) -> set[str]:
    return {name for piece in code for name, how in contents_of(piece, link).names.items() if how == STRONG}


def _inline_constants(text: bytes) -> set[str]:
    """HIP marks even `constexpr` ones as the host's to write. One that the host does use is pinned."""
    return set(
        map(unquoted, pattern(rb"(?m)^" + NAME + rb' = (?:linkonce|weak)_odr [^\n"%{[]* constant ').findall(text))
    )


def _names(code: DeviceCode, variables: set[str]) -> dict[str, int]:
    inline = code.ask(lambda reader: reader.inline_names(), set[str]())
    names = {symbol.name: UNDEFINED for symbol in code.symbols() if not symbol.defined}
    for symbol in (symbol for symbol in users_definitions(code) if _LOCK not in symbol.name):
        if not symbol.weak and not symbol.common:
            names[symbol.name] = STRONG
        elif symbol.name in variables:
            names[symbol.name] = WEAK_VARIABLE
        else:
            names[symbol.name] = INLINE if symbol.name in inline or symbol.name.startswith(OF_THE_TOOLCHAIN) else WEAK
    return {name: how for name, how in names.items() if not name.startswith("llvm.")}


def _as_cubin(code: DeviceCode) -> ElfFile | None:
    is_cubin = is_elf(code.content.view()) and code.target.traits.is_gpu and not code.target.traits.links_with_lld
    return ElfFile(code.content.view()) if is_cubin else None


def _bodies(code: DeviceCode, graph: dict[str, Definition] | None) -> dict[str, str]:
    if cubin := _as_cubin(code):
        functions = (section for section in cubin.sections if section.name.startswith(".text."))
        return {each.name.removeprefix(".text."): digest(Extent.of_view(cubin.content(each))) for each in functions}
    return {name: definition.code for name, definition in (graph or {}).items()}


def _addressed(code: DeviceCode, graph: dict[str, Definition] | None) -> set[str]:
    """Return the symbols whose address the code takes, and so may compare. A slot of a vtable cannot be compared."""
    if graph is not None:
        return _addressed_in_bitcode(graph)
    if cubin := _as_cubin(code):
        return _addressed_in_cubin(cubin)
    if not is_elf(code.content.view()):
        return set()
    file = ElfFile(code.content.view())
    return {symbol.name for symbol, kind in _relocated_symbols(file) if kind not in _CALLS.get(file.machine, ())}


def _addressed_in_bitcode(graph: dict[str, Definition]) -> set[str]:
    addressed = set()
    for user, definition in graph.items():
        for name in () if user.startswith(_VTABLE) else definition.addresses:
            used = graph.get(name)
            if used and (used.kind == FUNCTION or (used.kind == VARIABLE and used.flags & HAS_IDENTITY)):
                addressed.add(name)
    return addressed


def _addressed_in_cubin(cubin: ElfFile) -> set[str]:
    """Return the functions that the cubin's call graph lists as taken by address."""
    symbols = cubin.symbol_table()
    return {symbols[index].name for index in members_of_lists(cubin).get(ADDRESS_TAKEN, ()) if index < len(symbols)}


def _relocated_symbols(file: ElfFile) -> list[tuple[ElfSymbol, int]]:
    """Return the symbol and the type of each relocation in the code and the data, except in vtables."""
    symbols = file.symbol_table()
    found = []
    for section in file.sections:
        if section.flags & SHF_ALLOC and section.name != ".eh_frame" and f".{_VTABLE}" not in section.name:
            found += [(symbols[index], kind) for _, kind, index, _ in file.relocations(section) if index < len(symbols)]
    return found


def _pointers(code: DeviceCode, definitions: dict[str, Definition] | None) -> tuple[bool, bool]:
    """A CPU can call any address in its process. Of code that we cannot read, we assume both."""
    if not code.target.traits.is_gpu:
        return False, False
    if cubin := _as_cubin(code):
        lists = members_of_lists(cubin)
        return CALLING_POINTERS in lists, ADDRESS_TAKEN in lists
    if definitions is None:
        return True, True
    functions = {symbol.name for symbol in code.symbols() if symbol.function and not symbol.defined}
    functions |= {name for name, definition in definitions.items() if definition.kind == FUNCTION}
    return (
        any(definition.flags & CALLS_POINTER for definition in definitions.values()),
        any(not functions.isdisjoint(definition.addresses) for definition in definitions.values()),
    )
