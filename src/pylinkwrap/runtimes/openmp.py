"""LLVM's OpenMP runtime, libomptarget. It takes an array of images, each with its own entries."""

from __future__ import annotations

import os

from pylinkwrap.formats.entries import Layout
from pylinkwrap.model.image import Image
from pylinkwrap.model.link import Link
from pylinkwrap.model.target import Target
from pylinkwrap.runtimes.base import SOURCES, Payload, Runtime, store_offload_binary

_REQUIRES = 16
_NEW_CPU_CALLS = 23  # from this version on, the CPU device refuses the launches of earlier compilers
_OF_A_KERNEL = ("_dynamic_environment", "_kernel_environment", "_exec_mode")
_OF_THE_GPU_RUNTIME = ("__kmpc_target_init", "__kmpc_target_deinit", "__kmpc_parallel_51", "__kmpc_parallel_60")


class OpenMp(Runtime):
    devices = ("cpu", "amdgpu", "nvptx", "spirv")
    source = os.path.join(SOURCES, "openmp.c")
    headers = (os.path.join(SOURCES, "renamed_libraries.h"), os.path.join(SOURCES, "openmp_descriptor.h"))
    libraries = ("omptarget", "omp")
    package = "Debian: liboffload-22-dev, or libomp-19-dev for LLVM 19"
    symbolless_flags = _REQUIRES
    launch_function = "__tgt_target_kernel"
    launch_functions = (launch_function, "__tgt_target_kernel_nowait", "__tgt_target", "__tgt_target_teams",
                        "__tgt_target_mapper", "__tgt_target_teams_mapper")  # fmt: skip
    has_entries_per_image = True
    pairs_by_position = True
    device_archives = ("libomptarget.devicertl.a", "libompdevice.a")
    rival_libraries = ("libgomp", "libiomp5")
    namesakes = ("libomptarget.so",)  # Intel's; LLVM's has a version

    def advice_on_undefined(self, symbol: str, target: Target) -> str:
        if symbol not in _OF_THE_GPU_RUNTIME or target.traits.is_gpu:
            return ""
        return (
            "it belongs to OpenMP's runtime for GPUs. flang calls it for the CPU device too, where no library has it;"
            " offload to a GPU with --offload-arch=, or compile without an offload target"
        )

    def is_bookkeeping(self, symbol: str) -> bool:
        """A user's variable may end like one of a kernel's, but cannot begin so."""
        is_of_a_kernel = symbol.startswith("__omp_offloading_") and symbol.endswith(_OF_A_KERNEL)
        return is_of_a_kernel or symbol.startswith(("__omp_rtl_", ".omp_offloading."))

    def takes_the_last_fitting_image(self, layout: Layout) -> bool:
        return not layout.has_shared_section  # before LLVM 21

    def unfit_version(self, library: str, llvm: int, *, on_cpu: bool) -> int:
        major = library.removeprefix("libomptarget.so.").partition(".")[0]
        version = int(major) if major.isdecimal() else 0
        is_too_old = version < llvm and (llvm, version) != (22, 21)  # these two agree on all that we know
        is_too_new = on_cpu and 0 < llvm < _NEW_CPU_CALLS <= version
        return version if is_too_old or is_too_new else 0

    def add_images(self, images: list[Image], payload: Payload, link: Link) -> None:
        array = payload.data.variables
        array.label(payload.label)
        for image in images:
            start = store_offload_binary(image, payload)
            array.add_pointer(start)
            array.add_pointer(start, image.content.size)
            array.add_words(0, 0)  # the bounds of its entries, which openmp.c fills in


RUNTIME = OpenMp()
