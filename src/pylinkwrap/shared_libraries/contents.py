"""What one device object defines and uses, as far as code in other modules could tell."""

from __future__ import annotations

import re
from typing import NamedTuple

from pylinkwrap.device_link.editing import read_module
from pylinkwrap.formats.binary import ByteRange
from pylinkwrap.formats.cubin import ADDRESS_TAKEN, CALLING_POINTERS, members_of_lists
from pylinkwrap.formats.elf import ElfFile
from pylinkwrap.formats.elf_sections import SHF_ALLOC
from pylinkwrap.formats.identify import is_elf
from pylinkwrap.formats.ptx import Ptx
from pylinkwrap.ir.graph import CALLS_POINTER, FUNCTION, HAS_IDENTITY, VARIABLE, Graph
from pylinkwrap.ir.graph_reader import odr_constants, read_graph
from pylinkwrap.model.code import DeviceObject
from pylinkwrap.model.link import Link
from pylinkwrap.producers.nvcc import shared_code
from pylinkwrap.runtimes.table import users_definitions, users_variables
from pylinkwrap.shared_libraries.identity import content_hash
from pylinkwrap.system.digests import digest

# How an object has a name. Of several definitions in one link, the lowest wins.
STRONG, WEAK, INLINE, WEAK_VARIABLE, UNDEFINED = range(5)
# Compilers, their headers and their runtimes define these. Those that are weak do the same in every file.
OF_THE_TOOLCHAIN = ("__assert", "__cxa_", "__omp", "__kmpc_", "__hip", "__ockl_", "__ocml_", "__oclc_", "__nv",
                    "__cuda", "__llvm_", "__clang_")  # fmt: skip

_FORMAT = "4"
_OPENMP_LOCK = "gomp_critical_user_"  # kernels of different images do not exclude each other anyway
# No program compares the addresses of a class's tables, or of what the standard library or a runtime's header keeps.
_WITHOUT_IDENTITY = re.compile(r"_ZT[VTCIS]|_ZZ?N?K?St|_Z.*\d__")
_VTABLE = "_ZTV"
# The relocations of a call. AMDGPU's machine code has none of its own, so there every use counts as taking the address.
_CALL_RELOCATIONS = {"x86_64": (4,), "aarch64": (282, 283)}


class ObjectSummary(NamedTuple):
    """A summary of one device object. Its hashes are compared at load with those that other releases wrote."""

    content_hash: str  # the content hash of the whole object
    names: dict[str, int]  # STRONG, WEAK and so on, for each global symbol
    bodies: dict[str, str]  # hashes of the weak definitions, which are equal where the code is
    addressed: dict[str, bool]  # the inline definitions whose address it takes, each with whether it is a function
    variable: str  # the name of one mutable variable; empty if it has none
    calls_pointers: bool
    takes_addresses: bool  # of functions


class _Code(NamedTuple):
    """What the instructions and the data of an object show, which each form of code tells in its own way."""

    content_hash: str
    bodies: dict[str, str]
    addressed: set[str]  # the symbols whose address it takes, and so may compare; a vtable's slots do not count
    constants: set[str]  # variables that look mutable in the symbol table, and are not
    calls_pointers: bool
    takes_addresses: bool


def summarise_object(code: DeviceObject, link: Link) -> ObjectSummary:
    """Return the summary of an object. It is cached, because clang has to print bitcode for it."""
    inputs = _FORMAT, code.target.machine, str(code.runtime == shared_code.RUNTIME), code.content
    tools = [link.toolchain.program("clang")] if code.is_bitcode else []
    return ObjectSummary._make(
        link.runner.memo("shared contents", inputs, tools, lambda: tuple(_summarise(code, link)))
    )


def strong_names(code: list[DeviceObject], link: Link) -> set[str]:
    """Return the symbols that these objects define strongly."""
    names = set()
    for device_object in code:
        bindings = summarise_object(device_object, link).names
        names |= {name for name, binding in bindings.items() if binding == STRONG}
    return names


def _summarise(code: DeviceObject, link: Link) -> ObjectSummary:
    """Read a device object, and return what decides whether it clashes with another module's code."""
    read = _read_code(code, link)
    if code.runtime == shared_code.RUNTIME:
        variables = shared_code.mutable_variables_of(code)
    else:
        variables = {name for name in users_variables(code) if _OPENMP_LOCK not in name} - read.constants
    names = _names(code, variables)

    functions = {symbol.name for symbol in code.symbols() if symbol.function}
    addressed = {}
    for name in sorted(read.addressed):
        has_identity = not name.startswith(OF_THE_TOOLCHAIN) and not _WITHOUT_IDENTITY.match(name)
        if has_identity and names.get(name) in (INLINE, WEAK):
            addressed[name] = name in functions

    is_gpu = code.target.traits.is_gpu  # a CPU can call any address in its process, so its pointers tie nothing
    return ObjectSummary(
        read.content_hash,
        names,
        {name: body for name, body in read.bodies.items() if body and names.get(name) == WEAK},
        addressed,
        min(variables, default=""),
        is_gpu and read.calls_pointers,
        is_gpu and read.takes_addresses,
    )


