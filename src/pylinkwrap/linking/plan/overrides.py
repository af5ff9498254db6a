"""Implements `--override-image=RUNTIME=FILE`: that runtime gets these files, and none of the inputs' device code."""

from __future__ import annotations

import os

from pylinkwrap.devices.table import target_told_by
from pylinkwrap.errors import FormatError, InputError, UsageError
from pylinkwrap.formats import identify
from pylinkwrap.formats.binary import ByteRange, ObjectId
from pylinkwrap.model.code import DeviceObject, symbol_table
from pylinkwrap.model.plan import Plan
from pylinkwrap.model.target import Target
from pylinkwrap.runtimes.table import RUNTIMES


def with_overrides(plans: list[Plan], overrides: tuple[str, ...]) -> list[Plan]:
    """Replace the plans of each overridden runtime by plans for the given files."""
    given = [_given_plan(override, plans) for override in overrides]
    overridden: set[str] = set()
    for plan in given:
        overridden.update(plan.runtimes)

    remaining = []
    for plan in plans:
        if runtimes := tuple(runtime for runtime in plan.runtimes if runtime not in overridden):
            remaining.append(plan._replace(runtimes=runtimes))
    return remaining + given


def _given_plan(override: str, plans: list[Plan]) -> Plan:
    """Return the plan for one `RUNTIME=FILE`."""
    runtime, _, path = override.partition("=")
    if runtime not in RUNTIMES or not os.path.isfile(path):
        spellings = " or ".join(f"{name}=FILE" for name in RUNTIMES)
        raise UsageError(f"--override-image={override}: write it as {spellings}")

    content = ByteRange.of_file(path)
    try:
        target = _target_of(content, [plan.target for plan in plans if runtime in plan.runtimes])
    except FormatError as error:
        raise InputError(f"{path}: it is unusable as an image: {error}") from None
    image = DeviceObject(ObjectId.named(path), target, runtime, content, lazy=False)
    return Plan(target, symbol_table([image]), (runtime,), is_prelinked=True)


def _target_of(content: ByteRange, replaced: list[Target]) -> Target:
    """Return the target of a given image. If it fits one of the `replaced` targets, use the spelling of that one."""
    told = target_told_by(content)
    view = content.view()
    if identify.is_elf(view) and not identify.is_linked_elf(view):
        raise FormatError("it is an object that is not linked yet; give it with --device-input=")

    for target in replaced:
        if target.machine == told.machine and told.arch in ("", target.arch):
            return target
    return told
