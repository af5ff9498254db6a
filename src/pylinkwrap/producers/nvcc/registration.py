"""Writes the objects that register our images of nvcc's code. nvcc's own link compiles its `link.stub` for that.

They define the registration functions that the constructors of nvcc's objects call. A function for one of the output's
own objects is hidden, because another module may have a copy of that object, and an image of its own for it.
"""

from __future__ import annotations

import os
from struct import pack

from pylinkwrap.device_link.host_platform import Platform, compiled_once, host_platform
from pylinkwrap.formats import fatbin, trampolines
from pylinkwrap.formats.binary import ByteRange, encode
from pylinkwrap.formats.data_object import EXPORTED, HIDDEN, DataObject, DataSection
from pylinkwrap.host.arguments.line import SHARED_LIBRARY
from pylinkwrap.model.link import Link
from pylinkwrap.producers.base import VendorLinkResult
from pylinkwrap.producers.nvcc.constructors import constructor_for
from pylinkwrap.producers.nvcc.objects import LINKED_SECTION, wrapper_for
from pylinkwrap.record import Record
from pylinkwrap.runtimes.base import SOURCES
from pylinkwrap.runtimes.table import runtime_for

_FOLDER = os.path.dirname(os.path.abspath(__file__))
_SOURCES = [os.path.join(_FOLDER, name) for name in ("registration.c", "loaded_modules.h")]
_SHARED_SOURCES = [
    os.path.join(_FOLDER, "shared_registration.c"),
    os.path.join(SOURCES, "sharing.h"),
    os.path.join(SOURCES, "registration.h"),
]
SHARING_KIND = 16  # tells modules with nvcc's code from those of the runtimes, whose numbers are LLVM's offload kinds
_WITH_PARTS = 2  # the version of a wrapper that lists the fat binaries which it was linked from

# The flags of a `struct object` in registration.c.
_LOOKS_UP = 1
_IS_EXTRA = 2
_HAS_OWN_LINK = 4


class Caller(Record):
    """One of nvcc's objects, as the caller of a registration function."""

    function: str
    is_in_another_module: bool = False  # so the function has to be exported
    is_extra: bool = False  # an archive member that the host link extracts only because we ask for it
    is_private: bool = False  # no other module's device link may use this copy of the object
    is_defined_twice: bool = False  # an object from `nvcc -dlink` that we cannot drop also defines the function
    is_beside_its_definition: bool = False  # `ld -r` has merged the two, so --wrap does not apply to the call
    can_import: bool = False  # the linker can leave the function undefined and weak


def registration_for(
    fat_binary: list[ByteRange] | None, callers: list[Caller], number: int, link: Link
) -> VendorLinkResult:
    """Return the objects and the linker options that register the output's image with that number.

    Without a fat binary, the calls are passed on to the object from `nvcc -dlink` that is in the output.
    """
    platform = host_platform(link.inputs, link.options.host_triple)
    suffix = f"_{number}" if number else ""
    plan = f"__pylinkwrap_nvcc{suffix}"
    arrive = f"__pylinkwrap_nvcc_arrive{suffix}"
    is_library = link.command.output_kind == SHARED_LIBRARY

    data = DataObject(platform.container)
    _write_plan(data, plan, fat_binary, len(callers))
    imported = set()
    for caller in callers:
        imports = is_library and not _overrides(caller) and (caller.can_import or caller.is_defined_twice)
        _write_caller(data, caller, imports=imports, has_own_link=fat_binary is None)
        if imports:
            imported.add(caller.function)
    functions, options = _registration_functions(callers, imported, arrive, platform)
    content = platform.data_object([*data.sections.values(), functions])

    flags = [f"-DPLAN={plan}", f"-DARRIVE={arrive}"]
    if is_library:
        flags.append("-DIN_LIBRARY")
    code = compiled_once(f"nvcc{suffix}", _SOURCES, flags, platform, link)
    tables = link.runner.write(f"nvcc-registration{suffix}.o", content)
    return VendorLinkResult(objects=(code, tables), options=tuple(options), runtimes=("cuda",))


def shared_registration_for(
    fat_binary: list[ByteRange], imported_parts: list[ByteRange], callers: list[Caller], link: Link
) -> VendorLinkResult:
    """Return the objects and the linker options that register an image which several modules may share.

    `callers` are the output's own objects. `imported_parts` are the fat binaries of the other modules' objects, from
    which the driver can link for a GPU that has no image.
    """
    platform = host_platform(link.inputs, link.options.host_triple)
    image = "__pylinkwrap_nvcc_shared"
    arrive = "__pylinkwrap_nvcc_shared_arrive"
    data = DataObject(platform.container)
    variables = data.variables

    variables.label("parts")
    for number, part in enumerate(imported_parts):
        unlinked = data.section(fatbin.RELOCATABLE_SECTION)
        unlinked.label(f"part{number}")
        unlinked.add_ranges([part])
        variables.add_pointer(f"part{number}")
    variables.add(bytes(8 * (len(callers) + 1)))
    _write_wrapper(data, fat_binary or None)

    variables.label(image, HIDDEN)
    variables.add_pointer("wrapper")
    variables.add_words(0, len(callers))
    variables.add_pointer("objects")
    variables.label("objects")
    for caller in callers:
        variables.add_pointer(constructor_for(caller.function))
        variables.add_pointer(wrapper_for(caller.function))
        variables.add_words(caller.is_private, 0)
        variables.hidden.append(wrapper_for(caller.function))
    variables.add_words(0)

    functions, options = _registration_functions(callers, set(), arrive, platform)
    flags = [f"-DIMAGE={image}", f"-DARRIVE={arrive}", f"-DKIND={SHARING_KIND}", "-I", SOURCES]
    code = compiled_once("nvcc-shared", _SHARED_SOURCES, flags, platform, link)
    tables = link.runner.write("nvcc-shared.o", platform.data_object([*data.sections.values(), functions]))
    return VendorLinkResult(objects=(code, tables), options=tuple(options), runtimes=("cuda",))


