"""The libraries that the output has to bring for its device code, although its host code may use nothing of them."""

from __future__ import annotations

import os
from itertools import islice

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
    """What only kernels use of static libraries. LTO may drop a reference, and mold then lets go of the member."""
    imports = {
        imported.host_name: imported.name for image in images for imported in image.imports if not imported.is_weak
    }
    for host_object in (
        host_object for host_object in selection.extracted if imports and (trusts_lto or not host_object.is_bitcode)
    ):
        for symbol in symbols_of(reader_of(host_object.id.byte_range.view())):
            if not symbol.defined and not symbol.weak:
                imports.pop(symbol.name, None)
    objects, names = (
        [file for file in inputs.files if file.file_type == identify.OBJECT and not file.lazy],
        set(imports.values()),
    )
    return sorted(names - inputs.symbols.defined(names, objects))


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
    """The options that make the host take those members, and show the loader their thread-local variables."""
    images = list(registration.images)
    names = unrequested_imports(images, registration.selection, inputs, trusts_lto=False)
    exported = sorted({imported.name for image in images for imported in image.imports if imported.is_thread_local})
    return [f"--undefined={name}" for name in names] + [f"--export-dynamic-symbol={name}" for name in exported]


def advice_on_members(registration: Registration, inputs: Inputs) -> list[str]:
    """For a host link that fails. It may not have taken those members without us."""
    images = list(registration.images)
    names = unrequested_imports(images, registration.selection, inputs, trusts_lto=True)
    unrequested = (imported for image in images for imported in image.imports if imported.name in names)
    return [
        f"a kernel uses {describe(imported.name)}, so the program was linked with its member of"
        f" {imported.library}. If that is"
        f" the trouble, give the image its own copy with -Xoffload-linker {imported.library}"
        for imported in islice(unrequested, 1)
    ]


def keeping_needed(registration: Registration, more: list[str], link: Link) -> Additions:
    """What keeps shared libraries among those that the output loads, even under --as-needed."""
    wanted = {*registration.imported.needed, *_libraries_of_images(registration, link.inputs), *more}
    options, uses = [], DataSection(".rodata")
    for file in (file for file in link.inputs.files if file.path in wanted):
        folder, name = os.path.split(file.path)
        options += [f"-L{folder}", f"-l:{name}"] if file.searched else [file.path]
        if link.linker.flavour.goes_by_first_mention:  # so it has to see a use, and mold 3 counts only an object's
            uses.mentioned += _own_symbol(file, link.inputs)
    if not options:
        return Additions()
    objects = object_with([uses] if uses.mentioned else [], "uses.o", link)
    return Additions(objects, ("--push-state", "-Bdynamic", "--no-as-needed", *options, "--pop-state"))


def _libraries_of_images(registration: Registration, inputs: Inputs) -> list[str]:
    """The output loads a CPU image's libraries for it. The image cannot follow $ORIGIN, and packaging cannot see it."""
    images = (image for image in registration.images if loads_into_the_process(image))
    needed = {name for image in images for name in needed_by(ElfFile(image.content.view()))}
    needed = {name for name in needed if not is_of_the_c_library(name)}
    shared = (file.path for file in inputs.files if file.file_type == identify.SHARED)
    return [path for path in shared if loader_name(path) in needed] if needed else []


def _own_symbol(library: InputFile, inputs: Inputs) -> list[str]:
    """One that no other input defines, if it has any. A strong one is the surest."""
    others = [file for file in inputs.files if file is not library]
    exported = sorted(
        (symbol for symbol in symbols_of(open_elf(library.path)) if symbol.defined), key=lambda symbol: symbol.weak
    )
    return next(([symbol.name] for symbol in exported if not inputs.symbols.defined({symbol.name}, others)), [])
