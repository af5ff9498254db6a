"""This module finds every file of the link, and scans each once for the objects that have to do with offloading."""

from __future__ import annotations

import os

from pylinkwrap.formats import identify, response
from pylinkwrap.formats.binary import contains, decode, read_file
from pylinkwrap.formats.elf import ENTRIES_MARKER, is_unsupported_elf
from pylinkwrap.formats.elf_peek import peek_section_names
from pylinkwrap.formats.object_file import COFF, OFFLOAD_SECTION, SHARED_CODE_SECTION, WRAPPER_MARKER, ObjectFile
from pylinkwrap.host.arguments import line
from pylinkwrap.host.arguments.line import InputRequest, LinkCommand
from pylinkwrap.host.inputs import scans
from pylinkwrap.host.inputs.index import SymbolFinder, reader_of, unless_damaged, whole_contents_of
from pylinkwrap.host.inputs.objects import HostObject, Scanner
from pylinkwrap.host.inputs.scans import Scan
from pylinkwrap.host.inputs.search import SCRIPT, InputFile, Mention, Search, SearchingLinker
from pylinkwrap.jobs.cache import Cache
from pylinkwrap.record import Record
from pylinkwrap.system.places import is_installed

GCC_LTO = b".gnu.lto_"
_DEPENDENT_LIBRARIES = b".deplibs"
_FAT_BINARY_MARKER = b"_fatbin\0"  # ends the name of HIP's fat binary section, and of CUDA's
_RDC_MARKER = b"__nv_relfatbin"
_LARGE = 1 << 16  # scanning a smaller file is quicker than asking the cache


class Inputs(Record):
    """The files that the host link reads, and what scanning them has found."""

    command: LinkCommand
    files: list[InputFile]  # each file once, in the order of first mention
    objects: list[HostObject]  # only the objects that have to do with offloading
    search_dirs: list[str]
    missing: list[str]  # the inputs that we did not find, each as a path or as -lNAME
    output: str
    symbols: SymbolFinder
    mentions: list[Mention]  # each place where one of the files is named
    scanner: Scanner
    has_lto: bool = False  # some host object is LLVM bitcode, or holds code for GCC's LTO
    archives_with_duplicate_names: frozenset[str] = frozenset()  # the archives in which members share a name
    # the shared libraries that export or have imported device code, in the loader's order
    sharing_libraries: tuple[str, ...] = ()
    offloading_libraries: tuple[str, ...] = ()  # the shared libraries that may have entries
    fat_libraries: tuple[str, ...] = ()  # the shared libraries that have HIP's or CUDA's fat binaries
    # each of `sharing_libraries` that the command line lacks, with a library on the command line that leads to it
    reached_through: tuple[tuple[str, str], ...] = ()
    rdc_libraries: tuple[str, ...] = ()  # the shared libraries that have nvcc's relocatable objects
    # the objects from files that no linker can read; the command line names their host parts instead
    unpacked: tuple[HostObject, ...] = ()
    origins: dict[str, str] = {}  # the user's file for each copy of ours  # noqa: RUF012  it is never changed
    files_with_wrappers: tuple[InputFile, ...] = ()  # those with objects that register a fat binary by themselves

    def read_again(
        self, command: LinkCommand, linker: SearchingLinker, cache: Cache, origins: dict[str, str]
    ) -> Inputs:
        """Return the inputs of a changed command line, which may name the copies that are in `origins`."""
        inputs = collect_inputs(command, linker, self.scanner, cache)
        return inputs._replace(objects=[*self.unpacked, *inputs.objects], unpacked=self.unpacked, origins=dict(origins))

    def is_installed(self, path: str) -> bool:
        """Tell whether a package manager has put an input in its place. For a copy of ours, the original counts."""
        return is_installed(self.origins.get(path, path), [])

    @property
    def has_sections_script(self) -> bool:
        """Tell whether a linker script lays out sections, so that it may move, discard or refer to any of them."""
        return any(contains(read_file(file.path), b"SECTIONS") for file in self.files if file.file_type == SCRIPT)


def collect_inputs(command: LinkCommand, linker: SearchingLinker, scanner: Scanner, cache: Cache) -> Inputs:
    """Find and scan the files that the command line names, with those that its scripts and objects name."""
    return _Collector(command, linker, scanner, cache).collect()


def has_fat_binary(file: ObjectFile | None) -> bool:
    """Tell whether a file has a section for HIP's or CUDA's fat binaries."""
    return file is not None and file.mentions(_FAT_BINARY_MARKER)


