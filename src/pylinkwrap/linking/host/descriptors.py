"""Exports kernel descriptors when the host link's own output is an AMDGPU code object, as rustc's is for amdgcn.

A runtime launches the kernel NAME through the symbol NAME.kd. A version script that lists only NAME hides that symbol.
"""

from __future__ import annotations

import re

from pylinkwrap.errors import LaunchError
from pylinkwrap.formats import elf_sections
from pylinkwrap.formats.amdgpu_metadata import read_metadata
from pylinkwrap.formats.binary import ByteRange, encode
from pylinkwrap.host.inputs.index import open_elf, unless_damaged
from pylinkwrap.linking.host.run import HostLink, link_host
from pylinkwrap.model.link import Link
from pylinkwrap.symbols.mangling import describe


def export_descriptors(host: HostLink, link: Link) -> HostLink:
    """Link again if the output exports a kernel without its descriptor, and return the last link."""
    hidden = _hidden_descriptors(host.output)
    if not hidden:
        return host

    patterns = [_as_pattern(descriptor) for descriptor in hidden.values()]
    text = "{ global:\n" + "".join(f"{pattern};\n" for pattern in patterns) + "};\n"
    script = link.runner.write("descriptors.map", [ByteRange.of_bytes(encode(text))])
    options = [f"--version-script={script}", *(f"--export-dynamic-symbol={pattern}" for pattern in patterns)]
    additions = host.additions._replace(options=(*host.additions.options, *options))
    host = link_host(link, additions)

    for kernel, descriptor in _hidden_descriptors(host.output).items():
        raise LaunchError(
            f"{link.inputs.output} exports the kernel {describe(kernel)} and hides its descriptor, so no runtime can"
            f" launch it. Remove {descriptor} from the local symbols of the version script"
        )
    return host


def _hidden_descriptors(path: str) -> dict[str, str]:
    """Map each exported kernel whose descriptor is not exported to the name of that descriptor."""
    file = open_elf(path)
    if file is None:
        return {}
    exported = {symbol.name for symbol in file.symbol_table(elf_sections.SHT_DYNSYM) if symbol.section}
    metadata = unless_damaged(lambda: read_metadata(file), None)
    if metadata is None:
        return {}

    hidden = {}
    for kernel in metadata.kernels:
        if kernel.name in exported and kernel.descriptor not in exported:
            hidden[kernel.name] = kernel.descriptor
    return hidden


def _as_pattern(descriptor: str) -> str:
    """Return a wildcard pattern for the descriptor.

    With LTO, descriptors do not exist yet when the linker reads its version scripts, and it refuses an exact name
    that is not defined. A character that could mean something in a script becomes `?`.
    """
    safe = re.sub(r"[^\w.$]", "?", descriptor)
    return f"{safe[:-1]}[{safe[-1]}]"
