"""Different kernels under one name. Kernels are weak, so the device link silently keeps the first.

OpenMP names a kernel after its file, function and line. A static function that is compiled twice, with
different macros, gives two kernels of one name. Templates and inline functions share names by design.
"""

from __future__ import annotations

from pylinkwrap.devices.plan import Plan
from pylinkwrap.kernels.checks import WARN, Finding

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pylinkwrap.inputs.selection import Selection
    from pylinkwrap.system.workspace import Workspace
    from pylinkwrap.toolchain.resolved import Toolchain


def check_duplicates(
    selection: Selection, plans: list[Plan], toolchain: Toolchain, workspace: Workspace
) -> list[Finding]:
    seen: set[str] = set()
    repeated: set[str] = set()
    for host in selection.taken:
        for entry in host.entries:
            if entry.size == 0 and entry.needs_device_symbol:
                (repeated if entry.name in seen else seen).add(entry.name)
    suspects = sorted(filter(_may_differ, repeated))
    if not suspects or not plans:
        return []
    from pylinkwrap.formats.mangling import describe
    from pylinkwrap.kernels.fingerprint import fingerprints

    variants: dict[str, dict[str, str]] = {}
    for position, code in enumerate(plans[0].taken):
        defined = {symbol.name for symbol in code.symbols() if symbol.defined}
        names = [name for name in suspects if name in defined]
        for name, fingerprint in fingerprints(code, position, names, toolchain, workspace).items():
            variants.setdefault(name + "\0" + fingerprint.partition(" ")[0], {}).setdefault(fingerprint, code.label)
    return [
        Finding(
            WARN,
            f"{' and '.join(list(labels.values())[:2])} have different kernels under one name,"
            f" {describe(key.partition(chr(0))[0])}; both will run the first. Give the functions different names",
        )
        for key, labels in variants.items()
        if len(labels) > 1
    ]


def _may_differ(name: str) -> bool:
    """False for C++ functions with external linkage, whose definitions the language requires to agree."""
    function = name.split("_", 6)[-1] if name.startswith("__omp_offloading_") else name
    if not function.startswith(("_Z", "?")):
        return True
    if function.startswith("_ZL") or "_GLOBAL__N_" in function or "?A0x" in function:
        return True
    return function.startswith("_ZN") and any(
        a == "L" and b.isdigit() for a, b in zip(function, function[1:], strict=False)
    )
