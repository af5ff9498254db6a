"""Makes the report of `size`, for the command and for the library."""

from __future__ import annotations

import json
import os
import re
from functools import cache

from pydantic import ValidationError

from pylinkwrap.commands.schema import GpuSize, KernelSize, SizeChange, SizeReport
from pylinkwrap.errors import InputError, UsageError
from pylinkwrap.formats import archive
from pylinkwrap.formats.binary import read_file
from pylinkwrap.model.image import Cost
from pylinkwrap.symbols.mangling import kernel_name, openmp_region, parse_name, without_file_suffix
from pylinkwrap.verification.files.sizes import ImageSizes, image_sizes

FIGURES = ("code_bytes", "registers", "scalar_registers", "spills", "shared_bytes", "stack_bytes")
_OF_A_GPU = ("stored_bytes", "code_bytes", "debug_bytes")
_ID_INSIDE = re.compile(r"_INTERNAL_\w+::")  # nvcc's namespace for what is local to a file


def size_of(path: str, baseline: str | None = None, max_growth: float | None = None) -> SizeReport:
    """Measure a file's device code, and compare it with a baseline if one is given. `max_growth` is in percent."""
    if not baseline and (baseline is not None or max_growth is not None):
        raise UsageError("the baseline names no file", 2)
    report = _measured(path)
    if baseline:
        report.changes = _changes(_saved(baseline) or _measured(baseline), report, max_growth)
    return report


def _measured(path: str) -> SizeReport:
    groups: dict[tuple[str, str], list[ImageSizes]] = {}
    for image in image_sizes(path):
        groups.setdefault((image.gpu, image.form), []).append(image)
    members = _thin_members(path)
    gpus = sorted((_summed(*key, images) for key, images in groups.items()), key=lambda gpu: -gpu.stored_bytes)
    total = sum(gpu.stored_bytes for gpu in gpus)
    file_bytes = sum(map(os.path.getsize, [path, *members]))
    return SizeReport(path=path, file_bytes=file_bytes, device_bytes=total, gpus=gpus)


def _thin_members(path: str) -> list[str]:
    """Return the paths of a thin archive's members, which count towards its size. Other files have none."""
    view = read_file(path)
    names = [member.name for member in archive.read_members(view)] if archive.is_thin(view) else []
    members = list(dict.fromkeys(os.path.join(os.path.dirname(path), name) for name in names))
    for member in members:
        if not os.path.isfile(member):
            raise InputError(f"{path}: its member {member} is missing")
    return members


def _summed(gpu: str, form: str, images: list[ImageSizes]) -> GpuSize:
    """Add up all images of one form for one GPU."""
    stored, plain, code, debug = map(sum, zip(*(image[2:6] for image in images), strict=True))
    copies: dict[tuple[str, str], list[Cost]] = {}
    costs = [cost for image in images for cost in image.kernels]
    names = _names_for([cost.kernel for cost in costs])
    for cost in costs:
        copies.setdefault(names[cost.kernel], []).append(cost)
    return GpuSize(
        gpu=gpu,
        form=form,
        images=len(images),
        stored_bytes=stored,
        code_bytes=code,
        debug_bytes=debug,
        other_bytes=plain - code - debug,
        compression_saves_bytes=plain - stored,
        kernels=sorted((_kernel(*name, own) for name, own in copies.items()), key=lambda kernel: -kernel.code_bytes),
    )


def _kernel(name: str, template: str, copies: list[Cost]) -> KernelSize:
    """Combine the copies of one kernel: the sum of their code, and the largest of each other figure."""
    columns = zip(*(cost[2:] for cost in copies), strict=True)
    largest = (max((value for value in column if value is not None), default=None) for column in columns)
    figures = dict(zip(FIGURES, (sum(cost.code for cost in copies), *largest), strict=True))
    return KernelSize.model_validate({"name": name, "template": template, "copies": len(copies), **figures})


def _names_for(symbols: list[str]) -> dict[str, tuple[str, str]]:
    """Map each kernel symbol to its name and its template's name, in a form that is the same in every build.

    An OpenMP kernel is known by its position among those of its function, since an edit moves its line.
    """
    regions = {symbol: region for symbol in symbols if (region := openmp_region(symbol))}
    names = {symbol: _readable(symbol) for symbol in symbols if symbol not in regions}
    counts: dict[str, int] = {}
    for symbol, region in sorted(regions.items(), key=lambda pair: (int(pair[1].line), pair[0].rpartition("_l")[2])):
        count = counts[region.function] = counts.get(region.function, 0) + 1
        function, template = _readable(region.function)
        names[symbol] = f"{function}, target region {count}", f"{template}, target region {count}"
    return names


@cache
def _readable(symbol: str) -> tuple[str, str]:
    """Return a kernel's demangled name without its file's id, and that name without template arguments."""
    name = _ID_INSIDE.sub("", kernel_name(without_file_suffix(symbol)))
    template = parse_name(name).path or name
    while template != (shorter := re.sub(r"<[^<>]*>", "", template)):
        template = shorter
    return name, template


def _saved(path: str) -> SizeReport | None:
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
        figures |= {(title, "", figure): getattr(gpu, figure) for figure in _OF_A_GPU}
        for kernel in gpu.kernels:
            figures |= {(title, kernel.name, figure): getattr(kernel, figure) for figure in FIGURES}
    return figures


def title_of(gpu: GpuSize) -> str:
    return gpu.gpu if gpu.form == "elf" else f"{gpu.gpu} ({gpu.form})"


def _changes(before: SizeReport, after: SizeReport, max_growth: float | None) -> list[SizeChange]:
    """Return the figures that differ between two reports.

    A kernel that is new or gone has one change, and counts against `max_growth` only through the total.
    """
    old = _figures(before)
    new = _figures(after)
    changes = []
    for gpu, kernel, figure in new | old:
        one = old.get((gpu, kernel, figure))
        other = new.get((gpu, kernel, figure))
        is_in_both = one is not None and other is not None
        if one != other and (is_in_both or figure == ("code_bytes" if kernel else "stored_bytes")):
            is_limited = is_in_both and max_growth is not None and bool(kernel or not gpu)
            is_too_much = is_limited and 100 * ((other or 0) - (one or 0)) > (max_growth or 0) * (one or 0)
            changes.append(
                SizeChange(gpu=gpu, kernel=kernel, figure=figure, old=one, new=other, is_too_much=is_too_much)
            )
    return changes
