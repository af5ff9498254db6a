"""Finds definitions that exist once on the host, and of which several images of one program would each have a copy.

A `-r` object and a shared library bring finished images. The host's linker and loader still merge their weak and inline
definitions with ours, but nothing can merge those in the images.
"""

from __future__ import annotations

from pylinkwrap.errors import FormatError
from pylinkwrap.formats.binary import read_file
from pylinkwrap.formats.elf import ElfFile
from pylinkwrap.formats.object_file import SEALED_OFFLOAD_SECTION, ObjectFile, Symbol
from pylinkwrap.formats.stored import device_names
from pylinkwrap.host.inputs.collect import Inputs
from pylinkwrap.host.inputs.index import reader_of, symbols_of, unless_damaged
from pylinkwrap.host.inputs.objects import HostObject
from pylinkwrap.model.code import DeviceObject
from pylinkwrap.model.findings import ERROR, Finding
from pylinkwrap.model.plan import Plan
from pylinkwrap.model.selection import Selection
from pylinkwrap.runtimes.base import read_images
from pylinkwrap.runtimes.openmp import is_device_runtime
from pylinkwrap.runtimes.table import users_names, users_variables
from pylinkwrap.symbols.mangling import describe
from pylinkwrap.symbols.table import STRONG, strength
from pylinkwrap.system.places import is_installed
from pylinkwrap.verification.files.linked import read_linked_file

_MOST_REPORTED = 5


def check_copies(selection: Selection, plans: list[Plan], inputs: Inputs) -> list[Finding]:
    """Report the device definitions that our images would duplicate in a `-r` object or a shared library."""
    findings = _check_partial_links(selection, plans) + _check_libraries(selection, plans, inputs)
    return findings[:_MOST_REPORTED]


def defined_names(plans: list[Plan]) -> set[str]:
    """Return the names that the user's device code defines."""
    return set(_definitions(plans))


def weak_variables(plans: list[Plan]) -> set[str]:
    """Return the mutable device variables that are weak, so that another object may define them too."""
    weak = {name for name, (symbol, _) in _definitions(plans).items() if symbol.weak}
    return weak & _mutable_variables(plans)


def replaceable_definition(plans: list[Plan], extracted: list[HostObject]) -> str:
    """Return the name of a weak device definition that a later link may preempt, or "" if there is none.

    C++ inline functions do not count, because all their definitions behave alike.
    """
    weak_on_the_host: set[str] = set()
    kernels: set[str] = set()
    for host_object in extracted:
        weak_on_the_host.update(symbol.name for symbol in _host_symbols(host_object) if symbol.defined and symbol.weak)
        kernels.update(entry.name for entry in host_object.entries)

    weak_functions = {symbol.name for symbol, _ in _definitions(plans).values() if symbol.weak and symbol.function}
    candidates = (weak_functions & weak_on_the_host) - kernels
    c_functions = {name for name in candidates if not name.startswith(("_Z", "__"))}
    return min(weak_variables(plans) | c_functions, default="")


def _linked_code(plans: list[Plan]) -> list[DeviceObject]:
    """Return the user's device objects that go into the images."""
    code = []
    for plan in plans:
        code += [device_object for device_object in plan.symbols.linked if not is_device_runtime(device_object)]
    return code


def _definitions(plans: list[Plan]) -> dict[str, tuple[Symbol, str]]:
    """Map each name that the user's device code defines to the definition that wins, and the label of its object."""
    definitions: dict[str, tuple[Symbol, str]] = {}
    for plan in plans:
        for name in users_names(list(plan.symbols.definitions)):
            device_object, symbol = plan.symbols.winner(name)
            if not is_device_runtime(device_object):
                is_weak = strength(symbol) != STRONG
                definitions.setdefault(name, (symbol._replace(weak=is_weak), device_object.label))
    return definitions


