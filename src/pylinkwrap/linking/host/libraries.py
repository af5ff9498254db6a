"""Makes the host link keep the archive members and shared libraries that only the output's device code uses.

A CPU image runs inside the host process. It calls into the program's static libraries, and needs the program to load
its shared ones.
"""

from __future__ import annotations

import os

from pylinkwrap.devices.table import loads_into_the_process
from pylinkwrap.formats import identify
from pylinkwrap.formats.data_object import DataSection
from pylinkwrap.formats.elf import ElfFile
from pylinkwrap.host.arguments.line import Additions
from pylinkwrap.host.inputs.collect import Inputs
from pylinkwrap.host.inputs.index import open_elf, reader_of, symbols_of
from pylinkwrap.host.inputs.loader import is_of_the_c_library, loader_name, needed_by
from pylinkwrap.host.inputs.search import InputFile
from pylinkwrap.linking.host.run import object_with
from pylinkwrap.model.image import Image
from pylinkwrap.model.link import Link, Restart
from pylinkwrap.model.registration import Registration
from pylinkwrap.model.selection import Selection
from pylinkwrap.symbols.mangling import describe


def unrequested_imports(images: list[Image], selection: Selection, inputs: Inputs, *, trusts_lto: bool) -> list[str]:
    """Return the symbols of static libraries that kernels use, and that the host code does not ask for.

    A reference in host bitcode counts only with `trusts_lto`. LTO may drop it, and mold then drops the member too.
    """
    imports: dict[str, str] = {}
    for image in images:
        imports |= {imported.host_name: imported.name for imported in image.imports if not imported.is_weak}

    for host_object in selection.extracted:
        if imports and (trusts_lto or not host_object.is_bitcode):
            for symbol in symbols_of(reader_of(host_object.id.byte_range.view())):
                if not symbol.defined and not symbol.weak:
                    imports.pop(symbol.name, None)

    names = set(imports.values())
    object_files = [file for file in inputs.files if file.file_type == identify.OBJECT and not file.lazy]
    return sorted(names - inputs.symbols.defined(names, object_files))


def request_members_for_images(link: Link, selection: Selection, images: list[Image]) -> None:
    """Raise Restart if a CPU kernel uses an archive member that the host does not, and the link has unused members.

    The first member may in turn extract one of those.
    """
    if not selection.unextracted:
        return
    requested = link.lessons.requested_symbols
    names = unrequested_imports(images, selection, link.inputs, trusts_lto=True)
    names = [name for name in names if name not in requested]
    if names:
        link = link._replace(lessons=link.lessons._replace(requested_symbols=requested.union(names)))
        reason = f"a kernel uses {describe(names[0])}, whose archive member may need others"
        raise Restart(link.with_options_first([f"--undefined={name}" for name in names]), reason)


def members_for_images(registration: Registration, inputs: Inputs) -> list[str]:
    """Return the options that make the host link extract the members that CPU images use.

    The options also export those members' thread-local variables, which an image can reach only through the loader.
    """
    images = list(registration.images)
    names = unrequested_imports(images, registration.selection, inputs, trusts_lto=False)
    options = [f"--undefined={name}" for name in names]

    thread_local: set[str] = set()
    for image in images:
        thread_local.update(imported.name for imported in image.imports if imported.is_thread_local)
    return options + [f"--export-dynamic-symbol={name}" for name in sorted(thread_local)]


def advice_on_members(registration: Registration, inputs: Inputs) -> list[str]:
    """Return a note for a failed host link, naming an archive member that we forced in because a kernel uses it."""
    images = list(registration.images)
    names = unrequested_imports(images, registration.selection, inputs, trusts_lto=True)
    for image in images:
        for imported in image.imports:
            if imported.name in names:
                return [
                    f"a kernel uses {describe(imported.name)}, so the program was linked with its member of"
                    f" {imported.library}. If that is the trouble, give the image its own copy with"
                    f" -Xoffload-linker {imported.library}"
                ]
    return []


def keeping_needed(registration: Registration, more: list[str], link: Link) -> Additions:
    """Return the additions that make the output load the libraries that its device code needs, even under --as-needed.

    `more` are the paths of further libraries to keep.
    """
    needed = {*registration.imported.needed, *_libraries_of_images(registration, link.inputs), *more}
    options = []
    uses = DataSection(".rodata")
    for file in link.inputs.files:
        if file.path not in needed:
            continue
        folder, name = os.path.split(file.path)
        options += [f"-L{folder}", f"-l:{name}"] if file.searched else [file.path]
        # mold ignores a second mention, so it has to see a use. mold 3 counts only a use by an object.
        if link.linker.flavour.goes_by_first_mention:
            uses.mentioned += _own_symbol(file, link.inputs)
    if not options:
        return Additions()

    objects = object_with([uses] if uses.mentioned else [], "uses.o", link)
    return Additions(objects, ("--push-state", "-Bdynamic", "--no-as-needed", *options, "--pop-state"))


def _libraries_of_images(registration: Registration, inputs: Inputs) -> list[str]:
    """Return the paths of the link's shared libraries that a CPU image needs.

    The output has to load them for the image, which cannot follow $ORIGIN, and which packaging tools cannot see.
    """
    names = set()
    for image in filter(loads_into_the_process, registration.images):
        names.update(needed_by(ElfFile(image.content.view())))
    names = {name for name in names if not is_of_the_c_library(name)}
    if not names:
        return []
    return [file.path for file in inputs.files if file.file_type == identify.SHARED and loader_name(file.path) in names]


def _own_symbol(library: InputFile, inputs: Inputs) -> list[str]:
    """Return a list with one symbol that only this library defines, or an empty list. A strong symbol is preferred."""
    others = [file for file in inputs.files if file is not library]
    exported = [symbol for symbol in symbols_of(open_elf(library.path)) if symbol.defined]
    for symbol in sorted(exported, key=lambda symbol: symbol.weak):
        if not inputs.symbols.defined({symbol.name}, others):
            return [symbol.name]
    return []
