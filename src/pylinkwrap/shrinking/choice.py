"""Chooses the images of a fat binary that stay. A listed GPU always keeps the images that a driver would give it."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from pylinkwrap.devices.table import (
    for_any_driver,
    images_for_each_mode,
    may_serve,
    outline,
    parse_gpu,
    parse_target,
)
from pylinkwrap.errors import UsageError
from pylinkwrap.formats.compression import Compression
from pylinkwrap.host.arguments.options import OFFLOAD_ARCH, PTX_PREFIX
from pylinkwrap.model.image import Image
from pylinkwrap.model.target import Target
from pylinkwrap.runtimes.base import StoredImage


@dataclass(frozen=True)
class Settings:
    """What the user wants done to fat binaries."""

    gpus: tuple[Target, ...] = ()
    ptx_gpus: tuple[Target, ...] = ()  # sm_NN for each compute_NN in the list: the PTX for these GPUs stays
    removes_ptx: bool = False
    compression: Compression | None = None

    @staticmethod
    def parse(archs: Iterable[str], *, removes_ptx: bool, compression: Compression | None) -> Settings:
        """Return the settings for the names in `--offload-arch`. Raise UsageError if one names no GPU."""
        gpus = []
        ptx_gpus = []
        for arch in dict.fromkeys(archs):
            if not arch.startswith(PTX_PREFIX):
                gpus.append(parse_gpu(arch, OFFLOAD_ARCH))
                continue
            try:
                ptx_gpus.append(parse_gpu("sm_" + arch.removeprefix(PTX_PREFIX)))
            except UsageError:
                raise UsageError(f"{OFFLOAD_ARCH}={arch}: name a version of PTX such as compute_80", 2) from None
        return Settings(tuple(gpus), tuple(ptx_gpus), removes_ptx, compression)

    @property
    def lists_targets(self) -> bool:
        """Tell whether `--offload-arch` was given."""
        return bool(self.gpus or self.ptx_gpus)


class ImageChoice:
    """Answers which of the images of one fat binary a GPU needs. An image is known by its position."""

    def __init__(self, images: list[StoredImage]) -> None:
        self._images = images
        self._outlines = [
            outline(parse_target(image.triple, image.arch), is_machine_code=image.is_machine_code) for image in images
        ]
        self._all = range(len(images))

    def serves(self, gpu: Target) -> bool:
        """Tell whether the GPU finds an image in at least one of its modes."""
        return bool(self._given_to(gpu, self._all))

    def has_ptx_for(self, gpu: Target) -> bool:
        """Tell whether some of the PTX serves this GPU or later ones."""
        return bool(self._given_to(gpu, self._ptx()) or self._next_ptx())

    def kept(self, settings: Settings, *, is_unlinked: bool) -> set[int]:
        """Return the images that stay. `is_unlinked` says that the fat binary has nvcc's relocatable code."""
        if not settings.lists_targets:
            has_machine_code = any(image.is_machine_code for image in self._images)
            return set(self._all) - set(self._ptx() if settings.removes_ptx and has_machine_code else ())

        kept: set[int] = set()
        for gpu in settings.gpus:
            # A driver may be unable to use NVIDIA's IR or Tile IR, so such an image does not stand in for PTX.
            kept |= self._given_to(gpu, self._machine_code() + self._ptx())
            kept |= self._portable_code_for(gpu, with_ptx=not settings.removes_ptx)
        for gpu in settings.ptx_gpus:
            kept |= self._given_to(gpu, self._ptx()) or self._next_ptx()
        return self._with_other_suffixes(kept, settings) if is_unlinked else kept

    def _machine_code(self) -> list[int]:
        return [position for position in self._all if self._images[position].is_machine_code]

    def _ptx(self) -> list[int]:
        return [position for position in self._all if self._images[position].is_ptx]

    def _given_to(self, gpu: Target, candidates: Iterable[int]) -> set[int]:
        """Return those of the candidates that an old or a new driver would choose for the GPU, in any of its modes."""
        position_of = {id(self._outlines[position]): position for position in candidates}
        outlines = [self._outlines[position] for position in position_of.values()]

        chosen: list[Image] = []
        for usable in (outlines, for_any_driver(gpu, outlines)):
            for images in images_for_each_mode(gpu, usable):
                chosen += images
        return {position_of[id(image)] for image in chosen}

    def _next_ptx(self) -> set[int]:
        """Return the oldest PTX that later GPUs can use. It stands in for a listed version that is older still."""
        portable = [position for position in self._ptx() if self._images[position].arch[-1:].isdigit()]
        portable.sort(key=lambda position: (len(self._images[position].arch), self._images[position].arch))
        return set(portable[:1])

    def _portable_code_for(self, gpu: Target, *, with_ptx: bool) -> set[int]:
        """Return the images other than machine code, such as PTX and SPIR-V, that can be compiled for the GPU."""
        usable = set()
        for position, image in enumerate(self._images):
            is_candidate = not image.is_machine_code and (with_ptx or not image.is_ptx)
            if is_candidate and may_serve(self._outlines[position].target, gpu, is_machine_code=False):
                usable.add(position)
        return usable

    def _with_other_suffixes(self, kept: set[int], settings: Settings) -> set[int]:
        """Add the cubins that differ from a kept one only in a suffix, since nvlink may want sm_90 and not sm_90a."""
        machine_code = self._machine_code()
        numbers = {self._images[position].arch.rstrip("af") for position in kept.intersection(machine_code)}
        siblings = set()
        for position in machine_code:
            is_usable = any(may_serve(self._outlines[position].target, gpu) for gpu in settings.gpus)
            if is_usable and self._images[position].arch.rstrip("af") in numbers:
                siblings.add(position)
        return kept | siblings