def _mutable_variables(plans: list[Plan]) -> set[str]:
    """Return the names of the user's mutable device variables.

    OpenMP's named locks are left out, since kernels of different images do not exclude each other anyway.
    """
    names: set[str] = set()
    for device_object in _linked_code(plans):
        names.update(users_variables(device_object))
    return {name for name in names if "gomp_critical_user_" not in name}


def _host_symbols(host_object: HostObject) -> list[Symbol]:
    """Return the symbols of a host object's own symbol table."""
    return symbols_of(reader_of(host_object.id.byte_range.view()))


def _check_partial_links(selection: Selection, plans: list[Plan]) -> list[Finding]:
    """Report definitions that the image of a `-r` object has in common with ours, or with another such object's."""
    partial_links = []
    for host_object in selection.extracted:
        reader = reader_of(host_object.id.byte_range.view()) if host_object.registers_with else None
        if reader and _is_finalised(reader):
            partial_links.append((host_object, reader))
    if not partial_links:
        return []

    known = _definitions(plans)
    variables = _mutable_variables(plans)
    findings = []
    for host_object, reader in partial_links:
        names = unless_damaged(lambda: _device_names(reader), set[str]())  # noqa: B023  it is called at once
        on_the_host = {symbol.name: symbol for symbol in symbols_of(reader) if symbol.defined}
        for name in sorted(names & known.keys()):
            other, label = known[name]
            is_preempted = name in on_the_host and other.function and on_the_host[name].weak != other.weak
            if name in variables or is_preempted:
                problem = f"{host_object.label} and {label} each have their own {describe(name)} on the device"
                cause = f"{host_object.label} was made by a link with -r, which has already linked its device code"
                fix = "link the objects that it was made from instead"
                findings.append(Finding(ERROR, f"{problem}, and the host has one. {cause}; {fix}"))
        for name in names & on_the_host.keys():
            known.setdefault(name, (on_the_host[name], host_object.label))
    return findings


def _is_finalised(reader: ObjectFile) -> bool:
    """Tell whether an object is from one of our `-r` links, and has finished images."""
    return reader.mentions(SEALED_OFFLOAD_SECTION.encode()) or reader.mentions(device_names.SECTION.encode())


def _device_names(partial_link: ObjectFile) -> set[str]:
    """Return the names that the device code of a `-r` object defines.

    An object from an older release has no section that lists them, so we read them from its images.
    """
    names: set[str] = set()
    if sections := partial_link.sections_named(device_names.SECTION):
        for section in sections:
            names.update(device_names.read_names(section))
        return names

    from pylinkwrap.runtimes.stored_images import stored_images  # few links need it

    for image in read_images(stored_images(partial_link)):
        names.update(image.contents.names)
    return names


def _check_libraries(selection: Selection, plans: list[Plan], inputs: Inputs) -> list[Finding]:
    """Report variables that our images have in common with the image of a shared library.

    A library that exports its device code does not count, because that code is imported into our images.
    """
    closed = [
        file
        for file in inputs.files
        if file.path in inputs.offloading_libraries and file.path not in inputs.sharing_libraries
    ]
    variables = {entry.name: entry for entry in selection.entries if not entry.is_kernel}
    if not variables:
        return []

    findings = []
    for file in closed:
        if not (exported := inputs.symbols.defined(set(variables), [file])):
            continue
        try:
            registered = {entry.name for entry in read_linked_file(read_file(file.path)).entries}
            registered &= ElfFile(read_file(file.path)).bound_by_the_loader()
        except FormatError:
            continue  # the check of the output says so
        for name in sorted(exported & registered & _mutable_variables(plans)):
            problem = f"{variables[name].label} and {file.path} each have their own {describe(name)} on the device"
            fix = "Give your variable hidden visibility or another name"
            if not is_installed(file.path, []):
                fix += f", or link {file.path} with --export-device-code"
            findings.append(Finding(ERROR, f"{problem}, and the host has one. {fix}"))
    return findings
