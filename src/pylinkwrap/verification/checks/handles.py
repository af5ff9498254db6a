"""Checks the kernel handles that the modules of one process export to each other. The link and `verify` use this."""

from __future__ import annotations

from functools import partial
from itertools import chain, permutations

from pylinkwrap.formats.binary import contains, decode, encode, pattern, read_file
from pylinkwrap.formats.elf import ElfFile
from pylinkwrap.formats.object_file import SHARED_CODE_SECTION
from pylinkwrap.host.inputs.index import open_elf, unless_damaged
from pylinkwrap.jobs.cache import Cache
from pylinkwrap.model.findings import ERROR, Finding
from pylinkwrap.runtimes.base import read_images
from pylinkwrap.runtimes.stored_images import fat_binaries_of
from pylinkwrap.runtimes.table import CUDA, RUNTIMES, runtime_for
from pylinkwrap.symbols.mangling import describe

_MOST_REPORTED = 10
_MANGLED_STRING = rb"_Z[\w$]+(?=\0)"
_CLANG_C_STUB = rb"__device_stub__(\w+)"
_NVCC_C_STUB = rb"__device_stub__Z(\d+)(\w+)"
_STATIC_CUDART_MARKER = b"cudaErrorMissingConfiguration"  # only the runtime has the names of its errors
_SHARED = "the shared CUDA runtime"


def check_handles(paths: list[str], cache: Cache) -> list[Finding]:
    """Report modules that export one kernel's handle and have code for different GPUs.

    The loader gives a kernel one handle in the whole process, and the runtime then uses only one module's images.
    """
    if len(paths) < 2:
        return []
    exporters: dict[str, list[str]] = {}
    for path in paths:
        for name in _replaceable_handles(path, cache):
            exporters.setdefault(name, []).append(path)
    shared_handles = {name: modules for name, modules in exporters.items() if len(modules) > 1}
    if shared_handles:
        imported = _imported_modules(paths)
        shared_handles = {
            name: [path for path in modules if path not in imported] for name, modules in shared_handles.items()
        }
    gpus = {path: _gpus_of_handles(path, cache) for path in set(chain.from_iterable(shared_handles.values()))}

    clashes: dict[tuple[str, str], list[str]] = {}
    for name, modules in sorted(shared_handles.items()):
        with_code = [path for path in modules if name in gpus[path]]
        for other in with_code[1:]:
            if gpus[other][name] != gpus[with_code[0]][name]:
                clashes.setdefault((with_code[0], other), []).append(name)

    findings = []
    for (first, other), (name, *more) in clashes.items():
        lists = " and ".join(", ".join(gpus[path][name]) for path in (first, other))
        problem = f"{first} and {other} both export {_the_kernels([name, *more])}, for different GPUs: {lists}"
        fix = "Build both for the same GPUs, or link them with -Bsymbolic"
        findings.append(Finding(ERROR, f"{problem}. The launches of both would use the code of one. {fix}"))
    return findings[:_MOST_REPORTED]


def check_cuda_runtimes(paths: list[str], cache: Cache) -> list[Finding]:
    """Report a module that launches another module's kernel through a CUDA runtime that the other does not use.

    A runtime knows only the kernels that were registered with it, and each static runtime is a separate one.
    """
    files = {path: file for path in paths if (file := open_elf(path))}
    findings = []
    for user, owner in permutations(files, 2):
        if not files[owner].mentions(encode(RUNTIMES[CUDA].image_section)):
            continue
        imported = files[owner].defined_among(set(files[user].strong_imports().values()))
        if not imported or not (kernels := sorted(imported.intersection(_exported_handles(owner, cache)))):
            continue
        users_runtime = _cuda_runtime_of(files[user])
        owners_runtime = _cuda_runtime_of(files[owner])
        if users_runtime and owners_runtime and {users_runtime, owners_runtime} != {_SHARED}:
            problem = (
                f"{user} has {users_runtime}, and launches {_the_kernels(kernels)}, which {owner} registers with"
                f" {owners_runtime}. One runtime cannot launch another's kernels"
            )
            findings.append(Finding(ERROR, f"{problem}. Link both with -lcudart, or with nvcc -cudart=shared"))
    return findings[:_MOST_REPORTED]


