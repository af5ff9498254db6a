"""Renames OpenMP kernels that have different code and the same name, so that each object runs its own.

An OpenMP kernel's name begins with numbers that stand for its source file. They mean nothing to the runtime, so a copy
of the object gets other digits there, on the host and on the device alike. Nothing moves, since the length stays.
"""

from __future__ import annotations

from pylinkwrap.formats.binary import ByteRange, ObjectId, contains, encode
from pylinkwrap.host.inputs.objects import HostObject
from pylinkwrap.linking.checks.duplicates import Clash, find_clashes
from pylinkwrap.model.link import Link, Restart
from pylinkwrap.model.plan import Plan
from pylinkwrap.model.selection import Selection
from pylinkwrap.symbols.mangling import TARGET_REGION, openmp_region
from pylinkwrap.system.digests import digest


def rename_clashing_kernels(link: Link, selection: Selection, plans: list[Plan]) -> list[Clash]:
    """Raise Restart with copies of the objects in which the kernels are renamed, or return the clashes that remain."""
    clashes = find_clashes(selection, plans, link)
    if not clashes or not link.lessons.may_rename:
        return clashes

    renamed: dict[ObjectId, dict[str, str]] = {}
    known: set[str] = set()
    for host_object in link.inputs.objects:
        known.update(entry.name for entry in host_object.entries)
    for plan in plans:
        known.update(plan.symbols.definitions)

    for clash in clashes:
        holders = []
        for host_object in selection.extracted:
            if any(entry.name == clash.name for entry in host_object.entries):
                holders.append(host_object)

        # One definition keeps the name: an imported library's, or else preferably that of an object that we cannot
        # edit.
        others = holders if clash.is_imported else sorted(holders, key=_can_be_edited)[1:]
        if not openmp_region(clash.name) or not others or not all(map(_can_be_edited, others)):
            continue
        for host_object in others:
            new_name = _unused_name(clash.name, host_object, known)
            known.add(new_name)
            renamed.setdefault(host_object.id, {})[clash.name] = new_name
        if clash.is_certain:
            link.diagnostics.warn(f"{clash.problem}. They were renamed, so that each object runs its own")
    if not renamed:
        return clashes

    contents = {object_id: _with_names_replaced(object_id, names) for object_id, names in renamed.items()}
    link = link._replace(lessons=link.lessons._replace(may_rename=False))
    raise Restart(link.with_objects_replaced(contents), "kernels had to be renamed")


def _can_be_edited(host_object: HostObject) -> bool:
    """Tell whether we can rename a symbol by replacing bytes. We cannot in bitcode, which a fat LTO object has too."""
    return not host_object.is_bitcode and not contains(host_object.id.byte_range.view(), b".llvm.lto\0")


def _unused_name(name: str, host_object: HostObject, known: set[str]) -> str:
    """Return a kernel name of the same length that is not `known`. Only the digits for the source file differ.

    The digits depend on the object's content, so that the links of two libraries do not choose the same name.
    """
    device, file, rest = name.removeprefix(TARGET_REGION).split("_", 2)
    seed = name + digest(host_object.id.byte_range)
    while name in known:
        seed = digest(ByteRange.of_bytes(encode(seed)))
        name = f"{TARGET_REGION}{seed[: len(device)]}_{seed[-len(file) :]}_{rest}"
    return name


def _with_names_replaced(object_id: ObjectId, names: dict[str, str]) -> bytes:
    """Return the bytes of an object with these names replaced, in its host code and its device code."""
    content = bytes(object_id.byte_range.view())
    for old, new in sorted(names.items(), reverse=True):  # the name for line 50 begins with that for line 5
        content = content.replace(encode(old), encode(new))
    return content