def _names(code: DeviceObject, variables: set[str]) -> dict[str, int]:
    """Return how the object has each global symbol. `variables` are the mutable ones."""
    inline = code.query(lambda reader: reader.inline_names(), set[str]())
    is_from_nvcc = code.runtime == shared_code.RUNTIME  # it makes only inline functions and templates weak
    names = {symbol.name: UNDEFINED for symbol in code.symbols() if not symbol.defined}
    for symbol in users_definitions(code):
        if _OPENMP_LOCK in symbol.name:
            continue
        if not symbol.weak and not symbol.common:
            names[symbol.name] = STRONG
        elif symbol.name in variables:
            names[symbol.name] = WEAK_VARIABLE
        elif is_from_nvcc or symbol.name in inline or symbol.name.startswith(OF_THE_TOOLCHAIN):
            names[symbol.name] = INLINE
        else:
            names[symbol.name] = WEAK
    return {name: how for name, how in names.items() if not name.startswith("llvm.")}


def _read_code(code: DeviceObject, link: Link) -> _Code:
    """Read what a device object's code does with addresses, whether it is bitcode or machine code."""
    if code.is_bitcode:
        return _read_bitcode(code, link)

    addressed = set()
    if is_elf(code.content.view()):
        file = ElfFile(code.content.view())
        if code.target.traits.is_gpu and not code.target.traits.links_with_lld:
            return _read_cubin(code, file)
        addressed = _addressed_by_relocations(file)
    elif code.runtime == shared_code.RUNTIME:
        return _read_ptx(code)
    # We cannot read the instructions, so we assume that they use function pointers.
    return _Code(content_hash(code, None), {}, addressed, set(), calls_pointers=True, takes_addresses=True)


def _read_bitcode(code: DeviceObject, link: Link) -> _Code:
    """Read from the IR what a bitcode object's code does with addresses, and hash its definitions."""
    module = read_module(code, link)
    graph = read_graph(module)
    definitions = graph.definitions
    # HIP marks even a `constexpr` variable as the host's to write. One that the host does use is in `llvm.used`.
    constants = odr_constants(module) - set(graph.llvm_used)

    functions = {symbol.name for symbol in code.symbols() if symbol.function and not symbol.defined}
    functions |= {name for name, definition in definitions.items() if definition.kind == FUNCTION}
    return _Code(
        content_hash(code, module),
        {name: definition.code for name, definition in definitions.items()},
        _addressed_in_graph(graph),
        constants,
        calls_pointers=any(definition.flags & CALLS_POINTER for definition in definitions.values()),
        takes_addresses=any(not functions.isdisjoint(definition.addresses) for definition in definitions.values()),
    )


def _addressed_in_graph(graph: Graph) -> set[str]:
    """Return the functions and variables whose address the IR takes, other than for a virtual table."""
    addressed = set()
    for user, definition in graph.definitions.items():
        if user.startswith(_VTABLE):
            continue
        for name in definition.addresses:
            used = graph.definitions.get(name)
            if used and (used.kind == FUNCTION or (used.kind == VARIABLE and used.flags & HAS_IDENTITY)):
                addressed.add(name)
    return addressed


def _read_cubin(code: DeviceObject, cubin: ElfFile) -> _Code:
    """Read a cubin, in which each function has its own section, and whose call graph lists the uses of pointers."""
    bodies = {}
    for section in cubin.sections:
        if section.name.startswith(".text."):
            bodies[section.name.removeprefix(".text.")] = digest(ByteRange.of_view(cubin.content(section)))

    symbols = cubin.symbol_table()
    lists = members_of_lists(cubin)
    addressed = {symbols[index].name for index in lists.get(ADDRESS_TAKEN, ()) if index < len(symbols)}
    return _Code(
        content_hash(code, None),
        bodies,
        addressed,
        set(),
        calls_pointers=CALLING_POINTERS in lists,
        takes_addresses=ADDRESS_TAKEN in lists,
    )


def _read_ptx(code: DeviceObject) -> _Code:
    """Read from nvcc's PTX what the code does with the addresses of functions."""
    ptx = Ptx(code.content.view())
    addressed = ptx.addressed_functions()
    text_hash = digest(ByteRange.of_bytes(ptx.without_source_positions()))
    return _Code(text_hash, {}, addressed, set(), calls_pointers=ptx.calls_pointers(), takes_addresses=bool(addressed))


def _addressed_by_relocations(file: ElfFile) -> set[str]:
    """Return the symbols of the relocations in the code and the data, apart from calls and from vtables."""
    symbols = file.symbol_table()
    calls = _CALL_RELOCATIONS.get(file.machine, ())
    addressed = set()
    for section in file.sections:
        if not section.flags & SHF_ALLOC or section.name == ".eh_frame" or f".{_VTABLE}" in section.name:
            continue
        for _, relocation_type, index, _ in file.relocations(section):
            if index < len(symbols) and relocation_type not in calls:
                addressed.add(symbols[index].name)
    return addressed
