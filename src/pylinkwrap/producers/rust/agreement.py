"""Checks that the host's compilation of the Rust kernels agrees with the device's. Each check returns its errors.

An instance is one kernel with particular generic arguments. Its `place` identifies where the source names it, and is
the same in both compilations.
"""

from __future__ import annotations

import os

from pylinkwrap.formats import identify
from pylinkwrap.formats.binary import read_file
from pylinkwrap.formats.stored.rust_records import SECTION, ArgumentLayout, Instance, Marks, Records, read_marks
from pylinkwrap.host.inputs.collect import Inputs
from pylinkwrap.host.inputs.index import open_elf
from pylinkwrap.producers.rust.device_code import LoadedBuild
from pylinkwrap.symbols.mangling import demangle

_CRATE_METADATA = ".rustc"  # a dylib has this section, and a cdylib does not
_SAME_SETTINGS = "Look for a `cfg` or a feature that only one of them has"


def check_signatures(host: Records, chosen: list[LoadedBuild]) -> list[str]:
    """Report the kernels whose parameters have another layout on a device than on the host.

    A macro can make several instances at one place. Each device instance must then match one of the host's there.
    """
    host_instances: dict[int, list[Instance]] = {}
    for instance in host.instances:
        host_instances.setdefault(instance.place, []).append(instance)

    errors = []
    for loaded in chosen:
        for device, instances in zip(loaded.build.devices, loaded.instances, strict=True):
            for instance in instances:
                candidates = host_instances.get(instance.place)
                if candidates and all(candidate.parameters != instance.parameters for candidate in candidates):
                    names = host.names.get(instance.id, [])
                    difference = _difference(candidates[0].parameters, instance.parameters, names)
                    errors.append(f"the kernel {instance.name} {difference} for {device.device}. {_SAME_SETTINGS}")
    return list(dict.fromkeys(errors))


def _difference(
    on_the_host: tuple[ArgumentLayout, ...], on_the_device: tuple[ArgumentLayout, ...], names: list[str]
) -> str:
    """Return the words of a message that describe the first difference between two lists of parameters."""
    for name, one, other in zip(names, on_the_host, on_the_device, strict=False):
        if one != other:
            return f"takes `{name.removeprefix('mut ')}` as {one} on the host, and as {other}"
    return f"has {len(on_the_host)} parameters on the host, and {len(on_the_device)}"


def check_statics(chosen: list[LoadedBuild]) -> list[str]:
    """Report a mutable static that would exist twice, because two builds compiled its crate in different ways."""
    if len(chosen) < 2:
        return []

    # By package, demangled name and target: the symbol, and the build script that compiled it first.
    known: dict[tuple[str, str, object], tuple[str, str]] = {}
    for loaded in chosen:
        script = loaded.build.script
        for crate, code in loaded.code.items():
            for device_object in code:
                for symbol in device_object.mutable_variables():
                    key = (crate.package, demangle(symbol), device_object.target)
                    first_symbol, first_script = known.setdefault(key, (symbol, script))
                    if first_symbol != symbol and first_script != script:
                        return [
                            f"the kernels of {first_script} and of {script} would each have their own"
                            f" {demangle(symbol)}. Give {crate.name} the same features in both, in one workspace"
                        ]
    return []


def check_launches(
    output: str, host: Records, chosen: list[LoadedBuild], builds: list[LoadedBuild], inputs: Inputs
) -> list[str]:
    """Report the kernels that the linked program launches and that its device code lacks.

    Nothing is reported if the linker has dropped the markers of some instances, because we cannot tell then.
    """
    marks = read_marks(read_file(output))
    marked_places = set[int]().union(*marks.places.values())
    if any(instance.place not in marked_places for instance in host.instances):
        return []

    errors = _alike_on_the_device(marks, chosen)
    for kernel, site in sorted(set(marks.launches), key=lambda launch: launch[1]):
        places = marks.places.get(kernel, set())
        if any(loaded.places & places for loaded in chosen):
            continue
        reason = _why_missing(places, chosen[0], builds)
        if not places and (dylib := _dylib_with_kernels(inputs)):
            reason = (
                f"its crate may be part of the Rust dylib {dylib}, whose kernels only that dylib can launch. Launch it"
                " from a function of the dylib that is neither generic nor #[inline], or remove `dylib` from that"
                " crate's `crate-type`"
            )
        errors.append(f"the kernel {site} is launched, and {reason}")
    return errors


def _dylib_with_kernels(inputs: Inputs) -> str | None:
    """Return the name of a Rust dylib among the inputs that describes kernels, or None if there is none."""
    for file in inputs.files:
        library = open_elf(file.path) if file.file_type == identify.SHARED else None
        if library and library.sections_named(_CRATE_METADATA) and library.sections_named(SECTION):
            return os.path.basename(file.path)
    return None


def _alike_on_the_device(marks: Marks, chosen: list[LoadedBuild]) -> list[str]:
    """Report different instances that have one name.

    A launch finds an instance by the name of its type, and that name leaves out the version of each crate.
    """
    kernels_by_place: dict[int, set[bytes]] = {}
    for kernel, places in marks.places.items():
        for place in places:
            kernels_by_place.setdefault(place, set()).add(kernel)

    kernels_by_name: dict[tuple[str, int], set[bytes]] = {}
    for loaded in chosen:
        for instance in loaded.instances[0]:
            kernels = kernels_by_place.get(instance.place, set())
            if len(kernels) == 1:
                kernels_by_name.setdefault((instance.name, instance.id), set()).update(kernels)

    return [
        f"different instances are named {name}, as for types from two versions of a crate. Wrap one in a new type"
        for (name, _), kernels in kernels_by_name.items()
        if len(kernels) > 1
    ]


def _why_missing(places: set[int], first: LoadedBuild, builds: list[LoadedBuild]) -> str:
    """Return the end of a message that says why no chosen build has the instance at these places, and what to do."""
    if not places:
        return "the device code lacks that instance. Add it to `instances!` in the kernel's crate"
    if other := next((loaded.build for loaded in builds if loaded.places & places), None):
        return (
            f"{other.script} built it for {other.setting}, and {first.build.script} its kernels for"
            f" {first.build.setting}. Set PYLINKWRAP_DEVICES for all, as under [env] in .cargo/config.toml"
        )
    return (
        "no build script has compiled it for a device. Kernels and their `instances!` belong in a library, outside its"
        " tests, whose build.rs calls pylinkwrap_build::Kernels::build"
    )
