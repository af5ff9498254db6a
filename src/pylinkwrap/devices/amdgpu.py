"""Links and reads images for AMD's GPUs.

The HSA runtime finds a kernel through the exported object NAME.kd, which is the kernel's *descriptor*.
"""

from __future__ import annotations

import os

from pylinkwrap.device_link.amdgpu_features import feature_modules
from pylinkwrap.device_link.editing import read_module
from pylinkwrap.device_link.linker_flags import LinkerFlags, gpu_linker_flags, linker_words
from pylinkwrap.device_link.lld import LldLink, code_arguments, link_with_lld
from pylinkwrap.device_link.math_libraries import with_math_libraries
from pylinkwrap.device_link.request import DeviceLink
from pylinkwrap.devices.base import Device
from pylinkwrap.errors import InputError
from pylinkwrap.formats import elf, elf_sections, elf_symbols, identify
from pylinkwrap.formats.amdgpu_metadata import DESCRIPTOR_SIZE, DESCRIPTOR_SUFFIX, Metadata, read_metadata
from pylinkwrap.formats.binary import ByteRange, contains, cut, encode, pattern
from pylinkwrap.incremental.choice import goes_in_parts, in_parts_or_whole
from pylinkwrap.jobs.job import Argument, Extracted
from pylinkwrap.model.image import Cost, Image, ImageContents, Resources
from pylinkwrap.model.target import Target, Traits, split_target
from pylinkwrap.symbols.mangling import describe
from pylinkwrap.toolchain.rocm import rocm_bitcode_folder

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from pylinkwrap.jobs.job import Recipe

_MACHINE = "amdgcn"
_TRIPLE = "amdgcn-amd-amdhsa"
# A wildcard, because with bitcode the descriptors do not exist until after LTO.
_EXPORT_DESCRIPTORS = ByteRange.of_bytes(b"{ global: *.kd; };\n")
_ABI_VERSION = 8  # the offset of that byte in the ELF header; 2 there means code object version 4
_FAMILIES_WITHOUT_CODE = tuple(f"gfx{major}-generic" for major in (6, 7, 8, 10))  # only a triple can name these
_VERSION_FLAG = b"amdhsa_code_object_version"
_EXACT_MATH = ("daz_opt_off", "finite_only_off", "unsafe_math_off", "correctly_rounded_sqrt_on")
_TARGET_ID = r"(gfx([6-9]|[1-3]\d)(\d[\da-z]|(-\d+)?-generic)|amdgcnspirv)(:(xnack|sramecc)[-+])*"
# Each generic processor, with a pattern for the GPUs that run its code.
_GENERIC_FAMILIES = {
    "gfx9-generic": "gfx90[02469c]",
    "gfx9-4-generic": "gfx9(4[0-2]|50)",
    "gfx10-1-generic": "gfx101.",
    "gfx10-3-generic": "gfx103.",
    "gfx11-generic": "gfx11[05].",
    "gfx11-7-generic": "gfx117.",
    "gfx12-generic": "gfx120.",
    "gfx12-5-generic": "gfx125.",
    "gfx13-generic": "gfx13..",
}
# The second byte of s_swappc_b64, by how the processor's name starts.
_CALL_OPCODES = (("gfx10", 0x21), ("gfx1", 0x49), ("gfx6", 0x21), ("gfx7", 0x21))
_OLD_CALL_OPCODE = 0x1E  # of gfx8 and gfx9


