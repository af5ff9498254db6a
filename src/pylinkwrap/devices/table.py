"""Lists the kinds of device, and answers the questions about targets that involve more than one of them.

To add a device, write a module that has a `DEVICE`, and add its row to `DEVICES`.
"""

from __future__ import annotations

from itertools import product

from pylinkwrap.devices.base import Device
from pylinkwrap.errors import FormatError, InputError, UsageError
from pylinkwrap.formats import identify
from pylinkwrap.formats.binary import ByteRange
from pylinkwrap.model.image import ELF, OPAQUE, PTX, Image, ImageContents
from pylinkwrap.model.target import Target, split_target
from pylinkwrap.record import Record
from pylinkwrap.tables import load

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

_MOST_OPEN_FEATURES = 8
_VENDORS = ("unknown", "none", "pc", "amd", "apple", "ibm", "intel", "nvidia")  # as the second part of a triple


class DeviceInfo(Record):
    """What we have to know about a device before its module is loaded."""

    module: str
    machines: tuple[str, ...]  # the first part of its triples; a version may follow, as in amdgpu9.0a


CPU = "cpu"
DEVICES = {
    CPU: DeviceInfo("pylinkwrap.devices.cpu.device", ("x86_64", "aarch64")),
    "amdgpu": DeviceInfo("pylinkwrap.devices.amdgpu", ("amdgcn", "amdgpu")),
    "nvptx": DeviceInfo("pylinkwrap.devices.nvptx.device", ("nvptx64",)),
    "spirv": DeviceInfo("pylinkwrap.devices.spirv", ("spirv64", "spirv32", "spir64", "spir64_x86_64", "spir64_gen")),
}
_FOR_ALL_OTHERS = "pylinkwrap.devices.other"


def device_name(target: Target) -> str | None:
    """Return the key in `DEVICES` of the target's device, or None if it is none of those."""
    for name, row in DEVICES.items():
        for machine in row.machines:
            version = target.machine[len(machine) :]
            if target.machine.startswith(machine) and (not version or version[0].isdigit()):
                return name
    return None


def device_named(name: str) -> Device:
    """Import the module of the device with this key in `DEVICES`, and return its Device."""
    device: Device = load(DEVICES[name].module, "DEVICE")
    return device


def device_for(target: Target) -> Device:
    """Return the device that handles a target. Targets that we do not know go to `other.py`."""
    name = device_name(target)
    device: Device = load(DEVICES[name].module if name else _FOR_ALL_OTHERS, "DEVICE")
    return device


def parse_target(triple: str, arch: str = "") -> Target:
    """Parse a triple and a processor into the canonical target, with its device's traits."""
    target = split_target(triple, arch)
    if not device_name(target):
        return target
    canonical = device_for(target).canonical(target)  # which may be another device's
    return canonical._replace(traits=device_for(canonical).traits)


def target_told_by(image: ByteRange) -> Target:
    """Return the target of an image that came without a container. Raise FormatError if it is not device code."""
    reader = identify.open_device_code(image.view())
    if reader is None:
        raise FormatError("it is not ELF, bitcode, SPIR-V or PTX")
    target = parse_target(reader.machine)
    triple = reader.machine if target.traits.is_gpu else f"{reader.machine}-unknown-linux-gnu"
    return parse_target(triple, device_for(target).processor_of(image))


def arguments_for(target: Target, arguments: tuple[str, ...]) -> list[str]:
    """Return those of the arguments, written `[TRIPLE[:ARCH]=]ARGUMENT`, that are meant for this target."""
    chosen = []
    for argument in arguments:
        named, value = split_device_option(argument, target)
        if named is None or named.serves(target):
            chosen.append(value)
    return list(filter(None, chosen))


def split_device_option(argument: str, target: Target) -> tuple[Target | None, str]:
    """Split `[TRIPLE[:ARCH]=]ARGUMENT` into the target that it names, if any, and the argument itself.

    `target` is one of the link's, and helps to tell a triple from a keyword.
    """
    prefix, equals, value = argument.partition("=")
    triple, _, arch = prefix.partition(":") if prefix[:1].isalpha() else (prefix, "", "")
    if not (equals and _is_triple(triple, target)):
        return None, argument
    return parse_target(triple, arch) if triple else None, value


def _is_triple(text: str, target: Target) -> bool:
    """Tell whether the text before an argument's `=` is a triple, and not a keyword such as `max-page-size`."""
    if not text:
        return True
    named = parse_target(text)
    if named.traits.is_gpu:
        return True
    machine, dash, rest = text.partition("-")
    if not dash or not machine[:1].isalpha() or "/" in text:
        return False
    return bool(named.system) or named.machine == target.machine or rest.partition("-")[0] in _VENDORS


