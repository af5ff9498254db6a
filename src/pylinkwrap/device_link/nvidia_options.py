"""The options of NVIDIA's linker. Read as ld's, their values would be inputs and `-lto` a library."""

from __future__ import annotations

from pylinkwrap.record import Record

_TAKES_VALUE = frozenset(
    """Ofast-compile Ofc Xnvvm Xptxas arch cpu-arch gen-host-linker-script ghls host-linker-options kernels-used machine
    maxrregcount nvvmpath optf options-file register-link-binaries split-compile split-compile-extended time
    variables-used""".split()
)
_LTO = ("lto", "dlto", "link-time-opt")
_FLAGS = ("debug", "report-arch", "use-host-info", "ignore-host-info")


class NvidiaOptions(Record):
    for_nvlink: list[str]
    asks_for_lto: bool
    ptxas_path: str  # this and the next are clang-nvlink-wrapper's
    saves_temps: bool


def take_nvidia_options(words: list[str]) -> tuple[NvidiaOptions, list[str]]:
    """Those options, and the words that remain."""
    for_nvlink, remaining, asks_for_lto, ptxas_path, saves_temps = [], [], False, "", False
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
    """nvlink then drops the kernels whose names hold none of these. An empty list would keep all."""
    return [f"--kernels-used={name}" for name in sorted(names) or ["__pylinkwrap_no_kernel"]]
