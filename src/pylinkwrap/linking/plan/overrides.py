"""`--override-image=KIND=FILE`: that runtime gets these files, and none of the code that the inputs bring."""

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
    given = [_given_plan(override, plans) for override in overrides]
    replaced = {kind for plan in given for kind in plan.runtimes}
    remaining = (
        plan._replace(runtimes=tuple(kind for kind in plan.runtimes if kind not in replaced)) for plan in plans
    )
    return [plan for plan in remaining if plan.runtimes] + given


def _given_plan(override: str, plans: list[Plan]) -> Plan:
    kind, _, path = override.partition("=")
    if kind not in RUNTIMES or not os.path.isfile(path):
        spellings = " or ".join(f"{kind}=FILE" for kind in RUNTIMES)
        raise UsageError(f"--override-image={override}: write it as {spellings}")
    content = ByteRange.of_file(path)
    try:
        target = _target_of(content, [plan.target for plan in plans if kind in plan.runtimes])
    except FormatError as error:
        raise InputError(f"{path}: it is unusable as an image: {error}") from None
    return Plan(
        target,
        symbol_table([DeviceObject(ObjectId.named(path), target, kind, content, False)]),
        (kind,),
        is_prelinked=True,
    )


def _target_of(content: ByteRange, replaced: list[Target]) -> Target:
    """The file tells its target. The spelling is that of an image that it replaces, where one fits."""
    view, own = content.view(), target_told_by(content)
    if identify.is_elf(view) and not identify.is_linked_elf(view):
        raise FormatError("it is an object that is not linked yet; give it with --device-input=")
    fitting = [target for target in replaced if target.machine == own.machine and own.arch in ("", target.arch)]
    return next(iter(fitting), own)
