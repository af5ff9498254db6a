"""The offloading objects of a link, split into those the host link takes and those it leaves."""

from __future__ import annotations

import os

from pylinkwrap.cmdline.line import RELOCATABLE
from pylinkwrap.errors import LinkError
from pylinkwrap.formats import entries, identify
from pylinkwrap.formats.binary import read_file
from pylinkwrap.inputs.archives import Place
from pylinkwrap.inputs.collect import Inputs, readable_objects
from pylinkwrap.inputs.scan import HostObject, read_code
from pylinkwrap.inputs.search import SCRIPT
from pylinkwrap.record import Record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pylinkwrap.cmdline.invocation import Invocation
    from pylinkwrap.system.workspace import Workspace


class Selection(Record):
    taken: list[HostObject]
    left: list[HostObject]
    entry_section: str = ""  # empty if each kind has its own
    legacy: bool = False

    def section_of(self, kind: str) -> str:
        return self.entry_section or next(name for name, each in entries.KIND_SECTIONS.items() if each == kind)


def select_objects(invocation: Invocation, inputs: Inputs, workspace: Workspace) -> Selection:
    if invocation.options.fatbin_only:
        return Selection(inputs.objects + _bare_offload_binaries(inputs), [])
    lazy = [each.place for each in inputs.objects if each.lazy]
    wanted = set()
    if lazy:
        from pylinkwrap.inputs.members import taken_places

        wanted = taken_places(lazy, invocation, inputs, workspace)
    taken = _each_once([each for each in inputs.objects if not each.lazy or each.place in wanted])
    for each in taken:
        if each.damage:
            raise LinkError(f"{each.label}: {each.damage}")
    if invocation.line.output_kind != RELOCATABLE:
        _refuse_old_bundles(taken, inputs)
    left = [each for each in inputs.objects if each.lazy and each.place not in wanted and not each.damage]
    return Selection(taken, left, *_entry_layout(taken))


def _each_once(objects: list[HostObject]) -> list[HostObject]:
    """A thin archive's member is a file, which the line or another thin archive may name too."""
    if not any(each.place.archive and not each.place.offset for each in objects):
        return objects
    first: dict[tuple[str, int], HostObject] = {}
    for each in objects:
        first.setdefault((os.path.realpath(each.place.path), each.place.offset), each)
    return list(first.values())


def _bare_offload_binaries(inputs: Inputs) -> list[HostObject]:
    found = []
    for file in inputs.files:
        if file.kind == identify.OFFLOAD_BINARY:
            view = read_file(file.path)
            place = Place(file.path, 0, len(view))
            try:
                found.append(HostObject(place, False, code=tuple(read_code(place, 0, view))))
            except LinkError as error:
                raise LinkError(f"{file.path}: {error}") from None
    return found


def _entry_layout(taken: list[HostObject]) -> tuple[str, bool]:
    """One runtime reads one layout, so all entries must agree."""
    examples: dict[tuple[str, bool], str] = {}
    for each in taken:
        for entry in each.entries[:1] + each.entries[-1:]:
            examples.setdefault((entry.section * (entry.section == entries.SECTION), entry.legacy), each.label)
    if len(examples) > 1:
        ages = {("", True): "LLVM 19 or older", ("", False): "LLVM 20"}
        (one, first), (other, second) = list(examples.items())[:2]
        raise LinkError(
            f"{first} is from {ages.get(one, 'LLVM 22 or 21')} and {second} from"
            f" {ages.get(other, 'LLVM 22 or 21')}; their offload entries are laid out differently,"
            " and no runtime reads both. Compile them with the same compiler"
        )
    return next(iter(examples), (entries.SECTION, False))


def _refuse_old_bundles(taken: list[HostObject], inputs: Inputs) -> None:
    """clang's old offloading driver links these itself, and then adds a definition of their fat binary."""
    bundled = [each for each in taken if each.has_old_bundles]
    if not bundled:
        return
    names = ("__hip_fatbin", ".omp_offloading.descriptor")
    for _, reader in readable_objects(inputs.files):
        if any(reader.may_name(name.encode()) for name in names) and any(
            symbol.defined and symbol.name.startswith(names) for symbol in reader.symbols()
        ):
            return
    if not any(b"__hip_fatbin" in bytes(read_file(file.path)) for file in inputs.files if file.kind == SCRIPT):
        raise LinkError(
            f"{bundled[0].label}: its device code is in old-style __CLANG_OFFLOAD_BUNDLE__ sections, which nothing"
            " in this link has linked; compile it with --offload-new-driver"
        )
