"""Adds notes to a device link that has failed, with the likely cause and its fix.

After LTO the linker cannot say which object used a symbol, and it never knows what the host link has.
"""

from __future__ import annotations

import os
import re

from pylinkwrap.device_link.request import DeviceLink
from pylinkwrap.devices.table import device_for, parse_target
from pylinkwrap.errors import JobFailed, LinkError
from pylinkwrap.formats import identify
from pylinkwrap.formats.binary import contains, encode
from pylinkwrap.host.inputs.index import open_elf
from pylinkwrap.host.inputs.objects import HostObject
from pylinkwrap.linking.checks.shared_memory import why_not_on_the_device
from pylinkwrap.model.code import DeviceObject
from pylinkwrap.model.link import Link
from pylinkwrap.producers.base import embedded_code
from pylinkwrap.producers.table import code_linked_elsewhere
from pylinkwrap.runtimes.table import RUNTIMES, runtime_for
from pylinkwrap.symbols.mangling import demangle
from pylinkwrap.system.places import is_installed, program_name
from pylinkwrap.system.wording import first_few
from pylinkwrap.toolchain.cuda import CUDA_TOOLS, find_cuda_tool

_MOST_EXPLAINED = 10
_MOST_USERS = 3
_GCOV_SYMBOL = "llvm_gcda_"
_CUDA_RELEASE = re.compile(r"release (\d+\.\d+)")
# The compiler adds these symbols by itself, so naming their definitions would not help. Each key holds name prefixes.
_OF_THE_COMPILER = {
    ("__llvm_profile_", "__llvm_prf_", "__llvm_coverage_", "__covrec_", "llvm_gcda_", "llvm_gcov_", "__llvm_gcov_"): (
        "the device code was compiled for coverage or profiling, which a GPU has no runtime for. Put -Xarch_host"
        " before each such option when you compile, as in -Xarch_host -fprofile-instr-generate"
    ),
    ("__ubsan_", "__asan_", "__hwasan_", "__msan_", "__tsan_", "__sanitizer_"): (
        "the device code was compiled with a sanitizer, whose runtime this GPU lacks. Put -Xarch_host"
        " before each such option when you compile, as in -Xarch_host -fsanitize=undefined"
    ),
    ("__cxa_pure_virtual", "__cxa_deleted_virtual"): (
        "a class's table of virtual functions names it, and only HIP's and CUDA's own headers define it for a GPU. Add"
        ' to one file: extern "C" __device__ void __cxa_pure_virtual() { __builtin_trap(); }, or the same in'
        " `declare target`"
    ),
}
# What NVIDIA's tools print for code, or for an architecture, from another version of CUDA.
_OTHER_CUDA_VERSION = (
    "newer than toolkit",
    "is incompatible with target ABI version",
    "Unsupported .version",
    "is not defined for option",
    "Unknown arch name",
    "elfLink nvvm error",
    "Internal FNLZR error",
)


def explain_cuda_version(failure: JobFailed, link: Link) -> None:
    """If one of NVIDIA's tools has failed as it does on code from a newer CUDA, say which tool that was."""
    if failure.program is None or not any(phrase in failure.message for phrase in _OTHER_CUDA_VERSION):
        return
    tool = failure.program
    if program_name(tool) not in CUDA_TOOLS:  # clang-nvlink-wrapper has run it
        tool = find_cuda_tool("nvlink", link.toolchain, link.options.cuda_path)
    release = _CUDA_RELEASE.search(link.children.ask([tool, "--version"]).stdout)
    version = f", from CUDA {release[1]}" if release else ""
    failure.add_explanation(
        f"this link used {tool}{version}. The objects may be from a newer CUDA, or for a GPU that this CUDA does not"
        " support. Name the installation that compiled them with --cuda-path=DIR"
    )


def explain_undefined(printed_names: tuple[str, ...], link: DeviceLink) -> list[str]:
    """Return a note for each undefined symbol, naming the objects that use it and the likely fix.

    `printed_names` are as the linker printed them, so they may be demangled.
    """
    names = printed_names[:_MOST_EXPLAINED]
    users: dict[str, list[str]] = {}
    for code in link.plan.symbols.linked:
        for symbol in link.plan.symbols.symbols_of(code):
            if not symbol.defined and (symbol.name in names or demangle(symbol.name) in names):
                users.setdefault(symbol.name, []).append(code.label)

    notes = []
    for name, labels in users.items():
        who = first_few(labels, _MOST_USERS)
        notes.append(f"{demangle(name)} is used by the device code of {who}; {_why_undefined(name, link)}")
    return notes


def explain_duplicates(names: tuple[str, ...], link: DeviceLink) -> list[str]:
    """Return notes for those duplicate symbols whose cause we know."""
    notes = [_fix_for_compiler_symbol(name, link) for name in names]
    for runtime in map(runtime_for, link.plan.runtimes):
        notes += [runtime.advice_on_symbol(name, link.target, is_duplicate=True) for name in names]
    return list(dict.fromkeys(filter(None, notes)))


def explain_unreadable_bitcode(link: DeviceLink) -> list[str]:
    """Return a note if an object was compiled with `--coverage`, under which clang writes invalid bitcode for GPUs."""
    for code in link.plan.required:
        if code.is_bitcode and contains(code.content.view(), encode(_GCOV_SYMBOL)):
            fix = _fix_for_compiler_symbol(_GCOV_SYMBOL, link)
            return [f"{code.label}: {fix}"] if fix else []
    return []


def _fix_for_compiler_symbol(symbol: str, link: DeviceLink) -> str | None:
    """Return the fix for a symbol that the compiler has added to GPU code, or None for any other symbol."""
    for prefixes, fix in _OF_THE_COMPILER.items():
        if symbol.startswith(prefixes) and link.target.traits.is_gpu:
            return fix
    return None


