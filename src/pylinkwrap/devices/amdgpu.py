"""AMD GPUs. The HSA runtime finds a kernel through the exported object NAME.kd, its descriptor."""

from __future__ import annotations

from pylinkwrap.devices.backends import Backend, Contents
from pylinkwrap.devices.flags import compiler_flags, linker_flags
from pylinkwrap.devices.job import Argument, DeviceLink, Extracted, Outcome
from pylinkwrap.devices.lld import code_arguments, device_search_dirs, run_lld
from pylinkwrap.devices.target import Target, parse_target
from pylinkwrap.errors import LinkError
from pylinkwrap.formats import elf
from pylinkwrap.formats.amdgpu_metadata import DESCRIPTOR_SIZE, DESCRIPTOR_SUFFIX, Metadata, read_metadata
from pylinkwrap.formats.binary import Extent, cut
from pylinkwrap.formats.entries import HIP, OPENMP
from pylinkwrap.formats.identify import is_elf

# A wildcard, because with bitcode the descriptors do not exist until after LTO.
_EXPORT_DESCRIPTORS = b"{ global: *.kd; };\n"


def link_image(link: DeviceLink) -> Outcome:
    target = link.plan.target
    if not target.processor:
        raise LinkError(
            f"{link.plan.taken[0].label}: its code for {target.triple} names no processor, and no other input does;"
            " compile with --offload-arch=, or give the processor in --device-input=TRIPLE:ARCH=FILE"
        )
    linker = linker_flags(link, device_search_dirs(link), static=True)
    arguments: list[Argument] = ["-shared", "--no-undefined", *code_arguments(link)]
    if linker.has_version_script:
        script = Extracted(
            f"{link.name}-descriptors.map", Extent.of_bytes(_EXPORT_DESCRIPTORS), "descriptors", "--version-script="
        )
        arguments += [script, "--undefined-version"]
    if any(file.searched for file in linker.libraries):
        arguments.append("-Bstatic")
    return run_lld(link, compiler_flags(link), linker, arguments, [f"-mcpu={target.arch}", "-flto"])


def read_image(image: memoryview, target: Target) -> Contents:
    file = elf.ElfFile(image)
    metadata = read_metadata(file)
    exported = [each for each in file.symbol_table() if each.section and each.binding != elf.STB_LOCAL]
    functions = {each.name: each for each in exported if each.type == elf.STT_FUNC}
    objects = {each.name: each for each in exported if each.type != elf.STT_FUNC}
    kernels = {note.name: note.descriptor for note in metadata.kernels if note.descriptor in objects}
    descriptors, described = set(kernels.values()), {note.descriptor for note in metadata.kernels}
    faults = _processor_faults(metadata, target)
    for note in metadata.kernels:
        if note.name not in kernels:
            faults.append(
                f"kernel {_describe(note.name)} has no exported descriptor {note.descriptor}; the kernel is probably"
                " hidden or local, or a version script hides the descriptor by name"
            )
        elif file.type != elf.ET_REL and not _points_at_code(file, objects[note.descriptor], functions.get(note.name)):
            faults.append(f"the descriptor {note.descriptor} is damaged: it does not lead to its kernel's code")
    for name, symbol in objects.items():
        if name.endswith(DESCRIPTOR_SUFFIX) and name not in described and symbol.size == DESCRIPTOR_SIZE:
            faults.append(f"the descriptor {name} is not listed in the metadata note, so its kernel cannot be launched")
    kernel_at = {(functions[name].section, functions[name].value): name for name in kernels if name in functions}
    noted = {note.name for note in metadata.kernels}
    for name, symbol in functions.items():
        if name not in noted and (symbol.section, symbol.value) in kernel_at:
            faults.append(
                f"kernel {_describe(name)} has no descriptor {name}{DESCRIPTOR_SUFFIX}: it is only an alias of"
                f" {_describe(kernel_at[symbol.section, symbol.value])}. Identical kernels were probably merged;"
                " with rustc, pass -Zmerge-functions=disabled"
            )
    variables, others = frozenset(objects.keys() - descriptors), frozenset(functions.keys() - kernels.keys())
    return Contents(kernels, variables, others, tuple(faults), tuple(metadata.kernels))


def _describe(symbol: str) -> str:
    from pylinkwrap.formats.mangling import describe

    return describe(symbol)


def _processor_faults(metadata: Metadata, target: Target) -> list[str]:
    if metadata.processor == "none":
        return ["the image names no processor, so no GPU will load it; it was linked without an mcpu"]
    built_for = [parse_target(target.triple, each) for each in (metadata.processor, *metadata.target_ids) if each]
    contrary = {feature[:-1] + "+-"[feature[-1] == "+"] for feature in target.features}
    wrong = {each.arch for each in built_for if each.processor != target.processor or contrary & set(each.features)}
    return [f"the image is code for {', '.join(sorted(wrong))}"] if wrong and target.processor else []


def _points_at_code(file: elf.ElfFile, descriptor: elf.ElfSymbol, code: elf.ElfSymbol | None) -> bool:
    section = file.section_at(descriptor.section)
    data = cut(file.content(section), descriptor.value - section.address, DESCRIPTOR_SIZE, "a kernel descriptor")
    entry = descriptor.value + int.from_bytes(data[16:24], "little", signed=True)
    return code is None or code.value <= entry <= code.value + code.size


def processor_of(content: Extent) -> str:
    view = content.view()
    if is_elf(view):
        metadata = read_metadata(elf.ElfFile(view))
        return next(iter(metadata.target_ids), metadata.processor.replace("none", ""))
    from pylinkwrap.formats.bitcode import Bitcode

    return min(Bitcode(view).attribute_values("target-cpu"), default="")


BACKEND = Backend((OPENMP, HIP), link_image, read_image, processor_of)
