"""Correcting our prediction of the archive members that the host link extracts, by the entries in its output.

A trial link can be wrong where host LTO is involved. For example, GNU ld shows LLVM's plugin some members that it never
extracts, and the plugin compiles their entries and constructors all the same. We do not try to predict such things.
If the output has other entries than expected, the link starts again with the members that those entries show.
"""

from __future__ import annotations

from pylinkwrap.verification.files.finished import read_finished
from pylinkwrap.formats import identify
from pylinkwrap.formats.binary import read_file
from pylinkwrap.formats.elf import ElfFile
from pylinkwrap.host.inputs.collect import Inputs
from pylinkwrap.host.inputs.index import reader_of, unless_damaged
from pylinkwrap.host.inputs.objects import HostObject
from pylinkwrap.record import Record


class Misprediction(Record):
    """The archive members about which the output's entries contradict the prediction."""

    unexpected: list[HostObject]  # in the output, although we took them for unused
    absent: list[HostObject]  # not in the output, although we took them for extracted


def entry_names_in(output: str) -> frozenset[str] | None:
    """Return the names of the entries in the linker's output, or None if it cannot be read."""

    def read() -> frozenset[str]:
        view = read_file(output)
        if identify.is_elf(view) and not identify.is_linked_elf(view):
            return frozenset(entry.name for entry in ElfFile(view).entries())
        return frozenset(entry.name for entry in read_finished(view).entries)

    return unless_damaged(read, None)


def compare_with_output(
    in_output: frozenset[str], extracted: list[HostObject], not_extracted: list[HostObject], inputs: Inputs
) -> Misprediction:
    """Find the members that the entries `in_output` show to be predicted wrongly."""
    absent = []
    if inputs.has_lto and not inputs.has_sections_script:  # else the linker may have discarded or moved their entries
        absent = [host for host in extracted if host.lazy and not _entry_names(host) <= in_output]

    unexplained = set(in_output)
    for host in extracted:
        if host not in absent:
            unexplained -= _entry_names(host)
    candidates = []
    for host in not_extracted:
        names = _entry_names(host)
        if names <= in_output and not names.isdisjoint(unexplained):
            candidates.append(host)
    return Misprediction(_members_behind(unexplained, candidates), absent)


def _members_behind(entries: set[str], candidates: list[HostObject]) -> list[HostObject]:
    """Choose the candidates that account for these entries.

    Several members may have the entry of one header's kernel, and the output does not tell which of them it came from.
    Any that has a constructor could launch the kernel, so all those count. Of the others, the first is enough.
    """
    chosen = [host for host in candidates if has_constructors(host)]
    remaining = entries.difference(*map(_entry_names, chosen))
    for host in candidates:
        if not remaining.isdisjoint(_entry_names(host)):
            chosen.append(host)
            remaining -= _entry_names(host)
    return [host for host in candidates if host in chosen]


def has_constructors(host: HostObject) -> bool:
    """Tell whether a bitcode object has constructors or destructors, which run although nothing refers to them."""
    reader = reader_of(host.place.extent.view())
    return reader is not None and (reader.may_name(b"llvm.global_ctors") or reader.may_name(b"llvm.global_dtors"))


def _entry_names(host: HostObject) -> set[str]:
    return {entry.name for entry in host.entries}
