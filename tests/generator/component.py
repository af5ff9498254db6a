"""Describes the source files of a random program.

A *component* is a set of files from one producer whose device code calls each other's. A program has one or two.
A *launcher* is a host function that launches one kernel and prints the result. `main` calls some of the launchers.
"""

import re
from dataclasses import dataclass, field
from enum import Enum

from generator import features
from generator.features import Producer

HEADER_KERNEL = '#include "header_kernel.h"'


class Language(Enum):
    """What a source file is written in, and so how it is compiled."""

    DEVICE = "the producer's C++, with relocatable device code"
    OPENMP_C = "C with OpenMP"
    WHOLE_PROGRAM = "CUDA with finished device code"
    HOST = "C++ for the host compiler"
    GPU_C = "C for the GPU alone"


@dataclass
class SourceFile:
    name: str
    text: str = field(default="", repr=False)
    language: Language = Language.DEVICE
    # The functions and variables that no other file defines, without their namespace.
    defines: set[str] = field(default_factory=set, repr=False)
    has_default_driver: bool = False
    has_host_lto: bool = False
    has_device_lto: bool = False
    # nvcc's archives may have code for more GPUs than its objects. Such a file has to go into an archive.
    has_more_gpus: bool = False

    def uses(self, other):
        """Return whether this file mentions a name that the other file defines."""
        return bool(other.defines & set(re.findall(r"\w+", self.text)))


@dataclass
class Launcher:
    name: str
    kernel: str
    file: str
    callee: "Launcher | None" = None
    # The kernels that stay whether or not the launcher is called.
    permanent_kernels: tuple[str, ...] = ()


@dataclass
class Settings:
    """How all files of a component are compiled."""

    optimisation: str
    has_debug_information: bool
    has_vendor_headers: bool
    has_function_sections: bool
    gpu_count: int


@dataclass
class Component:
    name: str
    producer: Producer
    namespace: str | None
    settings: Settings
    header: str = field(default="", repr=False)
    files: list[SourceFile] = field(default_factory=list)
    plugin: SourceFile | None = None
    common_members: list[SourceFile] = field(default_factory=list)
    device_inputs: list[SourceFile] = field(default_factory=list)
    launchers: list[Launcher] = field(default_factory=list, repr=False)
    called: list[Launcher] = field(default_factory=list, repr=False)
    shared_features: list[features.Feature] = field(default_factory=list, repr=False)
    # The file whose `choice` wins over the common archive's.
    rival: SourceFile | None = field(default=None, repr=False)

    def all_files(self):
        """Return every file of the component, whatever its role."""
        files = [*self.files, *self.common_members, *self.device_inputs]
        if self.plugin:
            files.append(self.plugin)
        return files

    def reached_launchers(self):
        """Return the launchers that `main` calls, directly or through other launchers."""
        reached = {}
        for launcher in self.called:
            while launcher:
                reached[launcher.name] = launcher
                launcher = launcher.callee
        return list(reached.values())
