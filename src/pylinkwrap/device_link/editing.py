"""Changing what a piece of device code refers to and defines."""

from __future__ import annotations

from pylinkwrap.errors import LaunchError
from pylinkwrap.formats import elf_edit
from pylinkwrap.formats.binary import Extent
from pylinkwrap.formats.bitcode_tables import for_full_lto, llvm_version
from pylinkwrap.formats.elf import ElfFile
from pylinkwrap.ir import editing as ir_text
from pylinkwrap.jobs.job import Argument, Extracted, Job, Output
from pylinkwrap.model.code import DeviceCode
from pylinkwrap.model.image import BITCODE, ELF, form_of
from pylinkwrap.model.link import Link
from pylinkwrap.model.target import Target
from pylinkwrap.symbols.mangling import describe
from pylinkwrap.system.digests import digest

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

_ANCIENT = 7  # NVIDIA's libdevice comes from LLVM 3.8 or 7


def can_edit(code: DeviceCode) -> bool:
    form = form_of(code.content)
    return form == BITCODE or (form == ELF and code.target.traits.links_with_lld)


def edited(code: DeviceCode, renamed: dict[str, str], given_up: set[str], link: Link) -> DeviceCode:
    """Its undefined symbols get the names in `renamed`, and the definitions in `given_up` become references."""
    symbols = code.symbols() if renamed or given_up else []
    renamed = {symbol.name: renamed[symbol.name] for symbol in symbols if symbol.name in renamed and not symbol.defined}
    if given_up and code.library and not can_edit(code) and form_of(code.content) == ELF:
        return code._replace(content=Extent.of_bytes(elf_edit.with_weak(ElfFile(code.content.view()), given_up)))
    if given_up and not can_edit(code):
        raise LaunchError(
            f"{code.label}: its definition of {describe(min(given_up))} would be used for {code.target},"
            " and another object's on the host; keep only one"
        )
    if not renamed and not given_up:
        return code
    if code.is_bitcode:
        return with_text_changed(
            code, lambda text: ir_text.with_names(ir_text.with_declared(text, given_up), renamed), link
        )
    changed = elf_edit.with_references(ElfFile(code.content.view()), renamed, given_up)
    return code._replace(content=Extent.of_bytes(changed))


def with_exported(code: DeviceCode, names: set[str], link: Link) -> DeviceCode:
    """These local or hidden definitions become visible to a runtime."""
    if not names:
        return code
    if code.is_bitcode:
        return with_text_changed(code, lambda text: ir_text.with_exported(text, names), link)
    return code._replace(content=Extent.of_bytes(elf_edit.with_exported(ElfFile(code.content.view()), names)))


def as_one_module(code: DeviceCode) -> DeviceCode:
    """Bitcode for ThinLTO becomes bitcode for full LTO. ld.lld crashes if another module then imports from it."""
    whole = for_full_lto(code.content.view()) if code.is_bitcode else None
    return code._replace(content=Extent.of_bytes(whole)) if whole else code


def modernised(code: DeviceCode, link: Link) -> DeviceCode:
    """Old bitcode gets today's triple and data layout. LTO would otherwise impose the old layout on all modules."""
    if form_of(code.content) != BITCODE or llvm_version(code.content.view()) > _ANCIENT:
        return code
    source = Extracted(f"old-{digest(code.content)[:16]}.bc", code.content, code.label)
    return code._replace(content=_converted(code, source, "-c", source.name + ".new.bc", link))


def assembled(code: DeviceCode, link: Link) -> DeviceCode:
    """LLVM IR as text becomes bitcode."""
    source = Extracted(f"text-{digest(code.content)[:16]}.ll", code.content, code.label)
    return code._replace(content=_converted(code, source, "-c", source.name + ".bc", link))


def as_text(code: DeviceCode, link: Link) -> bytes:
    source = Extracted(f"read-{digest(code.content)[:16]}.bc", code.content, code.label)
    return bytes(_converted(code, source, "-S", source.name + ".ll", link).view())


def with_text_changed(code: DeviceCode, change: Callable[[bytes], bytes], link: Link) -> DeviceCode:
    name, text = f"edited-{digest(code.content)[:16]}", change(as_text(code, link))
    after = Extracted(f"{name}.ll", Extent.of_bytes(text), code.label)
    return code._replace(content=_converted(code, after, "-c", f"{name}.bc", link))


def _converted(code: DeviceCode, source: Extracted, how: str, output: str, link: Link) -> Extent:
    """A copy, because the same code may be converted again, for another target."""
    outcome = link.runner.perform(conversion_job(source, how, output, code.target, link))
    return Extent.of_bytes(bytes(outcome.content.view()))


def conversion_job(source: Extracted, how: str, output: str, target: Target, link: Link) -> Job:
    """To bitcode with `-c`, and to text with `-S`."""
    arguments: list[Argument] = ["--no-default-config", f"--target={target.triple}", "-nogpulib", "-w"]
    if target.processor and target.traits.processor_option:
        arguments.append(target.traits.processor_option + target.processor)
    arguments += [how, "-emit-llvm", "-Xclang", "-disable-llvm-passes", source, "-o", Output()]
    return Job(link.toolchain.program("clang"), arguments, output, f"converting the bitcode of {source.label}")
