"""Breaks a linked program in a random way, so that `verify` can be compared with a run. Some ways do no harm."""

import random
from dataclasses import dataclass

import lief

from generator.compiling import AMD_GPUS
from generator.features import AMD, NVIDIA, OPENMP
from generator.layout import Sharing

IMAGE_SECTIONS = (".llvm.offloading", ".hip_fatbin", ".nv_fatbin")


@dataclass
class Damage:
    description: str
    amd_gpu: str = AMD_GPUS[0]  # the GPU on which the program is to run


def damage_program(project, program):
    """Apply one of the kinds of damage that suit the program, and return what was done."""
    chance = random.Random(f"damage {program.seed}")
    ways = [_remove_library, _rename_kernel, _rename_kernel, _rename_variable, _erase_images, _change_gpu, _strip]
    for way in chance.sample(ways, len(ways)):
        if damage := way(project, program, chance):
            return damage
    raise AssertionError("every program can be stripped")


def _strip(project, program, chance):
    module = chance.choice(program.layout.modules)
    project.run("strip", module.file_name)
    return Damage(f"{module.file_name} is stripped")


def _change_gpu(project, program, chance):
    if not program.sources.producers & AMD:
        return None
    gpu = chance.choice([AMD_GPUS[1], AMD_GPUS[1], "gfx1100"])
    return Damage(f"it runs on {gpu}", gpu)


def _remove_library(project, program, chance):
    if len(program.layout.modules) == 1:
        return None
    library = chance.choice(program.layout.modules[1:]).file_name
    (project / library).unlink()
    return Damage(f"{library} is gone")


def _rename_kernel(project, program, chance):
    """Change the name of a kernel that the program launches, in the images of one module."""
    component = chance.choice(program.sources.components)
    kernels = [launcher.kernel for launcher in component.reached_launchers() if launcher.kernel.startswith("plain")]
    if not kernels:
        return None
    name = chance.choice(kernels)
    module = _module_with_image_of(component, program)
    if _edit_images(project / module, lambda image: image.replace(name.encode(), name.upper().encode())):
        return Damage(f"the images of {module} lack {name}")
    return None


def _rename_variable(project, program, chance):
    """Change the name of a variable in the images. Only OpenMP looks up those that the host code never uses."""
    if not program.sources.producers <= OPENMP:
        return None
    module = _module_with_image_of(chance.choice(program.sources.components), program)
    name = f"global{chance.randrange(4)}"
    if not any(name in entry["name"] for entry in project.inspect(module)["entries"]):
        return None
    if _edit_images(project / module, lambda image: image.replace(name.encode(), name.upper().encode())):
        return Damage(f"the images of {module} lack {name}")
    return None


def _erase_images(project, program, chance):
    if program.sources.producers & NVIDIA and program.options.compress:
        return None
    module = _module_with_image_of(chance.choice(program.sources.components), program)
    if _edit_images(project / module, lambda image: image.replace(b"\x7fELF", b"\0\0\0\0")):
        return Damage(f"the images of {module} are not ELF files")
    return None


def _module_with_image_of(component, program):
    """Return the name of the file that has the image in which a component's kernels are looked up."""
    is_in_library = program.layout.sharing is Sharing.SEPARATE and component is program.sources.components[1]
    return "libsecond.so" if is_in_library else "app"


def _edit_images(path, edit):
    """Apply a function to the bytes of each section with images. Return whether that has changed anything."""
    before = path.read_bytes()
    after = bytearray(before)
    binary = lief.ELF.parse(str(path))  # its sections are valid only while it exists
    for section in binary.sections:
        if section.name in IMAGE_SECTIONS:
            place = slice(section.offset, section.offset + section.size)
            after[place] = edit(before[place])
    path.write_bytes(after)
    return after != before
