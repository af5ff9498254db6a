"""Tells, for one GPU, whether the kernels of a file and its libraries have code that runs on it.

A runtime chooses one image from each fat binary, and looks for all of that fat binary's kernels there.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import StrEnum

from pylinkwrap.devices.table import device_for, for_any_driver, for_vendor_of, images_chosen_for
from pylinkwrap.model.image import BITCODE, ELF, Image
from pylinkwrap.model.target import Target
from pylinkwrap.runtimes.table import can_run
from pylinkwrap.verification.files.fat_binaries import FatBinaryContents, kernels_of

_CONSTRUCTOR_KERNELS = ("amdgcn.device.", "nvptx$device$")  # the runtime launches these, if an image has them


class Status(StrEnum):
    """How well a GPU is served."""

    NATIVE = "native"
    JIT = "JIT"
    PARTIAL = "partial"
    MISSING = "missing"
    NOT_CHECKED = "not checked"


@dataclass
class ModuleCode:
    """The device code of one program, library, object or archive member."""

    label: str
    is_linked: bool
    fat_binaries: list[FatBinaryContents]
    read_unlinked: Callable[[], list[FatBinaryContents]] = list  # the driver can link nvcc's relocatable code
    registered: set[str] | None = None  # all kernels that its host code registers, if we know them
    absent: dict[str, set[str]] = field(default_factory=dict)  # by runtime, the registered kernels that no image has
    unread_runtimes: set[str] = field(default_factory=set)  # it has code for these in other files

    def gpus(self) -> list[Target]:
        """Return the GPUs that the images are meant for."""
        targets = {image.target for fat_binary in self.fat_binaries for image in fat_binary.images}
        return [gpu for target in targets if (gpu := device_for(target).gpu_of(target))]


@dataclass
class Coverage:
    """Counts the kernels that have machine code for one GPU, those that the driver compiles, and those without code."""

    gpu: Target
    # A kernel is the label of its module and its name, since two libraries of a wheel may have the same kernels.
    native: set[tuple[str, str]] = field(default_factory=set)
    jit: set[tuple[str, str]] = field(default_factory=set)
    lacking: dict[tuple[str, str], None] = field(default_factory=dict)  # in the order of the files
    files_lacking: dict[str, None] = field(default_factory=dict)
    notes: dict[str, None] = field(default_factory=dict)
    has_machine_code: bool = False
    has_code: bool = False
    has_unread_code: bool = False

    @property
    def kernel_count(self) -> int:
        return len(self.native | self.jit | self.lacking.keys())

    @property
    def status(self) -> Status:
        if self.files_lacking:
            has_launchable_kernels = bool(self.native or self.jit)
            return Status.PARTIAL if has_launchable_kernels else Status.MISSING
        if self.has_unread_code:
            return Status.NOT_CHECKED
        if not self.has_code:
            return Status.MISSING
        return Status.JIT if self.jit or not self.has_machine_code else Status.NATIVE

    def add_module(self, module: ModuleCode) -> None:
        """Count the kernels of one module. Code for the GPUs of other vendors is ignored."""
        if any(can_run(runtime, self.gpu) for runtime in module.unread_runtimes):
            self.has_unread_code = True
        for runtime, kernels in module.absent.items():
            if kernels and can_run(runtime, self.gpu):
                self._add_lacking(kernels, module)

        for fat_binary in module.fat_binaries:
            images = for_vendor_of(self.gpu, fat_binary.images)
            is_unread = bool(images_chosen_for(self.gpu, list(fat_binary.unreadable)))
            if is_unread and not images_chosen_for(self.gpu, images):
                self.has_unread_code = True
                continue
            for runtimes in {image.runtimes for image in images}:
                self._add_fat_binary([image for image in images if image.runtimes == runtimes], module)

    def _add_fat_binary(self, images: list[Image], module: ModuleCode) -> None:
        """Count the kernels of one fat binary."""
        if not module.is_linked:  # the link will compile an object's bitcode, for the GPU that it names
            images = [image._replace(stated_form=ELF) if image.form == BITCODE else image for image in images]
        kernels = _launchable_kernels(images, module.registered)
        choices = images_chosen_for(self.gpu, self._for_any_driver(images))
        if not choices and kernels and self._can_be_linked_by_the_driver(kernels, module):
            self.has_code = True
            self.jit |= _of_module(kernels, module)
        elif not choices and (kernels or (not module.is_linked and _defines_something(images))):
            self._add_lacking(kernels, module)

        for chosen in choices:
            self.has_code = True
            present = kernels if any(image.contents.is_opaque for image in chosen) else kernels & kernels_of(chosen)
            if kernels - present:
                self._add_lacking(kernels - present, module)
            if all(image.form == ELF for image in chosen):
                self.has_machine_code = True
                self.native |= _of_module(present, module)
            else:
                self.jit |= _of_module(present, module)
            self.notes |= {f"its compression needs {image.needs} or later": None for image in chosen if image.needs}

    def _add_lacking(self, kernels: set[str], module: ModuleCode) -> None:
        self.lacking |= dict.fromkeys(sorted(_of_module(kernels, module)))
        self.files_lacking[module.label] = None

    def _for_any_driver(self, images: list[Image]) -> list[Image]:
        """Leave out the images that only recent drivers run on this GPU, and note them if they would be chosen."""
        usable = for_any_driver(self.gpu, images)
        for chosen in images_chosen_for(self.gpu, images) if len(usable) < len(images) else ():
            if release := device_for(chosen[0].target).driver_needed(chosen[0], self.gpu):
                self.notes[f"its code for {chosen[0].target.arch} runs there only from {release} on"] = None
        return usable

    def _can_be_linked_by_the_driver(self, kernels: set[str], module: ModuleCode) -> bool:
        """Tell whether the kernels are from nvcc's relocatable objects, all of which have code for the GPU."""
        unlinked = [fat_binary.images for fat_binary in module.read_unlinked()]
        if not any(kernels & kernels_of(images) for images in unlinked):
            return False
        needed = filter(_defines_something, unlinked)
        return all(images_chosen_for(self.gpu, self._for_any_driver(images)) for images in needed)


def coverage_of(gpu: Target, modules: list[ModuleCode]) -> Coverage:
    """Return how well the modules of one process, archive or wheel serve a GPU."""
    coverage = Coverage(gpu)
    for module in modules:
        coverage.add_module(module)
    return coverage


def _of_module(kernels: set[str], module: ModuleCode) -> set[tuple[str, str]]:
    return {(module.label, kernel) for kernel in kernels}


def _launchable_kernels(images: list[Image], registered: set[str] | None) -> set[str]:
    """Return the kernels of a fat binary.

    One that only some images have counts unless we know it to be unregistered.
    """
    with_kernels = [image for image in images if image.contents.marks_kernels]
    kernels = {name for name in kernels_of(with_kernels) if not name.startswith(_CONSTRUCTOR_KERNELS)}
    if registered is None:
        return kernels
    return {name for name in kernels if name in registered or all(name in image.contents.kernels for image in images)}


def _defines_something(images: list[Image]) -> bool:
    """Tell whether the images have a function. A source file with only host code has empty images."""
    return any(image.contents.kernels or image.contents.not_kernels for image in images)
