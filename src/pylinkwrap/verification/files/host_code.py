"""Opens the host code of a file that `verify` or `inspect` reads, and finds what that code registers."""

from __future__ import annotations

from pylinkwrap.formats.host_calls import HostCode
from pylinkwrap.formats.object_calls import host_code_of
from pylinkwrap.formats.object_file import ObjectFile
from pylinkwrap.formats.x86_calls import X86Code
from pylinkwrap.verification.files.inspected import InspectedFile
from pylinkwrap.verification.files.registered import (
    Registrations,
    dropped_kernels,
    read_registrations,
    runtimes_with_registration_calls,
)


def open_host_code(inspected: InspectedFile) -> HostCode | None:
    """Return a reader for the host code of an object or of a linked file, or None if we cannot read that code."""
    if isinstance(inspected.sections, ObjectFile):
        return host_code_of(inspected.sections)
    file = inspected.as_elf() if inspected.is_binary else None
    return X86Code(file) if file is not None and file.machine == "x86_64" else None


def registrations_in(inspected: InspectedFile, code: HostCode, runtime: str) -> Registrations:
    """Return what the host code registers with a runtime, without the kernels that --gc-kernels has removed."""
    fat_binaries = [fat_binary for fat_binary in inspected.fat_binaries if runtime in fat_binary.runtimes]
    if not inspected.is_binary:
        # An object's relocatable code is in another section, so its offsets could be mistaken for these.
        fat_binaries = [
            fat_binary for fat_binary in fat_binaries if any(image.is_linked_elf for image in fat_binary.images)
        ]
    fat_binaries += [fat_binary for fat_binary in inspected.emptied if runtime in fat_binary.runtimes]
    functions = runtimes_with_registration_calls()[runtime]
    registrations = read_registrations(code, functions, fat_binaries, inspected.label)

    dropped = dropped_kernels(inspected.sections)
    return registrations._replace(symbols=[symbol for symbol in registrations.symbols if symbol.name not in dropped])
