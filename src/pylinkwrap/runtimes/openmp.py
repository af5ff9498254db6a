"""Registers images with LLVM's OpenMP runtime, libomptarget.

libomptarget takes an array of images, and each image has its own table of entries. It pairs the host's entries with an
image's entries by position, and not by name. So with this runtime alone, a kernel can have another name in each image.
"""

from __future__ import annotations

import os

from pylinkwrap.formats.entries import Entry, EntryLayout
from pylinkwrap.model.code import DeviceObject
from pylinkwrap.model.image import Image
from pylinkwrap.model.link import Link
from pylinkwrap.model.target import Target
from pylinkwrap.runtimes.base import SOURCES, Payload, RegistrationSource, Runtime, store_offload_binary
from pylinkwrap.runtimes.table import OPENMP

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

LAUNCH_FUNCTION = "__tgt_target_kernel"  # it finds its kernel by an entry, so a program that calls it must have some
DEVICE_ARCHIVES = ("libomptarget.devicertl.a", "libompdevice.a")  # each image rightly has a copy of their code
RIVAL_LIBRARIES = ("libgomp", "libiomp5")  # these must not be in one process with LLVM's libomp
INTELS_LIBRARY = "libomptarget.so"  # it needs libiomp5; the soname of LLVM's library has a version
REQUIRES = 16  # the flag of the entry that stands for `#pragma omp requires`
_NEW_CPU_CALLS = 23  # from this version on, the CPU device refuses the launches of earlier compilers
_KERNEL_VARIABLE_SUFFIXES = ("_dynamic_environment", "_kernel_environment", "_exec_mode")
_GPU_RUNTIME_CALLS = ("__kmpc_target_init", "__kmpc_target_deinit", "__kmpc_parallel_51", "__kmpc_parallel_60")


class OpenMp(Runtime):
    """LLVM's libomptarget."""

    devices = ("cpu", "amdgpu", "nvptx", "spirv")
    libraries = ("omptarget", "omp")
    package = "Debian: liboffload-22-dev, or libomp-19-dev for LLVM 19"
    symbolless_flags = REQUIRES
    launch_functions = (LAUNCH_FUNCTION, "__tgt_target_kernel_nowait", "__tgt_target", "__tgt_target_teams",
                        "__tgt_target_mapper", "__tgt_target_teams_mapper")  # fmt: skip
    can_share = True

    def registration_source(self, entries: Iterable[Entry]) -> RegistrationSource:
        names = ("openmp.c", "renamed_libraries.h", "openmp_descriptor.h")
        return RegistrationSource(tuple(os.path.join(SOURCES, name) for name in names))

    def advice_on_symbol(self, symbol: str, target: Target, *, is_duplicate: bool) -> str | None:
        if is_duplicate or symbol not in _GPU_RUNTIME_CALLS:
            return None
        if target.traits.is_gpu:
            return (
                "it belongs to OpenMP's device runtime, which this link lacks. Link with clang -fopenmp"
                f" --offload-arch={target.arch}, or add -Wl,--device-linker=-lompdevice"
            )
        return (
            "it belongs to OpenMP's runtime for GPUs. flang calls it for the CPU device too, where no library has it;"
            " offload to a GPU with --offload-arch=, or compile without an offload target"
        )

    def is_bookkeeping(self, symbol: str) -> bool:
        """Tell whether clang adds this symbol for each kernel or file.

        The prefix is checked as well as the suffix, because a user's variable may have the same suffix.
        """
        is_kernel_variable = symbol.startswith("__omp_offloading_") and symbol.endswith(_KERNEL_VARIABLE_SUFFIXES)
        return is_kernel_variable or symbol.startswith(("__omp_rtl_", ".omp_offloading."))

    def add_images(self, images: list[Image], payload: Payload, link: Link) -> None:
        array = payload.data.variables
        array.label(payload.label)
        for image in images:
            start = store_offload_binary(image, payload)
            array.add_pointer(start)
            array.add_pointer(start, image.content.size)
            array.add_words(0, 0)  # the bounds of its entries, which openmp.c fills in


def is_device_runtime(code: DeviceObject) -> bool:
    """Tell whether this is the device half of the OpenMP runtime, and not the user's code."""
    return os.path.basename(code.origin.archive) in DEVICE_ARCHIVES


def takes_the_last_fitting_image(layout: EntryLayout) -> bool:
    """Tell whether the runtime for these entries prefers the last image that fits, as it did before LLVM 21."""
    return not layout.has_shared_section


def is_shifted_by_others(entry_runtimes: list[str]) -> bool:
    """Tell whether another runtime's entry comes before one of OpenMP's, given the runtime of each entry in order.

    That matters because libomptarget pairs entries by their position.
    """
    openmp_count = entry_runtimes.count(OPENMP)
    return any(runtime != OPENMP for runtime in entry_runtimes[:openmp_count])


def unfit_version(library: str, llvm: int, *, on_cpu: bool) -> int:
    """Return the version of the libomptarget with this soname if it cannot run code from that LLVM, and else 0."""
    major = library.removeprefix("libomptarget.so.").partition(".")[0]
    version = int(major) if major.isdecimal() else 0
    is_too_old = version < llvm and (llvm, version) != (22, 21)  # these two agree on all that we know
    is_too_new = on_cpu and 0 < llvm < _NEW_CPU_CALLS <= version
    return version if is_too_old or is_too_new else 0


RUNTIME = OpenMp()