class Amdgpu(Device):
    """AMD's GPUs, whose code ld.lld links into a code object."""

    title = "AMDGPU"
    programs = ("ld.lld", "clang")
    gpu_examples = "gfx90a, gfx90a:xnack+"
    traits = Traits(is_gpu=True, links_with_lld=True, can_link_in_parts=True, can_export_symbols=True)
    math_symbols = ("__ocml_", "__ockl_", "__oclc_")
    math_advice = (
        "install ROCm's device libraries (rocm-device-libs), or name ROCm's folder with --rocm-path= or ROCM_PATH"
    )

    def canonical(self, target: Target) -> Target:
        if target.processor == "amdgcnspirv":  # HIP's default driver files it under our triple
            return split_target("spirv64-amd-amdhsa", target.processor)
        if target.machine.startswith("amdgpu"):  # LLVM after 22 puts the processor here: amdgpu9.08
            major, _, minor = target.machine.removeprefix("amdgpu").partition(".")
            family = "-".join(filter(None, (f"gfx{major}", minor, "generic")))  # as in amdgpu9 and amdgpu10.3
            processor = target.processor
            if not processor and major:
                processor = f"gfx{major}{minor}" if len(minor) == 2 else family
            members = _GENERIC_FAMILIES.get(family, f"gfx{major}..") if processor == family else ""
            target = target._replace(machine=_MACHINE, processor=processor, members=members)
        if target.system == "amdhsa-llvm":  # This environment chooses clang's libraries, and the GPU is the same.
            return target._replace(system="", triple=f"{_TRIPLE}-llvm")
        return target._replace(system="", triple=_TRIPLE) if target.system in ("", "amdhsa") else target

    def link(self, link: DeviceLink) -> Recipe:
        if not link.target.processor or link.target.processor in _FAMILIES_WITHOUT_CODE:
            raise InputError(
                f"{link.plan.required[0].label}: its code for {link.target.triple} names no processor, and no"
                " other input does;"
                " compile with --offload-arch=, or give the processor in --device-input=TRIPLE:ARCH=FILE"
            )

        linker = gpu_linker_flags(link, linker_words(link))
        without_math_libraries = link
        link = with_math_libraries(link, linker.libraries, self.math_symbols, self.math_libraries)
        # The math libraries name no code object version. As the only bitcode, they would get LLVM's default.
        if not any(code.is_bitcode for code in link.plan.required) and any(code.is_bitcode for code in link.plan.lazy):
            option = f"-plugin-opt=-amdhsa-code-object-version={_code_object_version(without_math_libraries)}"
            linker = linker._replace(arguments=[option, *linker.arguments])

        def whole() -> Recipe:
            return (yield from self._link_code(link, linker, [*code_arguments(link), *feature_modules(link)]))

        if not goes_in_parts(link, linker):
            return (yield from whole())
        from pylinkwrap.incremental.lld_parts import link_in_parts  # few links ask for it

        in_parts = link_in_parts(link, linker, lambda objects, flags: self._link_code(link, flags, objects))
        return (yield from in_parts_or_whole(in_parts, whole(), link))

    def _link_code(self, link: DeviceLink, linker: LinkerFlags, code: Sequence[Argument]) -> Recipe:
        """Return the recipe in which ld.lld links these objects into a code object."""
        arguments: list[Argument] = ["-shared", "--no-undefined", *code]
        if link.plan.variables and any(device_object.is_bitcode for device_object in link.plan.required):
            arguments.append(_keeping_variables(link))
        if linker.has_version_script:
            script = Extracted(f"{link.name}-descriptors.map", _EXPORT_DESCRIPTORS, "descriptors", "--version-script=")
            arguments += [script, "--undefined-version"]
        if any(file.searched for file in linker.libraries):
            arguments.append("-Bstatic")
        return link_with_lld(link, LldLink(arguments, linker, for_clang=[f"-mcpu={link.target.arch}", "-flto"]))

    def math_libraries(self, link: DeviceLink) -> list[str]:
        """Return ROCm's ocml and ockl, with the control libraries that give clang's defaults.

        Those defaults are exact results, and the processor's own wave size.
        """
        toolchain = link.parent.toolchain
        processor = link.target.processor
        folder = rocm_bitcode_folder(toolchain, link.parent.options.rocm_paths, link.inputs.search_dirs)
        if folder is None:
            return []
        features = link.plan.required[0].query(lambda reader: reader.attribute_values("target-features"), set[str]())
        is_wide = not processor.startswith("gfx1") or any("+wavefrontsize64" in value for value in features)
        version = _code_object_version(link)
        controls = [*_EXACT_MATH, f"isa_version_{processor.removeprefix('gfx')}", f"abi_version_{version}00"]
        controls.append(f"wavefrontsize64_{'on' if is_wide else 'off'}")

        names = ["ocml", "ockl"] + [f"oclc_{control}" for control in controls]
        paths = [os.path.join(folder, f"{name}.bc") for name in names]
        return list(filter(os.path.isfile, paths))

    def read(self, image: memoryview, target: Target) -> ImageContents:
        file = elf.ElfFile(image)
        metadata = read_metadata(file)
        exported = _Exported(file)
        kernels = {note.name: note.descriptor for note in metadata.kernels if note.descriptor in exported.objects}
        sizes = {name: symbol.size for name, symbol in exported.objects.items()}
        faults = _processor_faults(metadata, target) + _descriptor_faults(file, metadata, exported)
        return ImageContents(
            kernels,
            variables=frozenset(exported.objects.keys() - kernels.values()),
            not_kernels=frozenset(exported.functions.keys() - kernels.keys()),
            faults=tuple(faults + _alias_faults(metadata, exported, kernels)),
            resources=tuple(
                Resources(note.name, note.vgprs, note.sgprs, note.lds, note.scratch) for note in metadata.kernels
            ),
            undefined=tuple(file.strong_imports().values()),
            sizes={} if file.pads_variables() else sizes,
        )

    def costs(self, image: elf.ElfFile, target: Target) -> list[Cost]:
        functions = _Exported(image).functions
        costs = []
        for note in read_metadata(image).kernels:
            symbol = functions.get(note.name)
            cost = Cost(note.name, 0, note.vgprs, note.sgprs, note.spills, note.lds, note.scratch)
            if symbol is not None:
                cost = cost._replace(code=symbol.size, omits_callees=_has_call(image, symbol, target))
            costs.append(cost)
        return costs

    def processor_of(self, code: ByteRange) -> str:
        reader = identify.open_object(code.view())
        if isinstance(reader, elf.ElfFile):
            metadata = read_metadata(reader)
            return next(iter(metadata.target_ids), metadata.processor.replace("none", ""))
        return min(reader.attribute_values("target-cpu"), default="") if reader else ""

    def gpu_named(self, arch: str) -> Target | None:
        is_well_formed = pattern(_TARGET_ID).fullmatch(arch)
        return self.canonical(split_target(_TRIPLE, arch)) if is_well_formed else None

    def specificity(self, image: Image) -> tuple[int, ...]:
        return not image.target.processor.endswith("generic"), len(image.target.features)

    def runs_on(self, image: Image, gpu: Target) -> bool:
        family = _GENERIC_FAMILIES.get(image.target.processor)
        return super().runs_on(image, gpu) or bool(family and pattern(family).fullmatch(gpu.processor))


