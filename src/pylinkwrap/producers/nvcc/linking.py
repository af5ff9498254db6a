"""NVIDIA's linker over nvcc's objects, once for each architecture."""

from __future__ import annotations

from pylinkwrap.context import Context
from pylinkwrap.device_link.nvidia_options import take_nvidia_options, used_kernels
from pylinkwrap.device_link.understood import are_understood
from pylinkwrap.devices.table import arguments_for, parse_target
from pylinkwrap.errors import ToolchainError
from pylinkwrap.formats import fatbin
from pylinkwrap.formats.ptx import TRIPLE
from pylinkwrap.jobs.job import Argument, Extracted, Job, Located, Outcome, Output, Program, just
from pylinkwrap.jobs.schedule import run_recipes
from pylinkwrap.producers.nvcc.architectures import can_serve
from pylinkwrap.producers.nvcc.objects import Relocatable, merged_fat_binaries
from pylinkwrap.record import Record
from pylinkwrap.toolchain.cuda import find_cuda_tool

_CPUS = {"x86_64": "X86_64", "aarch64": "AARCH64"}


class Request(Record):
    objects: list[Relocatable]
    archs: list[str]
    device_runtime: tuple[str, ...]  # libcudadevrt, if it is installed; nvlink leaves it out unless it is used
    lto: tuple[str, ...]  # the folder for -nvvmpath= and the files behind it; empty for a link without LTO
    keeps_all: bool  # or else only the kernels that the host code of these objects uses
    kept: frozenset[str] | None = None  # if we choose the kernels instead


def link_each_architecture(request: Request, context: Context) -> list[Outcome]:
    recipes = [just(_job(request, arch, context)) for arch in request.archs]
    outcomes = run_recipes(recipes, context.runner, context.options.job_limit)
    for arch, outcome in zip(request.archs, outcomes, strict=True):
        _refuse_overlooked_code(request, arch, outcome, context)
    return outcomes


def _nvlink(context: Context) -> str:
    return find_cuda_tool("nvlink", context.toolchain, context.options.cuda_path)


def _job(request: Request, arch: str, context: Context) -> Job:
    nvidia, _ = take_nvidia_options(arguments_for(parse_target(TRIPLE, arch), context.options.device_linker))
    users = nvidia.for_nvlink  # the line's other device options are for clang's objects
    arguments: list[Argument] = ["-m64", f"--arch={arch}", *users]
    arguments += [f"-cpu-arch={cpu}" for machine, cpu in _CPUS.items() if machine == request.objects[0].host.machine]
    if any(offer.is_debug for each in request.objects for offer in each.offers):
        arguments.append("-g")
    if request.lto:
        arguments += ["-dlto", Located("-nvvmpath=" + request.lto[0])]
    if request.kept is not None:
        arguments += used_kernels(set(request.kept))
    elif request.keeps_all and not any("host-info" in word for word in users):
        arguments.append("-ignore-host-info")
    arguments += [file for at, each in enumerate(request.objects) for file in _files(each, f"nvcc{at}")]
    return Job(
        Program(_nvlink(context)),
        [*arguments, *map(Located, request.device_runtime), "-o", Output()],
        f"nvcc-{arch}.cubin",
        f"the device link of nvcc's objects for {arch}",
        reads=(*request.device_runtime, *request.lto[1:]),
        cacheable=are_understood(users),
        response_option=("--options-file",),
        may_fail=True,
    )


def _files(relocatable: Relocatable, name: str) -> list[Extracted]:
    host = relocatable.host
    if len(host.awaits) == 1:
        return [Extracted(f"{name}.o", host.place.extent, host.label, digest=relocatable.digest)]
    return [Extracted(f"{name}-{at}.fatbin", each, host.label) for at, each in enumerate(merged_fat_binaries(host))]


def _refuse_overlooked_code(request: Request, arch: str, outcome: Outcome, context: Context) -> None:
    """An older nvlink only warns where it does not know the form in which a newer nvcc has stored the code."""
    for each in request.objects if outcome.printed else ():
        is_overlooked = f"('{arch}') not found in '{each.label}'" in outcome.printed
        if is_overlooked and arch in each.archs(fatbin.CUBIN) and can_serve(each, arch):
            raise ToolchainError(
                f"{each.label} has code for {arch}, but {_nvlink(context)} cannot read it. Name the CUDA installation"
                " that compiled it with --cuda-path="
            )
