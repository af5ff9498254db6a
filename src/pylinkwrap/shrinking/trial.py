"""Runs the trial link of `--gc-kernels`, which collects garbage and so shows which kernels' handles the host can reach.

The trial gets edited copies of the objects, with marker symbols whose names nothing else can have:

- One at each static handle, because static handles of different objects may share a name.
- An absolute one, which shows that the linker has read the copy. Without it, all of the object's kernels stay.
- One in each custom section that has to stay. If the real link collects no garbage, the program may walk such a
  section as a table, although nothing refers to it.
"""

from __future__ import annotations

import re

from pylinkwrap.errors import FormatError
from pylinkwrap.formats import elf, elf_sections, elf_symbols, identify
from pylinkwrap.formats.binary import ObjectId, decode, encode, read_file
from pylinkwrap.formats.elf_edit import ABSOLUTE, Marker, with_markers
from pylinkwrap.formats.elf_sections import ElfSection
from pylinkwrap.formats.entries import is_entry_section
from pylinkwrap.formats.object_file import WRAPPER_MARKER, ObjectFile
from pylinkwrap.host.arguments import ld
from pylinkwrap.host.arguments.line import Additions
from pylinkwrap.host.inputs.collect import GCC_LTO, Inputs
from pylinkwrap.host.inputs.index import open_elf, reader_of, symbols_of
from pylinkwrap.host.inputs.objects import HostObject
from pylinkwrap.host.inputs.search import SCRIPT
from pylinkwrap.host.trials import TrialLinker
from pylinkwrap.model.link import Link
from pylinkwrap.runtimes.table import fat_binary_sections, folders_the_line_lacks
from pylinkwrap.shrinking.handles import REGISTERING_FUNCTIONS, find_handles, has_shared_sections, without_registration
from pylinkwrap.shrinking.splitting import can_split, with_own_sections

_MARKER = "__pylinkwrap_marker_"
_STRIPPING = (*ld.STRIPS_ALL, "S", "strip-debug", "x", "discard-all", "retain-symbols-file")
# What --print-gc-sections prints: the first form is GNU ld's and gold's, and the second is lld's and mold's.
_REMOVED_SECTION = re.compile(r"removing unused section (?:(?:from )?'([^'\n]*)' in file |[^\n]*:\(([^\n]*)\)(?:\n|$))")
# The sections that compilers make. Code reaches what is in those through relocations.
_USUAL_SECTION = re.compile(
    r"\.(?:l?text|l?rodata|l?data1?|l?bss|tdata|tbss|eh_frame|gcc_except_table|sframe|tm_clone_table|note|comment"
    r"|group|gnu|llvm|pylinkwrap)(?:\.|$)|\.(?:z?debug_|llvm_|nvHR|hip_gpubin)|__nv_|__CLANG_OFFLOAD_BUNDLE__"
)
# A user may have chosen such a name too, unless the rest is a mangled name or one of the compilers' own.
_DATA_SUBSECTION = re.compile(
    r"\.(?:rodata|data(?:\.rel\.ro|\.rel)?+(?:\.local)?+)\.(?!_[ZR_]|\.|str\d|cst\d|DW\.|anon\.|switch\.table|rel\b)."
)
_ALIAS = re.compile(r'=\s*"?([A-Za-z_][\w.$]*)"?\s*[-+;]')


class TrialFailed(Exception):
    """The trial link cannot tell which kernels are unused. The argument is the reason."""


