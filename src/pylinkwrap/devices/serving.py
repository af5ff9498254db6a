"""Whether images can run on a given GPU."""

from __future__ import annotations

import itertools

from pylinkwrap.devices.table import DEVICES, device_for, device_named
from pylinkwrap.errors import UsageError
from pylinkwrap.model.image import Image
from pylinkwrap.model.target import Target

_MOST_OPEN_FEATURES = 8


def parse_gpu(arch: str) -> Target:
    devices = list(map(device_named, DEVICES))
    for device in devices:
        if gpu := device.gpu_named(arch):
            return gpu
    examples = " or ".join(device.gpu_examples for device in devices if device.gpu_examples)
    raise UsageError(f"--arch={arch}: name a GPU such as {examples}", 2)


def for_vendor_of(gpu: Target, images: list[Image]) -> list[Image]:
    return [image for image in images if device_for(image.target).is_for_vendor_of(image, gpu)]


def is_served(gpu: Target, images: list[Image]) -> bool:
    """A feature that the question leaves open must be served both ways."""
    fitting = [image.target for image in for_vendor_of(gpu, images) if device_for(image.target).runs_on(image, gpu)]
    named = {feature[:-1] for target in fitting for feature in target.features}
    left_open = sorted(named - {feature[:-1] for feature in gpu.features})[:_MOST_OPEN_FEATURES]
    modes = itertools.product(*((name + "+", name + "-") for name in left_open))
    return all(any(set(target.features) <= {*gpu.features, *mode} for target in fitting) for mode in modes)
