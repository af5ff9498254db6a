"""What the clang that called us was asked for, and does not pass on to a linker."""

from __future__ import annotations

import os

from pylinkwrap.formats import response
from pylinkwrap.host.arguments.response_files import ResponseFiles, all_words
from pylinkwrap.system.places import CLANG_DRIVERS, calling_arguments, calling_program, program_name

JOURNAL = "pylinkwrap-link-"
_ADDS_GPUS = ("--offload-arch", "--cuda-gpu-arch")
_REMOVES_GPUS = ("--no-offload-arch", "--no-cuda-gpu-arch")


def is_called_by_clang() -> bool:
    return program_name(calling_program()).startswith(CLANG_DRIVERS)


def driver_words() -> list[str]:
    """A response file that is a pipe has been used up, and opening it again could block."""
    words = [word for word in calling_arguments()[1:] if not word.startswith("@") or os.path.isfile(word[1:])]
    return all_words(ResponseFiles().expand(words, response.NATIVE))


def journal_path() -> str:
    """The shims' shell code builds the same path. The time of its start tells a process from an earlier namesake."""
    try:
        with open(f"/proc/{os.getppid()}/stat", "rb") as file:
            started = int(file.read().rpartition(b")")[2].split()[19])
    except OSError:
        return ""
    return os.path.join(os.environ.get("TMPDIR") or "/tmp", f"{JOURNAL}{os.getppid()}-{started}")


def names_gpus(words: list[str]) -> bool:
    return any(word.startswith(_ADDS_GPUS) for word in words)


def named_gpus(words: list[str]) -> list[str]:
    """Empty if the driver has to work out which GPUs are meant, as for `native`."""
    archs: list[str] = []
    for option, _, value in (word.partition("=") for word in words if word.startswith(_ADDS_GPUS + _REMOVES_GPUS)):
        if option in _ADDS_GPUS:
            archs += value.split(",")
        else:
            archs = [arch for arch in archs if value != "all" and arch not in value.split(",")]
    are_plain = all(arch.startswith(("gfx", "sm_", "amdgcnspirv")) for arch in archs)
    return list(dict.fromkeys(archs)) if are_plain else []