def _imported_modules(paths: list[str]) -> set[str]:
    """Return the modules whose device code another of them has imported, so that their own images are not used."""
    from pylinkwrap.formats.stored.shared_units import SharedUnit, units_in  # few links need this slow import

    own_ids = {}
    imported_ids: set[str] = set()
    for path in paths:
        file = open_elf(path)
        if (
            file
            and file.sections_named(SHARED_CODE_SECTION)
            and (units := unless_damaged(partial(units_in, path), list[SharedUnit]()))
        ):
            own_ids[path] = units[0].id
            imported_ids.update(unit.id for unit in units[1:])
    return {path for path, own_id in own_ids.items() if own_id in imported_ids}


def _the_kernels(names: list[str]) -> str:
    """Return the words for some kernels in a message, with the first one's name."""
    return f"the kernel {describe(names[0])}" + (f" and {len(names) - 1} more" if len(names) > 1 else "")


def _cuda_runtime_of(file: ElfFile) -> str | None:
    """Describe the CUDA runtime that a module calls, or return None if it calls none."""
    functions = {RUNTIMES[CUDA].register_function, "__cudaPushCallConfiguration", *runtime_for(CUDA).launch_functions}
    if not functions.isdisjoint(file.strong_imports().values()):
        return _SHARED
    if any(contains(section, _STATIC_CUDART_MARKER) for section in file.sections_named(".rodata")):
        return "a static CUDA runtime of its own"
    return None


def _exported_handles(path: str, cache: Cache) -> list[str]:
    """Return a module's exported symbols that may be kernel handles. The result is cached.

    The result can include a few other symbols. No image is read. A C++ kernel's name is also among the file's strings,
    and a C kernel has a device stub.
    """

    def read() -> list[str]:
        file = ElfFile(read_file(path))
        names: set[bytes] = set()
        for section in file.sections:
            if ".rodata" in section.name:
                names.update(pattern(_MANGLED_STRING).findall(file.content(section)))
        for string_table in file.sections_named(".dynstr"):
            names.update(pattern(_CLANG_C_STUB).findall(string_table))
            names.update(rest[: int(length)] for length, rest in pattern(_NVCC_C_STUB).findall(string_table))
        return sorted(file.defined_among(set(map(decode, names))))

    return cache.memo_of_file("all exported handles", path, lambda: unless_damaged(read, list[str]()))


def _replaceable_handles(path: str, cache: Cache) -> list[str]:
    """Return the kernel handles that a module exports and that the loader may replace. The result is cached.

    A library linked with -Bsymbolic uses its own handles, so those are left out. A program's handles always win.
    """

    def read() -> list[str]:
        file = ElfFile(read_file(path))
        names = _exported_handles(path, cache)
        return sorted(file.bound_by_the_loader().intersection(names)) if names and not file.is_program else names

    return cache.memo_of_file("exported handles", path, lambda: unless_damaged(read, list[str]()))


def _gpus_of_handles(path: str, cache: Cache) -> dict[str, list[str]]:
    """Map each handle that a module exports to the GPUs for which it has that kernel. The result is cached."""

    def read() -> dict[str, list[str]]:
        file = ElfFile(read_file(path))
        handles = set(_replaceable_handles(path, cache))
        gpus: dict[str, set[str]] = {}
        for fat_binary in chain.from_iterable(fat_binaries_of(runtime, file) for runtime in RUNTIMES):
            for image in read_images(fat_binary.images):
                for name in handles.intersection(image.contents.kernels):
                    gpus.setdefault(name, set()).add(image.target.arch)
        return {name: sorted(archs) for name, archs in gpus.items()}

    return cache.memo_of_file("the GPUs of exported handles", path, lambda: unless_damaged(read, {}))
