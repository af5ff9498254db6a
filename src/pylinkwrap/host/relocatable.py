"""Making a `-r` output self-contained, so that any linker can link it again. Format version 1.

Its images are in `.llvm.offloading.relocatable` and already registered by its own constructor. Its entries
move to a section of their own, NAME_DIGEST, so that no other registration claims them.
"""

from __future__ import annotations

import os

from pylinkwrap.errors import ToolFailed
from pylinkwrap.formats import elf
from pylinkwrap.formats.binary import Extent, read_file
from pylinkwrap.formats.object_file import OFFLOAD_SECTION
from pylinkwrap.jobs.cache import remove_quietly
from pylinkwrap.registration.data import plan_symbol
from pylinkwrap.system.digests import digest

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pylinkwrap.inputs.selection import Selection
    from pylinkwrap.registration.build import Registration
    from pylinkwrap.system.workspace import Workspace
    from pylinkwrap.toolchain.resolved import Toolchain


def seal_relocatable(
    output: str, registration: Registration, selection: Selection, toolchain: Toolchain, workspace: Workspace
) -> None:
    draft = output if workspace.dry_run else f"{output}.{os.getpid()}.draft"
    try:
        if not workspace.dry_run:
            os.replace(output, draft)  # until it is sealed it must not look finished
        suffix = "_" + digest(Extent.of_bytes(b"") if workspace.dry_run else Extent.of_file(draft))[:16]
        names = sorted({selection.section_of(kind) for kind in registration.kinds})
        argv = [toolchain.tool("objcopy"), f"--remove-section={OFFLOAD_SECTION}"]
        argv += [f"--localize-symbol={plan_symbol(kind)}" for kind in registration.kinds]
        for name in names:
            argv.append(f"--rename-section={name}={name}{suffix}")
            argv += [f"--redefine-sym=__{end}_{name}=__{end}_{name}{suffix}" for end in ("start", "stop")]
        workspace.show([*argv, os.path.join(".", output)])
        finished = workspace.run([*argv, os.path.join(".", draft)], capture=True)
        if finished.status:
            raise ToolFailed(f"{output}: llvm-objcopy {finished.ending}", finished.exit_status, finished.stderr)
        if not workspace.dry_run:
            _retain(draft, {name + suffix for name in names})
            os.replace(draft, output)
    finally:
        if not workspace.dry_run:
            remove_quietly(draft)


def _retain(path: str, names: set[str]) -> None:
    """The next link may collect garbage without us. objcopy cannot set this flag."""
    file = elf.ElfFile(read_file(path))
    places = [
        (file.table_offset + each.number * elf.SECTION.size + 8, each.flags)
        for each in file.sections
        if each.name in names
    ]
    del file
    with open(path, "r+b") as stream:
        for offset, flags in places:
            stream.seek(offset)
            stream.write((flags | elf.SHF_GNU_RETAIN).to_bytes(8, "little"))
