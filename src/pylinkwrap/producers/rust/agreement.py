"""Do the host's compilation and the device's agree? Each check returns its errors."""

from __future__ import annotations

from pylinkwrap.formats.binary import read_file
from pylinkwrap.formats.stored.rust_records import ArgumentLayout, Instance, Marks, Records, read_marks
from pylinkwrap.producers.rust.device_code import LoadedBuild
from pylinkwrap.symbols.mangling import demangle

_SAME_SETTINGS = "Look for a `cfg` or a feature that only one of them has"


def check_signatures(host: Records, chosen: list[LoadedBuild]) -> list[str]:
    """One place has several instances if a macro repeats it, and then each has to be among the other side's."""
    errors, own = [], dict[int, list[Instance]]()
    for instance in host.instances:
        own.setdefault(instance.place, []).append(instance)
    for each in chosen:
        for device, instances in zip(each.build.devices, each.instances, strict=True):
            for instance in (instance for instance in instances if instance.place in own):
                if all(other.parameters != instance.parameters for other in own[instance.place]):
                    names = host.names.get(instance.id, [])
                    difference = _difference(own[instance.place][0].parameters, instance.parameters, names)
                    errors.append(f"the kernel {instance.name} {difference} for {device.device}. {_SAME_SETTINGS}")
    return list(dict.fromkeys(errors))


def _difference(
    on_the_host: tuple[ArgumentLayout, ...], on_the_device: tuple[ArgumentLayout, ...], names: list[str]
) -> str:
    for name, one, other in zip(names, on_the_host, on_the_device, strict=False):
        if one != other:
            return f"takes `{name.removeprefix('mut ')}` as {one} on the host, and as {other}"
    return f"has {len(on_the_host)} parameters on the host, and {len(on_the_device)}"


def check_statics(chosen: list[LoadedBuild]) -> list[str]:
    """Two builds may each compile a crate in another way, and its symbols then differ."""
    known: dict[tuple[str, str, object], tuple[str, str]] = {}
    for each in chosen if len(chosen) > 1 else ():
        for crate, code in each.code.items():
            for target, symbol in (
                (device_object.target, symbol) for device_object in code for symbol in device_object.mutable_variables()
            ):
                other, script = known.setdefault((crate.package, demangle(symbol), target), (symbol, each.build.script))
                if other != symbol and script != each.build.script:
                    return [
                        f"the kernels of {script} and of {each.build.script} would each have their own"
                        f" {demangle(symbol)}. Give {crate.name} the same features in both, in one workspace"
                    ]
    return []


def check_launches(output: str, host: Records, chosen: list[LoadedBuild], builds: list[LoadedBuild]) -> list[str]:
    """Nothing can be said if the linker has dropped the marks of instances."""
    marks = read_marks(read_file(output))
    if {instance.place for instance in host.instances} - set[int]().union(*marks.places.values()):
        return []
    errors = _alike_on_the_device(marks, chosen)
    for kernel, site in sorted(set(marks.launches), key=lambda launch: launch[1]):
        places = marks.places.get(kernel, set())
        if not any(each.places & places for each in chosen):
            errors.append(f"the kernel {site} is launched, and {_why_missing(places, chosen[0], builds)}")
    return errors


def _alike_on_the_device(marks: Marks, chosen: list[LoadedBuild]) -> list[str]:
    """A launch finds an instance by the name of its type, which leaves out the version of each crate."""
    kernels, types = dict[int, set[bytes]](), dict[tuple[str, int], set[bytes]]()
    for kernel, places in marks.places.items():
        for place in places:
            kernels.setdefault(place, set()).add(kernel)
    for instance in (instance for each in chosen for instance in each.instances[0]):
        if len(own := kernels.get(instance.place, set())) == 1:
            types.setdefault((instance.name, instance.id), set()).update(own)
    return [
        f"different instances are named {name}, as for types from two versions of a crate. Wrap one in a new type"
        for (name, _), alike in types.items()
        if len(alike) > 1
    ]


def _why_missing(places: set[int], first: LoadedBuild, builds: list[LoadedBuild]) -> str:
    if not places:
        return "the device code lacks that instance. Add it to `instances!` in the kernel's crate"
    if other := next((each.build for each in builds if each.places & places), None):
        return (
            f"{other.script} built it for {other.setting}, and {first.build.script} its kernels for"
            f" {first.build.setting}. Set PYLINKWRAP_DEVICES for all, as under [env] in .cargo/config.toml"
        )
    return (
        "no build script has compiled it for a device. Kernels and their `instances!` belong in a library, outside its"
        " tests, whose build.rs calls pylinkwrap_build::Kernels::build"
    )