class _Collector:
    """Holds the state of one call of `collect_inputs`."""

    def __init__(self, command: LinkCommand, linker: SearchingLinker, scanner: Scanner, cache: Cache) -> None:
        self._command = command
        self._linker = linker
        self._scanner = scanner
        self._cache = cache
        self._markers = (*scanner.markers, GCC_LTO, _DEPENDENT_LIBRARIES, WRAPPER_MARKER)
        self._search = Search(command, linker)
        self._objects: list[HostObject] = []
        self._requests_followed = {b""}
        self._has_lto = False
        self._archives_with_duplicate_names: set[str] = set()
        self._files_with_wrappers: list[InputFile] = []

    def collect(self) -> Inputs:
        """Find and scan every input of the link, including the libraries that objects ask for."""
        command = self._command
        search = self._search
        for request in command.requests:
            if not _is_excluded(request, command):
                search.follow(request)

        merged = _merge_mentions(search.files)
        seen: dict[tuple[int, int], InputFile] = {}
        for file in search.files:  # the list grows when an object asks for a library
            if file.identity not in seen:
                seen[file.identity] = merged.get(file.identity, file)
                self._scan_file(seen[file.identity])
        files = list(seen.values())
        output = command.output or search.script_output or command.default_output

        sections = {file.path: _section_names(file.path) for file in files if file.file_type == identify.SHARED}
        sharing = [path for path, names in sections.items() if _shares_code(names)]
        indirect = self._indirect_sharing_libraries(list(sections), sharing, output)
        offloading = [path for path, names in sections.items() if names is None or ENTRIES_MARKER in names]
        return Inputs(
            command=command,
            files=files,
            objects=self._objects,
            search_dirs=search.dirs,
            missing=search.missing,
            output=output,
            symbols=SymbolFinder(files),
            mentions=search.mentions,
            scanner=self._scanner,
            has_lto=self._has_lto,
            archives_with_duplicate_names=frozenset(self._archives_with_duplicate_names),
            sharing_libraries=(*sharing, *indirect),
            offloading_libraries=tuple(offloading),
            fat_libraries=tuple(path for path, names in sections.items() if names and _FAT_BINARY_MARKER in names),
            reached_through=tuple(indirect.items()),
            rdc_libraries=tuple(path for path, names in sections.items() if names and _RDC_MARKER in names),
            files_with_wrappers=tuple(self._files_with_wrappers),
        )

    def _indirect_sharing_libraries(self, shared: list[str], sharing: list[str], output: str) -> dict[str, str]:
        """Map each library that shares device code, and that only other libraries need, to the linked one that leads to
        it.

        An installed library is not followed unless it shares device code itself, since that would slow every link. The
        checks at load time still apply to it.
        """

        def is_followed(path: str) -> bool:
            return path in sharing or not is_installed(path, [])

        if not any(map(is_followed, shared)):
            return {}
        from pylinkwrap.host.inputs.loader import Loader, with_origin

        folders = *self._command.link_paths, *with_origin(list(self._command.rpaths), output), *self._search.dirs
        indirect = Loader(shared, folders).libraries_behind(is_followed)
        # A library may be reached by several paths. Only the first counts.
        first_paths = {os.path.realpath(path): path for path in reversed([*shared, *indirect])}.values()
        return {
            path: first
            for path, first in indirect.items()
            if path in first_paths and _shares_code(_section_names(path))
        }

    def _scan_file(self, file: InputFile) -> None:
        """Add a file's offloading objects to the result, and follow its requests for libraries."""
        try:
            is_worth_remembering = self._cache.reuses_results and _is_slow_to_scan(file)
            scan = self._remembered_scan(file) if is_worth_remembering else self._scan(file)
        except OSError:
            return  # the real linker may manage it, and the output shows any entries that we missed
        self._objects += scan.objects
        self._has_lto = self._has_lto or scan.has_lto
        if scan.has_duplicate_names:
            self._archives_with_duplicate_names.add(file.path)
        if scan.has_wrappers:
            self._files_with_wrappers.append(file)
        for requests in scan.requests:
            self._follow_requests(requests)

    def _remembered_scan(self, file: InputFile) -> Scan:
        """Return the scan of a file from the cache, scanning the file if it is not there."""

        def read() -> object:
            return scans.plain_values(self._scan(file))

        inputs = self._markers, file.path, file.whole, file.lazy, scans.SHAPE
        return scans.restored(self._cache.memo_of_file("scan", file.path, read, inputs=inputs, is_scan=True))

    def _scan(self, file: InputFile) -> Scan:
        """Read an object, or each member of an archive, for device code, entries, LTO and requests for libraries."""
        members = []
        objects = []
        requests = {}
        has_lto = False
        has_wrappers = False
        for object_id, view in whole_contents_of(file):
            members.append(object_id.member)
            if _is_plain_elf(view, self._markers):
                continue
            lazy = not file.whole if object_id.archive else file.lazy
            if is_unsupported_elf(view):
                last_mebibyte = bytes(view[-(1 << 20) :])  # the section names are near the end
                if OFFLOAD_SECTION.encode() in last_mebibyte:
                    damage = "it has device code, but for that only 64-bit little-endian ELF is supported"
                    objects.append(HostObject(object_id, lazy, damage=damage))
            elif reader := reader_of(view):
                if host_object := self._scanner.scan(object_id, reader, lazy):
                    objects.append(host_object)
                has_lto = has_lto or reader.is_bitcode or reader.mentions(GCC_LTO)
                has_wrappers = has_wrappers or (not reader.is_bitcode and reader.mentions(WRAPPER_MARKER))
                requests[unless_damaged(reader.linker_requests, b"")] = True

        has_duplicate_names = len(set(members)) < len(members)
        return Scan(objects, list(requests), has_lto, has_duplicate_names, has_wrappers)

    def _follow_requests(self, requests: bytes) -> None:
        """Search for the libraries that an object names, even if the linker may not extract that object.

        A library too many is harmless: the trial link shows that none of its members is extracted.
        """
        if requests in self._requests_followed:
            return
        self._requests_followed.add(requests)
        if self._command.container == COFF:
            self._follow_directives(requests)
        elif (
            self._linker.search_rules.reads_dependent_libraries
            and "--no-dependent-libraries" not in self._command.words
        ):
            for name in filter(None, decode(requests).split("\0")):
                self._search.follow(InputRequest(name, line.SCRIPT if name.endswith((".a", ".so")) else line.LIBRARY))

    def _follow_directives(self, directives: bytes) -> None:
        """Search for the libraries that a COFF object names with /defaultlib."""
        from pylinkwrap.host.arguments import linkexe  # only Windows objects speak this dialect

        words = response.split(directives.replace(b"\0", b" ").removeprefix(b"\xef\xbb\xbf"), response.WINDOWS)
        for name, value in linkexe.split_options(words):
            request = InputRequest(linkexe.library_file(value), line.DEFAULT_LIBRARY, True)
            if name == "defaultlib" and not _is_excluded(request, self._command):
                self._search.follow(request if self._command.syntax == line.LINK else InputRequest(value, line.LIBRARY))


