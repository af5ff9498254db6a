"""Reads the objects that `nvcc -dlink` has made, to learn which objects each was made from, and how."""

from __future__ import annotations

import os

from pylinkwrap.formats import cubin, fatbin, identify
from pylinkwrap.formats.binary import ByteRange, ObjectId, decode
from pylinkwrap.formats.elf import ElfFile
from pylinkwrap.host.arguments.line import EXECUTABLE
from pylinkwrap.host.inputs.collect import Inputs
from pylinkwrap.host.inputs.index import reader_of
from pylinkwrap.host.inputs.objects import HostObject
from pylinkwrap.producers.nvcc.libraries import LinkedModule
from pylinkwrap.producers.nvcc.objects import (
    FUNCTION_PREFIX,
    ID_SECTION,
    LINKED_SECTION,
    EntrySummary,
    code_of,
    entries_of,
    source_file_of,
    wrapper_for,
)
from pylinkwrap.record import Record

# The options of nvlink that change the image.
_NVLINK_FLAGS = ("-g", "-use-host-info", "-ignore-host-info", "-keep-system-libraries", "-preserve-relocs",
                 "-suppress-debug-info", "-device-stack-protector")  # fmt: skip
_WITH_VALUE = ("-kernels-used", "-variables-used", "-Xnvvm", "-Ofc", "-split-compile", "-split-compile-extended")
_SET_BY_NVLINK = {"-arch": 2, "-m": 2, "-c": 1}  # among the options of ptxas, each with its number of words


class EarlierLink(Record):
    """An object from `nvcc -dlink`."""

    host_object: HostObject
    defines: tuple[str, ...]  # the registration functions, in the order in which nvlink read their objects
    served: tuple[HostObject, ...]  # those of its objects that we found; a shared library may stand for several

    @property
    def is_merged(self) -> bool:
        """Tell whether `ld -r` has merged the link with some of its objects."""
        return any(host_object.id == self.host_object.id for host_object in self.served)

    def archs(self) -> list[str]:
        """Return the architectures for which the link has an image."""
        return [entry.arch for entry in entries_of(self.host_object, LINKED_SECTION) if entry.kind == fatbin.CUBIN]

    def images(self) -> list[ByteRange]:
        """Return the cubin for each of `archs`."""
        contents = [code.content for code in code_of(self.host_object, LINKED_SECTION)]
        return [content for content in contents if identify.is_elf(content.view())]

    def relocatable_entries(self) -> list[EntrySummary]:
        """Return the entries of the fat binaries of all objects that the link serves."""
        entries: list[EntrySummary] = []
        for host_object in self.served:
            entries += entries_of(host_object, fatbin.RELOCATABLE_SECTION)
        return entries

    def missing(self) -> set[str]:
        """Return the registration functions whose objects we did not find."""
        missing = set(self.defines)
        for host_object in self.served:
            missing.difference_update(host_object.registration_symbols)
        return missing


def earlier_links(inputs: Inputs, extracted: set[ObjectId], libraries: list[LinkedModule]) -> list[EarlierLink]:
    """Find the objects from `nvcc -dlink` among the inputs, whether or not the host link extracts them."""
    nvcc_objects = [host_object for host_object in inputs.objects if "nvcc" in host_object.producers]

    # If several inputs have the same object, the host link uses the one it extracts, or else a shared library's.
    owners: dict[str, HostObject | LinkedModule] = {}
    for host_object in nvcc_objects:
        if host_object.id in extracted:
            for name in host_object.registration_symbols:
                owners.setdefault(name, host_object)
    for library in libraries:
        for name in library.unlinked:
            owners.setdefault(name, library)
    for host_object in nvcc_objects:
        for name in host_object.registration_symbols:
            owners.setdefault(name, host_object)

    links = []
    for host_object in nvcc_objects:
        if host_object.registration_symbols:
            continue
        defines = _registration_functions(host_object)
        if not defines:
            continue

        # `ld -r` may have merged the link with some of its objects. It then defines their wrappers too.
        wrappers = ElfFile(host_object.id.byte_range.view()).defined_among(set(map(wrapper_for, defines)))
        merged_functions = tuple(name for name in defines if wrapper_for(name) in wrappers)
        merged = host_object._replace(registration_symbols=merged_functions)
        served = _objects_of(defines, owners | dict.fromkeys(merged_functions, merged), host_object.machine)
        links.append(EarlierLink(host_object, defines, served))
    return links


def _registration_functions(host_object: HostObject) -> tuple[str, ...]:
    """Return the registration functions that an object defines, in the order in which nvlink listed their ids."""
    reader = reader_of(host_object.id.byte_range.view())
    if not isinstance(reader, ElfFile) or not reader.may_name(FUNCTION_PREFIX.encode()):
        return ()

    positions = {}
    for symbol in reader.symbol_table():
        if symbol.section and symbol.name.startswith(FUNCTION_PREFIX):
            positions[symbol.name] = (symbol.section, symbol.value)

    listed = []
    for section in reader.sections_named(ID_SECTION):
        for text in decode(section).split("\0"):
            name = FUNCTION_PREFIX + text.removeprefix("def ")
            if text.startswith("def ") and name in positions:
                listed.append(name)

    # nvcc compiles a string and a function for each id. When GCC optimises, it emits the strings from the last to the
    # first, and the functions still from the first to the last.
    if listed and positions[listed[0]] > positions[listed[-1]]:
        listed.reverse()
    return tuple(dict.fromkeys([*listed, *sorted(positions)]))


