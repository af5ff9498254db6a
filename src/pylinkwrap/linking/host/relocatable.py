"""Makes a `-r` output self-contained, so that any linker can link it again. This is format version 1.

Its images are in `.llvm.offloading.relocatable` and already registered by its own constructor. Its entries
move to a section of their own, NAME_DIGEST, so that no other registration claims them.
"""

from __future__ import annotations

import os

from pylinkwrap.errors import ToolFailed
from pylinkwrap.formats import elf, elf_sections
from pylinkwrap.formats.binary import ByteRange, encode, read_file
from pylinkwrap.formats.object_file import OFFLOAD_SECTION
from pylinkwrap.host.arguments.line import RELOCATABLE
from pylinkwrap.host.inputs.objects import HostObject
from pylinkwrap.linking.checks.copies import replaceable_definition
from pylinkwrap.linking.checks.duplicates import private_handles
from pylinkwrap.linking.register.data import RENAMING, plan_symbol
from pylinkwrap.model.link import Link
from pylinkwrap.model.plan import Plan
from pylinkwrap.model.registration import Registration
from pylinkwrap.model.selection import Selection
from pylinkwrap.runtimes.table import entry_section
from pylinkwrap.symbols.mangling import describe
from pylinkwrap.system.digests import digest

_FLAGS_IN_HEADER = 8


def may_defer_device_code(link: Link) -> bool:
    """Tell whether this is a `-r` link in a plain linker's place, which may leave its device code to the final link.

    Such a part of a program may refer to other parts, and its weak definitions may be preempted by theirs.
    """
    return link.command.output_kind == RELOCATABLE and not link.linker.invocation.is_wrapper


def must_defer_device_code(link: Link, selection: Selection, plans: list[Plan]) -> bool:
    """Tell whether a `-r` link has to leave its device code to the final link, although that code is complete.

    If so, print a warning.
    """
    if link.command.output_kind != RELOCATABLE or link.options.ask_for_device_work:
        return False
    if merged := _merged_with_deferred_code(link, selection):
        if plans:
            warn_of_deferring(
                link, f"{merged.label} has code that only the final link can register, so all device code"
            )
        return True
    if plans and selection.self_registrations:  # it needs the sections that finalising would rename or remove
        warn_of_deferring(
            link, f"{selection.self_registrations[0].label} registers its own image, so the other device code"
        )
        return True
    name = replaceable_definition(plans, selection.extracted) if may_defer_device_code(link) else ""
    if name:
        warn_of_deferring(link, f"another object may define {describe(name)} too, so its device code")
    return bool(name)


def _merged_with_deferred_code(link: Link, selection: Selection) -> HostObject | None:
    """Return an object whose offload section has to stay, because it was merged with a self-registering object."""
    without_code = {host_object.id for host_object in selection.extracted if not host_object.code}
    for host_object in link.inputs.objects:
        if host_object.id in without_code and host_object.code and len(host_object.producers) > 1:
            return host_object
    return None


def warn_of_deferring(link: Link, reason: str) -> None:
    """Warn that the device code stays embedded. `reason` begins the sentence."""
    link.diagnostics.warn(f"{link.inputs.output}: {reason} stays embedded for the final link")


def finalise_relocatable(link: Link, registration: Registration, linked: str) -> None:
    """Make a `-r` output self-contained. `linked` is the file that the linker wrote."""
    if link.command.output_kind != RELOCATABLE or not registration.runtimes:
        return
    if os.path.exists(link.inputs.output) and not os.path.isfile(link.inputs.output):
        return  # editing would replace /dev/null by a file

    output = os.path.join(".", link.inputs.output)
    layout = registration.imported.layout
    suffix = "_" + digest(ByteRange.of_file(linked) if os.path.isfile(linked) else ByteRange.of_bytes(b""))[:16]
    sections = sorted({entry_section(runtime, layout) for runtime in registration.runtimes})
    argv = [link.toolchain.tool("objcopy"), f"--remove-section={OFFLOAD_SECTION}"]
    argv += [f"--localize-symbol={plan_symbol(name)}" for name in (*registration.runtimes, RENAMING)]
    if handles := private_handles(registration.entries):
        listed = link.runner.write("private-handles.txt", [ByteRange.of_bytes(encode("\n".join(handles) + "\n"))])
        argv.append(f"--localize-symbols={listed}")
    for name in sections:
        argv.append(f"--rename-section={name}={name}{suffix}")
        argv += [f"--redefine-sym=__{end}_{name}=__{end}_{name}{suffix}" for end in ("start", "stop")]

    def edit(path: str) -> None:
        finished = link.runner.run_for_output([*argv, path], capture=True)
        if finished.status:
            message = f"{link.inputs.output}: llvm-objcopy {finished.ending}\n{finished.stderr}"
            raise ToolFailed(message.rstrip(), finished.exit_status)
        if link.runner.writes_output:
            _retain(path, {name + suffix for name in sections})

    link.runner.edit_output(output, edit)


def _retain(path: str, names: set[str]) -> None:
    """Set SHF_GNU_RETAIN on these sections, since the next link may collect garbage without us.

    objcopy cannot set this flag.
    """
    file = elf.ElfFile(read_file(path))
    table = file.table_offset
    sections = [section for section in file.sections if section.name in names]
    del file  # Windows would not let us write to a mapped file
    with open(path, "r+b") as stream:
        for section in sections:
            stream.seek(table + section.number * elf_sections.SECTION.size + _FLAGS_IN_HEADER)
            stream.write((section.flags | elf_sections.SHF_GNU_RETAIN).to_bytes(8, "little"))
