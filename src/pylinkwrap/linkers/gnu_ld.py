"""GNU ld."""

from __future__ import annotations

from itertools import islice

from pylinkwrap.cmdline import ld
from pylinkwrap.cmdline.line import Additions, HostLine
from pylinkwrap.formats import script
from pylinkwrap.formats.binary import Place, decode, encode
from pylinkwrap.formats.elf import ElfFile
from pylinkwrap.inputs.collect import Inputs
from pylinkwrap.inputs.index import contents_of, open_elf, symbols_of
from pylinkwrap.inputs.members import defined_symbols
from pylinkwrap.inputs.objects import HostObject
from pylinkwrap.linkers.base import STOP, TRIAL_OUTPUT, Loaded, Trial
from pylinkwrap.linkers.elf_linker import ElfLinker

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pylinkwrap.linkers.base import Ask


class GnuLd(ElfLinker):
    name = "ld.bfd"
    places_large_sections = False

    def builtin_dirs(self, line: HostLine, ask: Ask) -> list[str]:
        """They are in its default script."""
        emulation = [f"-m{word.value}" for word in ld.split_words(line.words) if word.name == "m"]
        commands = script.read_script(encode(ask([*emulation, "--verbose"]).partition("=====")[2]))
        return [command.name for command in commands if command.action == script.SEARCH_DIR]

    def taken_members(self, trial: Trial) -> Loaded:
        """LLVM's plugin compiles parts of any member that ld merely looks at.

        ld looks at the first member of each -l archive, and at those that may define a common symbol.
        """
        # Its output is read below. That has to be written without our objects, and with all that the plugin compiled.
        loaded = self.traced_members(trial, *(("--noinhibit-exec", "--no-gc-sections") if trial.runs_lto else ()))
        taken, objects = set(loaded.places), trial.inputs.objects
        suspects = _left_bitcode(loaded, trial)
        if not suspects or not trial.runs_lto:
            return loaded
        output = open_elf(trial.workspace.scratch(TRIAL_OUTPUT))
        # A reference to one of our symbols can keep ld from writing it, and then each suspect counts.
        names = _entry_names(output) if output else {entry.name for host in suspects for entry in host.entries}
        names -= {entry.name for host in objects if host.place in taken or not host.lazy for entry in host.entries}
        suspects = [host for host in suspects if any(entry.name in names for entry in host.entries)]
        return loaded._replace(stowaways=tuple(host.place for host in _looked_at(suspects, trial.inputs)))

    def early_stop(self, trial: Trial) -> Additions:
        return Additions(options=(trial.workspace.scratch(STOP),))  # a missing file

    def needs_lto_to_tell(self, loaded: Loaded, trial: Trial) -> bool:
        first = _first_members(trial.inputs)
        has_stowaway = any(host.entries and host.place in first for host in _left_bitcode(loaded, trial))
        return has_stowaway or super().needs_lto_to_tell(loaded, trial)


def _left_bitcode(loaded: Loaded, trial: Trial) -> list[HostObject]:
    taken = set(loaded.places)
    return [host for host in trial.inputs.objects if host.lazy and host.is_bitcode and host.place not in taken]


def _first_members(inputs: Inputs) -> set[Place]:
    return {place for file in inputs.files if file.searched for place, _ in islice(contents_of(file), 1)}


def _looked_at(members: list[HostObject], inputs: Inputs) -> list[HostObject]:
    """Several members may have the entry of one header's kernel, so the output alone does not tell them apart."""
    first = _first_members(inputs)
    if all(host.place in first for host in members):
        return members
    common = {symbol.name for _, reader in inputs.symbols.objects() for symbol in symbols_of(reader) if symbol.common}
    return [host for host in members if host.place in first or common.intersection(defined_symbols(host.place))]


def _entry_names(output: ElfFile) -> set[str]:
    """Among other strings. Before LLVM 20 they have no section of their own."""
    sections = output.sections_named(".llvm.rodata.offloading") or output.sections_named(".rodata")
    return {name for section in sections for name in decode(section).split("\0")}


LINKER = GnuLd()
