"""Every file of the link, and the objects among them that have to do with offloading."""

from __future__ import annotations

from pylinkwrap.cmdline import line
from pylinkwrap.cmdline.line import Request
from pylinkwrap.errors import FormatError
from pylinkwrap.formats import identify
from pylinkwrap.formats.binary import decode
from pylinkwrap.formats.elf import UnsupportedElf, peek_section_names
from pylinkwrap.formats.object_file import COFF, OFFLOAD_SECTION, ObjectFile
from pylinkwrap.inputs.archives import Place, objects_in
from pylinkwrap.inputs.search import InputFile, LinkerHabits, Search
from pylinkwrap.record import Record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from pylinkwrap.cmdline.invocation import Invocation
    from pylinkwrap.inputs.scan import HostObject
    from pylinkwrap.jobs.cache import Cache


class Inputs(Record):
    files: list[InputFile]  # each once, in the order of first mention
    objects: list[HostObject]
    search_dirs: list[str]
    missing: list[str]
    output: str
    has_lto: bool = False
    has_twins: frozenset[str] = frozenset()  # the archives in which members share a name


def collect_inputs(invocation: Invocation, cache: Cache) -> Inputs:
    habits = _habits(invocation, cache)
    search = Search(invocation.line, habits)
    for request in invocation.line.requests:
        if not _is_excluded(request, invocation.line.excluded_libraries):
            search.follow(request)
    objects: list[HostObject] = []
    seen: dict[tuple[int, int], InputFile] = {}
    asked: set[bytes] = {b""}
    has_lto, has_twins = False, set()
    named = _merge_mentions(search.files)
    for file in search.files:  # grows while objects ask for libraries
        if file.identity in seen:
            continue
        file = seen[file.identity] = named.get(file.identity, file)
        members = []
        for place, view in _contents(file):
            members.append(place.member)
            if _is_plain_elf(view):
                continue
            reader, found = _scan(place, view, not file.whole if place.archive else file.lazy)
            objects += [found] if found else []
            has_lto = has_lto or bool(reader and (reader.is_bitcode or reader.mentions(b".gnu.lto_")))
            if reader and (requests := _linker_requests(reader)) not in asked:
                asked.add(requests)
                _follow_requests(requests, invocation, search, habits)
        if len(set(members)) < len(members):
            has_twins.add(file.path)
    output = invocation.line.output or search.script_output or invocation.output
    return Inputs(list(seen.values()), objects, search.dirs, search.missing, output, has_lto, frozenset(has_twins))


def _is_plain_elf(view: memoryview) -> bool:
    """True for nearly every object of nearly every link, so it has to be quick."""
    names = peek_section_names(view)
    if names is None:
        return False
    return not (b"offload" in names or b"OFFLOAD" in names or b".gnu.lto_" in names or b".deplibs" in names)


def _scan(place: Place, view: memoryview, lazy: bool) -> tuple[ObjectFile | None, HostObject | None]:
    reader, damage = None, ""
    try:
        reader = identify.open_object(view)
        if not (reader and (reader.mentions(b"offload") or reader.mentions(b"OFFLOAD_BUNDLE"))):
            return reader, None
    except UnsupportedElf as error:
        reader, damage = None, f"it has device code, but for that {error}"
        if OFFLOAD_SECTION.encode() not in bytes(view[-(1 << 20) :]):
            return None, None
    except FormatError:
        return None, None
    from pylinkwrap.inputs.scan import HostObject, scan_object  # a plain link never gets here

    return reader, scan_object(place, reader, lazy) if reader else HostObject(place, lazy, damage=damage)


def _habits(invocation: Invocation, cache: Cache) -> LinkerHabits:
    def is_flavor(name: str) -> bool:
        from pylinkwrap.cmdline.flavor import linker_flavor

        return linker_flavor(invocation, cache) == name

    def builtin_dirs() -> list[str]:
        from pylinkwrap.cmdline.flavor import builtin_search_dirs

        return builtin_search_dirs(invocation, cache)

    return LinkerHabits(builtin_dirs, lambda: is_flavor("lld"), lambda: is_flavor("mold"))


def _merge_mentions(files: list[InputFile]) -> dict[tuple[int, int], InputFile]:
    """A file named twice is taken as eagerly as either mention asks."""
    merged: dict[tuple[int, int], InputFile] = {}
    for file in files:
        first = merged.setdefault(file.identity, file)
        if first is not file:
            merged[file.identity] = first._replace(whole=first.whole or file.whole, lazy=first.lazy and file.lazy)
    return merged


def _contents(file: InputFile) -> Iterator[tuple[Place, memoryview]]:
    """As much as can be read. The rest is for the linker to judge."""
    try:
        if file.kind in (identify.OBJECT, identify.ARCHIVE):
            yield from objects_in(file.path)
    except (FormatError, OSError):
        return


def readable_objects(files: list[InputFile]) -> Iterator[tuple[Place, ObjectFile]]:
    for file in files:
        for place, view in _contents(file):
            try:
                reader = identify.open_object(view)
            except FormatError:
                continue
            if reader:
                yield place, reader


def _linker_requests(reader: ObjectFile) -> bytes:
    try:
        return reader.linker_requests()
    except FormatError:
        return b""


def _follow_requests(requests: bytes, invocation: Invocation, search: Search, habits: LinkerHabits) -> None:
    """Libraries that an object names. For an untaken member that is one too many, and none of it is taken."""
    if invocation.line.container == COFF:
        from pylinkwrap.cmdline import linkexe, response

        words = response.split(requests.replace(b"\0", b" ").removeprefix(b"\xef\xbb\xbf"), response.WINDOWS)
        for name, value in linkexe.split_options(words):
            request = Request(linkexe.library_file(value), line.DEFAULT_LIBRARY, True)
            if name == "defaultlib" and not _is_excluded(request, invocation.line.excluded_libraries):
                search.follow(request if invocation.line.syntax == line.LINK else Request(value, line.LIBRARY))
    elif habits.is_lld() and "--no-dependent-libraries" not in invocation.line.words:
        for name in filter(None, decode(requests).split("\0")):
            search.follow(Request(name, line.SCRIPT if name.endswith((".a", ".so")) else line.LIBRARY))


def _is_excluded(request: Request, excluded: tuple[str, ...]) -> bool:
    return request.how == line.DEFAULT_LIBRARY and ("" in excluded or request.name.lower() in excluded)
