"""Options that ask for something of a device link which is not ours."""

from __future__ import annotations

from pylinkwrap.host.arguments.line import SHARED_LIBRARY
from pylinkwrap.host.arguments.options import Options
from pylinkwrap.errors import UsageError
from pylinkwrap.host.inputs.collect import Inputs

_EXPORT = "--export-device-code"
_OF_THE_USER = ("--device-lto=incremental", "--device-lto=off", "--device-workers=", "--embed-bitcode")
# clang gives these to any wrapper, whether or not there is device code.
_OF_ANY_CALLER = ("--compress", "--device-compiler=", "--device-linker=", "--compiler-arg=", "--linker-arg=",
                  "--offload-opt=", "--opt-level=", "--device-debug", "--ptxas-arg=", "--pass-remarks",
                  "--clang-backend", "--bitcode-library=", "--builtin-bitcode=")  # fmt: skip


def refuse_idle_options(linked_by_others: tuple[str, ...], inputs: Inputs, options: Options) -> None:
    """For a link that has no device code of ours. `linked_by_others` are the labels of objects that had some."""
    is_library = inputs.line.output_kind == SHARED_LIBRARY  # to any other output, exporting does nothing anyway
    is_from_clang = options.as_hip_link or bool(options.host_triple)
    asking = _OF_THE_USER + (() if is_from_clang else _OF_ANY_CALLER) + ((_EXPORT,) if is_library else ())
    idle = [word for word in options.spelled if word.startswith(asking)]
    if idle and linked_by_others:
        raise UsageError(
            f"{idle[0]} cannot work here: the device code of {linked_by_others[0]} was linked before pylinkwrap ran, by"
            " nvcc or by clang. Drop the option, or link the objects with g++ or clang++ and -B, without -save-temps"
        )
