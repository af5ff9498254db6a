"""What matters of a library's device code once others rely on it: whether it has changed, and whether it has state."""

from __future__ import annotations

from pylinkwrap.formats.binary import ByteRange, contains, encode
from pylinkwrap.formats.elf import ElfFile
from pylinkwrap.formats.identify import is_elf
from pylinkwrap.ir.comparison import describe_module, has_source_positions
from pylinkwrap.ir.module import Module
from pylinkwrap.model.code import DeviceObject
from pylinkwrap.runtimes.table import users_definitions
from pylinkwrap.system.digests import digest

# The last of these sections has the paths of temporary files.
_DEBUG_SECTIONS: tuple[str, ...] = (".debug_", ".nv_debug_", ".nv.merc.debug_", ".note.nv.tkinfo")


def is_empty(code: DeviceObject) -> bool:
    """Tell whether a device object defines nothing, as when host code is compiled with the options for offloading."""
    is_readable = is_elf(code.content.view()) or code.is_bitcode
    return is_readable and not users_definitions(code) and not runs_by_itself(code)


def runs_by_itself(code: DeviceObject) -> bool:
    """Tell whether the code has constructors or destructors."""
    if is_elf(code.content.view()):
        return bool(code.query(lambda reader: reader.section_names(b"_array"), list[str]()))
    return code.may_name(b"llvm.global_ctors", b"llvm.global_dtors")


def content_hash(code: DeviceObject, module: Module | None) -> str:
    """Return a hash of the device code that an edit of host code leaves unchanged. `module` is that of bitcode.

    So the hash leaves out debug information and the source positions of assembly. It is compared at load with hashes
    that other releases wrote, and must never change for the same input.
    """
    view = code.content.view()
    if is_elf(view):
        return code.query(lambda _: _hash_without_debug_sections(ElfFile(view)), "")
    if module is None:
        return digest(code.content)

    if contains(view, b"Debug Info Version") or has_source_positions(module):
        return digest(ByteRange.of_bytes(describe_module(module)))
    return digest(code.content)


def _hash_without_debug_sections(file: ElfFile) -> str:
    """Return a hash of an ELF object's sections, leaving out those with debug information."""
    parts = []
    skipped = _DEBUG_SECTIONS
    if file.mentions(b".nv_debug_ptx_txt."):  # that section's name ends with a checksum, which moves all later names
        skipped += (".shstrtab", ".strtab", ".symtab")
        symbols = [symbol for symbol in file.symbol_table() if not symbol.name.startswith(_DEBUG_SECTIONS)]
        parts.append(encode(" ".join(f"{symbol.name} {symbol.binding} {symbol.value}" for symbol in symbols)))

    for section in file.sections:
        if not section.name.removeprefix(".rela").startswith(skipped):
            parts.append(encode(f"{section.name} {section.flags} {section.size}\0"))
            parts.append(bytes(file.content(section)))
    return digest(*map(ByteRange.of_bytes, parts))
