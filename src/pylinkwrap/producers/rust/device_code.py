"""The device code of the builds that a program uses."""

from __future__ import annotations

import os

from pylinkwrap.cargo.crates import Crate
from pylinkwrap.device_link.editing import assembled
from pylinkwrap.device_link.remainder import with_exact_remainder
from pylinkwrap.devices.table import device_for, parse_target
from pylinkwrap.formats.binary import ByteRange, ObjectId
from pylinkwrap.formats.stored.rust_records import SECTION, Instance, read_records
from pylinkwrap.model.code import DeviceObject
from pylinkwrap.model.link import Link
from pylinkwrap.model.target import Target
from pylinkwrap.producers.base import as_bitcode
from pylinkwrap.producers.rust.builds import Build, DeviceBuild
from pylinkwrap.record import Record


class LoadedBuild(Record):
    build: Build
    code: dict[Crate, list[DeviceObject]]  # for all its devices
    instances: list[list[Instance]]  # for each of its devices

    @property
    def places(self) -> set[int]:
        return {instance.place for instance in self.instances[0]}


def load(build: Build, link: Link) -> LoadedBuild:
    loaded = LoadedBuild(build, {}, [])
    for device in build.devices:
        code = {crate: _code_in(crate.library, _target(device), link) for crate in device.crates}
        loaded.code.update(code)
        loaded.instances.append(
            [each for pieces in code.values() for device_object in pieces for each in _instances(device_object)]
        )
    return loaded


def choose(builds: list[LoadedBuild], wanted: set[int], program: str) -> list[LoadedBuild]:
    """Of those with one setting, which have most of the `wanted` places, and without any that adds nothing.

    A build has its package's dependencies too. `program` is the package that is being linked.
    """

    def merit(setting: str) -> tuple[int, bool]:
        alike = [each for each in builds if each.build.setting == setting]
        places = {place for each in alike for place in each.places}
        return len(places & wanted), any(each.build.script == program for each in alike)

    best, chosen, covered = max((each.build.setting for each in builds), key=merit), list[LoadedBuild](), set[int]()
    for each in sorted(builds, key=lambda each: -len(each.places)):
        if each.build.setting == best and (not chosen or each.places & wanted - covered):
            chosen.append(each)
            covered |= each.places
    return chosen


def code_of(chosen: list[LoadedBuild], link: Link) -> list[DeviceObject]:
    """All is lazy. Builds with one setting have the same sysroot."""
    code = [device_object for each in chosen for pieces in each.code.values() for device_object in pieces]
    for device in chosen[0].build.devices:
        target = _target(device)
        code += [device_object for path in device.sysroot for device_object in _code_in(path, target, link)]
        if target.traits.is_gpu:
            text = ByteRange.of_file(os.path.join(os.path.dirname(__file__), f"{target.machine}.ll"))
            support = DeviceObject(ObjectId.named("our support for Rust"), target, "", text, True, True, True)
            code.append(assembled(support, link))
    return code


def _target(device: DeviceBuild) -> Target:
    triple, _, arch = device.device.partition(":")
    return parse_target(triple, arch)


def _code_in(path: str, target: Target, link: Link) -> list[DeviceObject]:
    """Return the device code in an rlib, in the form in which we link it."""
    members = device_for(target).code_in(path, target)
    return [with_exact_remainder(as_bitcode(member, link), link) for member in members]


def _instances(device_object: DeviceObject) -> list[Instance]:
    return device_object.query(lambda file: read_records(file).instances if file.mentions(SECTION.encode()) else [], [])
