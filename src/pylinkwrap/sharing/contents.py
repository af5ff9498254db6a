"""What one piece of device code defines and uses, as far as code in other modules could tell."""

from __future__ import annotations

from pylinkwrap.context import Context
from pylinkwrap.device_link.editing import as_text
from pylinkwrap.formats import cubin_calls
from pylinkwrap.formats.binary import Extent
from pylinkwrap.formats.elf import ElfFile
from pylinkwrap.formats.identify import is_elf
from pylinkwrap.formats.ir_graph import CALLS_POINTER, FUNCTION, read_graph
from pylinkwrap.jobs.cache import SCANS
from pylinkwrap.model.code import DeviceCode
from pylinkwrap.record import Record
from pylinkwrap.runtimes.table import users_definitions, users_variables
from pylinkwrap.sharing.identity import fingerprint
from pylinkwrap.system.digests import digest, make_key

# How a piece has a name. Of several definitions in one link, the lowest wins.
STRONG, WEAK, INLINE, WEAK_VARIABLE, UNDEFINED = range(5)
_FORMAT = "1"
_LOCK = "gomp_critical_user_"  # kernels of different images do not exclude each other anyway


class Contents(Record):
    fingerprint: str
    names: dict[str, int]
    bodies: dict[str, str]  # digests of the weak functions, where only equal code shows that they are inline
    variable: str  # one that is mutable, if it has any
    calls_pointers: bool
    takes_addresses: bool  # of functions


def contents_of(code: DeviceCode, context: Context) -> Contents:
    """Remembered, because clang has to print bitcode for it."""
    runner = context.runner
    key = make_key("shared contents", [("format", _FORMAT), (code.target.machine, runner.keys.digest(code.content))])
    if runner.uses_cache and (stored := context.cache.recall(key, SCANS)) is not None:
        return Contents._make(stored)
    text = as_text(code, context) if code.is_bitcode and code.target.traits.is_gpu else b""
    variables = [name for name in users_variables(code) if _LOCK not in name]
    names = _names(code, set(variables))
    contents = Contents(
        fingerprint(code, context), names, _bodies(code, names), min(variables, default=""), *_pointers(code, text)
    )
    if runner.uses_cache and not _is_unconverted(text, code):
        context.cache.remember(key, tuple(contents), SCANS)
    return contents


def _is_unconverted(text: bytes, code: DeviceCode) -> bool:
    """A runner that only shows its jobs gives the bitcode back."""
    return text == code.content.view()


def _names(code: DeviceCode, variables: set[str]) -> dict[str, int]:
    """Headers define weak functions with reserved names, such as `__assert_fail`, alike in every file."""
    inline = code.ask(lambda reader: reader.inline_names(), set[str]())
    names = {symbol.name: UNDEFINED for symbol in code.symbols() if not symbol.defined}
    for symbol in (symbol for symbol in users_definitions(code) if _LOCK not in symbol.name):
        if not symbol.weak and not symbol.common:
            names[symbol.name] = STRONG
        elif symbol.name in variables:
            names[symbol.name] = WEAK_VARIABLE
        else:
            names[symbol.name] = INLINE if symbol.name in inline or symbol.name.startswith("__") else WEAK
    return {name: how for name, how in names.items() if not name.startswith("llvm.")}


def _as_cubin(code: DeviceCode) -> ElfFile | None:
    is_cubin = is_elf(code.content.view()) and code.target.traits.is_gpu and not code.target.traits.links_with_lld
    return ElfFile(code.content.view()) if is_cubin else None


def _bodies(code: DeviceCode, names: dict[str, int]) -> dict[str, str]:
    cubin = _as_cubin(code)
    sections = (section for section in cubin.sections if section.name.startswith(".text.")) if cubin else ()
    return {
        name: digest(Extent.of_bytes(bytes(cubin.content(section))))
        for section in sections
        if cubin and names.get(name := section.name.removeprefix(".text.")) == WEAK
    }


def _pointers(code: DeviceCode, text: bytes) -> tuple[bool, bool]:
    """A CPU can call any address in its process. Of code that we cannot read, we assume both."""
    if not code.target.traits.is_gpu:
        return False, False
    if cubin := _as_cubin(code):
        lists = cubin_calls.lists_with_members(cubin)
        return cubin_calls.CALLING_POINTERS in lists, cubin_calls.ADDRESS_TAKEN in lists
    if not text or _is_unconverted(text, code):
        return True, True
    definitions = read_graph(text).definitions
    functions = {symbol.name for symbol in code.symbols() if symbol.function and not symbol.defined}
    functions |= {name for name, definition in definitions.items() if definition.kind == FUNCTION}
    return (
        any(definition.flags & CALLS_POINTER for definition in definitions.values()),
        any(not functions.isdisjoint(definition.addresses) for definition in definitions.values()),
    )
