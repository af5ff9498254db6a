"""Handles objects with GCC's offload code. GCC's linker plugin links that code, and we only check that it did."""

from __future__ import annotations

import glob
import os
from collections.abc import Collection
from itertools import product

from pylinkwrap.formats.binary import ObjectId
from pylinkwrap.formats.object_file import ObjectFile
from pylinkwrap.formats.sections import Sections
from pylinkwrap.host.inputs.index import open_elf
from pylinkwrap.host.inputs.objects import HostObject, OffloadInfo
from pylinkwrap.model.image import Image
from pylinkwrap.model.link import Link
from pylinkwrap.model.selection import ExtraInputs
from pylinkwrap.producers.base import Producer
from pylinkwrap.system.places import listed_folders

_LAUNCHERS = {"GOMP_target", "GOMP_target_ext", "GOACC_parallel", "GOACC_parallel_keyed"}
_FIX = (
    "Link with gcc -fopenmp and GNU ld or gold, which run GCC's plugin."
    " If they are meant to run on the host, compile and link with gcc -foffload=disable"
)
_EMPTY_TABLE = (
    "has an image for GCC's target regions, and an empty table of them, so none can run there."
    " Link with GNU ld or gold, and without --gc-sections"
)


class Gcc(Producer):
    """The producer of objects from `gcc -fopenmp` and `gcc -fopenacc` that have offload code."""

    def scan(self, place: ObjectId, reader: ObjectFile) -> OffloadInfo | None:
        return OffloadInfo()

    def extra_inputs(self, objects: list[HostObject], link: Link) -> ExtraInputs:
        """Add a check that the output has an image and a table of entries for GCC's target regions."""

        def check_output(output: str) -> list[str]:
            file = open_elf(output)
            imports: set[str] = set()
            if file:
                imports = {symbol.name for symbol in file.symbol_table() if not symbol.section}

            if file and _launches(imports) and not _lacks_an_image(imports) and _has_an_empty_table(file):
                return [f"{output} {_EMPTY_TABLE}"]
            if not _lacks_an_image(imports) or not _would_gcc_make_one(link):
                return []
            first = min(objects, key=lambda host_object: host_object.lazy)  # prefer an object that is surely linked
            return [f"{first.label} has GCC's offload code, and nothing has linked that for its target regions. {_FIX}"]

        return ExtraInputs(checks=(check_output,))

    def lost_code(self, file: Sections, images: list[Image], imports: frozenset[str]) -> str | None:
        if _lacks_an_image(imports):
            return f"has no image for GCC's target regions. {_FIX}"
        return _EMPTY_TABLE if _launches(imports) and _has_an_empty_table(file) else None


def _launches(imports: Collection[str]) -> bool:
    """Tell whether a file with these imports launches target regions through libgomp."""
    return any(name.partition("@")[0] in _LAUNCHERS for name in imports)


def _lacks_an_image(imports: Collection[str]) -> bool:
    """Tell whether a file with these imports launches target regions and registers no image."""
    return _launches(imports) and not any(name.startswith("GOMP_offload_register") for name in imports)


def _has_an_empty_table(file: Sections) -> bool:
    """Tell whether GCC's table of target regions is missing or empty.

    mold puts the table's bounds into an empty section, and its rows into another section of the same name.
    """
    sections = file.sections_named(".gnu.offload_funcs")
    return not sections or not all(sections)


def _would_gcc_make_one(link: Link) -> bool:
    """Tell whether gcc's own link would have made an image.

    Debian's GCC always writes offload code, and drops it silently if no compiler for a GPU is installed.
    """
    if "COLLECT_GCC" not in link.environment:
        is_disabled = "-foffload=disable" in link.command.driver_words
        return not is_disabled and bool(glob.glob("/usr/lib*/gcc/*/*/accel/*/mkoffload"))
    # This is how gcc passes -foffload= on to its linker.
    targets = filter(None, link.environment.get("OFFLOAD_TARGET_NAMES", "").split(":"))
    places = product(listed_folders("COMPILER_PATH"), targets)
    return any(os.path.exists(os.path.join(folder, "accel", target, "mkoffload")) for folder, target in places)


PRODUCER = Gcc()
