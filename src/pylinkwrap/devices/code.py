"""All the device code that a link offers: embedded in host objects, or named by an option."""

from __future__ import annotations

from pylinkwrap.devices.backends import BACKENDS, backend_for
from pylinkwrap.devices.target import Target, parse_target
from pylinkwrap.errors import FormatError, LinkError
from pylinkwrap.formats import entries, identify, offload
from pylinkwrap.formats.binary import Extent
from pylinkwrap.formats.object_file import Symbol
from pylinkwrap.inputs.archives import objects_in
from pylinkwrap.record import Record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pylinkwrap.cmdline.options import Options
    from pylinkwrap.inputs.selection import Selection

_DEVICE_INPUT = "--device-input=TRIPLE[:ARCH]=FILE"


class DeviceCode(Record):
    label: str  # the host object or plain file it came from
    target: Target
    kind: str  # empty for plain code, which serves whichever kinds have entries
    content: Extent
    lazy: bool  # linked only if other device code needs it
    plain: bool = False

    def symbols(self) -> list[Symbol]:
        try:
            view = self.content.view()
            reader = identify.open_object(view)
            if reader is None:
                from pylinkwrap.formats.ptx import ptx_symbols

                return ptx_symbols(view)
            return reader.symbols()
        except FormatError as error:
            raise LinkError(f"{self.label}: damaged device code for {self.target}: {error}") from None


def gather_device_code(selection: Selection, options: Options) -> list[DeviceCode]:
    targets: dict[tuple[str, str], Target] = {}
    code = []
    for host, lazy in [(each, False) for each in selection.taken] + [(each, True) for each in selection.left]:
        for kind, image_kind, triple, arch, content in host.code:
            if (triple, arch) not in targets:
                targets[triple, arch] = parse_target(triple, arch)
            if not lazy:
                _refuse_unsupported(host.label, kind, image_kind, targets[triple, arch])
            code.append(DeviceCode(host.label, targets[triple, arch], kind, content, lazy))
    for value in options.device_inputs:
        code += _device_input(value)
    for value in options.bitcode_libraries:
        code += _bitcode_library(value)
    return code


def _refuse_unsupported(label: str, kind: str, image_kind: int, target: Target) -> None:
    if kind == entries.SYCL or image_kind in (offload.SPIRV, offload.FATBINARY):
        what = "SYCL" if kind == entries.SYCL else "SPIR-V" if image_kind == offload.SPIRV else "a nested fat binary"
        raise LinkError(f"{label}: {what} is not supported; link it with LLVM's clang-linker-wrapper")
    if kind and kind not in backend_for(target, label).kinds:
        raise LinkError(f"{label}: {kind} code for {target} is not supported")


def _device_input(value: str) -> list[DeviceCode]:
    spelled, _, path = value.partition("=")
    triple, _, arch = spelled.partition(":")
    if not triple or not path:
        raise LinkError(f"--device-input={value}: write it as {_DEVICE_INPUT}")
    target = parse_target(triple, arch)
    backend = backend_for(target, path)
    code = plain_code(path, target)
    if not code:
        raise LinkError(f"{path}: it holds no object, bitcode or PTX, so it cannot be device code")
    if target.processor:
        return code
    try:
        return [each._replace(target=parse_target(triple, backend.processor_of(each.content))) for each in code]
    except FormatError as error:
        raise LinkError(f"{path}: {error}") from None


def plain_code(path: str, target: Target) -> list[DeviceCode]:
    """A file of device code; an archive's members are lazy."""
    code = []
    try:
        for place, view in objects_in(path):
            reader = identify.open_object(view)
            is_ptx = reader is None and b".version" in bytes(view[:4096])
            if (reader is None and not is_ptx) or place.member.endswith((".rmeta", ".rmeta-link")):
                continue
            machine = "nvptx64" if reader is None else parse_target(reader.machine).machine
            if machine != target.machine:
                raise LinkError(f"{place.label}: it is code for {machine}, and was given as code for {target.triple}")
            code.append(DeviceCode(place.label, target, "", place.extent.part(0, view), bool(place.archive), True))
    except FormatError as error:
        raise LinkError(f"{path}: {error}") from None
    except OSError as error:
        raise LinkError(f"{path}: cannot read the device code: {error.strerror}") from None
    return code


def _bitcode_library(value: str) -> list[DeviceCode]:
    """LLVM 19's KIND-TRIPLE-ARCH=FILE or TRIPLE=FILE."""
    spelled, _, path = value.partition("=")
    words = spelled.split("-")
    words = words[words[0] in entries.KIND_NUMBERS :]
    target = parse_target("-".join(words[:3]), "-".join(words[3:]) if words[0] in ("amdgcn", "nvptx64") else "")
    if target.machine not in BACKENDS or not path:
        raise LinkError(f"{value}: a bitcode library is written KIND-TRIPLE-ARCH=FILE or TRIPLE=FILE")
    return [each._replace(lazy=True, plain=False) for each in plain_code(path, target)]


def needed_code(code: list[DeviceCode]) -> list[DeviceCode]:
    """The code that is not lazy, and the lazy code that it reaches, as an archive's members are taken."""
    if not any(each.lazy for each in code):
        return code
    taken = {at for at, each in enumerate(code) if not each.lazy}
    symbols = {at: code[at].symbols() for at in taken}
    providers = {symbol.name: at for at in taken for symbol in symbols[at] if symbol.defined}
    if any(symbol.name not in providers for each in symbols.values() for symbol in each):
        for at in (at for at in range(len(code)) if at not in taken):
            symbols[at] = code[at].symbols()
            providers.update({each.name: at for each in symbols[at] if each.defined and each.name not in providers})
    pending = list(taken)
    while pending:
        for symbol in symbols[pending.pop()]:
            provider = None if symbol.defined or symbol.weak else providers.get(symbol.name)
            if provider is not None and provider not in taken:
                taken.add(provider)
                pending.append(provider)
    return [code[at] for at in sorted(taken)]
