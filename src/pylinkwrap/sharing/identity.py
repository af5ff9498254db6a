"""What matters of a library's device code once others rely on it: whether it has changed, and whether it has state."""

from __future__ import annotations

from pylinkwrap.context import Context
from pylinkwrap.device_link.editing import as_text
from pylinkwrap.formats import ir_text
from pylinkwrap.formats.binary import Extent, contains, encode
from pylinkwrap.formats.elf import ElfFile
from pylinkwrap.formats.identify import is_elf
from pylinkwrap.model.code import DeviceCode
from pylinkwrap.runtimes.table import users_definitions
from pylinkwrap.system.digests import digest

_DEBUG = (".debug_", ".nv_debug_", ".nv.merc.debug_", ".note.nv.tkinfo")  # the last has the paths of temporary files


def is_empty(code: DeviceCode) -> bool:
    """A file of host code has such a device half if it is compiled with the same options as the rest."""
    if users_definitions(code):
        return False
    if is_elf(code.content.view()):
        return not code.ask(lambda reader: reader.section_names(b"_array"), list[str]())  # constructors or destructors
    return code.is_bitcode and not code.may_name(b"llvm.global_ctors", b"llvm.global_dtors")


def fingerprint(code: DeviceCode, context: Context) -> str:
    """Without debug information, which has a checksum of the whole source file and so of its host code."""
    view = code.content.view()
    if is_elf(view):
        return code.ask(lambda _: _without_debug_sections(ElfFile(view)), "")
    whole = context.runner.keys.digest(code.content)
    if not code.is_bitcode or not contains(view, b"Debug Info Version"):
        return whole
    return digest(Extent.of_bytes(ir_text.without_metadata(as_text(code, context))))


def _without_debug_sections(file: ElfFile) -> str:
    parts = []
    for section in file.sections:
        if not section.name.removeprefix(".rela").startswith(_DEBUG):
            parts.append(Extent.of_bytes(encode(f"{section.name} {section.flags} {section.size}\0")))
            parts.append(Extent.of_bytes(bytes(file.content(section))))
    return digest(*parts)
