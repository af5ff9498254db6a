"""Objects from clang's old offloading driver, with their device code in `__CLANG_OFFLOAD_BUNDLE__` sections.

That driver links them itself, and then adds a definition of their fat binary.
"""

from __future__ import annotations

from pylinkwrap.cmdline.line import RELOCATABLE
from pylinkwrap.errors import Unsupported
from pylinkwrap.formats.binary import read_file
from pylinkwrap.formats.object_file import ObjectFile
from pylinkwrap.inputs.archives import Place
from pylinkwrap.inputs.collect import Inputs
from pylinkwrap.inputs.index import symbols_of
from pylinkwrap.inputs.objects import Holdings, HostObject
from pylinkwrap.inputs.search import SCRIPT
from pylinkwrap.producers.base import Producer

_PREFIX = "__CLANG_OFFLOAD_BUNDLE__"
_FAT_BINARIES = ("__hip_fatbin", ".omp_offloading.descriptor")


class HipBundles(Producer):
    def scan(self, place: Place, reader: ObjectFile) -> Holdings | None:
        return Holdings() if any(name.startswith(_PREFIX) for name in reader.section_names()) else None

    def check(self, taken: list[HostObject], inputs: Inputs) -> None:
        if inputs.line.output_kind != RELOCATABLE and not _is_linked(inputs):
            raise Unsupported(
                f"{taken[0].label}: its device code is in old-style {_PREFIX} sections, which nothing"
                " in this link has linked; compile it with --offload-new-driver"
            )


def _is_linked(inputs: Inputs) -> bool:
    for _, reader in inputs.symbols.objects():
        if any(symbol.defined and symbol.name.startswith(_FAT_BINARIES) for symbol in symbols_of(reader)):
            return True
    return any(b"__hip_fatbin" in bytes(read_file(file.path)) for file in inputs.files if file.kind == SCRIPT)


PRODUCER = HipBundles()
