"""Words the help of the program itself: `pylinkwrap --help`, and `pylinkwrap help options` with every option."""

from __future__ import annotations

import textwrap

from pylinkwrap import __version__
from pylinkwrap.host.arguments.options import OPTION_GROUPS, REFUSED

_WIDTH = 100
_NAME_WIDTH = 32

USAGE = f"""\
pylinkwrap {__version__}: links the device code of HIP, CUDA, OpenMP, SYCL and Rust programs,
then runs the real linker.

Usage:
  clang++ -B"$(pylinkwrap shims)" a.o b.o -o app    link through a compiler
  pylinkwrap run [OPTIONS] make                     link a whole build
  pylinkwrap [OPTIONS] a.o b.o -o app               link by hand, in cc, ld or link.exe style
  pylinkwrap COMMAND [ARGUMENTS]

Commands:
  shims      Print the folder to give a compiler with -B
  run        Run a build with pylinkwrap in the linker's place
  cmake      Print the path of a file for CMake to include
  inspect    List the images, kernels and device variables of files
  size       Show how large the device code is, or what has grown
  verify     Tell whether files will load and launch their kernels
  shrink     Compress a finished file's device code, or drop GPUs from it
  extract    Write a file's device images to a folder
  doctor     Show what is installed, and try a link
  cache      Show or clear the cache
  help       Show the help of a command

Common options. Through a compiler, write -Wl,OPTION. Other arguments go to the real linker.
  Smaller output:
    --gc-kernels                 Drop the kernels that no host code can launch
    --offload-arch=GPU[,GPU]     Keep device code only for these GPUs
    --compress                   Compress HIP's and CUDA's fat binaries
  Faster relinks:
    --device-lto=incremental     After an edit, compile only the files that it affects
  Shared libraries:
    --export-device-code         Let other modules call this library's device functions
  Tools:
    --linker-path=PATH           Run this real linker or compiler driver
    --cuda-path=DIR              Use this CUDA installation
    --rocm-path=DIR              Use this ROCm installation
  Finding out:
    --explain                    Say where the device code came from, and what was cached
    --dry-run                    Print the link's commands instead of writing the output

More help:
  pylinkwrap help options        All options and variables
  pylinkwrap help COMMAND        The arguments of one command"""

_VARIABLES = {
    "PYLINKWRAP_OPTIONS": "Options for every link, as `pylinkwrap run` sets them.",
    "PYLINKWRAP_LINKER": "The real linker, unless --linker-path= or -fuse-ld= names one.",
    "PYLINKWRAP_TOOLCHAIN": "The default for --toolchain=.",
    "PYLINKWRAP_DEVICE_LTO": "The default for --device-lto=.",
    "PYLINKWRAP_DEVICE_WORKERS": "The default for --device-workers=.",
    "PYLINKWRAP_CACHE=0": "Reuse no results of earlier links.",
    "PYLINKWRAP_CACHE_DIR": "The cache's folder.",
    "PYLINKWRAP_CACHE_SIZE": "The cache's size limit, such as 500M.",
    "PYLINKWRAP_TRACEBACK=1": "Print the traceback of an internal error.",
}


def all_options() -> str:
    """Return the help text with every option and variable, in groups."""
    lines = ["Through a compiler, write -Wl,OPTION or -Xlinker OPTION. Other arguments go to the real linker."]
    for title, options in OPTION_GROUPS.items():
        lines += ["", f"{title}:"]
        for name, option in options.items():
            if option.value:
                lines += _item(f"{name}={option.value}", option.help)
            else:
                lines += _item(f"{name}[={option.optional_value}]" if option.optional_value else name, option.help)

    lines += ["", "Options of LLVM's wrapper that are refused:"]
    for name, reason in REFUSED.items():
        lines += _item(name, f"{reason[0].upper()}{reason[1:]}.")

    lines += ["", "Variables:"]
    for name, meaning in _VARIABLES.items():
        lines += _item(name, meaning)
    return "\n".join(lines)


def _item(name: str, text: str) -> list[str]:
    """Return the lines for one option. A long name gets a line of its own."""
    indent = " " * _NAME_WIDTH
    lines = textwrap.wrap(text, _WIDTH, initial_indent=indent, subsequent_indent=indent, break_on_hyphens=False)
    label = f"  {name}  "
    if len(label) > _NAME_WIDTH:
        return [label.rstrip(), *lines]
    return [label + lines[0][len(label) :], *lines[1:]]