def _overrides(caller: Caller) -> bool:
    """Tell whether only --defsym can lead the object's call away from an earlier link's definition."""
    return caller.is_defined_twice and (caller.is_in_another_module or caller.is_beside_its_definition)


def _registration_functions(
    callers: list[Caller], imported: set[str], arrive: str, platform: Platform
) -> tuple[DataSection, list[str]]:
    """Return the section and the linker options that lead each object's call to the function `arrive`.

    The output also imports the functions that are named in `imported`.
    """
    scopes = {}
    options = []
    for caller in callers:
        name = caller.function
        if _overrides(caller):
            scopes[f"__wrap_{name}"] = EXPORTED  # GNU ld gives an alias the visibility of its target
            options.append(f"--defsym={name}=__wrap_{name}")
        elif caller.is_in_another_module:
            scopes[name] = EXPORTED
        elif name in imported or caller.is_defined_twice:
            scopes[f"__wrap_{name}"] = HIDDEN
            options.append(f"--wrap={name}")
        else:
            scopes[name] = HIDDEN

    aliases = trampolines.aliases(platform.machine, list(scopes), arrive)
    aliases.labels = [label._replace(scope=scopes[label.name]) for label in aliases.labels]
    return aliases, options


def stand_ins_for(wrappers: list[str], link: Link) -> VendorLinkResult:
    """Return an object that defines fat binary wrappers which only a replaced `nvcc -dlink` object refers to."""
    if not wrappers:
        return VendorLinkResult()
    section = DataSection(".rodata")
    for wrapper in wrappers:
        section.label(wrapper, HIDDEN)
    section.add_words(0)
    platform = host_platform(link.inputs, link.options.host_triple)
    return VendorLinkResult((link.runner.write("nvcc-stand-ins.o", platform.data_object([section])),))


def _write_plan(data: DataObject, name: str, fat_binary: list[ByteRange] | None, count: int) -> None:
    """Write the PLAN of registration.c. Its list of objects has to follow in `data.variables`."""
    variables = data.variables
    for label in ("parts", "registrars"):
        variables.label(label)
        variables.add(bytes(8 * (count + 1)))
    _write_wrapper(data, fat_binary)

    variables.label(name, HIDDEN)
    variables.add_pointer("wrapper")
    variables.add_pointer("registrars")
    variables.add_words(count)
    variables.add_pointer("objects")
    variables.label("objects")


def _write_wrapper(data: DataObject, fat_binary: list[ByteRange] | None) -> None:
    """Write the fat binary, and its wrapper under the label `wrapper`. The list of its parts has the label `parts`."""
    wrapper = data.variables
    if fat_binary is not None:
        store = data.section(LINKED_SECTION)
        store.label("fat_binary")
        store.add_ranges(fat_binary)
        wrapper = data.section(".nvFatBinSegment", writable=True)
    wrapper.label("wrapper")
    wrapper.add(pack("<II", runtime_for("cuda").wrapper_magic, _WITH_PARTS))
    wrapper.add_pointer("parts" if fat_binary is None else "fat_binary")  # without an image it is never read
    wrapper.add_pointer("parts")


def _write_caller(data: DataObject, caller: Caller, *, imports: bool, has_own_link: bool) -> None:
    """Append a `struct object` of registration.c."""
    variables = data.variables
    data.constants.label(f"name{caller.function}")
    data.constants.add(encode(caller.function) + b"\0")
    variables.add_pointer(f"name{caller.function}")

    if imports:
        variables.add_pointer(f"__real_{caller.function}")
        if not has_own_link:  # A weak reference would not extract the library's own link from its archive.
            variables.weak.add(f"__real_{caller.function}")
    else:
        variables.add_words(0)

    variables.add_pointer(wrapper_for(caller.function))
    if caller.is_private:
        variables.hidden.append(wrapper_for(caller.function))

    flags = 0
    if not imports and not caller.is_in_another_module and not caller.is_private:
        flags |= _LOOKS_UP
    if caller.is_extra:
        flags |= _IS_EXTRA
    if has_own_link:
        flags |= _HAS_OWN_LINK
    variables.add_words(flags)
