"""The device code that is embedded in host objects, as a device link takes it."""

from __future__ import annotations

from pylinkwrap.devices.code import DeviceCode
from pylinkwrap.devices.table import device_for, device_name, parse_target
from pylinkwrap.devices.target import Target
from pylinkwrap.errors import Unsupported
from pylinkwrap.inputs.objects import HostObject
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
            code.append(DeviceCode(host.label, targets[key], piece.kind, piece.content, lazy, False, False, ""))
    return code


def with_one_processor(code: list[DeviceCode]) -> list[DeviceCode]:
    """A CPU runs one image, whatever -march each object had. So code for several processors becomes generic."""
    specific = {target for target in {piece.target for piece in code} if target.processor and device_name(target)}
    rivals = {
        target
        for target in specific
        if not device_for(target).chooses_by_processor
        and any(other.same_triple(target) and other.key != target.key for other in specific)
    }
    if not rivals:
        return code
    merged, chosen = [], dict[tuple[str, str], Target]()
    for piece in code:
        if piece.target not in rivals:
            merged.append(piece)
        elif chosen.setdefault((piece.label, piece.target.machine), piece.target) == piece.target:  # one copy of each
            merged.append(piece._replace(target=piece.target._replace(processor="", features=())))
    return merged
