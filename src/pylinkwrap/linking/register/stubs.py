"""Implements `--device-leaks=stub`, for device-only functions that host code refers to.

Each gets a hidden definition on the host, which prints the function's name and aborts.
"""

from __future__ import annotations

from pylinkwrap.device_link.host_platform import compile_c, host_platform
from pylinkwrap.formats.binary import ByteRange, encode
from pylinkwrap.model.link import Link

_PRELUDE = """\
#ifdef _WIN32
#define HIDDEN
int write(int, const void *, unsigned) __asm__("_write");
#else
#define HIDDEN __attribute__((visibility("hidden")))
long write(int, const void *, unsigned long);
#endif
_Noreturn void abort(void);
#define STUB(number, name, message)        \\
  HIDDEN void stub##number(void) __asm__(name); \\
  void stub##number(void) {                \\
    write(2, message, sizeof message - 1); \\
    abort();                               \\
  }
"""


def c_string(text: str) -> str:
    """Return the text as a C string literal. Everything but letters and digits is escaped, so no text becomes code."""
    escaped = ""
    for byte in encode(text):
        escaped += chr(byte) if bytes([byte]).isalnum() else f"\\{byte:03o}"
    return f'"{escaped}"'


def stub_object(symbols: list[str], link: Link) -> str:
    """Compile an object with a stub for each symbol, and return its path."""
    lines = [_PRELUDE]
    for number, symbol in enumerate(symbols):
        message = f"{symbol} exists only on a device, and host code called it\n"
        # \1 keeps LLVM from taking a name such as llvm.nvvm.barrier0 for its own intrinsic.
        name = "\1" + symbol if symbol.startswith("llvm.") else symbol
        lines.append(f"STUB({number}, {c_string(name)}, {c_string(message)})\n")
    source = link.runner.write("stubs.c", [ByteRange.of_bytes("".join(lines).encode())])
    compile_c(source, [], "stubs.o", host_platform(link.inputs, link.options.host_triple), link)
    return link.runner.workspace.path("stubs.o")
