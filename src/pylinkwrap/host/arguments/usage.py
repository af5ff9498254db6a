"""This module holds the text of `pylinkwrap --help`."""

from __future__ import annotations

from pylinkwrap import __version__
from pylinkwrap.host.arguments.options import OPTIONS, REFUSED

_INTRODUCTION = f"""\
pylinkwrap {__version__}: links the device code of OpenMP, HIP, CUDA and Rust programs, then runs the real linker.

Usage:
  pylinkwrap [OPTIONS] LINKER-ARGUMENTS     in ld, cc or link.exe style
  pylinkwrap COMMAND [--help]

Examples:
  pylinkwrap a.o b.o -o app
  clang -B"$(pylinkwrap shims)" -fopenmp -fopenmp-targets=x86_64-pc-linux-gnu a.c -o app

Commands:
  shims      Print the folder to give a compiler with -B.
  run        Run a link or a whole build with pylinkwrap in the linker's place.
  cmake      Print the path of a file for CMake to include().
  inspect    List the images, kernels and globals of files.
  size       Show what the device code takes, or what has grown.
  verify     Tell whether files will load and launch.
  extract    Write a file's device images to a folder.
  doctor     Show what is installed, and try a link.
  cache      Show or clear the cache.

Options (also through -Wl, and -Xlinker; all other arguments go to the real linker):"""

_VARIABLES = """\
Variables: PYLINKWRAP_LINKER, PYLINKWRAP_TOOLCHAIN, PYLINKWRAP_CACHE, PYLINKWRAP_CACHE_DIR, PYLINKWRAP_CACHE_SIZE"""


def usage() -> str:
    """Return the help text, with a line for each option."""
    lines = [_INTRODUCTION]
    for name, option in OPTIONS.items():
        spelled = f"{name}={option.value}" if option.value else name
        lines.append(f"  {spelled:<42}{option.help}")
    return "\n".join([*lines, "", f"Refused: {', '.join(REFUSED)}", _VARIABLES])
