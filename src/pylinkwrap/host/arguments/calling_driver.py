"""This module reads the arguments of the clang that called us, since clang does not pass them all to a linker."""

from __future__ import annotations

import os

from pylinkwrap.formats import response
from pylinkwrap.host.arguments.response_files import ResponseFiles, all_words
from pylinkwrap.system.places import CLANG_DRIVERS, calling_arguments, calling_program, program_name

JOURNAL = "pylinkwrap-link-"
_ADDS_GPUS = ("--offload-arch", "--cuda-gpu-arch")
_REMOVES_GPUS = ("--no-offload-arch", "--no-cuda-gpu-arch")


def is_called_by_clang() -> bool:
    """Tell whether our parent process is a clang driver."""
    caller = calling_program()
    return caller is not None and program_name(caller).startswith(CLANG_DRIVERS)


def driver_words() -> list[str]:
    """Return the arguments of the calling driver, with its response files expanded.

    A response file that is a pipe is skipped. The driver has used it up, and opening it again could block.
    """
    words = [word for word in calling_arguments()[1:] if not word.startswith("@") or os.path.isfile(word[1:])]
    return all_words(ResponseFiles().expand(words, response.NATIVE))


def journal_path() -> str:
    """Return the path of the calling clang's journal (see `hip_link.py`), or "" if /proc cannot be read.

    The shims' shell code builds the same path. The start time tells a process from an earlier one with the same id.
    """
    try:
        with open(f"/proc/{os.getppid()}/stat", "rb") as file:
            fields_after_name = file.read().rpartition(b")")[2].split()
            started = int(fields_after_name[19])  # `starttime`, which is field 22 in proc(5)
    except OSError:
        return ""
    return os.path.join(os.environ.get("TMPDIR") or "/tmp", f"{JOURNAL}{os.getppid()}-{started}")


def names_gpus(words: list[str]) -> bool:
    """Tell whether a driver's arguments name a GPU to build for."""
    return any(word.startswith(_ADDS_GPUS) for word in words)


def named_gpus(words: list[str]) -> list[str]:
    """Return the GPUs that a driver's arguments name, or none if the driver has to work them out, as for `native`."""
    archs: list[str] = []
    for word in words:
        if not word.startswith(_ADDS_GPUS + _REMOVES_GPUS):
            continue
        option, _, value = word.partition("=")
        if option in _ADDS_GPUS:
            archs += value.split(",")
        elif value == "all":
            archs = []
        else:
            archs = [arch for arch in archs if arch not in value.split(",")]
    are_explicit = all(arch.startswith(("gfx", "sm_", "compute_", "amdgcnspirv")) for arch in archs)
    return list(dict.fromkeys(archs)) if are_explicit else []


def options_not_passed_on(words: list[str]) -> list[str]:
    """Return the driver's options for the device link that only clang's own linker wrapper would get."""
    limits = [word.partition("=")[2] for word in words if word.startswith("--offload-jobs=")][-1:]
    jobs = [
        f"--offload-jobs={limit}" for limit in limits if limit.isdecimal() and int(limit) > 0
    ]  # clang judges others
    return jobs + _options_for_ptx(words)


def _options_for_ptx(words: list[str]) -> list[str]:
    """Return the `--cuda-include-ptx` options of a driver that no later `--no-cuda-include-ptx` takes back."""
    gpus: list[str] = []
    for word in words:
        option, _, value = word.partition("=")
        if option == "--cuda-include-ptx":
            gpus.append(value)
        elif option == "--no-cuda-include-ptx":
            gpus = [gpu for gpu in gpus if value not in (gpu, "all")]
    return [f"--cuda-include-ptx={gpu}" for gpu in gpus]