class KernelTrial:
    """Finds the kernels that no host code can launch."""

    def __init__(self, kernels: list[tuple[HostObject, set[str]]], link: Link) -> None:
        """`kernels` has each object that registers something, with the device names of its kernels."""
        self._link = link
        self._files: dict[ObjectId, elf.ElfFile] = {}  # the objects that the trial gets a copy of
        self._markers: dict[ObjectId, list[Marker]] = {}
        self._handle_symbols: dict[
            ObjectId, list[elf_symbols.ElfSymbol]
        ] = {}  # for each object that registers something
        self._marker_count = 0
        self._object_markers: dict[str, set[str]] = {}  # by kernel: the markers of the objects that have it
        self._handles: dict[str, set[str]] = {}  # by kernel: the symbols whose survival shows that it is used
        self.unwatched_kernels: set[str] = set()  # the kernels with a handle that we cannot watch
        self._roots = _aliased_symbols(link.inputs)  # the symbols that stay in any case
        self._settled_sections: set[str] = set()  # custom sections that have a marker, or that are never loaded
        self._linker: TrialLinker | None = None
        self._kernels = kernels
        for host_object, names in kernels:
            self._watch(host_object, names)

    def unused_kernels(self, additions: Additions) -> set[str]:
        """Return the kernels of which no handle survives a link with these additions. Raises TrialFailed."""
        survivors, removed = self._run(additions)
        if self._keep_sections(self._custom_among(removed)):
            survivors, removed = self._run(additions)
        if custom := {name for name in self._custom_among(removed) if not _DATA_SUBSECTION.match(name)}:
            raise TrialFailed(
                f"the program may use the section {min(custom)}, which nothing refers to. Link with --gc-sections if"
                " it does not"
            )

        unused = set()
        for kernel, handles in self._handles.items():
            if self._object_markers[kernel] <= survivors and handles.isdisjoint(survivors):
                unused.add(kernel)
        return unused - self.unwatched_kernels

    def used_after_all(self, removed: frozenset[str], additions: Additions) -> frozenset[str]:
        """Return the removed kernels that the host can launch once our own objects and options are in the link.

        Those may extract archive members or keep shared libraries, and then the trial is repeated with them.
        """
        if not _may_bring_host_code(additions, self._link.inputs):
            return frozenset()
        try:
            return removed.intersection(self._handles) - self.unused_kernels(additions)
        except TrialFailed:
            return removed

    def coarse_objects(self, unused: set[str]) -> list[str]:
        """Return the labels of the objects in which a kernel may stay only because it shares a section."""
        labels = []
        for host_object, kernels in self._kernels:
            file = self._files.get(host_object.id)
            if file and kernels - unused and has_shared_sections(file) and not can_split(file):
                labels.append(host_object.label)
        return labels

    def unwatched_objects(self) -> list[str]:
        """Return the labels of the objects that have a kernel whose handle the trial cannot watch."""
        return [host_object.label for host_object, kernels in self._kernels if kernels & self.unwatched_kernels]

    def _watch(self, host_object: HostObject, kernels: set[str]) -> None:
        """Choose the symbols whose survival will show that an object's kernels are used, and note those without one."""
        file = editable_file(reader_of(host_object.id.byte_range.view()))
        if file is None:
            self.unwatched_kernels |= kernels
            return
        self._files[host_object.id] = file
        object_marker = self._add_marker(host_object.id, ABSOLUTE, 0)
        handles = find_handles(file, host_object, kernels)
        self.unwatched_kernels |= kernels - handles.keys()
        self._handle_symbols[host_object.id] = []
        for kernel, symbols in handles.items():
            self._handle_symbols[host_object.id] += symbols
            self._object_markers.setdefault(kernel, set()).add(object_marker)
            for symbol in symbols:
                is_static = symbol.binding == elf_symbols.STB_LOCAL
                name = self._add_marker(host_object.id, symbol.section, symbol.value) if is_static else symbol.name
                self._handles.setdefault(kernel, set()).add(name)

    def _add_marker(self, object_id: ObjectId, section: int, offset: int) -> str:
        """Plan a marker symbol at this place in the object's copy, and return its name."""
        self._marker_count += 1
        marker = Marker(f"{_MARKER}{self._marker_count}", section, offset)
        self._markers.setdefault(object_id, []).append(marker)
        return marker.name

    def _custom_among(self, removed: set[str]) -> set[str]:
        """Return those of the removed sections that the real link keeps, and that a program might walk."""
        if self._link.command.collects_garbage:
            return set()
        custom = set()
        for name in removed - self._settled_sections:
            is_of_offloading = is_entry_section(name) or name in fat_binary_sections() or WRAPPER_MARKER in encode(name)
            is_usual = _USUAL_SECTION.match(name) and not _DATA_SUBSECTION.match(name)
            if not is_of_offloading and not is_usual:
                custom.add(name)
        return custom

    def _keep_sections(self, names: set[str]) -> bool:
        """Make the sections of these names roots, in every object that we can edit. Tell whether there are any."""
        if not names:
            return False
        known_roots = len(self._roots)
        loaded = set()
        not_loaded = set()
        for object_id, reader in self._link.inputs.symbols.objects():
            file = editable_file(reader)
            if file is None:
                continue
            for section in file.sections:
                if section.name not in names or _is_named_by_the_compiler(section, file):
                    continue
                if section.flags & elf_sections.SHF_ALLOC:
                    loaded.add(section.name)
                    self._files.setdefault(object_id, file)
                    self._roots.append(self._add_marker(object_id, section.number, 0))
                else:
                    not_loaded.add(section.name)
        self._settled_sections |= not_loaded - loaded
        if len(self._roots) > known_roots:
            self._linker = None
        return self._linker is None

    def _run(self, additions: Additions) -> tuple[set[str], set[str]]:
        """Run the trial, and return the names of the symbols that survive and of the sections that do not."""
        linker = self._linker = self._linker or self._linker_for_copies()
        command = self._link.command
        options = [*additions.options, "--gc-sections", "--print-gc-sections", "--unresolved-symbols=ignore-all"]
        options += self._link.linker.flavour.keep_entries(command, [])
        options += [f"--undefined={root}" for root in self._roots]
        # Debug information only costs time here, but mold 1 leaves out the hidden symbols with it.
        for saving in (["--strip-debug"], []):
            finished = linker.run(additions._replace(options=(*options, *saving)))
            if finished.status:
                complaints = [text for text in finished.stderr.splitlines() if "unused section" not in text]
                raise TrialFailed(": ".join(["its trial link failed", *complaints[:1]]))
            survivors = _defined_symbols(linker.output)
            if any(name.startswith(_MARKER) for name in survivors):
                break
        removed = {gnu or llvm for gnu, llvm in _REMOVED_SECTION.findall(finished.printed)}
        return survivors, removed

    def _linker_for_copies(self) -> TrialLinker:
        """Write the edited copies of the objects, and return a linker that reads them in place of the originals."""
        try:
            replacements = {object_id: self._copy_of(object_id) for object_id in self._files}
            edited = self._link.with_objects_replaced(replacements)
        except FormatError as error:
            raise TrialFailed(f"an input cannot be edited for its trial link: {error}") from None
        folders = folders_the_line_lacks(self._link)
        return TrialLinker(edited.linker, folders, _STRIPPING)

    def _copy_of(self, object_id: ObjectId) -> bytes:
        """Return the content of the trial's copy of an object."""
        file = self._files[object_id]
        markers = self._markers[object_id]
        if object_id not in self._handle_symbols:
            return with_markers(file, markers)

        file = elf.ElfFile(memoryview(without_registration(file)))
        file = elf.ElfFile(memoryview(with_markers(file, markers)))
        prefix = f"{markers[0].name}_part_"
        return with_own_sections(file, self._handle_symbols[object_id], REGISTERING_FUNCTIONS.match, prefix)


