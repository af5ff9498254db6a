"""The device code that is embedded in host objects, as a device link takes it."""

from __future__ import annotations

from pylinkwrap.devices.table import parse_target
from pylinkwrap.errors import Unsupported
from pylinkwrap.inputs.objects import HostObject
from pylinkwrap.model.code import DeviceCode
from pylinkwrap.model.target import Target
from pylinkwrap.runtimes.assignment import refuse_unsupported


def embedded_code(objects: list[HostObject], *, lazy: bool) -> list[DeviceCode]:
    targets: dict[tuple[str, str, str], Target] = {}
    code = []
    for host in objects:
        for piece in host.code:
            key = piece.kind, piece.triple, piece.arch
            if key not in targets:
                targets[key] = parse_target(piece.triple, piece.arch)
                if not lazy:
                    refuse_unsupported(host.label, piece.kind, targets[key])
            if piece.unsupported and not lazy:
                advice = "link it with LLVM's clang-linker-wrapper"
                raise Unsupported(f"{host.label}: {piece.unsupported} is not supported; {advice}")
            code.append(DeviceCode(host.place, targets[key], piece.kind, piece.content, lazy, False, False, ""))
    return code
