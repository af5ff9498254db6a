"""Reports the kernels that nvcc's host code launches, although its device pass never instantiated them.

nvcc registers no such kernel. Its launch goes to a stub that passes a null kernel to the runtime.
"""

from __future__ import annotations

from pylinkwrap.formats.object_calls import ElfObjectCode
from pylinkwrap.model.findings import ERROR, Finding
from pylinkwrap.runtimes import cuda
from pylinkwrap.symbols.mangling import demangle
from pylinkwrap.verification.checks.registered import MISSING

NVCC_STUB = "__wrapper__device_stub_"
_MOST_REPORTED = 10


def null_stubs_in_object(code: ElfObjectCode) -> list[str]:
    """Return the object's stubs that launch a null kernel.

    A real kernel's stub first pops the launch's configuration.
    """
    if not code.knows(NVCC_STUB):
        return []
    launchers = code.functions_that_call(list(cuda.NULL_LAUNCHERS))
    stubs = {name for name in launchers if NVCC_STUB in name}
    return sorted(stubs - code.functions_that_call(["__cudaPopCallConfiguration"])) if stubs else []


def findings_for_stubs(stubs: list[str], label: str) -> list[Finding]:
    """Return an error for the kernel of each of the first stubs."""
    kernels = [demangle(stub).replace(NVCC_STUB, "").partition("(")[0] for stub in stubs[:_MOST_REPORTED]]
    return [Finding(ERROR, f"{label}: kernel {kernel} {MISSING}") for kernel in kernels]
