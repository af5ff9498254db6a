"""Checks the kernels and variables that the link's objects register by their own calls.

The names come from the objects' relocations. A program works as long as it never uses a missing symbol, and we cannot
see whether it will. So a link only warns of these faults.
"""

from __future__ import annotations

import os

from pylinkwrap.formats import identify
from pylinkwrap.formats.binary import ObjectId, encode, pattern, read_file
from pylinkwrap.formats.object_calls import ElfObjectCode, host_code_of
from pylinkwrap.formats.object_file import WRAPPER_MARKER, ObjectFile
from pylinkwrap.host.inputs.index import open_elf, reader_of, unless_damaged
from pylinkwrap.host.inputs.loader import loader_name, needed_by
from pylinkwrap.linking.checks.checked_objects import CheckedObjects, ObjectSummary
from pylinkwrap.model.findings import WARN, Finding, report
from pylinkwrap.model.link import Link
from pylinkwrap.model.registration import Registration
from pylinkwrap.producers.table import registration_symbols_among
from pylinkwrap.runtimes.stored_images import fat_binaries_of, unlinked_fat_binaries_of
from pylinkwrap.runtimes.table import CUDA, RUNTIMES
from pylinkwrap.verification.checks.handles import check_cuda_runtimes, check_handles
from pylinkwrap.verification.checks.null_launches import findings_for_stubs, null_stubs_in_object
from pylinkwrap.verification.checks.registered import LinkedCode, SymbolCheck, findings_for
from pylinkwrap.verification.files.fat_binaries import FatBinaryContents, read_fat_binary
from pylinkwrap.verification.files.linked import read_linked_file
from pylinkwrap.verification.files.registered import (
    RegisteredSymbol,
    dropped_kernels,
    read_registrations,
    runtimes_with_registration_calls,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from pylinkwrap.formats.sections import Sections

_LARGEST_CHECKED = 64 << 20  # bytes of fat binaries that others made; reading more would slow the link
_KEY_SIZE = 64  # a fat binary's first bytes hold its size, so they tell most fat binaries apart


def check_registered_symbols(registration: Registration | None, link: Link) -> None:
    """Check what the link's objects register, and the kernel handles that the output shares with its libraries."""
    inputs = link.inputs
    findings = []
    if inputs.files_with_wrappers:
        findings += unless_damaged(lambda: _check_objects(registration, link), list[Finding]())

    file = open_elf(inputs.output)
    if file is not None and inputs.fat_libraries:
        needed = set(map(os.path.basename, needed_by(file)))
        libraries = [path for path in inputs.fat_libraries if loader_name(path) in needed]
        modules = [inputs.output, *libraries]
        findings += check_handles(modules if file.mentions(WRAPPER_MARKER) else libraries, link.cache)
        findings += unless_damaged(lambda: check_cuda_runtimes(modules, link.cache), list[Finding]())

    policy = link.options.missing_kernels or WARN
    report([finding._replace(severity=policy) for finding in findings], link.diagnostics)


def _check_objects(registration: Registration | None, link: Link) -> list[Finding]:
    """Check the symbols that the objects in the output register with each runtime."""
    output = open_elf(link.inputs.output) or read_linked_file(read_file(link.inputs.output))
    findings = []
    for runtime in runtimes_with_registration_calls():
        our_images = [image for image in registration.images if runtime in image.runtimes] if registration else []
        all_bytes = sum(map(len, output.sections_named(RUNTIMES[runtime].image_section)))
        if all_bytes and all_bytes - sum(image.content.size for image in our_images) <= _LARGEST_CHECKED:
            findings += _RuntimeCheck(runtime, output, registration, link).findings()
    return findings


class _RuntimeCheck:
    """Checks the symbols that the objects of one link register with one runtime."""

    def __init__(self, runtime: str, output: Sections, registration: Registration | None, link: Link) -> None:
        self._runtime = runtime
        self._output = output
        self._registration = registration
        self._link = link
        self._functions = runtimes_with_registration_calls()[runtime]
        self._extracted = {host.id for host in registration.selection.extracted} if registration else set()
        self._relocatable = {host.id for host in link.inputs.objects if host.registration_symbols}
        self._offsets_by_start: dict[str, dict[bytes, list[int]]] = {}
        self._objects = list(self._objects_in_output())

    def findings(self) -> list[Finding]:
        """Return an error for each registered symbol that could not be used."""
        memory = CheckedObjects(self._runtime, self._link)
        findings = self._findings(memory)
        if memory.may_have_hidden_something(findings):
            findings = self._findings(CheckedObjects(self._runtime, self._link, is_empty=True))
        memory.save()
        return findings

    def _findings(self, memory: CheckedObjects) -> list[Finding]:
        """Check the symbols of all objects, except those of the objects that `memory` knows to be complete."""
        findings = []
        symbols: list[RegisteredSymbol] = []
        fat_binaries: list[FatBinaryContents] = []
        with_fat_binaries = []
        for object_id in self._objects:
            summary = memory.summary_of(object_id)
            if summary is None:
                summary, own = self._read(object_id)
                memory.add(object_id, summary, is_complete=self._is_complete(summary, own))
                fat_binaries += own
            symbols += summary.symbols
            if summary.gpus:
                with_fat_binaries.append(object_id)
            if summary.null_stubs:
                findings += findings_for_stubs(list(summary.null_stubs), object_id.label)

        settled = dropped_kernels(self._output)
        if self._registration:
            settled.update(entry.name for entry in self._registration.entries)  # the link has bound these already
        symbols = [symbol for symbol in symbols if symbol.name not in settled]
        linked_code = self._linked_code(symbols, fat_binaries, with_fat_binaries)
        return findings + findings_for(SymbolCheck(symbols, linked_code).faults)

    def _read(self, object_id: ObjectId) -> tuple[ObjectSummary, list[FatBinaryContents]]:
        """Return what an object registers with the runtime, and the object's own fat binaries."""
        reader = reader_of(object_id.byte_range.view())
        prefix = encode(self._functions.kernel.removesuffix("Function"))
        if reader is None or reader.is_bitcode or not reader.may_name(prefix) or not (code := host_code_of(reader)):
            return ObjectSummary([], (), ()), []

        own = [read_fat_binary(fat_binary).without_code() for fat_binary in fat_binaries_of(self._runtime, reader)]
        symbols = read_registrations(code, self._functions, own, object_id.label).symbols
        if len(own) == 1 and object_id not in self._relocatable:
            symbols = [symbol._replace(fat_binary=own[0], is_surely_in_it=True) for symbol in symbols]
        null_stubs = null_stubs_in_object(code) if self._runtime == CUDA and isinstance(code, ElfObjectCode) else []
        gpus = tuple(tuple(sorted({image.target.arch for image in fat_binary.images})) for fat_binary in own)
        return ObjectSummary(symbols, tuple(null_stubs), gpus), own

    def _is_complete(self, summary: ObjectSummary, own: list[FatBinaryContents]) -> bool:
        """Tell whether an object's one fat binary has all that it registers, so that no other object matters."""
        if len(own) != 1 or not all(symbol.is_surely_in_it for symbol in summary.symbols):
            return False
        return not SymbolCheck(summary.symbols, LinkedCode(self._runtime, self._output, own, list)).faults

    def _objects_in_output(self) -> Iterator[ObjectId]:
        """Yield the objects that are in the output and have a fat binary wrapper."""
        inputs = self._link.inputs
        for file in inputs.files_with_wrappers:
            if file.file_type == identify.OBJECT and not file.lazy:
                yield ObjectId(file.path, 0, file.size)
                continue
            for object_id, reader in inputs.symbols.objects([file]):
                if reader.is_bitcode or not reader.mentions(WRAPPER_MARKER):
                    continue
                is_lazy = not file.whole if object_id.archive else file.lazy
                if not is_lazy or object_id in self._extracted or self._is_in_output(reader):
                    yield object_id

    def _is_in_output(self, member: ObjectFile) -> bool:
        """Tell whether the linker has extracted an archive member: the output then has the member's fat binary."""
        for name in RUNTIMES[self._runtime].fat_binary_sections:
            for content in member.sections_named(name):
                for section in self._output.sections_named(name)[:1]:
                    offsets = self._fat_binary_starts(name, section).get(bytes(content[:_KEY_SIZE]), ())
                    return any(bytes(section[at : at + len(content)]) == bytes(content) for at in offsets)
        return False

    def _fat_binary_starts(self, name: str, section: memoryview) -> dict[bytes, list[int]]:
        """Map the first bytes of each fat binary in a section of the output to the offsets at which they occur."""
        if name not in self._offsets_by_start:
            offsets = self._offsets_by_start[name] = {}
            for magic in RUNTIMES[self._runtime].magic_numbers:
                for match in pattern(b"".join(b"\\x%02x" % byte for byte in magic)).finditer(section):
                    offsets.setdefault(bytes(section[match.start() : match.start() + _KEY_SIZE]), []).append(
                        match.start()
                    )
        return self._offsets_by_start[name]

    def _linked_code(
        self, symbols: list[RegisteredSymbol], of_objects: list[FatBinaryContents], with_fat_binaries: list[ObjectId]
    ) -> LinkedCode:
        """Return the code in which to look up the symbols: the objects' own fat binaries, and those of device links."""
        output = self._output
        registration = self._registration
        our_images = [image for image in registration.images if self._runtime in image.runtimes] if registration else []
        fat_binaries = list(of_objects)
        if our_images:
            fat_binaries.append(FatBinaryContents(0, our_images))
        if any(symbol.fat_binary is None for symbol in symbols) and (self._runtime == CUDA or not our_images):
            fat_binaries += self._other_device_links(with_fat_binaries)

        is_deferred = bool(registration and registration.is_deferred)
        if registration and not our_images and not is_deferred:
            is_deferred = any(code.runtime == self._runtime for code in registration.imported.code)
        elf_output = open_elf(self._link.inputs.output)
        imports = elf_output.strong_imports().values() if elf_output else ()
        return LinkedCode(
            self._runtime,
            output,
            fat_binaries,
            lambda: list(map(read_fat_binary, unlinked_fat_binaries_of(self._runtime, output))),
            is_linked_elsewhere=is_deferred or bool(registration_symbols_among(imports)),
        )

    def _other_device_links(self, with_fat_binaries: list[ObjectId]) -> list[FatBinaryContents]:
        """Return the output's fat binaries that are in none of the objects that register symbols, such as nvlink's."""
        known: set[bytes] = set()
        for object_id in with_fat_binaries:
            if reader := reader_of(object_id.byte_range.view()):
                known.update(bytes(fat_binary.content) for fat_binary in fat_binaries_of(self._runtime, reader))
        in_output = fat_binaries_of(self._runtime, self._output)
        return [read_fat_binary(fat_binary) for fat_binary in in_output if bytes(fat_binary.content) not in known]