def _why_undefined(symbol: str, link: DeviceLink) -> str:
    """Say why the device link has no definition of a symbol, and what the user can do."""
    if fix := _fix_for_compiler_symbol(symbol, link):
        return fix
    if lacking := _why_only_for_other_gpus(symbol, link):
        return lacking
    definer = link.inputs.symbols.definer(symbol)
    if definer is None:
        return _why_defined_nowhere(symbol, link)

    file, object_id = definer
    label = object_id.label
    has_device_code = any(host_object.id.archive == file.path for host_object in link.inputs.objects)
    if _is_installed(file.path, link) and not has_device_code:
        return f"{label} has it only for the host. Call it outside the kernel, or define it for {link.target} yourself"
    if file.path in link.inputs.sharing_libraries and any(code.library for code in link.plan.required):
        return f"{label} has it only for the host. Compile it for the device, and link with --export-device-code"
    if file.file_type == identify.SHARED and _could_export_code(file.path, link):
        return f"{label} exports only its host copy. Link that library with --export-device-code, or statically"
    if file.file_type == identify.SHARED:
        return f"{label} has it only for the host. Compile its source for {link.target}, and add that object"
    host_object = next((host_object for host_object in link.inputs.objects if host_object.id == object_id), None)
    if host_object and (reason := why_not_on_the_device(symbol, host_object)):
        return reason
    return f"{label} defines it {_for_whom(host_object, link)}"


def _why_only_for_other_gpus(symbol: str, link: DeviceLink) -> str | None:
    """Name an object that defines the symbol in its device code, and that was not compiled for this link's GPU."""
    for host_object in link.inputs.objects:
        code = embedded_code([host_object], lazy=True)
        if any(device_object.target.serves(link.target) for device_object in code):
            continue
        archs = [device_object.target.arch for device_object in code if _defines(device_object, symbol)]
        if link.target.arch and any(archs):
            problem = f"{host_object.label} defines it only for {', '.join(dict.fromkeys(filter(None, archs)))}"
            fix = f"Compile that file with --offload-arch={link.target.arch} too, or build the program without that GPU"
            return f"{problem}. {fix}"
    return None


def _defines(code: DeviceObject, name: str) -> bool:
    try:
        return any(symbol.defined and symbol.name == name for symbol in code.symbols())
    except LinkError:  # damage in code that the link does not use is not this link's fault
        return False


def _why_defined_nowhere(symbol: str, link: DeviceLink) -> str:
    """Explain an undefined device symbol that the host link does not define either."""
    for runtime in map(runtime_for, link.plan.runtimes):
        if advice := runtime.advice_on_symbol(symbol, link.target, is_duplicate=False):
            return advice

    device = device_for(link.target)
    if not symbol.startswith(device.math_symbols):
        problem = f"no input defines it for {link.target}"
        advice = _advice_on_unexported_code(link)
        return f"{problem}. {advice}" if advice else problem
    if libraries := device.math_libraries(link):
        return f"the libraries in {os.path.dirname(libraries[0])} do not have it for {link.target}"
    return device.math_advice


def _advice_on_unexported_code(link: DeviceLink) -> str | None:
    """Return a sentence that names the shared libraries which have device code and do not export it, or None.

    A GPU function has no host symbol, so we cannot tell which of them defines it.
    """
    shared = (file.path for file in link.inputs.files if file.file_type == identify.SHARED)
    paths = [path for path in shared if path not in link.inputs.sharing_libraries and _could_export_code(path, link)]
    if not paths:
        return None
    return f"If it is in {' or '.join(paths[:_MOST_USERS])}, link that with --export-device-code"


def _could_export_code(path: str, link: DeviceLink) -> bool:
    """Tell whether a file is one of the user's ELF libraries, with device code that we could have exported."""
    library = open_elf(path)
    if library is None or _is_installed(path, link):
        return False
    runtimes = link.plan.runtimes
    return library.has_entries() or any(library.mentions(encode(RUNTIMES[name].image_section)) for name in runtimes)


def _is_installed(path: str, link: DeviceLink) -> bool:
    """Tell whether a file came with the system, a compiler or a runtime, so that the user cannot build it again."""
    parent = link.parent
    folders = [*parent.toolchain.runtime_dirs, *parent.options.rocm_paths, link.command.sysroot.rstrip("/")]
    return is_installed(link.inputs.origins.get(path, path), [folder for folder in folders if folder])


def _for_whom(host_object: HostObject | None, link: DeviceLink) -> str:
    """Finish the sentence "OBJECT defines it ...". `host_object` is None if that object does not offload."""
    only_for_the_host = f"only for the host. Compile it for {link.target} too"
    if host_object is None:
        return only_for_the_host
    if host_object.damage:
        return f"for the host, and its device code cannot be read: {host_object.damage}"
    if host_object.registers_with and not host_object.code and not host_object.registration_symbols:
        return (
            "only for the host, as other objects see it: its device code is linked already."
            " Link with the objects that it was made from"
        )
    if cubins := code_linked_elsewhere(host_object):
        targets = ", ".join(dict.fromkeys(cubin.target.processor for cubin in cubins))
        return f"for the host; no cubin of it that runs on {link.target} does (it has code for {targets})"
    if any(parse_target(code.triple, code.arch).serves(link.target) for code in host_object.code):
        return f"for the host, and not in its code for {link.target}. Mark it `declare target` or `__device__` there"
    if host_object.code:
        return f"for the host, and has no code for {link.target}. Compile it for that too"
    return only_for_the_host
