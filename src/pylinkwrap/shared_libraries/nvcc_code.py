"""Brings nvcc's objects under the rules for importing and exporting device code.

Their code is in no plan, because nvlink links it. So the result of an import is a `SharedNvccCode` for that link.
"""

from __future__ import annotations

import os

from pylinkwrap.formats.binary import ObjectId
from pylinkwrap.formats.object_file import ELF
from pylinkwrap.formats.ptx import TRIPLE
from pylinkwrap.formats.stored.shared_units import ExportedObject, SharedUnit
from pylinkwrap.host.arguments.line import EXECUTABLE, SHARED_LIBRARY
from pylinkwrap.host.inputs.objects import HostObject
from pylinkwrap.model.code import DeviceObject
from pylinkwrap.model.imported_code import ImportedFatBinary, SharedNvccCode
from pylinkwrap.model.link import Link
from pylinkwrap.model.selection import Selection
from pylinkwrap.producers.nvcc.objects import DEVICE_RUNTIME, read_relocatable
from pylinkwrap.producers.nvcc.shared_code import RUNTIME, device_objects_in
from pylinkwrap.producers.table import NVCC
from pylinkwrap.shared_libraries.device_objects import preempted_definitions
from pylinkwrap.shared_libraries.symbol_summaries import Summariser

_Hashes = frozenset[tuple[object, str]]  # of one object: each of its targets, with the content hash for that target


def may_share(link: Link, units: list[SharedUnit]) -> bool:
    """Tell whether the output may come to share nvcc's code. `units` are those of the link's libraries."""
    command = link.command
    if command.container != ELF or command.is_static_program or command.output_kind not in (EXECUTABLE, SHARED_LIBRARY):
        return False
    if link.options.export_device_code:
        return True
    return any(exported.runtime == RUNTIME for unit in units for exported in unit.objects)


def code_of_objects(host_objects: list[HostObject] | tuple[HostObject, ...], link: Link) -> list[DeviceObject]:
    """Return the device objects of these objects of nvcc's."""
    code = []
    for host_object in host_objects:
        for binary in read_relocatable(host_object).binaries:
            code += device_objects_in(binary.content, host_object.id, link)
    return code


def exported_objects(host_objects: tuple[HostObject, ...]) -> list[ExportedObject]:
    """Return what a library stores for these objects: each fat binary whole, with no architecture of its own."""
    objects = []
    for host_object in host_objects:
        name = os.path.basename(host_object.label)
        for binary in read_relocatable(host_object).binaries:
            objects.append(ExportedObject(name, RUNTIME, TRIPLE, "", False, binary.content))
    return objects


class OwnNvccCode:
    """The code of nvcc's objects among a link's inputs. `of_libraries` is all that the link's libraries export."""

    def __init__(self, selection: Selection, of_libraries: list[DeviceObject], link: Link) -> None:
        self._summariser = Summariser(link, {})
        extracted_ids = {host_object.id for host_object in selection.extracted}
        extracted: list[HostObject] = []
        unextracted: list[HostObject] = []
        for host_object in link.inputs.objects:  # the selection hides the objects that `nvcc -dlink` has linked
            is_device_runtime = os.path.basename(host_object.id.archive) == DEVICE_RUNTIME
            if NVCC in host_object.producers and host_object.registration_symbols and not is_device_runtime:
                (extracted if host_object.id in extracted_ids else unextracted).append(host_object)
        self._required = code_of_objects(extracted, link)

        in_libraries = list(self._hashes_by_object(of_libraries).values())
        members = code_of_objects(unextracted, link)
        self._members_in_libraries = set()
        for (_, origin), hashes in self._hashes_by_object(members).items():
            if _has_copy(hashes, in_libraries):
                self._members_in_libraries.add(origin)
        self._members = [member._replace(lazy=member.origin in self._members_in_libraries) for member in members]

    @property
    def code(self) -> list[DeviceObject]:
        """Return the device objects of the objects and of the archive members.

        Like nvcc, we link every member. A member is lazy only if a shared library already has a copy of it.
        """
        return self._required + self._members

    def with_imports(
        self, units: tuple[SharedUnit, ...], code: list[DeviceObject], summariser: Summariser
    ) -> SharedNvccCode:
        """Return what nvlink's link needs to import these units, whose device objects are `code`.

        An object that went into several modules is linked once, as it would be from one archive.
        """
        units_by_id = {unit.id: unit for unit in units}
        seen = list(self._hashes_by_object(self._required).values())
        fat_binaries = []
        wanted = set()
        for (library, origin), hashes in self._hashes_by_object(code).items():
            if not _has_copy(hashes, seen):
                seen.append(hashes)
                wanted.add((library, origin))
                fat_binaries.append(ImportedFatBinary(origin, units_by_id[library].objects[origin.offset].content))
        imported = [device_object for device_object in code if (device_object.library, device_object.origin) in wanted]

        preempted: dict[ObjectId, frozenset[str]] = {}
        for device_object, names in preempted_definitions(self._required + imported, summariser).items():
            preempted[device_object.origin] = preempted.get(device_object.origin, frozenset()) | names
        members = frozenset(self._members_in_libraries)
        return SharedNvccCode(tuple(fat_binaries), tuple(imported), tuple(preempted.items()), members)

    def _hashes_by_object(self, code: list[DeviceObject]) -> dict[tuple[str, ObjectId], _Hashes]:
        """Map the library and the origin of each of nvcc's objects to the content hashes of its code."""
        hashes: dict[tuple[str, ObjectId], _Hashes] = {}
        for device_object in code:
            if device_object.runtime == RUNTIME:
                key = device_object.library, device_object.origin
                content_hash = self._summariser.summary_of(device_object).content_hash
                hashes[key] = hashes.get(key, frozenset()) | {(device_object.target.key, content_hash)}
        return hashes


def _has_copy(hashes: _Hashes, others: list[_Hashes]) -> bool:
    """Tell whether one of the other objects has the same code. Either may have been compiled for more GPUs."""
    return any(hashes <= other or other <= hashes for other in others)
