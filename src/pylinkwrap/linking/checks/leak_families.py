"""Lists the symbols that exist only on a device. A profile adds families under `[[device_symbols]]`.

A pattern is a whole name, or a beginning followed by `*`. Profiles may also use `?`, `[...]` and `*` anywhere.
"""

from __future__ import annotations

import os

from pylinkwrap.record import Record
from pylinkwrap.toolchain.resolved import Toolchains
from pylinkwrap.toolchain.toolchain import profile_folders


class Leak(Record):
    """A device-only symbol that host code refers to."""

    symbol: str
    family: str
    is_function: bool


class Family(Record):
    """The device-only symbols of one library or runtime, as patterns."""

    name: str
    functions: tuple[str, ...]
    variables: tuple[str, ...] = ()


_OPENCL = ("13get_global_idj", "12get_local_idj", "12get_group_idj", "15get_global_sizej", "14get_local_sizej",
           "14get_num_groupsj", "17get_global_offsetj", "12get_work_dimv", "7barrierj", "9mem_fencej",
           "18work_group_barrierj")  # fmt: skip

FAMILIES = (
    Family("Julia's GPU runtime", ("julia.gpu.*", "gpu_report_exception", "gpu_signal_exception")),
    Family("LLVM's GPU intrinsics", tuple(f"llvm.{gpu}.*" for gpu in ("nvvm", "amdgcn", "r600", "spv", "air", "genx"))),
    Family("CUDA's libdevice", ("__nv_*",)),
    Family(
        "the OpenMP device runtime",
        tuple(
            f"__kmpc_{name}" for name in ("target_init", "target_deinit", "parallel_51", "parallel_60", "alloc_shared")
        ),
    ),
    Family("ROCm's device libraries", ("__ocml_*", "__ockl_*"), ("__oclc_*",)),
    Family("SPIR-V's built-ins", (), ("__spirv_BuiltIn*",)),
    Family("OpenCL's built-ins", tuple("_Z" + name for name in _OPENCL)),
)


class Families:
    """Recognises the symbols of our own families, and of the `extra` ones from a profile."""

    def __init__(self, extra: list[tuple[str, list[str], list[str]]]) -> None:
        families = [*FAMILIES, *(Family(name, tuple(functions), tuple(data)) for name, functions, data in extra)]
        self._patterns = []
        for family in families:
            for pattern in family.functions + family.variables:
                self._patterns.append((pattern, family.name, pattern in family.functions))
        self.beginnings = tuple(_fixed_beginning(pattern) for pattern, _, _ in self._patterns)

    def find(self, symbol: str) -> Leak | None:
        """Return the symbol as a leak if it belongs to one of the families."""
        if symbol.startswith(self.beginnings):
            from fnmatch import fnmatchcase  # imports `re`

            for pattern, family, is_function in self._patterns:
                if fnmatchcase(symbol, pattern):
                    return Leak(symbol, family, is_function)
        return None


def load_families(choice: str, toolchains: Toolchains) -> Families:
    """Return the families for the chosen toolchain. It is looked for only if a user's profile may add a family."""
    users_profiles, _ = profile_folders()
    is_custom = choice or os.path.isdir(users_profiles)
    return Families(toolchains.get(choice).device_symbols if is_custom else [])


def _fixed_beginning(pattern: str) -> str:
    """Return the part of a pattern before its first wildcard."""
    return pattern.partition("*")[0].partition("?")[0].partition("[")[0]
