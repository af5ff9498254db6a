"""Reports the options that the user has given, and that can have no effect on this link."""

from __future__ import annotations

import os

from pylinkwrap.devices.table import device_for, device_name, parse_target, split_device_option
from pylinkwrap.errors import UsageError
from pylinkwrap.formats.ptx import TRIPLE
from pylinkwrap.host.arguments.line import SHARED_LIBRARY
from pylinkwrap.model.link import Link
from pylinkwrap.producers.table import NVCC
from pylinkwrap.system.wording import first_few

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pylinkwrap.model.plan import Plan
    from pylinkwrap.model.selection import Selection
    from pylinkwrap.model.target import Target

_SIMILAR = 0.85  # the share of their letters that two triples have in common
_EXPORT = "--export-device-code"
_DIVIDING = ("--device-lto=incremental", "--device-lto=off", "--device-workers=")
_OF_THE_USER = (*_DIVIDING, "--embed-bitcode")
# clang gives these to any wrapper, whether or not there is device code.
_OF_ANY_CALLER = ("--device-compiler=", "--device-linker=", "--compiler-arg=", "--linker-arg=",
                  "--offload-opt=", "--opt-level=", "--device-debug", "--ptxas-arg=", "--pass-remarks",
                  "--clang-backend", "--bitcode-library=", "--builtin-bitcode=")  # fmt: skip


def refuse_idle_options(link: Link, selection: Selection, plans: list[Plan]) -> None:
    """Raise UsageError if an option is meant for a device link, and nvcc or clang has done all of those already.

    An option for the whole build gets only a warning, because it may well work in the build's other links.
    """
    _warn_of_missing_folders(link)
    _explain_device_lto(link, selection, plans)
    _warn_of_mistyped_targets(link, selection, plans)
    if plans:
        return
    if any(host_object.registration_symbols for host_object in selection.extracted):
        _warn(link, _DIVIDING, "only clang's bitcode can be linked in partitions, and these objects have none")
        return
    if not selection.linked_by_others:
        return

    options = link.options
    is_library = link.command.output_kind == SHARED_LIBRARY  # to any other output, exporting does nothing anyway
    cannot_export = is_library and not any(NVCC in host_object.producers for host_object in selection.extracted)
    asking = _OF_THE_USER + (() if options.are_from_clang else _OF_ANY_CALLER) + ((_EXPORT,) if cannot_export else ())
    reason = (
        f"the device code of {selection.linked_by_others[0]} was linked before pylinkwrap ran, by nvcc or by clang."
        " Drop the option, or link the objects with g++ or clang++ and -B, without -save-temps"
    )
    for word in options.spelled:
        if word.startswith(asking):
            raise UsageError(f"{word} cannot work here: {reason}")
    _warn(link, asking, reason)


def _warn_of_mistyped_targets(link: Link, selection: Selection, plans: list[Plan]) -> None:
    """Warn of a device option that is for none of the link's targets, if its triple or processor looks mistyped.

    An option for another vendor or for another GPU is no mistake, since a build may give it to all its links.
    """
    targets = [plan.target for plan in plans]
    if any(NVCC in host_object.producers for host_object in selection.extracted):
        targets.append(parse_target(TRIPLE))

    for argument in dict.fromkeys([*link.options.device_linker, *link.options.device_compiler]) if targets else ():
        named, _ = split_device_option(argument, targets[0])
        if named is None or any(named.serves(target) for target in targets):
            continue
        meant = next((target for target in targets if _looks_like(named, target)), None)
        if meant:
            problem = f"the device option {argument} is ignored, because this link has no such target"
            spelling = f"{meant.triple}:{meant.arch}" if named.processor and meant.arch else meant.triple
            if named.processor and not meant.arch and meant.same_triple(named):  # nvcc's are not chosen yet
                link.diagnostics.warn(f"{problem}. Name a GPU such as {device_for(meant).gpu_examples}")
            else:
                link.diagnostics.warn(f"{problem}. Did you mean {spelling}?")


def _looks_like(named: Target, target: Target) -> bool:
    """Tell whether a target that an option names is probably a misspelling of one that the link has."""
    if named.same_triple(target):
        return target.traits.is_gpu and not named.members and device_for(target).gpu_named(named.arch) is None
    if named.machine == target.machine or target.triple.endswith(f"-{named.triple}"):
        return True
    if device_name(named):
        return target.traits.is_gpu and device_name(named) == device_name(target) and named.system == target.system
    from difflib import SequenceMatcher  # few links come here

    return SequenceMatcher(None, named.triple, target.triple).ratio() > _SIMILAR


def _explain_device_lto(link: Link, selection: Selection, plans: list[Plan]) -> None:
    """Under `--explain`, name the NVIDIA code to which `--device-lto` cannot apply."""
    if not link.options.device_lto or not link.explanation.is_wanted:
        return
    option = f"--device-lto={link.options.device_lto}"
    if any(NVCC in host_object.producers for host_object in selection.extracted):
        reason = "nvlink links them as a whole, and with LTO only if they were compiled with -dlto"
        link.explanation.summarise(f"{option} does not apply to nvcc's objects: {reason}")
    for plan in plans:
        labels = [code.label for code in plan.required if not code.is_bitcode]
        if labels and plan.target.machine == "nvptx64":
            reason = "it is machine code or PTX. Compile with -foffload-lto"
            link.explanation.summarise(
                f"{option} does not apply to the {plan.target.arch} code of {first_few(labels)}: {reason}"
            )


def warn_of_options_for_relocatable_code(link: Link) -> None:
    """Warn of the options that need a device link, in a link whose objects have only linked fat binaries."""
    reason = "its device code was compiled without -fgpu-rdc or -rdc=true, so the compiler has linked it already"
    _warn(link, ("--gc-kernels", *_DIVIDING), reason)


def _warn(link: Link, prefixes: tuple[str, ...], reason: str) -> None:
    """Warn of each option that starts with one of the prefixes, whether it is for this link or for the whole build."""
    for word in dict.fromkeys([*link.options.spelled, *link.options.of_the_whole_build]):
        if word.startswith(prefixes):
            link.diagnostics.warn(f"{word} cannot work for {link.inputs.output}: {reason}")


def _warn_of_missing_folders(link: Link) -> None:
    """Warn if `--cuda-path` or `--rocm-path` names no installation, since the search then goes on elsewhere."""
    options = link.options
    if options.are_from_clang:  # clang has checked them, if it needed them
        return
    if options.cuda_path and not os.path.isdir(os.path.join(options.cuda_path, "bin")):
        link.diagnostics.warn(f"--cuda-path={options.cuda_path} is ignored, because there is no folder bin in it")
    if options.rocm_path and not os.path.isdir(options.rocm_path):
        link.diagnostics.warn(f"--rocm-path={options.rocm_path} is ignored, because there is no such folder")