def _has_call(image: elf.ElfFile, function: elf_symbols.ElfSymbol, target: Target) -> bool:
    """Tell whether a function's machine code has the instruction s_swappc_b64, by which all calls are made."""
    if function.section < 0:
        return False
    section = image.section_at(function.section)
    code = image.content(section)[function.value - section.address :][: function.size]
    opcode = next((opcode for prefix, opcode in _CALL_OPCODES if target.processor.startswith(prefix)), _OLD_CALL_OPCODE)
    calls = pattern(b"\\x%02x[\\x80-\\xff]\\xbe" % opcode).finditer(code)
    return any(call.start() % 4 == 1 for call in calls)


def _keeping_variables(link: DeviceLink) -> Extracted:
    """Return the option that keeps each variable that has an entry.

    LTO would otherwise drop an inline constant, whose address does not matter to device code.
    """
    names = "".join(f'"{name}";\n' for name in link.plan.variables if '"' not in name)
    text = ByteRange.of_bytes(encode(f"{{\n{names}}};\n"))
    return Extracted(
        f"{link.name}-variables.list", text, "the variables that have entries", "--export-dynamic-symbol-list="
    )


def _code_object_version(link: DeviceLink) -> int:
    """Return the code object version that the code was compiled for. It decides where hidden arguments are."""
    for device_object in link.plan.required:
        view = device_object.content.view()
        if identify.is_elf(view) and view[_ABI_VERSION] >= 2:
            return view[_ABI_VERSION] + 2

    flagged = []
    for device_object in link.plan.symbols.objects:
        if device_object.is_bitcode and contains(device_object.content.view(), _VERSION_FLAG):
            flagged.append(device_object)
    if flagged:  # LTO makes their module flags agree, so it is enough to read the smallest
        smallest = min(flagged, key=lambda device_object: (device_object.lazy, device_object.content.size))
        if version := read_module(smallest, link.parent).code_object_version:
            return version // 100

    words = [*link.plan.compiler_arguments, *link.plan.linker_arguments, *link.parent.options.llvm_options]
    for word in reversed(words):
        asked = word.partition("code-object-version=")[2]
        if asked.isdecimal():
            return int(asked)
    return 5 if link.parent.toolchain.llvm == 19 else 6


