"""Runs nvlink over nvcc's objects, once for each architecture."""

from __future__ import annotations

from functools import partial

from pylinkwrap.device_link.host_platform import host_platform
from pylinkwrap.device_link.nvidia_options import take_nvidia_options, used_kernels, with_source_times
from pylinkwrap.device_link.understood import are_understood
from pylinkwrap.devices.table import arguments_for, parse_target
from pylinkwrap.errors import ToolchainError
from pylinkwrap.formats import fatbin
from pylinkwrap.formats.binary import ByteRange, encode
from pylinkwrap.formats.data_object import DataSection
from pylinkwrap.formats.elf_writer import write_elf
from pylinkwrap.formats.object_file import WRAPPER_SIZE
from pylinkwrap.formats.ptx import TRIPLE
from pylinkwrap.jobs.job import Argument, Extracted, Job, Located, Outcome, Output, Program, just
from pylinkwrap.jobs.schedule import run_recipes
from pylinkwrap.model.link import Link
from pylinkwrap.producers.nvcc.architectures import can_serve, has_only_specific_code, is_too_specific
from pylinkwrap.producers.nvcc.objects import FUNCTION_PREFIX, ID_SECTION, Relocatable, UnlinkedBinary
from pylinkwrap.record import Record
from pylinkwrap.system.digests import digest
from pylinkwrap.toolchain.cuda import find_cuda_tool, folder_for_lto

LTO_FIX = "Install them (pip install nvidia-nvvm), or name the CUDA installation with --cuda-path="
_CPUS = {"x86_64": "X86_64", "aarch64": "AARCH64"}


class NvlinkRequest(Record):
    """Everything that decides how nvlink is run for one fat binary of the output."""

    objects: list[Relocatable]
    archs: list[str]
    device_runtime: tuple[str, ...]  # libcudadevrt, if it is installed. nvlink leaves it out unless it is used.
    lto: tuple[str, ...]  # The folder for -nvvmpath=, and then the files that LTO reads. Empty for a link without LTO.
    keeps_all_kernels: bool  # Otherwise nvlink keeps only the kernels that the host code of these objects uses.
    kept: frozenset[str] | None = None  # The kernels to keep, if --gc-kernels chooses them instead.
    name: str = "nvcc"  # This begins the names of the files, which must differ from those of the link's other images.
    options: tuple[str, ...] = ()  # nvlink's options, as an earlier `nvcc -dlink` had them.
    uses_ir: bool = True  # LTO is wanted for the objects that have NVIDIA's IR.
    is_replay: bool = False  # nvlink gets all entries of the fat binaries, as it did from `nvcc -dlink`.


def link_each_architecture(request: NvlinkRequest, link: Link) -> list[Outcome]:
    """Run nvlink for each architecture of the request, in parallel, and return the outcomes in that order."""
    recipes = [just(_job(request, arch, link)) for arch in request.archs]
    outcomes = run_recipes(recipes, link.runner, link.options.job_limit)
    for arch, outcome in zip(request.archs, outcomes, strict=True):
        _refuse_overlooked_code(request, arch, outcome, link)
    return list(map(with_source_times, outcomes)) if request.lto else outcomes


def ptx_from_ir(fat_binary: ByteRange, arch: str, label: str, link: Link) -> ByteRange:
    """Have nvlink translate one object's IR for LTO into PTX, which is the only way to learn its symbols."""
    lto = folder_for_lto(link.runner, link.toolchain, link.options.cuda_path)
    if not lto:
        raise ToolchainError(f"{lacking_lto(label)}. {LTO_FIX}")

    machine = host_platform(link.inputs, link.options.host_triple).machine
    name = f"ir-{digest(fat_binary)[:16]}"
    content = object_for_nvlink(UnlinkedBinary(f"{FUNCTION_PREFIX}_ir", fat_binary, ()), {}, machine)
    arguments: list[Argument] = ["-m64", f"--arch={arch}", f"-cpu-arch={_CPUS[machine]}", "-r", "-dlto", "-emit-ptx"]
    arguments += [Located("-nvvmpath=" + lto[0]), Extracted(f"{name}.o", content, label), "-o", Output()]
    job = Job(Program(_nvlink(link)), arguments, f"{name}-{arch}.ptx", f"reading the IR of {label}", reads=lto[1:])
    return link.runner.perform(job).content


def lacking_lto(label: str) -> str:
    """Return the problem of an object that needs NVIDIA's LTO, where that is not installed."""
    return f"{label} was compiled with -dlto, but NVIDIA's libnvvm or libdevice was not found"


def _nvlink(link: Link) -> str:
    return find_cuda_tool("nvlink", link.toolchain, link.options.cuda_path)


