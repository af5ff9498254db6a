"""This module remembers which archive members a trial link extracted, so that a relink needs no trial.

The answer holds for as long as the linker, the command line and the symbols of the input files stay the same.
"""

from __future__ import annotations

import os

from pylinkwrap.formats import identify
from pylinkwrap.formats.archive import indexed_symbols
from pylinkwrap.formats.binary import ObjectId, encode, read_file
from pylinkwrap.formats.elf import ElfFile
from pylinkwrap.host.arguments import ld
from pylinkwrap.host.arguments.line import LD, LinkCommand
from pylinkwrap.host.inputs.archives import thin_member_paths
from pylinkwrap.host.inputs.collect import GCC_LTO, Inputs
from pylinkwrap.host.inputs.index import reader_of, unless_damaged, whole_contents_of
from pylinkwrap.host.inputs.search import InputFile
from pylinkwrap.host.linkers.base import TrialResult
from pylinkwrap.host.real import RealLinker
from pylinkwrap.jobs.cache import Cache, DoNotStore
from pylinkwrap.system.digests import new_hash
from pylinkwrap.system.identity import file_identity, is_settled, quick_identity

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    # A `TrialResult` with numbers in the place of objects, since an edit moves the members of an archive.
    _Numbered = tuple[list[int], list[tuple[int, str]], bool]

# What these options name either does not choose members, or shows in the list of files.
_IRRELEVANT = ("output", "library-path", "dependency-file", "Map")
_GCC_TEMPORARY = "-fresolution="  # names a temporary file, which differs in every link


def remembered_trial(
    inputs: Inputs, linker: RealLinker, run_trial: Callable[[], tuple[TrialResult, bool]], *, may_guess: bool
) -> TrialResult:
    """Return the answer of an earlier trial link of the same inputs, or else run the trial.

    `run_trial` returns the answer, and whether the linker got far enough for that answer to be stored.
    """
    cache = linker.runner.cache
    if not cache.reuses_results:
        return run_trial()[0]

    paths = [file.path for file in inputs.files] + list(inputs.command.option_files)
    signatures = list(map(file_identity, paths))
    object_ids = [host_object.id for host_object in inputs.objects]
    description = _describe_inputs(inputs, paths, cache)
    if description is None:
        return run_trial()[0]

    def compute() -> _Numbered:
        loaded, is_reliable = run_trial()
        answer = _with_numbers(loaded, object_ids)
        if not is_reliable or signatures != list(map(file_identity, paths)):
            raise DoNotStore(answer)
        return answer

    def is_valid(answer: _Numbered) -> bool:
        _, _, is_guess = answer
        return may_guess or not is_guess

    flavour = type(linker.flavour).__name__
    answer = cache.memo("extracted members", [flavour, description], [linker.program], compute, is_valid=is_valid)
    return _with_object_ids(answer, object_ids)


def _with_numbers(loaded: TrialResult, object_ids: list[ObjectId]) -> _Numbered:
    """Return a trial's result in the form that the cache stores, with each object as its index in `object_ids`."""
    numbers = {object_id: number for number, object_id in enumerate(object_ids)}
    extracted = [numbers[object_id] for object_id in loaded.extracted if object_id in numbers]
    preempted = [(numbers[object_id], name) for object_id, name in loaded.preempted]
    return extracted, preempted, loaded.is_guess


def _with_object_ids(answer: _Numbered, object_ids: list[ObjectId]) -> TrialResult:
    """Return the result that `_with_numbers` was given."""
    extracted, preempted, is_guess = answer
    return TrialResult(
        [object_ids[number] for number in extracted],
        tuple((object_ids[number], name) for number, name in preempted),
        is_guess,
    )


def _describe_inputs(inputs: Inputs, paths: list[str], cache: Cache) -> list[list[str]] | None:
    """Return all that decides which members are extracted, or None if some file could change unnoticed."""
    archives_with_device_code = {host_object.id.archive for host_object in inputs.objects}
    states = []
    for file in inputs.files:
        state = _state_of(file, cache, has_device_code=file.path in archives_with_device_code)
        if state is None:
            return None
        states.append(state)
    for path in inputs.command.option_files:
        if not os.path.isfile(path):
            return None
        states.append(cache.file_digest(path))
    if any(not name.startswith("-l") for name in inputs.missing):
        return None

    numbers = {path: number for number, path in enumerate(paths)}
    objects = []
    for host_object in inputs.objects:
        object_id = host_object.id
        objects.append(f"{numbers.get(object_id.archive or object_id.path)} {object_id.member}")
    return [_relevant_words(inputs.command, numbers), states, list(inputs.missing), objects]


def _relevant_words(command: LinkCommand, numbers: dict[str, int]) -> list[str]:
    """Return the command line with numbers for the files, since a compiler names some of them anew each time."""
    if command.syntax != LD:
        return command.words
    words = []
    for name, value, start, end in ld.split_words(command.words):
        if value in numbers and (not name or name in ld.READS_FILE):
            words.append(f"\0{name} {numbers[value]}")
        elif name not in _IRRELEVANT and not value.startswith(_GCC_TEMPORARY):
            words += command.words[start:end]
    return words


def _state_of(file: InputFile, cache: Cache, *, has_device_code: bool) -> str | None:
    """Return a string that changes when the file's symbols do, or None if there is no such string.

    A file that is likely to be edited counts by its symbols. Reading the others would take too long, so they count by
    their stat signatures.
    """
    paths = [file.path, *thin_member_paths(file.path, file.file_type)]
    if not os.path.isfile(file.path):
        return None

    if file.file_type != identify.OBJECT and not has_device_code:
        signatures = [quick_identity(path) or "" for path in paths]
        if all(signatures) and all(map(is_settled, paths)):
            return " ".join(signatures)
        return None

    try:
        if len(paths) > 1:  # the members of a thin archive can change while the archive does not
            return _digest_of_symbols(file)
        return cache.memo_of_file("symbols", file.path, lambda: _digest_of_symbols(file))
    except OSError:
        return None


def _digest_of_symbols(file: InputFile) -> str:
    """Return a hash of the symbols of all objects in the file. Raise OSError if the file cannot be read."""
    state = new_hash()
    if file.file_type == identify.ARCHIVE:  # its index may be missing or stale
        indexed = unless_damaged(lambda: indexed_symbols(read_file(file.path)), None)
        state.update(b"\0".join(indexed or []))
    for object_id, view in whole_contents_of(file):
        outline = _symbol_outline(view)
        counted = view if outline is None else outline
        state.update(b"%s %d\n" % (encode(object_id.member), len(counted)))
        state.update(counted)
    return state.hexdigest()


def _symbol_outline(view: memoryview) -> bytes | None:
    """Return the symbols of an ELF object, or None if all of the object counts.

    What LTO keeps can decide which members are extracted, so code for LTO counts as a whole.
    """
    reader = reader_of(view)
    if not isinstance(reader, ElfFile) or reader.mentions(GCC_LTO) or reader.mentions(b".llvm.lto"):
        return None
    return unless_damaged(reader.symbol_outline, None)