def _objects_of(
    names: tuple[str, ...], owners: dict[str, HostObject | LinkedModule], machine: str
) -> tuple[HostObject, ...]:
    """Return the objects that call these registration functions. Those of one shared library become one object."""
    objects: dict[ObjectId, HostObject] = {}
    for name in names:
        owner = owners.get(name)
        if isinstance(owner, HostObject):
            objects[owner.id] = owner
        elif owner is not None:
            object_id = ObjectId(owner.path, 0, os.path.getsize(owner.path))
            library = objects.get(object_id, HostObject(object_id, False, ("nvcc",), machine=machine))
            objects[object_id] = library._replace(registration_symbols=(*library.registration_symbols, name))
    return tuple(objects.values())


def lacks_objects(link: EarlierLink, unlinked: list[HostObject], inputs: Inputs) -> bool:
    """Tell whether an object that the link was made from is gone, or has another id after an edit.

    `unlinked` are the objects that no earlier link serves.
    """
    missing = link.missing()
    if inputs.command.output_kind != EXECUTABLE:  # a library may leave an object to the program
        edited: set[str | None] = set()
        for host_object in unlinked:
            edited.update(map(source_file_of, host_object.registration_symbols))
        edited.discard(None)
        missing = {name for name in missing if source_file_of(name) in edited}
    wrappers = set(map(wrapper_for, missing))
    return bool(wrappers - inputs.symbols.defined(wrappers))


def is_part_of_a_package(link: EarlierLink, inputs: Inputs) -> bool:
    """Tell whether a package manager has installed the link and all its objects as one file."""
    path = link.host_object.id.path
    return all(host_object.id.path == path for host_object in link.served) and inputs.is_installed(path)


def can_be_done_again(link: EarlierLink, inputs: Inputs) -> bool:
    """Tell whether the link belongs to the user's build, and all its objects are ours to link with other options."""
    if link.missing() or link.is_merged or is_part_of_a_package(link, inputs):
        return False
    return not any(host_object.is_bitcode or host_object.id.path in inputs.rdc_libraries for host_object in link.served)


def superfluous_links(links: list[EarlierLink]) -> list[EarlierLink]:
    """Return the links that have to go so that no object is in two, which would be a duplicate symbol for the host.

    Bazel gives each library a link of its own objects and those of its dependencies. Of links that overlap, one stays
    if it has all their objects. Otherwise all go, and their objects get a new image.
    """
    groups: list[tuple[set[str], list[EarlierLink]]] = []  # the functions and the members of each group that overlaps
    for link in links:
        functions = set(link.defines)
        members = [link]
        for group in [group for group in groups if not functions.isdisjoint(group[0])]:
            groups.remove(group)
            functions |= group[0]
            members += group[1]
        groups.append((functions, members))

    superfluous = []
    for functions, members in groups:
        complete = next((link for link in members if functions == set(link.defines)), None)
        superfluous += [link for link in members if link is not complete and not link.is_merged]
    return superfluous


class LinkSettings(Record):
    """How `nvcc -dlink` ran nvlink, as far as the image shows."""

    options: tuple[str, ...] = ()
    uses_ir: bool = True


def settings_of(link: EarlierLink) -> LinkSettings:
    """Recover nvlink's options from the link's first image."""
    images = link.images()
    if not images:
        return LinkSettings()
    image = ElfFile(images[0].view())
    tools = cubin.tool_options(image)
    nvlink = tools.get("nvlink", [])

    options = [word for word in nvlink if word in _NVLINK_FLAGS]
    for word, value in zip(nvlink, nvlink[1:], strict=False):
        if word in _WITH_VALUE:
            options.append(f"{word}={value}")

    # If all code went through LTO, the image is the output of ptxas, and has no note from nvlink.
    uses_ir = not nvlink or "-dlto" in nvlink or "-lto" in nvlink
    if uses_ir and any(entry.kind == fatbin.LTO_IR for entry in link.relocatable_entries()):
        options += _lto_options(tools.get("ptxas"), image)
    return LinkSettings(tuple(options), uses_ir)


def _lto_options(ptxas: list[str] | None, image: ElfFile) -> list[str]:
    """Return the options that make nvlink's LTO run ptxas as it ran for the image."""
    if ptxas is None:
        limit = cubin.register_limit(image)
        return [f"-maxrregcount={limit}"] if limit else []

    words = []
    at = 0
    while at < len(ptxas):
        if ptxas[at] not in _SET_BY_NVLINK:
            words.append(ptxas[at])
        at += _SET_BY_NVLINK.get(ptxas[at], 1)
    return ["-Xptxas", " ".join(words)] if words else []
