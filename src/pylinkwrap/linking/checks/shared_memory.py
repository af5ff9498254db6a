"""Finds OpenMP variables on which two files disagree, because only one has `requires unified_shared_memory`.

With that clause, device code reaches a `declare target` variable through a pointer, `NAME_decl_tgt_ref_ptr`, which the
runtime sets to the host's copy. Without the clause, device code uses a copy of its own. The file that defines the
variable has the only entry, so it decides which of the two exists.
"""

from __future__ import annotations

from pylinkwrap.host.inputs.objects import HostObject
from pylinkwrap.model.findings import ERROR, Finding
from pylinkwrap.model.link import Link
from pylinkwrap.model.plan import Plan
from pylinkwrap.model.selection import Selection
from pylinkwrap.runtimes.openmp import REQUIRES
from pylinkwrap.shrinking.device_code import names_used_by_device_code
from pylinkwrap.symbols.mangling import demangle

_POINTER_SUFFIX = "_decl_tgt_ref_ptr"
_FIX = "OpenMP requires that directive in every file with device code. Add it there, or use -fopenmp-force-usm for all"
_DIRECTIVE = "`#pragma omp requires unified_shared_memory`"


def check_shared_memory(selection: Selection, plans: list[Plan], link: Link) -> list[Finding]:
    """Return an error for each variable that a file with the directive uses, and that a file without it defines.

    The runtime never sets the pointer to such a variable, so a kernel that follows the pointer crashes.
    """
    definers = {entry.name: entry.label for entry in selection.entries if not entry.is_kernel}
    unset_pointers = {name + _POINTER_SUFFIX for name in definers} - definers.keys()

    findings = []
    for plan in plans:
        for code in plan.symbols.linked:
            # A declaration in a header is enough for clang to emit the pointer.
            pointers = unset_pointers.intersection(symbol.name for symbol in plan.symbols.symbols_of(code))
            for pointer in sorted(names_used_by_device_code(code, pointers, link)) if pointers else ():
                variable = pointer.removesuffix(_POINTER_SUFFIX)
                problem = f"{code.label} uses the variable {demangle(variable)} under {_DIRECTIVE}"
                cause = f"{definers[variable]} defines it without that directive, so the kernel would crash"
                way_out = "If that kernel never runs, link with --missing-kernels=warn"
                findings.append(Finding(ERROR, f"{problem}, and {cause}. {_FIX}. {way_out}"))
    return list(dict.fromkeys(findings))


def why_not_on_the_device(symbol: str, definer: HostObject) -> str | None:
    """Explain an undefined device variable if its object has given the device only a pointer to it."""
    if not any(entry.name == symbol + _POINTER_SUFFIX for entry in definer.entries):
        return None
    if not any(entry.flags & REQUIRES for entry in definer.entries):
        return f"{definer.label} defines it with `declare target link`. Declare it with that clause in every file"
    return f"{definer.label} defines it under {_DIRECTIVE}, which the other file lacks. {_FIX}"
