"""Reads the device code of the Rust builds, and chooses the builds that a program needs."""

from __future__ import annotations

import os
from typing import NamedTuple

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


class LoadedBuild(NamedTuple):
    """A build, with its device code and the kernel instances in that code."""

    build: Build
    code: dict[Crate, list[DeviceObject]]  # for all its devices
    instances: list[list[Instance]]  # for each of its devices

    @property
    def places(self) -> set[int]:
        """Return the places in the source of the build's kernel instances."""
        return {instance.place for instance in self.instances[0]}


def load(build: Build, link: Link) -> LoadedBuild:
    """Read the device code of each of the build's crates, for each of its devices."""
    loaded = LoadedBuild(build, {}, [])
    for device in build.devices:
        instances = []
        for crate in device.crates:
            loaded.code[crate] = _code_in(crate.library, _target(device), link)
            for device_object in loaded.code[crate]:
                instances += _instances(device_object)
        loaded.instances.append(instances)
    return loaded


def choose(builds: list[LoadedBuild], wanted: set[int], program: str) -> list[LoadedBuild]:
    """Return the builds to link. `wanted` holds the places of the host's instances.

    We take the setting whose builds have most of those places. In a tie, the setting of `program` wins, which is the
    package being linked. A build includes its package's dependencies, so a build that adds no place is left out.
    """

    def merit(setting: str) -> tuple[int, bool]:
        with_setting = [loaded for loaded in builds if loaded.build.setting == setting]
        places: set[int] = set()
        for loaded in with_setting:
            places.update(loaded.places)
        is_programs_setting = any(loaded.build.script == program for loaded in with_setting)
        return len(places & wanted), is_programs_setting

    best_setting = max((loaded.build.setting for loaded in builds), key=merit)

    chosen: list[LoadedBuild] = []
    covered: set[int] = set()
    for loaded in sorted(builds, key=lambda loaded: -len(loaded.places)):
        adds_a_place = loaded.places & (wanted - covered)
        if loaded.build.setting == best_setting and (adds_a_place or not chosen):
            chosen.append(loaded)
            covered |= loaded.places
    return chosen


def code_of(chosen: list[LoadedBuild], link: Link) -> list[DeviceObject]:
    """Return the device code of the builds, of the sysroot and of our support functions, all as lazy inputs.

    The sysroot is that of the first build, because builds with one setting have the same sysroot.
    """
    code: list[DeviceObject] = []
    for loaded in chosen:
        for objects in loaded.code.values():
            code += objects

    for device in chosen[0].build.devices:
        target = _target(device)
        for path in device.sysroot:
            code += _code_in(path, target, link)
        if target.traits.is_gpu:
            text = ByteRange.of_file(os.path.join(os.path.dirname(__file__), f"{target.machine}.ll"))
            support = DeviceObject(
                ObjectId.named("pylinkwrap's support code for Rust"), target, "", text, True, True, True
            )
            code.append(assembled(support, link))
    return code


def _target(device: DeviceBuild) -> Target:
    """Return the target that a device's build is for."""
    triple, _, arch = device.device.partition(":")
    return parse_target(triple, arch)


def _code_in(path: str, target: Target, link: Link) -> list[DeviceObject]:
    """Return the device code in an rlib, in the form in which we link it."""
    members = device_for(target).code_in(path, target)
    return [with_exact_remainder(as_bitcode(member, link), link) for member in members]


def _instances(device_object: DeviceObject) -> list[Instance]:
    """Return the kernel instances that a device object's records list."""
    return device_object.query(lambda file: read_records(file).instances if file.mentions(SECTION.encode()) else [], [])
