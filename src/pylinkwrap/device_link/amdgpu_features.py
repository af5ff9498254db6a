"""Tells LLVM the xnack and sramecc modes of an AMDGPU image, such as the `xnack+` of gfx90a:xnack+.

Up to LLVM 23 they are target features, which the tools take as options. From LLVM 24 on they are module flags.
"""

from __future__ import annotations

from pylinkwrap.device_link.editing import assembled
from pylinkwrap.device_link.request import DeviceLink
from pylinkwrap.formats.binary import ByteRange, ObjectId, encode
from pylinkwrap.jobs.job import Extracted
from pylinkwrap.model.code import DeviceObject

_FIRST_WITH_MODULE_FLAGS = 24
_LABEL = "the modes of the target"


def target_features(link: DeviceLink) -> list[str]:
    """Return the modes as target features, such as `+xnack`, or none if this LLVM has module flags instead."""
    if link.parent.toolchain.llvm >= _FIRST_WITH_MODULE_FLAGS:
        return []
    return [feature[-1] + feature[:-1] for feature in link.target.features]


def feature_modules(link: DeviceLink) -> list[Extracted]:
    """Return an input for LTO that has only the modes as module flags, or none if the link does not need it.

    An object has those flags only if it was compiled for that mode, and the image may have no such object.
    """
    has_bitcode = any(code.is_bitcode for code in link.plan.symbols.objects) if link.target.features else False
    if not has_bitcode or target_features(link):
        return []

    lines = []
    for number, feature in enumerate(link.target.features):
        lines.append(f'!{number} = !{{i32 1, !"amdgpu.{feature[:-1]}", i32 {int(feature.endswith("+"))}}}')
    nodes = ", ".join(f"!{number}" for number in range(len(lines)))
    text = ByteRange.of_bytes(encode("\n".join([*lines, f"!llvm.module.flags = !{{{nodes}}}\n"])))
    module = assembled(DeviceObject(ObjectId.named(_LABEL), link.target, "", text, False), link.parent)
    return [Extracted(f"{link.name}-modes.bc", module.content, _LABEL)]
