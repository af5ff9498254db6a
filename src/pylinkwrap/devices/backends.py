"""The kinds of device. To add one, write a module that has a `BACKEND`, and add its row here."""

from __future__ import annotations

from pylinkwrap.devices.target import Target
from pylinkwrap.errors import LinkError
from pylinkwrap.formats.binary import Extent
from pylinkwrap.formats.identify import is_bitcode
from pylinkwrap.record import Record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from pylinkwrap.devices.job import DeviceLink, Outcome
    from pylinkwrap.formats.amdgpu_metadata import KernelNote

BACKENDS = {
    "x86_64": "pylinkwrap.devices.cpu",
    "aarch64": "pylinkwrap.devices.cpu",
    "amdgcn": "pylinkwrap.devices.amdgpu",
    "nvptx64": "pylinkwrap.devices.nvptx",
}


class Contents(Record):
    """What a runtime can find in an image."""

    kernels: dict[str, str]  # each with its descriptor symbol, if the device has such a thing
    variables: frozenset[str]
    not_kernels: frozenset[str] = frozenset()  # functions that cannot be launched
    faults: tuple[str, ...] = ()
    notes: tuple[KernelNote, ...] = ()
    marks_kernels: bool = True  # false where any function can be launched


class Backend(Record):
    kinds: tuple[str, ...]  # the offload kinds that can run it
    link: Callable[[DeviceLink], Outcome]
    read: Callable[[memoryview, Target], Contents]  # of an image, or of an object that is not linked yet
    processor_of: Callable[[Extent], str]  # of plain code that came without one


def backend_for(target: Target, label: str = "") -> Backend:
    if target.machine not in BACKENDS:
        what = "SPIR-V" if target.machine.startswith("spir") else f"the target {target.triple}"
        advice = "link it with LLVM's clang-linker-wrapper"
        raise LinkError(f"{label}{': ' * bool(label)}{what} is not supported (only {', '.join(BACKENDS)}); {advice}")
    backend: Backend = __import__(BACKENDS[target.machine], fromlist=["BACKEND"]).BACKEND
    return backend


def read_contents(image: memoryview, target: Target) -> Contents:
    if not is_bitcode(image):
        return backend_for(target).read(image, target)
    from pylinkwrap.formats.bitcode import Bitcode

    module = Bitcode(image)
    defined = [symbol for symbol in module.symbols() if symbol.defined]
    marked = module.kernels()
    kernels = dict.fromkeys(marked or [symbol.name for symbol in defined if symbol.function], "")
    variables = frozenset(symbol.name for symbol in defined if not symbol.function)
    return Contents(kernels, variables, marks_kernels=bool(marked))
