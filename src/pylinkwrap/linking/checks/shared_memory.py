"""Finds OpenMP variables on which two files disagree, because only one has `requires unified_shared_memory`.

With that clause, device code reaches a `declare target` variable through a pointer, `NAME_decl_tgt_ref_ptr`, which the
runtime sets to the host's copy. Without the clause, device code uses a copy of its own. The file that defines the
variable has the only entry, so it decides which of the two exists.
"""

from __future__ import annotations

from pylinkwrap.host.inputs.objects import HostObject
from pylinkwrap.model.findings import ERROR, Finding
from pylinkwrap.model.plan import Plan
from pylinkwrap.model.selection import Selection
from pylinkwrap.runtimes.openmp import REQUIRES
from pylinkwrap.symbols.mangling import demangle

_POINTER_SUFFIX = "_decl_tgt_ref_ptr"
_FIX = "OpenMP requires that directive in every file with device code. Add it there, or use -fopenmp-force-usm for all"
_DIRECTIVE = "`#pragma omp requires unified_shared_memory`"


def check_shared_memory(selection: Selection, plans: list[Plan]) -> list[Finding]:
    """Report each variable that a kernel would reach through a pointer which the runtime never sets."""
    definers = {entry.name: entry.label for entry in selection.entries if not entry.is_kernel}
    findings = []
    for plan in plans:
        for code in plan.symbols.linked:
            for symbol in plan.symbols.symbols_of(code):
                variable = symbol.name.removesuffix(_POINTER_SUFFIX)
                if variable != symbol.name and variable in definers and symbol.name not in definers:
                    problem = f"{code.label} uses the variable {demangle(variable)} under {_DIRECTIVE}"
                    cause = f"{definers[variable]} defines it without that directive, so the kernel would crash"
                    findings.append(Finding(ERROR, f"{problem}, and {cause}. {_FIX}"))
    return list(dict.fromkeys(findings))


def why_not_on_the_device(symbol: str, definer: HostObject) -> str | None:
    """Explain an undefined device variable if its object has given the device only a pointer to it."""
    if not any(entry.name == symbol + _POINTER_SUFFIX for entry in definer.entries):
        return None
    if not any(entry.flags & REQUIRES for entry in definer.entries):
        return f"{definer.label} defines it with `declare target link`. Declare it with that clause in every file"
    return f"{definer.label} defines it under {_DIRECTIVE}, which the other file lacks. {_FIX}"
