"""Whether images can run on a given GPU. This is wider than which code may be linked together."""

from __future__ import annotations

import itertools
import re

from pylinkwrap.devices.images import Image
from pylinkwrap.devices.target import Target, parse_target
from pylinkwrap.errors import LinkError
from pylinkwrap.formats.identify import is_elf

_GENERIC_FAMILIES = {
    "gfx9-generic": "gfx90[02469c]",
    "gfx9-4-generic": "gfx9(4[0-2]|50)",
    "gfx10-1-generic": "gfx101.",
    "gfx10-3-generic": "gfx103.",
    "gfx11-generic": "gfx11[05].",
    "gfx12-generic": "gfx120.",
}
_SM = re.compile(r"sm_(\d+)(\d)([af]?)")


def parse_gpu(arch: str) -> Target:
    if not arch.startswith("gfx") and not _SM.fullmatch(arch):
        raise LinkError(f"--arch={arch}: name a GPU such as gfx90a, gfx90a:xnack+ or sm_80", 2)
    return parse_target("amdgcn" if arch.startswith("gfx") else "nvptx64", arch)


def is_served(gpu: Target, images: list[Image]) -> bool:
    """A feature that the question leaves open must be served both ways."""
    own = [image for image in images if image.target.machine == gpu.machine and _runs_on(image, gpu)]
    open_features = {each[:-1] for image in own for each in image.target.features} - {
        each[:-1] for each in gpu.features
    }
    modes = itertools.product(*((name + "+", name + "-") for name in sorted(open_features)[:8]))
    return all(any(set(image.target.features) <= {*gpu.features, *mode} for image in own) for mode in modes)


def _runs_on(image: Image, gpu: Target) -> bool:
    processor = image.target.processor
    built, asked = _SM.fullmatch(processor), _SM.fullmatch(gpu.processor)
    if not (built and asked):
        return processor in ("", gpu.processor) or bool(
            re.fullmatch(_GENERIC_FAMILIES.get(processor, "-"), gpu.processor)
        )
    old, new = (int(built[1]), int(built[2])), (int(asked[1]), int(asked[2]))
    if built[3] == "a":
        return old == new
    is_ptx = not is_elf(image.content.view())  # the driver compiles it for any later GPU
    return old <= new and (old[0] == new[0] or (is_ptx and not built[3]))
