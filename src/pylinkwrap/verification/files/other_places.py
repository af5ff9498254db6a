"""Finds device code that is not in the usual sections: in a file's data, or in ROCm's kpack files.

Some libraries keep fat binaries as data, and load them through the driver's API. ROCm 7 moves the code of its libraries
into .kpack files. It zeroes `.hip_fatbin`, and names those files in the MessagePack of `.rocm_kpack_ref`.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator

import msgpack

from pylinkwrap.errors import InputError
from pylinkwrap.formats import elf_sections
from pylinkwrap.formats.elf import ElfFile
from pylinkwrap.runtimes.base import FatBinary
from pylinkwrap.runtimes.table import RUNTIMES, fat_binary_sections, runtime_for
from pylinkwrap.system.wording import counted, first_few, in_bytes

_KPACK_SECTION = ".rocm_kpack_ref"
_SECTIONS_OF_DEVICE_CODE = (".llvm.offloading", ".pylinkwrap", "__CLANG_OFFLOAD_BUNDLE__")


def notes_on_other_places(file: ElfFile | None) -> list[str]:
    """Return a note for each place, other than the usual sections, in which a file has device code."""
    counts: Counter[str] = Counter()
    sizes: Counter[str] = Counter()
    for section, fat_binary in fat_binaries_in_data(file):
        counts[section] += 1
        sizes[section] += len(fat_binary.content)

    notes = list(filter(None, [kpack_note(file)]))
    if counts:
        fat_binaries = counted(counts.total(), "fat binary", "fat binaries")
        notes.append(f"it has {fat_binaries} of {in_bytes(sizes.total())} as data, in {first_few(list(counts))}")
    return notes


def kpack_note(file: ElfFile | None) -> str | None:
    """Return a note that names the kpack files with a library's device code, or None if it has none."""
    references = file.sections_named(_KPACK_SECTION) if file else []
    if not references:
        return None
    try:
        paths = ", ".join(msgpack.unpackb(references[0])["kpack_search_paths"])
    except (ValueError, TypeError, LookupError, msgpack.UnpackException):
        paths = f"{_KPACK_SECTION} names them"
    return f"its HIP code is in ROCm's kpack files ({paths}), which pylinkwrap does not read"


def fat_binaries_in_data(file: ElfFile | None) -> Iterator[tuple[str, FatBinary]]:
    """Yield each fat binary that lies in an ordinary data section, with that section's name."""
    usual_sections = (*fat_binary_sections(), *_SECTIONS_OF_DEVICE_CODE)
    for section in file.sections if file else ():
        is_data = (
            section.type == elf_sections.SHT_PROGBITS
            and section.flags & (elf_sections.SHF_ALLOC | elf_sections.SHF_EXECINSTR) == elf_sections.SHF_ALLOC
        )
        if file and is_data and not section.name.startswith(usual_sections):
            for runtime in RUNTIMES:
                for fat_binary in _search(runtime, file.content(section)):
                    yield section.name, fat_binary


def _search(runtime: str, data: memoryview) -> Iterator[FatBinary]:
    """Yield the fat binaries of one runtime in any data. A magic number without a valid fat binary is passed over."""
    for magic in RUNTIMES[runtime].magic_numbers:
        search = re.compile(re.escape(magic)).search
        start = 0
        while match := search(data, start):
            start = match.end()
            try:
                fat_binary = runtime_for(runtime).fat_binary_at(data, match.start())
            except InputError:
                continue
            if fat_binary.images:
                start = match.start() + len(fat_binary.content)
                yield fat_binary
