"""Changing what a piece of device code refers to and defines."""

from __future__ import annotations

from pylinkwrap.context import Context
from pylinkwrap.devices.code import DeviceCode
from pylinkwrap.devices.image import BITCODE, ELF, form_of
from pylinkwrap.devices.table import device_for
from pylinkwrap.formats import ir_text
from pylinkwrap.formats.binary import Extent
from pylinkwrap.formats.elf import ElfFile
from pylinkwrap.formats.elf_edit import with_references
from pylinkwrap.formats.mangling import describe
from pylinkwrap.jobs.job import Argument, Extracted, Job, Output
from pylinkwrap.system.digests import digest


def can_edit(code: DeviceCode) -> bool:
    form = form_of(code.content)
    return form == BITCODE or (form == ELF and device_for(code.target).links_with_lld)


def edited(code: DeviceCode, renamed: dict[str, str], given_up: set[str], context: Context) -> DeviceCode:
    """Its undefined symbols get the names in `renamed`, and the definitions in `given_up` become references."""
    symbols = code.symbols() if renamed or given_up else []
    renamed = {symbol.name: renamed[symbol.name] for symbol in symbols if symbol.name in renamed and not symbol.defined}
    is_bitcode = form_of(code.content) == BITCODE
    possible = {symbol.name for symbol in symbols if can_edit(code) and not (is_bitcode and symbol.function)}
    for name in sorted(given_up - possible):
        context.diagnostics.warn(
            f"{code.label}: its definition of {describe(name)} may be used for {code.target},"
            " and another object's on the host; keep only one"
        )
    given_up = given_up & possible
    if not renamed and not given_up:
        return code
    if is_bitcode:
        return code._replace(content=_edited_bitcode(code, renamed, given_up, context))
    return code._replace(content=Extent.of_bytes(with_references(ElfFile(code.content.view()), renamed, given_up)))


def _edited_bitcode(code: DeviceCode, renamed: dict[str, str], given_up: set[str], context: Context) -> Extent:
    name = f"edited-{digest(code.content)[:16]}"

    def convert(source: Extracted, how: str, output: str) -> Extent:
        arguments: list[Argument] = ["--no-default-config", f"--target={code.target.triple}", "-nogpulib", "-w"]
        arguments += [how, "-emit-llvm", "-Xclang", "-disable-llvm-passes", source, "-o", Output()]
        job = Job(context.toolchain.program("clang"), arguments, output, f"changing the symbols of {code.label}")
        outcome = context.runner.perform(job)
        return outcome.content if outcome.is_real else code.content

    text = bytes(convert(Extracted(f"{name}-before.bc", code.content, code.label), "-S", f"{name}-before.ll").view())
    text = ir_text.with_names(ir_text.with_variables_declared(text, given_up), renamed)
    changed = convert(Extracted(f"{name}.ll", Extent.of_bytes(text), code.label), "-c", f"{name}.bc")
    return Extent.of_bytes(bytes(changed.view()))  # the same code may be edited again, for another target
