"""Makes the report of `size`, for the command and for the library."""

from __future__ import annotations

import json
import os
import re
from collections import Counter
from functools import cache

from pydantic import ValidationError

from pylinkwrap.commands.schema import GpuSize, KernelSize, SizeChange, SizeReport
from pylinkwrap.errors import InputError, UsageError
from pylinkwrap.formats import archive
from pylinkwrap.formats.binary import read_file
from pylinkwrap.model.image import Cost
from pylinkwrap.symbols.mangling import kernel_name, openmp_region, without_file_suffix, without_template_arguments
from pylinkwrap.system.wording import in_bytes
from pylinkwrap.verification.files.parts import ShowProgress
from pylinkwrap.verification.files.sizes import ImageSizes, image_sizes
from pylinkwrap.verification.files.wheels import open_input

FIGURES = ("code_bytes", "registers", "scalar_registers", "spills", "shared_bytes", "stack_bytes")
_GPU_FIGURES = ("stored_bytes", "code_bytes", "debug_bytes")
_FILE_NAMESPACE = re.compile(r"_INTERNAL_\w+::")  # nvcc's namespace for what is local to a file


def size_of(
    path: str, baseline: str | None = None, max_growth: float | None = None, progress: ShowProgress | None = None
) -> SizeReport:
    """Measure a file's device code, and compare it with a baseline if one is given. `max_growth` is in percent."""
    if not baseline and (baseline is not None or max_growth is not None):
        raise UsageError("the baseline names no file", 2)
    report = _measure(path, progress)
    if baseline:
        report.changes = _changes(_read_saved_report(baseline) or _measure(baseline, progress), report, max_growth)
    return report


def _measure(path: str, progress: ShowProgress | None) -> SizeReport:
    """Return the sizes of a file's device code, with the largest GPU first."""
    groups: dict[tuple[str, str], list[ImageSizes]] = {}
    notes: list[str] = []
    with open_input(path) as opened:
        for file in opened.files:
            with opened.noting_unreadable_members(notes):
                for image in image_sizes(file, notes, progress):
                    groups.setdefault((image.gpu, image.form), []).append(image)
    gpus = [_sum_images(gpu, form, images) for (gpu, form), images in groups.items()]
    gpus.sort(key=lambda gpu: -gpu.stored_bytes)

    device_bytes = sum(gpu.stored_bytes for gpu in gpus)
    file_bytes = opened.unpacked_bytes or sum(map(os.path.getsize, [path, *_thin_members(path)]))
    notes = [opened.with_users_names(note).removeprefix(f"{path}: ") for note in notes]
    if opened.folder:
        notes.insert(0, f"all sizes are after installing; the wheel itself has {in_bytes(os.path.getsize(path))}")
    return SizeReport(path=path, file_bytes=file_bytes, device_bytes=device_bytes, gpus=gpus, notes=notes)


def _thin_members(path: str) -> list[str]:
    """Return the paths of a thin archive's members, which count towards its size. Other files have none."""
    view = read_file(path)
    if not archive.is_thin(view):
        return []
    names = [member.name for member in archive.read_members(view)]
    members = list(dict.fromkeys(os.path.join(os.path.dirname(path), name) for name in names))
    for member in members:
        if not os.path.isfile(member):
            raise InputError(f"{path}: its member {member} is missing")
    return members


def _sum_images(gpu: str, form: str, images: list[ImageSizes]) -> GpuSize:
    """Add up all images of one form for one GPU."""
    costs: list[Cost] = []
    for image in images:
        costs += image.kernels
    names = _names_for([cost.kernel for cost in costs])
    copies_by_name: dict[tuple[str, str], list[Cost]] = {}
    for cost in costs:
        copies_by_name.setdefault(names[cost.kernel], []).append(cost)
    kernels = [_combine_copies(name, template, copies) for (name, template), copies in copies_by_name.items()]
    kernels.sort(key=lambda kernel: -kernel.code_bytes)

    stored = sum(image.stored for image in images)
    uncompressed = sum(image.uncompressed for image in images)
    code = sum(image.code for image in images)
    debug = sum(image.debug for image in images)
    return GpuSize(
        gpu=gpu,
        form=form,
        images=len(images),
        stored_bytes=stored,
        code_bytes=code,
        debug_bytes=debug,
        other_bytes=uncompressed - code - debug,
        compression_saves_bytes=uncompressed - stored,
        kernels=kernels,
    )


