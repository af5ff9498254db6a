"""Makes `%` on floats exact in rustc's bitcode for a GPU. `ir/remainder.py` says why it is not."""

from __future__ import annotations

from pylinkwrap.device_link.editing import with_module_edited
from pylinkwrap.formats.binary import contains
from pylinkwrap.ir.remainder import replace_frem
from pylinkwrap.model.code import DeviceObject
from pylinkwrap.model.link import Link

_RUSTC_MARKER = b"rustc version "
# These crates are large, and have `%` only in inline functions, which are compiled into the crates that call them.
_SYSROOT_MEMBERS = ("core.", "core-", "compiler_builtins.", "compiler_builtins-")


def with_exact_remainder(code: DeviceObject, link: Link) -> DeviceObject:
    """Return the code with each `frem` replaced, if it is rustc's bitcode for a GPU. Other code is unchanged."""
    if not code.target.traits.is_gpu or not code.is_bitcode or code.origin.member.startswith(_SYSROOT_MEMBERS):
        return code
    if not contains(code.content.view(), _RUSTC_MARKER):
        return code
    return with_module_edited(code, replace_frem, link)