class _Exported:
    """The global functions and objects of a code object, by name."""

    def __init__(self, file: elf.ElfFile) -> None:
        symbols = [
            symbol for symbol in file.symbol_table() if symbol.section and symbol.binding != elf_symbols.STB_LOCAL
        ]
        self.functions = {symbol.name: symbol for symbol in symbols if symbol.type == elf_symbols.STT_FUNC}
        self.objects = {symbol.name: symbol for symbol in symbols if symbol.type != elf_symbols.STT_FUNC}


def _processor_faults(metadata: Metadata, target: Target) -> list[str]:
    """Describe the fault if an image is for no processor, or for another than its target."""
    if metadata.processor == "none":
        return ["the image names no processor, so no GPU will load it; it was linked without an mcpu"]
    built_for = [split_target(target.triple, arch) for arch in (metadata.processor, *metadata.target_ids) if arch]
    wrong = set()
    for built in built_for:
        if built.processor != target.processor or target.opposite_features.intersection(built.features):
            wrong.add(built.arch)
    return [f"the image is code for {', '.join(sorted(wrong))}"] if wrong and target.processor else []


def _descriptor_faults(file: elf.ElfFile, metadata: Metadata, exported: _Exported) -> list[str]:
    """Describe each kernel whose descriptor is missing, damaged, or not listed in the metadata note."""
    faults = []
    for note in metadata.kernels:
        descriptor = exported.objects.get(note.descriptor)
        if descriptor is None:
            faults.append(
                f"kernel {describe(note.name)} has no exported descriptor {note.descriptor}; the kernel is probably"
                " hidden or local, or a version script hides the descriptor by name"
            )
        elif file.type != elf_sections.ET_REL and not _points_at_code(
            file, descriptor, exported.functions.get(note.name)
        ):
            faults.append(f"the descriptor {note.descriptor} is damaged: it does not lead to its kernel's code")
    described = {note.descriptor for note in metadata.kernels}
    for name, symbol in exported.objects.items():
        if name.endswith(DESCRIPTOR_SUFFIX) and name not in described and symbol.size == DESCRIPTOR_SIZE:
            faults.append(f"the descriptor {name} is not listed in the metadata note, so its kernel cannot be launched")
    return faults


def _points_at_code(file: elf.ElfFile, descriptor: elf_symbols.ElfSymbol, code: elf_symbols.ElfSymbol | None) -> bool:
    """Tell whether a descriptor's entry offset leads into its kernel's code."""
    section = file.section_at(descriptor.section)
    data = cut(file.content(section), descriptor.value - section.address, DESCRIPTOR_SIZE, "a kernel descriptor")
    entry = descriptor.value + int.from_bytes(data[16:24], "little", signed=True)
    return code is None or code.value <= entry <= code.value + code.size


def _alias_faults(metadata: Metadata, exported: _Exported, kernels: dict[str, str]) -> list[str]:
    """Describe each kernel that is only an alias of another, and so has no descriptor."""
    functions = exported.functions
    noted = {note.name for note in metadata.kernels}
    kernel_at = {(functions[name].section, functions[name].value): name for name in kernels if name in functions}
    return [
        f"kernel {describe(name)} has no descriptor {name}{DESCRIPTOR_SUFFIX}: it is only an alias of"
        f" {describe(kernel_at[symbol.section, symbol.value])}. Identical kernels were probably merged;"
        " with rustc, pass -Zmerge-functions=disabled"
        for name, symbol in functions.items()
        if name not in noted and (symbol.section, symbol.value) in kernel_at
    ]


DEVICE = Amdgpu()