def _combine_copies(name: str, template: str, copies: list[Cost]) -> KernelSize:
    """Combine the copies of one kernel: the sum of their code, and the largest of each other figure."""
    return KernelSize(
        name=name,
        template=template,
        copies=len(copies),
        code_bytes=sum(cost.code for cost in copies),
        registers=_largest_known([cost.registers for cost in copies]),
        scalar_registers=_largest_known([cost.scalar_registers for cost in copies]),
        spills=_largest_known([cost.spills for cost in copies]),
        shared_bytes=_largest_known([cost.shared for cost in copies]),
        stack_bytes=_largest_known([cost.stack for cost in copies]),
        repeated_bytes=sum(cost.code for cost in copies) - sum({cost.code for cost in copies}),
        omits_callees=any(cost.omits_callees for cost in copies),
    )


def _largest_known(values: list[int | None]) -> int | None:
    """Return the largest of the values that are not None, or None if there are none."""
    return max((value for value in values if value is not None), default=None)


def _names_for(symbols: list[str]) -> dict[str, tuple[str, str]]:
    """Map each kernel symbol to its name and its template's name, in a form that is the same in every build.

    An OpenMP kernel is known by its position among those of its function, since an edit moves its line.
    """
    names = {}
    regions = {}
    for symbol in symbols:
        if region := openmp_region(symbol):
            regions[symbol] = region
        else:
            names[symbol] = _name_and_template(symbol)

    def source_order(symbol: str) -> tuple[int, str]:
        # Regions on one line differ in a counter that follows the line number.
        return int(regions[symbol].line), symbol.rpartition("_l")[2]

    region_counts: Counter[str] = Counter()
    for symbol in sorted(regions, key=source_order):
        function = regions[symbol].function
        region_counts[function] += 1
        suffix = f", target region {region_counts[function]}"
        name, template = _name_and_template(function)
        names[symbol] = name + suffix, template + suffix
    return names


@cache
def _name_and_template(symbol: str) -> tuple[str, str]:
    """Return a kernel's demangled name without its file's id, and that name without template arguments."""
    name = _FILE_NAMESPACE.sub("", kernel_name(without_file_suffix(symbol)))
    return name, without_template_arguments(name)


def _read_saved_report(path: str) -> SizeReport | None:
    """Read a saved report, or return None if the file is not JSON.

    PowerShell saves it as UTF-16, which `json` detects.
    """
    content = read_file(path) if os.path.isfile(path) else memoryview(b"")
    if not bytes(content[:64]).lstrip(b"\xef\xbb\xbf\xff\xfe\0 \t\r\n").startswith(b"{"):
        return None
    try:
        return SizeReport.model_validate(json.loads(bytes(content)))
    except (ValidationError, ValueError, RecursionError):
        raise InputError(f"{path}: it is not what this version of `pylinkwrap size --json` prints") from None


def _figures(report: SizeReport) -> dict[tuple[str, str, str], int | None]:
    """Return every figure of a report by its GPU, its kernel and its name. Totals have "" for the first two."""
    figures: dict[tuple[str, str, str], int | None] = {("", "", "device_bytes"): report.device_bytes}
    for gpu in report.gpus:
        title = title_of(gpu)
        figures |= {(title, "", figure): getattr(gpu, figure) for figure in _GPU_FIGURES}
        for kernel in gpu.kernels:
            figures |= {(title, kernel.name, figure): getattr(kernel, figure) for figure in FIGURES}
    return figures


def title_of(gpu: GpuSize) -> str:
    """Return the name under which a report shows a GPU, with the form of its code unless that is machine code."""
    return gpu.gpu if gpu.form == "elf" else f"{gpu.gpu} ({gpu.form})"


def _changes(before: SizeReport, after: SizeReport, max_growth: float | None) -> list[SizeChange]:
    """Return the figures that differ between two reports.

    A kernel that is new or gone has one change, and counts against `max_growth` only through the total.
    """
    old_figures = _figures(before)
    new_figures = _figures(after)
    changes = []
    for gpu, kernel, figure in new_figures | old_figures:
        old = old_figures.get((gpu, kernel, figure))
        new = new_figures.get((gpu, kernel, figure))
        if old == new:
            continue

        is_too_much = False
        if old is None or new is None:
            main_figure = "code_bytes" if kernel else "stored_bytes"
            if figure != main_figure:
                continue
        elif max_growth is not None and (kernel or not gpu):  # the limit is for kernels and the total
            is_too_much = 100 * (new - old) > max_growth * old
        changes.append(SizeChange(gpu=gpu, kernel=kernel, figure=figure, old=old, new=new, is_too_much=is_too_much))
    return changes
