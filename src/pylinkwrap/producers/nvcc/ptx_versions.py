"""Notices when nvlink has lowered the PTX version of an image's kernels.

An image records one virtual architecture, which is the oldest of its objects'. `cudaFuncGetAttributes` reports that as
each kernel's PTX version. CUB and Thrust choose their launch settings by it, so those no longer fit the kernel's code.
"""

from __future__ import annotations

from functools import partial

from pylinkwrap.errors import FormatError
from pylinkwrap.formats import cubin, fatbin
from pylinkwrap.formats.binary import ByteRange
from pylinkwrap.formats.elf import ElfFile
from pylinkwrap.formats.fatbin import number_of
from pylinkwrap.model.link import Link
from pylinkwrap.producers.nvcc.architectures import best_arch_for
from pylinkwrap.producers.nvcc.device_link import NvlinkResult
from pylinkwrap.producers.nvcc.objects import Relocatable
from pylinkwrap.system.wording import first_few


def warn_of_lowered_ptx_version(linked: NvlinkResult, link: Link) -> None:
    """Warn once if an image has kernels that were compiled for a newer virtual architecture than it records."""
    for arch, outcome in zip(linked.request.archs, linked.outcomes, strict=True):
        recorded = cubin.virtual_architecture(ElfFile(outcome.content.view()))
        if recorded >= number_of(arch) or len(linked.request.objects) < 2:
            continue
        objects = linked.request.objects
        inputs = outcome.content, [relocatable.label for relocatable in objects]
        if warning := link.runner.memo("lowered PTX", inputs, [], partial(_warning, objects, arch, recorded)):
            link.diagnostics.warn(warning)
            return


def _warning(objects: list[Relocatable], arch: str, recorded: int) -> str:
    """Return the warning for one image, or "" if none of its kernels is for a newer virtual architecture."""
    oldest = []
    newer = {}
    for relocatable in objects:
        for binary in relocatable.binaries:
            version, has_kernels = _version_of(binary.content, best_arch_for(arch, binary.entries))
            if version == recorded:
                oldest.append(relocatable.label)
            elif version > recorded and has_kernels:
                newer[relocatable.label] = version
    if not oldest or not newer:
        return ""

    label, version = next(iter(newer.items()))
    verb = "was" if len(oldest) == 1 else "were"
    cause = f"{first_few(oldest)} {verb} compiled for compute_{recorded}, and {label} for compute_{version}"
    effect = f"nvlink gives every kernel for {arch} the PTX version {recorded}, which misleads libraries such as CUB"
    return f"{cause}. {effect}. Compile all files for one virtual architecture"


def _version_of(fat_binary: ByteRange, arch: str | None) -> tuple[int, bool]:
    """Return the virtual architecture of a fat binary's code for `arch`, and whether that code may have kernels."""
    (entries,) = fatbin.list_fatbins(fat_binary.view())
    for entry in entries:
        if entry.arch == arch and entry.kind == fatbin.CUBIN:
            try:
                content = entry.content()
                return cubin.virtual_architecture(ElfFile(content)), bool(cubin.kernels_in(ByteRange.of_view(content)))
            except FormatError:
                return 0, False
    return (number_of(arch), True) if arch else (0, False)
