"""LLVM's OpenMP runtime, libomptarget. It takes an array of images, each with its own entries."""

from __future__ import annotations

import os

from pylinkwrap.context import Context
from pylinkwrap.formats.entries import Layout
from pylinkwrap.model.image import Image
from pylinkwrap.runtimes.base import SOURCES, Payload, Runtime, store_offload_binary

_REQUIRES = 16


class OpenMp(Runtime):
    devices = ("cpu", "amdgpu", "nvptx", "spirv")
    source = os.path.join(SOURCES, "openmp.c")
    libraries = ("omptarget", "omp")
    package = "Debian: liboffload-22-dev, or libomp-19-dev for LLVM 19"
    symbolless_flags = _REQUIRES
    launch_function = "__tgt_target_kernel"
    launch_functions = (launch_function, "__tgt_target_kernel_nowait", "__tgt_target", "__tgt_target_teams",
                        "__tgt_target_mapper", "__tgt_target_teams_mapper")  # fmt: skip
    needs_whole_program = "OpenMP's device runtime is specialised for the whole program"
    has_entries_per_image = True
    pairs_by_position = True
    rival_libraries = ("libgomp", "libiomp5")

    def takes_the_last_fitting_image(self, layout: Layout) -> bool:
        return not layout.has_shared_section  # before LLVM 21

    def too_old_for(self, llvm: int, library: str) -> int:
        major = library.removeprefix("libomptarget.so.").partition(".")[0]
        is_older = major.isdecimal() and int(major) < llvm
        return int(major) if is_older and (llvm, int(major)) != (22, 21) else 0  # these two agree on all that we know

    def add_images(self, images: list[Image], payload: Payload, context: Context) -> None:
        array = payload.data.variables
        array.label(payload.label)
        for image in images:
            start = store_offload_binary(image, payload)
            array.add_pointer(start)
            array.add_pointer(start, image.content.size)
            array.add_words(0, 0)  # the bounds of its entries, which openmp.c fills in


RUNTIME = OpenMp()
