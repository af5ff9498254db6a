"""Checks that one object, program or library has an image for each of its entries, and registers it once."""

from __future__ import annotations

from pylinkwrap.formats.binary import contains, encode
from pylinkwrap.formats.entries import SHARED_SECTION
from pylinkwrap.host.inputs.index import open_elf
from pylinkwrap.host.inputs.loader import Loader
from pylinkwrap.model.findings import ERROR, Finding
from pylinkwrap.model.image import Image
from pylinkwrap.producers.table import registration_symbols_among
from pylinkwrap.runtimes import openmp
from pylinkwrap.runtimes.table import OPENMP
from pylinkwrap.symbols.mangling import describe
from pylinkwrap.system.places import is_installed
from pylinkwrap.system.wording import counted
from pylinkwrap.verification.checks.bindings import check_bindings
from pylinkwrap.verification.checks.entry_sizes import check_entry_sizes
from pylinkwrap.verification.files.descriptors import images_registered_without_entries
from pylinkwrap.verification.files.fat_binaries import runtimes_of
from pylinkwrap.verification.files.inspected import InspectedFile
from pylinkwrap.verification.files.pairing import pair_entries


def check_entries(inspected: InspectedFile) -> list[Finding]:
    """Return what would keep the file's kernels from launching."""
    if inspected.lost_code:
        return [Finding(ERROR, f"{inspected.label} {inspected.lost_code}")]
    if inspected.needs_no_image:
        return []

    if inspected.is_binary:
        problem = (
            _lacks_device_link(inspected) or entries_without_images(inspected) or _launches_without_entries(inspected)
        )
        if problem:
            return [Finding(ERROR, problem)]

    # A link only warns about a kernel that one GPU's image lacks. Here that is an error.
    pairings = pair_entries(inspected)
    findings = []
    for pairing in pairings.all:
        findings += check_bindings(pairing.entries, pairing.bound, ERROR)
    findings += check_entry_sizes(inspected.entries, pairings.registered)

    if inspected.is_binary:
        problem = (
            _registered_twice(inspected, pairings.registered)
            or _shifted_entries(inspected)
            or _registered_without_entries(inspected)
        )
        if problem:
            findings.append(Finding(ERROR, problem))
    return list(dict.fromkeys(findings))


def _lacks_device_link(inspected: InspectedFile) -> str | None:
    """Return the problem if a file calls a registration function that neither it nor its libraries define."""
    undefined = set(registration_symbols_among(inspected.imports))
    file = inspected.as_elf() if undefined else None
    if file is not None:
        # mold imports a symbol that --undefined names, even if no code refers to it.
        names = file.strong_imports()
        undefined &= {names.get(index) for _, _, index, _ in file.dynamic_relocations()}

        for path in Loader([]).all_libraries_of(file, inspected.origin.path).values():
            library = open_elf(path) if path else None
            if library is not None:
                undefined -= library.defined_among(undefined)
    if not undefined:
        return None

    problem = f"{inspected.label} has relocatable device code that was never linked, so {min(undefined)} is undefined"
    fix = "Link it with pylinkwrap and with the device code that it calls, unless another module has its device link"
    return f"{problem}. {fix}"


def _shifted_entries(inspected: InspectedFile) -> str | None:
    """Return the problem if another runtime's entries shift the positions of OpenMP's entries in their table."""
    runtimes_in_table_order = [entry.runtime for entry in inspected.entries if entry.section == SHARED_SECTION]
    if not openmp.is_shifted_by_others(runtimes_in_table_order):
        return None
    for table in inspected.tables:
        if any(rows.has_own_entries for rows in table):
            return None  # our registration gives the runtime a copy with only its entries
    problem = f"{inspected.label} has another runtime's entries among those for OpenMP"
    return f"{problem}, which will therefore run the wrong kernels. Link it again with pylinkwrap"


def _registered_without_entries(inspected: InspectedFile) -> str | None:
    """Return the problem if a linker wrapper gave OpenMP's runtime an empty table in place of the file's entries."""
    entries = [entry for entry in inspected.entries if entry.runtime == "openmp"]
    file = inspected.as_elf() if entries else None
    if file is None:
        return None

    for image in images_registered_without_entries(file):
        for entry in entries:
            if contains(image, encode(entry.name) + b"\0"):
                return (
                    f"{inspected.label} registers the image of {describe(entry.name)} with an empty table of entries,"
                    " so the runtime cannot find it. Its linker wrapper did not match the compiler, as when"
                    " icpx --offload-new-driver links clang's objects. Link it again with pylinkwrap"
                )
    return None


def entries_without_images(inspected: InspectedFile) -> str | None:
    """Return the problem if the file has entries for a runtime, and no image for that runtime."""
    runtimes = runtimes_of(inspected.images)
    orphans = [entry for entry in inspected.entries if entry.runtime not in runtimes]
    if not orphans or inspected.is_deferred:
        return None

    fix = (
        "Ask its packager for a build that has one" if is_installed(inspected.label, []) else "Link it with pylinkwrap"
    )
    entries = counted(len(orphans), f"{orphans[0].runtime} entry", f"{orphans[0].runtime} entries")
    return (
        f"{inspected.label} has {entries}, such as {describe(orphans[0].name)}, and"
        f" no device image: its objects were linked without any linker wrapper. {fix}"
    )


def _launches_without_entries(inspected: InspectedFile) -> str | None:
    """Return the problem if the file launches OpenMP kernels and has no OpenMP entries."""
    if openmp.LAUNCH_FUNCTION not in inspected.imports or any(entry.runtime == OPENMP for entry in inspected.entries):
        return None
    has_images = any(OPENMP in image.runtimes for image in inspected.images)
    cause = "the linker collected them as garbage" if has_images else "it was linked without any linker wrapper"
    return f"{inspected.label} launches OpenMP kernels but has no entries: {cause}. Link it with pylinkwrap"


def _registered_twice(inspected: InspectedFile, images: list[Image]) -> str | None:
    """Return the problem if more images for one target hold a kernel than there are tables that list it.

    A kernel can rightly be in several tables, because an object made with `-r` brings a table of its own.
    """
    tables: dict[tuple[str, str], set[str]] = {}
    for entry in inspected.entries:
        tables.setdefault((entry.runtime, entry.name), set()).add(entry.section)

    copies: dict[tuple[str, str, object], int] = {}  # a fat binary may have both a cubin and its PTX
    for image in images:
        for runtime in image.runtimes:
            for name in image.contents.kernels:
                key = (runtime, name, (image.target.key, image.form))
                copies[key] = copies.get(key, 0) + 1

    for (runtime, name, _), count in copies.items():
        if (runtime, name) in tables and count > len(tables[runtime, name]):
            problem = (
                f"{inspected.label} is registered twice: {count} {runtime} images for one target hold {describe(name)}"
            )
            return problem + ". Two wrappers ran; link with only one"
    return None
