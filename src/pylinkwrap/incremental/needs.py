"""Adds up what each AMDGPU kernel needs for its callees in other partitions, which LLVM could not see."""

from __future__ import annotations

from typing import NamedTuple

from pylinkwrap.incremental.amdgpu_assembly import Function, KernelResources, ResourceUsage
from pylinkwrap.incremental.cycles import strongly_connected_components
from pylinkwrap.incremental.division import Division
from pylinkwrap.incremental.parts import CannotDivide
from pylinkwrap.ir.graph import CALLS_POINTER, FUNCTION, GROWS_STACK, USES_SERVICES


class _FunctionId(NamedTuple):
    """A function in the assembly of one partition. `part` is the partition's index."""

    part: int
    name: str


class _Total(NamedTuple):
    """The resource usage of a function together with all that it calls."""

    needs: ResourceUsage
    is_recursive: bool
    leaves_its_part: bool


class Totals:
    """Computes the total resource usage of kernels. `functions` has the assembly's functions for each partition."""

    def __init__(self, division: Division, functions: dict[int, dict[str, Function]]) -> None:
        self._division = division
        self._functions = functions
        self._totals: dict[_FunctionId, _Total] = {}
        self._defining_part: dict[str, int] = {}
        self._imported: dict[int, set[str]] = {}  # for each partition, the functions that it calls in others
        for part, compiled in functions.items():
            partition = division.partitions[part]
            self._imported[part] = set(partition.calls)
            for name in partition.defined:
                if name in compiled:
                    self._defining_part[name] = part

        missing = set[str]().union(*self._imported.values()) - self._defining_part.keys()
        if missing:
            raise CannotDivide(f"no partition has compiled {min(missing)}")

    def demands(self, part: int) -> dict[str, KernelResources]:
        """Return the resources of those kernels of a partition that may call another partition."""
        division = self._division
        resources = {}
        for name, function in self._functions[part].items():
            if not function.is_kernel or not self._imported[part]:
                continue
            # The kernels that run constructors are in no file's IR.
            flags = division.calls.flags(name) if name in division.program.definers else CALLS_POINTER
            total = self._total(_FunctionId(part, name))
            if flags & CALLS_POINTER:
                resources[name] = KernelResources(self._with_any_callee(part, name), True, True)
            elif total.leaves_its_part:
                resources[name] = KernelResources(
                    total.needs, total.is_recursive or bool(flags & GROWS_STACK), bool(flags & USES_SERVICES)
                )
        return resources

    def _with_any_callee(self, part: int, kernel: str) -> ResourceUsage:
        """Return the usage of a kernel that calls through a pointer, which needs the registers of any function.

        As in a full link, the stack for such a call is left to the runtime.
        """
        callees = [
            _FunctionId(part, name) for name, function in self._functions[part].items() if not function.is_kernel
        ]
        callees += [_FunctionId(self._defining_part[name], name) for name in self._imported[part]]
        most = _largest([self._total(function_id).needs for function_id in (_FunctionId(part, kernel), *callees)])
        return most._replace(stack=self._total(_FunctionId(part, kernel)).needs.stack)

    def _callees(self, function_id: _FunctionId) -> list[_FunctionId]:
        """Return the functions that one function calls.

        Raise CannotDivide for a call that the division did not foresee.
        """
        program = self._division.program
        compiled_here = self._functions[function_id.part]
        imported = self._imported[function_id.part]

        inside = []
        outside = []
        for name in compiled_here[function_id.name].mentions:
            if name in compiled_here:
                if not compiled_here[name].is_kernel:
                    inside.append(_FunctionId(function_id.part, name))
            elif name in imported:
                outside.append(_FunctionId(self._defining_part[name], name))
            elif name in program.winners and program.winning(name).kind == FUNCTION:
                raise CannotDivide(f"the optimiser has made an unforeseen call of {name}")
        return inside + outside

    def _total(self, start: _FunctionId) -> _Total:
        """Return the usage of a function with its callees: the most registers of any, and the deepest stack."""
        for group in strongly_connected_components(start, self._callees, self._totals):
            self._totals.update(dict.fromkeys(group, self._total_of_group(group)))
        return self._totals[start]

    def _total_of_group(self, group: list[_FunctionId]) -> _Total:
        """Return the usage of one function, or of several that call each other. Their other callees are known."""
        callees = []
        for function_id in group:
            callees += self._callees(function_id)
        callee_totals = [self._totals[callee] for callee in callees if callee in self._totals]

        group_usages = [self._functions[part][name].own for part, name in group]
        callee_usages = [total.needs for total in callee_totals]
        deepest_callee = max((usage.stack for usage in callee_usages), default=0)
        stack = sum(usage.stack for usage in group_usages) + deepest_callee

        calls_itself = len(callee_totals) < len(callees)
        parts = {function_id.part for function_id in group + callees}
        return _Total(
            needs=_largest(group_usages + callee_usages)._replace(stack=stack),
            is_recursive=calls_itself or any(total.is_recursive for total in callee_totals),
            leaves_its_part=len(parts) > 1 or any(total.leaves_its_part for total in callee_totals),
        )


def _largest(needs: list[ResourceUsage]) -> ResourceUsage:
    """Return the maximum of each resource."""
    return ResourceUsage._make(map(max, zip(*needs, strict=True)))
