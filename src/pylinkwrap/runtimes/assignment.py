"""Which runtimes get each image."""

from __future__ import annotations

from pylinkwrap.cmdline.options import Options
from pylinkwrap.context import Context
from pylinkwrap.devices.table import device_name
from pylinkwrap.errors import Unsupported, UsageError
from pylinkwrap.model.image import Image
from pylinkwrap.model.plan import Plan
from pylinkwrap.model.target import Target
from pylinkwrap.runtimes.overrides import with_overrides
from pylinkwrap.runtimes.table import RUNTIMES, preferred_kind, runtime_for


def refuse_unsupported(label: str, kind: str, target: Target) -> None:
    if kind and kind not in RUNTIMES:
        raise Unsupported(f"{label}: offload {kind} is not supported; link it with LLVM's clang-linker-wrapper")
    if kind and not _can_run(kind, target):
        raise Unsupported(f"{label}: {kind} code for {target} is not supported")


def assign_runtimes(plans: list[Plan], entry_kinds: set[str], options: Options) -> list[Plan]:
    """Embedded code names its runtime. Plain code goes to those that have entries and can run it."""
    assigned = []
    for plan in plans:
        kinds = {code.kind for code in plan.taken}
        if "" in kinds:
            kinds.remove("")
            kinds.update(kind for kind in entry_kinds if kind in RUNTIMES and _can_run(kind, plan.target))
        if not kinds and options.kernel_runtime:
            refuse_unsupported(plan.taken[0].label, options.kernel_runtime, plan.target)
        assigned.append(plan._replace(kinds=tuple(sorted(kinds)) or (options.kernel_runtime or preferred_kind(set()),)))
    return with_overrides(list(map(_with_demands, assigned)), options.override_images)


def _with_demands(plan: Plan) -> Plan:
    runtimes = list(map(runtime_for, plan.kinds))
    return plan._replace(
        needs_whole_program=max(runtime.needs_whole_program for runtime in runtimes),
        linker_role=max(runtime.linker_role for runtime in runtimes),
    )


def emit_fat_binary(images: list[Image], output: str, context: Context) -> None:
    """What clang asks for while it compiles HIP without -fgpu-rdc."""
    kinds = {kind for image in images for kind in image.kinds}
    parts = runtime_for(kinds.pop()).fat_binary(images, context) if len(kinds) == 1 else None
    if parts is None:
        raise UsageError(f"{output}: --emit-fatbin-only needs HIP or CUDA device code, and only one of the two")
    context.runner.write_output(output, parts)


def _can_run(kind: str, target: Target) -> bool:
    """Of a device that we do not know, we cannot say that it does not."""
    return device_name(target) in (*runtime_for(kind).devices, "")
