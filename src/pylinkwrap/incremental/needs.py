"""Adds up what each AMDGPU kernel needs for its callees in other partitions, which LLVM could not see."""

from __future__ import annotations

from typing import NamedTuple

from pylinkwrap.incremental.amdgpu_assembly import Function, KernelResources, ResourceUsage
from pylinkwrap.incremental.cycles import strongly_connected_components
from pylinkwrap.incremental.division import Division
from pylinkwrap.incremental.parts import CannotDivide
from pylinkwrap.ir.graph import CALLS_POINTER, FUNCTION, GROWS_STACK, USES_SERVICES


class _FunctionId(NamedTuple):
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
        self._homes = {
            name: at for at in functions for name in division.partitions[at].defined if name in functions[at]
        }
        self._imported = {at: set(division.partitions[at].calls) for at in functions}
        self._totals: dict[_FunctionId, _Total] = {}
        for name in sorted({name for own in self._imported.values() for name in own} - self._homes.keys()):
            raise CannotDivide(f"no part has compiled {name}")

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
        callees += [_FunctionId(self._homes[name], name) for name in self._imported[part]]
        most = _largest([self._total(function_id).needs for function_id in (_FunctionId(part, kernel), *callees)])
        return most._replace(stack=self._total(_FunctionId(part, kernel)).needs.stack)

    def _callees(self, function_id: _FunctionId) -> list[_FunctionId]:
        """Return the functions that one function calls.

        Raise CannotDivide for a call that the division did not foresee.
        """
        own = self._functions[function_id.part]
        imported = self._imported[function_id.part]
        names = own[function_id.name].mentions
        winners = self._division.program.winners
        winning = self._division.program.winning
        for name in names:
            if name not in own and name not in imported and name in winners and winning(name).kind == FUNCTION:
                raise CannotDivide(f"the optimiser has made a call of {name} that we did not foresee")
        inside = [_FunctionId(function_id.part, name) for name in names if name in own and not own[name].is_kernel]
        return inside + [_FunctionId(self._homes[name], name) for name in names if name in imported and name not in own]

    def _total(self, start: _FunctionId) -> _Total:
        """Return the usage of a function with its callees: the most registers of any, and the deepest stack."""
        for group in strongly_connected_components(start, self._callees, self._totals):
            callees = [callee for function_id in group for callee in self._callees(function_id)]
            below = [self._totals[callee] for callee in callees if callee in self._totals]
            own = [self._functions[function_id.part][function_id.name].own for function_id in group]
            stack = sum(needs.stack for needs in own) + max((total.needs.stack for total in below), default=0)
            total = _Total(
                _largest(own + [total.needs for total in below])._replace(stack=stack),
                len(below) < len(callees) or any(total.is_recursive for total in below),
                len({function_id.part for function_id in group + callees}) > 1
                or any(total.leaves_its_part for total in below),
            )
            self._totals.update(dict.fromkeys(group, total))
        return self._totals[start]


def _largest(needs: list[ResourceUsage]) -> ResourceUsage:
    """Return the maximum of each resource."""
    return ResourceUsage._make(map(max, zip(*needs, strict=True)))