def _aliased_symbols(inputs: Inputs) -> list[str]:
    """Return the symbols that `--defsym` or a linker script gives another name. mold 1 would collect them."""
    assignments = [f"{assignment};" for assignment in inputs.command.assignments]
    assignments += [decode(read_file(file.path)) for file in inputs.files if file.file_type == SCRIPT]
    symbols = []
    for text in assignments:
        symbols += _ALIAS.findall(text)
    return symbols


def _is_named_by_the_compiler(section: ElfSection, file: elf.ElfFile) -> bool:
    """Tell whether a section such as `.data.table` cannot be a custom table that leads to code.

    With -fdata-sections, the name ends with that of the section's variable, or of the function whose jump table it is.
    """
    if not _DATA_SUBSECTION.match(section.name):
        return False
    if next(file.relocations(section), None) is None:
        return True
    return any(symbol.name and section.name.endswith(f".{symbol.name}") for symbol in file.symbol_table())


def _may_bring_host_code(additions: Additions, inputs: Inputs) -> bool:
    """Tell whether the additions keep a shared library, or refer to anything that a lazy input defines."""
    if "--no-as-needed" in additions.options:
        return True
    names = {option.partition("=")[2] for option in additions.options if option.startswith("--undefined=")}
    for path in additions.objects:
        names.update(symbol.name for symbol in symbols_of(reader_of(read_file(path))) if not symbol.defined)
    lazy_files = [file for file in inputs.files if file.lazy or file.file_type == identify.ARCHIVE]
    return bool(inputs.symbols.defined(names, lazy_files))


def editable_file(reader: ObjectFile | None) -> elf.ElfFile | None:
    """Return the object if the linker would read our edits. With LTO it reads the IR instead."""
    if not isinstance(reader, elf.ElfFile):
        return None
    return None if reader.mentions(GCC_LTO) or reader.mentions(b".llvm.lto") else reader


def _defined_symbols(path: str) -> set[str]:
    """Return the names of the symbols that a linked file defines, without their versions."""
    output = open_elf(path)
    symbols = output.symbol_table(elf_sections.SHT_SYMTAB) if output else []
    return {symbol.name.partition("@")[0] for symbol in symbols if symbol.section}
