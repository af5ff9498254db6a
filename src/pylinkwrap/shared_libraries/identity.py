"""What matters of a library's device code once others rely on it: whether it has changed, and whether it has state."""

from __future__ import annotations

from pylinkwrap.formats.binary import Extent, contains, encode
from pylinkwrap.formats.elf import ElfFile
from pylinkwrap.formats.identify import is_elf
from pylinkwrap.ir import editing as ir_text
from pylinkwrap.model.code import DeviceCode
from pylinkwrap.runtimes.table import users_definitions
from pylinkwrap.system.digests import digest

# The last has the paths of temporary files.
_DEBUG: tuple[str, ...] = (".debug_", ".nv_debug_", ".nv.merc.debug_", ".note.nv.tkinfo")


def is_empty(code: DeviceCode) -> bool:
    """A file of host code has such a device half if it is compiled with the same options as the rest."""
    is_read = is_elf(code.content.view()) or code.is_bitcode
    return is_read and not users_definitions(code) and not runs_by_itself(code)


def runs_by_itself(code: DeviceCode) -> bool:
    """Whether it has constructors or destructors."""
    if is_elf(code.content.view()):
        return bool(code.ask(lambda reader: reader.section_names(b"_array"), list[str]()))
    return code.may_name(b"llvm.global_ctors", b"llvm.global_dtors")


def fingerprint(code: DeviceCode, text: bytes) -> str:
    """`text` is that of bitcode. Debug information and the source positions of assembly change with host code."""
    view = code.content.view()
    if is_elf(view):
        return code.ask(lambda _: _without_debug_sections(ElfFile(view)), "")
    if not text or (not contains(view, b"Debug Info Version") and b" !srcloc " not in text):
        return digest(code.content)
    return digest(Extent.of_bytes(ir_text.without_metadata(text)))


def _without_debug_sections(file: ElfFile) -> str:
    parts, skipped = list[Extent](), _DEBUG
    if file.mentions(b".nv_debug_ptx_txt."):  # its name ends with a checksum, which moves all later names
        skipped += (".shstrtab", ".strtab", ".symtab")
        symbols = (symbol for symbol in file.symbol_table() if not symbol.name.startswith(_DEBUG))
        parts.append(Extent.of_bytes(encode(" ".join(f"{each.name} {each.binding} {each.value}" for each in symbols))))
    for section in file.sections:
        if not section.name.removeprefix(".rela").startswith(skipped):
            parts.append(Extent.of_bytes(encode(f"{section.name} {section.flags} {section.size}\0")))
            parts.append(Extent.of_bytes(bytes(file.content(section))))
    return digest(*parts)