def loads_into_the_process(image: Image) -> bool:
    """Tell whether an image is a shared library that the host's own loader will load."""
    is_cpu = bool(device_name(image.target)) and not image.target.traits.is_gpu
    return is_cpu and image.is_linked_elf


def read_contents(image: memoryview, target: Target) -> ImageContents:
    """Return the kernels and the variables of an image in any form."""
    module = identify.open_object(image) if identify.is_bitcode(image) else None
    if module is None:
        return device_for(target).read(image, target)
    defined = [symbol for symbol in module.symbols() if symbol.defined]
    marked = module.kernels()
    kernels = dict.fromkeys(marked or [symbol.name for symbol in defined if symbol.function], "")
    variables = frozenset(symbol.name for symbol in defined if not symbol.function)
    return ImageContents(kernels, variables, marks_kernels=bool(marked))


def listed_names(lists: Sequence[str]) -> list[str]:
    """Return the names in lists of GPUs, each once. Commas separate them, or semicolons as in CMake."""
    names = ",".join(lists).replace(";", ",").split(",")
    return list(dict.fromkeys(filter(None, map(str.strip, names)))) or list(lists)


def parse_gpu(arch: str, option: str = "--arch") -> Target:
    """Return the target for a GPU's name. Raise UsageError, naming `option`, if no device knows it."""
    for device in map(device_named, DEVICES):
        if gpu := device.gpu_named(arch):
            return gpu
    devices = list(map(device_named, DEVICES))
    examples = " or ".join(device.gpu_examples for device in devices if device.gpu_examples)
    raise UsageError(f"{option}={arch}: name a GPU such as {examples}", 2)


def for_vendor_of(gpu: Target, images: list[Image]) -> list[Image]:
    """Return those of the images that are for the vendor of this GPU."""
    return [image for image in images if device_for(image.target).is_for_vendor_of(image, gpu)]


def is_served(gpu: Target, images: list[Image]) -> bool:
    """Tell whether one of the images runs on the GPU, in each mode that the GPU's name allows."""
    return bool(images_chosen_for(gpu, images))


def images_chosen_for(gpu: Target, images: list[Image]) -> list[list[Image]]:
    """Return the images of one fat binary that suit the GPU best, for each mode that the GPU's name allows.

    The result is empty if one mode has no image.
    """
    chosen = images_for_each_mode(gpu, images)
    return chosen if all(chosen) else []


def images_for_each_mode(gpu: Target, images: list[Image]) -> list[list[Image]]:
    """Return, for each mode that a GPU's name allows, the images of one fat binary that suit the GPU best.

    If the name does not specify a feature such as xnack, the GPU may have it on or off. A mode may have no image. It
    has several only if they are for the same target.
    """
    fitting = [image for image in for_vendor_of(gpu, images) if device_for(image.target).runs_on(image, gpu)]

    unspecified: set[str] = set()
    for image in fitting:
        unspecified.update(feature[:-1] for feature in image.target.features)
    unspecified -= {feature[:-1] for feature in gpu.features}
    choices = [(name + "+", name + "-") for name in sorted(unspecified)[:_MOST_OPEN_FEATURES]]

    chosen = []
    for mode in product(*choices):
        features = {*gpu.features, *mode}
        usable = [image for image in fitting if features.issuperset(image.target.features)]
        ranks = [device_for(image.target).specificity(image) for image in usable]
        best = max(ranks, default=())
        chosen.append([image for image, rank in zip(usable, ranks, strict=True) if rank == best])
    return chosen


def for_any_driver(gpu: Target, images: list[Image]) -> list[Image]:
    """Return the images without those that only recent drivers run on this GPU."""
    return [image for image in images if not device_for(image.target).driver_needed(image, gpu)]


def lacking_gpu(label: str, arch: str, available: list[str]) -> InputError:
    """Return the error for an object that has code for some GPUs, and none for `arch`."""
    has = ", ".join(dict.fromkeys(available)) or "no GPU"
    return InputError(
        f"{label} has no code for {arch}, only for {has}. Compile it for that too, or change --offload-arch"
    )


def outline(target: Target, *, is_machine_code: bool) -> Image:
    """Return an image of which only the target and the form are known."""
    return Image(target, (), ByteRange.of_bytes(b""), OPAQUE, stated_form=ELF if is_machine_code else PTX)


def may_serve(target: Target, gpu: Target, *, is_machine_code: bool = True) -> bool:
    """Tell whether code for this target runs on that GPU in at least one mode that the GPU's name allows."""
    image = outline(target, is_machine_code=is_machine_code)
    device = device_for(target)
    features_agree = target.opposite_features.isdisjoint(gpu.features)
    return device.is_for_vendor_of(image, gpu) and device.runs_on(image, gpu) and features_agree
