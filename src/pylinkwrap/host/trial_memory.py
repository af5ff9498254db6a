"""What a trial link showed holds for as long as the line and its files' symbols stay, so a relink needs none."""

from __future__ import annotations

import os

from pylinkwrap.formats import identify
from pylinkwrap.formats.archive import indexed_symbols
from pylinkwrap.formats.binary import Place, encode, read_file
from pylinkwrap.formats.elf import ElfFile
from pylinkwrap.host.arguments import ld
from pylinkwrap.host.arguments.line import LD
from pylinkwrap.host.inputs.archives import thin_member_paths
from pylinkwrap.host.inputs.collect import GCC_LTO, Inputs
from pylinkwrap.host.inputs.index import reader_of, unless_damaged, whole_contents_of
from pylinkwrap.host.inputs.search import InputFile
from pylinkwrap.host.linkers.base import Loaded
from pylinkwrap.jobs.cache import Cache
from pylinkwrap.system.digests import make_key, new_hash
from pylinkwrap.system.identity import file_identity, is_settled, quick_identity

# What these name either does not choose members, or shows in the list of files.
_IRRELEVANT = ("output", "library-path", "dependency-file", "Map")
_GCC_TEMPORARY = "-fresolution="


class TrialMemory:
    def __init__(self, linker: str, inputs: Inputs, cache: Cache) -> None:
        self._inputs, self._cache = inputs, cache
        self._places = [host.place for host in inputs.objects]
        self._key = self._make_key(linker) if cache.reuses_results else ""

    def recall(self) -> Loaded | None:
        stored = self._cache.recall(self._key) if self._key else None
        if stored is None:
            return None
        (taken, preempted, is_guess), places = stored, self._places
        return Loaded(
            [places[at] for at in taken],
            tuple((places[at], name) for at, name in preempted),
            is_guess,
        )

    def remember(self, loaded: Loaded) -> None:
        """By number, as an edit moves the members of an archive."""
        if not self._key or self._identities != list(map(file_identity, self._paths)):
            return
        numbers: dict[Place, int] = {place: at for at, place in enumerate(self._places)}
        taken = [numbers[place] for place in loaded.places if place in numbers]
        preempted = [(numbers[place], name) for place, name in loaded.preempted]
        self._cache.remember(self._key, (taken, preempted, loaded.is_guess))

    def _make_key(self, linker: str) -> str:
        """Empty if some file could change unnoticed."""
        inputs = self._inputs
        self._paths = [file.path for file in inputs.files] + list(inputs.line.option_files)
        self._identities = list(map(file_identity, self._paths))
        with_device_code = {place.archive for place in self._places}
        files = [self._state_of(file, file.path in with_device_code) for file in inputs.files]
        files += [self._cache.file_digest(path) if os.path.isfile(path) else "" for path in inputs.line.option_files]
        if not all(files) or any(not name.startswith("-l") for name in inputs.missing):
            return ""
        numbers = {path: str(at) for at, path in enumerate(self._paths)}
        fields = [("linker", linker), *(("word", word) for word in self._words(numbers))]
        fields += [("file", state) for state in files] + [("missing", name) for name in inputs.missing]
        fields += [("object", f"{numbers.get(place.archive or place.path)} {place.member}") for place in self._places]
        return make_key("extracted members", fields)

    def _words(self, numbers: dict[str, str]) -> list[str]:
        """With numbers for the files, some of which a compiler names anew each time."""
        line = self._inputs.line
        if line.syntax != LD:
            return line.words
        words = []
        for name, value, start, end in ld.split_words(line.words):
            if value in numbers and (not name or name in ld.READS_FILE):
                words.append(f"\0{name} {numbers[value]}")
            elif name not in _IRRELEVANT and not value.startswith(_GCC_TEMPORARY):
                words += line.words[start:end]
        return words

    def _state_of(self, file: InputFile, has_device_code: bool) -> str:
        """The files that are likely to be edited count by their symbols. Reading the others would take too long."""
        paths = [file.path, *thin_member_paths(file.path, file.kind)]
        if not os.path.isfile(file.path):
            return ""
        identities = [quick_identity(path) or "" for path in paths]
        if file.kind != identify.OBJECT and not has_device_code:
            return " ".join(identities) if all(identities) and all(map(is_settled, paths)) else ""
        try:
            if len(paths) > 1:
                return _digest_of_symbols(file)
            fact = self._cache.fact_about(file.path, "symbols")
            if fact.value is None:
                fact.learn(_digest_of_symbols(file))
        except OSError:
            return ""
        return str(fact.value)


def _digest_of_symbols(file: InputFile) -> str:
    """What LTO keeps can decide which members stay, so code for LTO counts as a whole. Raises OSError."""
    state = new_hash()
    if file.kind == identify.ARCHIVE:  # its index may be missing or stale
        indexed = unless_damaged(lambda: indexed_symbols(read_file(file.path)), None)
        state.update(b"\0".join(indexed or []))
    for place, view in whole_contents_of(file):
        reader = reader_of(view)
        is_plain = isinstance(reader, ElfFile) and not reader.mentions(GCC_LTO) and not reader.mentions(b".llvm.lto")
        outline = unless_damaged(reader.symbol_outline, None) if is_plain and isinstance(reader, ElfFile) else None
        state.update(b"%s %d\n" % (encode(place.member), len(view) if outline is None else len(outline)))
        state.update(view if outline is None else outline)
    return state.hexdigest()
