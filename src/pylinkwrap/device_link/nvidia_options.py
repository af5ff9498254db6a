"""Separates the options of NVIDIA's linker from the other device linker options.

If we read them as ld's options, their values would look like inputs, and `-lto` like a library.
"""

from __future__ import annotations

from pylinkwrap.formats.binary import contains
from pylinkwrap.jobs.job import Outcome
from pylinkwrap.record import Record

_TAKES_VALUE = frozenset(
    """Ofast-compile Ofc Xnvvm Xptxas arch cpu-arch gen-host-linker-script ghls host-linker-options kernels-used machine
    maxrregcount nvvmpath optf options-file register-link-binaries split-compile split-compile-extended time
    variables-used""".split()
)
_LTO = ("lto", "dlto", "link-time-opt")
_FLAGS = ("debug", "report-arch", "use-host-info", "ignore-host-info")


class NvidiaOptions(Record):
    """The device linker options that only NVIDIA's tools understand."""

    for_nvlink: list[str]
    asks_for_lto: bool
    ptxas_path: str  # this and the next are clang-nvlink-wrapper's
    saves_temps: bool


def take_nvidia_options(words: list[str]) -> tuple[NvidiaOptions, list[str]]:
    """Return NVIDIA's options among these words, and the words that remain."""
    for_nvlink = []
    remaining = []
    asks_for_lto = False
    ptxas_path = ""
    saves_temps = False

    pending = iter(words)
    for word in pending:
        name, equals, value = word.lstrip("-").partition("=") if word.startswith("-") else ("", "", "")
        if name == "mllvm" and not equals:
            remaining += [word, next(pending, "")]
        elif name in _TAKES_VALUE:
            for_nvlink += [word] if equals else [word, next(pending, "")]
        elif name in _FLAGS:
            for_nvlink.append(word)
        elif name in _LTO:
            asks_for_lto = True
        elif name == "ptxas-path":
            ptxas_path = value
        elif name == "save-temps":
            saves_temps = True
        else:
            remaining.append(word)
    return NvidiaOptions(for_nvlink, asks_for_lto, ptxas_path, saves_temps), remaining


def used_kernels(names: set[str]) -> list[str]:
    """Return the options that make nvlink drop every kernel whose name contains none of these names.

    Without any such option nvlink would keep all kernels, so for an empty set we name one that does not exist.
    """
    return [f"--kernels-used={name}" for name in sorted(names) or ["__pylinkwrap_no_kernel"]]


def with_source_times(outcome: Outcome) -> Outcome:
    """Return the outcome of a job that has run ptxas, with the current times of the sources if it is from the cache.

    A debugger or a profiler compares those times with the files, and an edit of host code has changed them.
    """
    if not outcome.cached or not contains(outcome.content.view(), b".debug_line\0"):
        return outcome
    from pylinkwrap.formats.line_tables import with_current_file_times  # few cubins have line tables

    return outcome._replace(content=with_current_file_times(outcome.content))