def _section_names(library: str) -> bytes | None:
    """Return a library's table of section names, or None if we cannot read it."""
    return unless_damaged(lambda: peek_section_names(read_file(library)), None)


def _shares_code(section_names: bytes | None) -> bool:
    """Tell whether a shared library exports device code, given the string table of its section names."""
    return SHARED_CODE_SECTION.encode() in (section_names or b"")


def _is_slow_to_scan(file: InputFile) -> bool:
    """Tell whether asking the cache is quicker than scanning the file.

    A thin archive is always scanned, because its members can change while the archive does not.
    """
    if file.file_type not in (identify.ARCHIVE, identify.OBJECT) or file.size < _LARGE:
        return False
    start = unless_damaged(lambda: bytes(read_file(file.path)[:8]), b"")
    return not start.startswith((b"\x7fELF", b"!<thin>"))


def _is_plain_elf(view: memoryview, markers: tuple[bytes, ...]) -> bool:
    """Tell whether this is an ELF object with none of the markers in its section names.

    That holds for nearly every object of nearly every link, so this has to be quick.
    """
    names = peek_section_names(view)
    if names is None:
        return False
    for marker in markers:  # noqa: SIM110  a generator would double the cost
        if marker in names:
            return False
    return True


def _merge_mentions(files: list[InputFile]) -> dict[tuple[int, int], InputFile]:
    """Map each file's identity to one `InputFile`, which is loaded as eagerly as any of its mentions asks."""
    merged: dict[tuple[int, int], InputFile] = {}
    for file in files:
        first = merged.setdefault(file.identity, file)
        if first is not file:
            merged[file.identity] = first._replace(whole=first.whole or file.whole, lazy=first.lazy and file.lazy)
    return merged


def _is_excluded(request: InputRequest, command: LinkCommand) -> bool:
    """Tell whether /nodefaultlib excludes the requested library."""
    excluded = command.excluded_libraries
    return request.how == line.DEFAULT_LIBRARY and ("" in excluded or request.name.lower() in excluded)
