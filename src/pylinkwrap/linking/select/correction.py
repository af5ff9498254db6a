"""Correcting our prediction of the archive members that the host link extracts, by the entries in its output.

A trial link can be wrong where host LTO is involved. For example, GNU ld shows LLVM's plugin some members that it never
extracts, and the plugin compiles their entries and constructors all the same. We do not try to predict such things.
If the output has other entries than expected, the link starts again with the members that those entries show.
"""

from __future__ import annotations

from pylinkwrap.formats import identify
from pylinkwrap.formats.binary import read_file
from pylinkwrap.formats.elf import ElfFile
from pylinkwrap.host.inputs.collect import Inputs
from pylinkwrap.host.inputs.index import reader_of, unless_damaged
from pylinkwrap.host.inputs.objects import HostObject
from pylinkwrap.linking.host.run import HostLink
from pylinkwrap.model.link import Link, Restart
from pylinkwrap.model.selection import Selection
from pylinkwrap.record import Record
from pylinkwrap.verification.files.linked import read_linked_file


class Misprediction(Record):
    """The archive members about which the output's entries contradict the prediction."""

    unexpected: list[HostObject]  # in the output, although we predicted that they are unused
    absent: list[HostObject]  # not in the output, although we predicted that they are extracted


def confirm_members(link: Link, selection: Selection, host: HostLink) -> None:
    """Raise Restart if the host link shows that it has other archive members than we predicted."""
    without_guessing = link._replace(lessons=link.lessons._replace(may_guess=False))
    if host.finished.status:
        if host.additions.is_tentative:  # a member that we missed may lack its runtime, or one that we added be unfit
            raise Restart(without_guessing, "the host link failed with the predicted archive members")
        return
    has_members = any(member.lazy and member.entries for member in (*selection.extracted, *selection.unextracted))
    if not has_members or link.lessons.entries_in_output is not None:
        return
    entries = _entry_names_in(host.output)
    if entries is None:
        return

    unexpected, absent = compare_with_output(entries, selection.extracted, selection.unextracted, link.inputs)
    if not unexpected and not absent:
        return
    reason = f"the output's entries contradict the prediction for {(unexpected + absent)[0].label}"
    # LTO can extract or drop machine code, which a trial that includes LTO shows in full. It cannot add more bitcode.
    if selection.is_guess and not all(member.is_bitcode for member in unexpected + absent):
        raise Restart(without_guessing, reason)
    raise Restart(link._replace(lessons=link.lessons._replace(entries_in_output=entries)), reason)


def _entry_names_in(output: str) -> frozenset[str] | None:
    """Return the names of the entries in the linker's output, or None if it cannot be read."""

    def read() -> frozenset[str]:
        view = read_file(output)
        if identify.is_elf(view) and not identify.is_linked_elf(view):
            return frozenset(entry.name for entry in ElfFile(view).entries())
        return frozenset(entry.name for entry in read_linked_file(view).entries)

    return unless_damaged(read, None)


def compare_with_output(
    in_output: frozenset[str], extracted: list[HostObject], not_extracted: list[HostObject], inputs: Inputs
) -> Misprediction:
    """Find the members that the entries `in_output` show to be predicted wrongly."""
    absent = []
    if inputs.has_lto and not inputs.has_sections_script:  # else the linker may have discarded or moved their entries
        absent = [
            host_object for host_object in extracted if host_object.lazy and not _entry_names(host_object) <= in_output
        ]

    unexplained = set(in_output)
    for host_object in extracted:
        if host_object not in absent:
            unexplained -= _entry_names(host_object)
    candidates = []
    for host_object in not_extracted:
        names = _entry_names(host_object)
        if names <= in_output and not names.isdisjoint(unexplained):
            candidates.append(host_object)
    return Misprediction(_members_behind(unexplained, candidates), absent)


def _members_behind(entries: set[str], candidates: list[HostObject]) -> list[HostObject]:
    """Choose the candidates that account for these entries.

    Several members may have the entry of one header's kernel, and the output does not tell which of them it came from.
    Any that has a constructor could launch the kernel, so all those count. Of the others, the first is enough.
    """
    chosen = [host_object for host_object in candidates if has_constructors(host_object)]
    remaining = entries.difference(*map(_entry_names, chosen))
    for host_object in candidates:
        if not remaining.isdisjoint(_entry_names(host_object)):
            chosen.append(host_object)
            remaining -= _entry_names(host_object)
    return [host_object for host_object in candidates if host_object in chosen]


def has_constructors(host_object: HostObject) -> bool:
    """Tell whether a bitcode object has constructors or destructors, which run although nothing refers to them."""
    reader = reader_of(host_object.id.byte_range.view())
    return reader is not None and (reader.may_name(b"llvm.global_ctors") or reader.may_name(b"llvm.global_dtors"))


def _entry_names(host_object: HostObject) -> set[str]:
    return {entry.name for entry in host_object.entries}