def _job(request: NvlinkRequest, arch: str, link: Link) -> Job:
    """Return the job that runs nvlink for one architecture."""
    user_options = [*request.options, *_options_for_nvlink(arch, link)]
    arguments: list[Argument] = ["-m64", f"--arch={arch}", *user_options]
    if cpu := _CPUS.get(request.objects[0].host_object.machine):
        arguments.append(f"-cpu-arch={cpu}")
    if any(relocatable.has_debug_code for relocatable in request.objects):
        arguments.append("-g")
    if request.lto:
        arguments += ["-dlto", Located("-nvvmpath=" + request.lto[0])]
    if request.kept is not None:
        arguments += used_kernels(set(request.kept))
    elif request.keeps_all_kernels and not any("host-info" in word for word in user_options):
        arguments.append("-ignore-host-info")
    for number, relocatable in enumerate(request.objects):
        arguments += _input_files(relocatable, f"{request.name}-{number}", arch, is_replay=request.is_replay)
    return Job(
        Program(_nvlink(link)),
        [*arguments, *map(Located, request.device_runtime), "-o", Output()],
        f"{request.name}-{arch}.cubin",
        f"the device link of nvcc's objects for {arch}",
        reads=(*request.device_runtime, *request.lto[1:]),
        cacheable=are_understood(user_options),
        response_option=("--options-file",),
        may_fail=True,
    )


def _options_for_nvlink(arch: str, link: Link) -> list[str]:
    """Return those of the user's device linker options that are meant for nvlink.

    If the link has no other device code, all of them are. Otherwise those that we do not know are for clang's objects.
    """
    words = arguments_for(parse_target(TRIPLE, arch), link.options.device_linker)
    nvidia, others = take_nvidia_options(words)
    has_other_code = link.options.device_inputs or any(host_object.code for host_object in link.inputs.objects)
    if has_other_code or link.options.are_from_clang:
        return nvidia.for_nvlink
    # nvlink would read a library a second time, after we have chosen its members.
    return nvidia.for_nvlink + [word for word in others if not word.startswith(("-l", "-L"))]


def _input_files(relocatable: Relocatable, name: str, arch: str, *, is_replay: bool) -> list[Extracted]:
    """Return an object for each of the fat binaries that nvlink has to read.

    nvlink cannot be given the user's files, because it reads only the first fat binary of an object, and no shared
    library. Without the host code, an edit of that code also leaves the job's key unchanged.
    """
    files = []
    host_uses = [(section, digest(content)) for section, content in relocatable.host_uses.items()]
    for number, binary in enumerate(relocatable.binaries):
        if not is_replay and has_only_specific_code(binary.entries, arch):
            continue

        # Given sm_90 or sm_100, nvlink may take the entries for sm_90a or sm_100f.
        stem = f"{name}-{number}"
        if not is_replay and any(is_too_specific(entry.arch, entry.kind, arch) for entry in binary.entries):
            stem += f"-{arch}"
            binary = binary._replace(content=_without_specific_entries(binary.content, arch))

        key = ("object for nvlink", binary.function, digest(binary.content), host_uses)
        make = partial(object_for_nvlink, binary, relocatable.host_uses, relocatable.host_object.machine)
        files.append(Extracted.on_demand(f"{stem}.o", relocatable.label, key, make))
    return files


def _without_specific_entries(fat_binary: ByteRange, arch: str) -> ByteRange:
    """Return a fat binary without the `a` and `f` entries that do not belong in an image for `arch`."""
    (entries,) = fatbin.list_fatbins(fat_binary.view())
    kept = [number for number, entry in enumerate(entries) if not is_too_specific(entry.arch, entry.kind, arch)]
    return ByteRange.of_bytes(fatbin.with_entries_of(fat_binary.view(), kept))


def object_for_nvlink(binary: UnlinkedBinary, host_uses: dict[str, ByteRange], machine: str) -> ByteRange:
    """Write an object that has only the sections which nvlink reads."""
    contents = {
        fatbin.RELOCATABLE_SECTION: binary.content,
        ID_SECTION: ByteRange.of_bytes(encode(binary.function.removeprefix(FUNCTION_PREFIX)) + b"\0"),
        ".nvFatBinSegment": ByteRange.of_bytes(bytes(WRAPPER_SIZE)),  # nvlink ignores an object without this section
        **host_uses,
    }
    sections = []
    for name, content in contents.items():
        sections.append(DataSection(name))
        sections[-1].add_ranges([content])
    parts = write_elf(machine, sections)
    return ByteRange.of_bytes(b"".join(part.view() for part in parts))


def _refuse_overlooked_code(request: NvlinkRequest, arch: str, outcome: Outcome, link: Link) -> None:
    """Raise an error if nvlink has found no code in an object that has some for this architecture.

    An older nvlink only warns where it does not know the form in which a newer nvcc has stored the code.
    """
    if not outcome.printed:
        return
    for relocatable in request.objects:
        is_overlooked = f"('{arch}') not found in '{relocatable.label}'" in outcome.printed
        if is_overlooked and arch in relocatable.archs(fatbin.CUBIN) and can_serve(relocatable, arch):
            raise ToolchainError(
                f"{relocatable.label} has code for {arch}, but {_nvlink(link)} cannot read it. Name the CUDA"
                " installation that compiled it with --cuda-path="
            )
