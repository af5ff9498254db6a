"""Chooses the linker, the way in which pylinkwrap is called, and pylinkwrap's options."""

from dataclasses import dataclass
from enum import Enum

from harness import LINKERS

from generator.features import OPENMP, Producer
from generator.layout import Sharing


class Driver(Enum):
    """The command that the user runs to link."""

    CLANG = "clang++ -B"
    CLANG_WITH_OFFLOADING = "clang++ -B, with the offloading flags"
    HIP_LINK = "clang++ -B --hip-link"
    GCC = "g++ -B"
    PYLINKWRAP = "pylinkwrap"
    DRY_RUN = "the commands that pylinkwrap --dry-run prints"


class History(Enum):
    """What has happened to the cache before the link."""

    NOTHING = "nothing in particular"
    SAME_LINK = "the same link has run, with --explain"
    OTHER_TOOLCHAIN = "the same link has run with the tools of another LLVM"


@dataclass
class Options:
    linker: str
    driver: Driver
    history: History
    has_group: bool
    host_option: str | None
    device_lto: str
    gc_kernels: bool
    compress: bool
    offload_arch: bool
    # Whether HIP's runtime waits for the first launch before it loads an image.
    has_deferred_loading: bool


def generate_options(chance, sources, layout):
    """Return random options that suit the program."""
    has_fat_binaries = not sources.producers <= OPENMP
    return Options(
        linker=chance.choice(LINKERS),
        driver=_choose_driver(chance, sources, layout),
        history=chance.choices(list(History), weights=[6, 3, 1])[0],
        has_group=Producer.NVCC in sources.producers or chance.random() < 0.5,
        host_option=chance.choice([None, None, None, "-s", "-Wl,--gc-sections,-x"]),
        device_lto=chance.choice(["full", "full", "incremental", "incremental", "off"]),
        gc_kernels=chance.random() < 0.4,
        compress=has_fat_binaries and chance.random() < 0.25,
        offload_arch=has_fat_binaries and chance.random() < 0.25,
        has_deferred_loading=chance.random() < 0.5,
    )


def _choose_driver(chance, sources, layout):
    if Producer.OPENMP_AMD in sources.producers:
        return Driver.CLANG_WITH_OFFLOADING  # The flags name the device runtime.

    files = sources.all_files()
    has_only_default_driver = all(file.has_default_driver for file in files)
    # clang links every member of an archive, so a member's rival would be a duplicate in the reference.
    has_rival = any(component.rival for component in sources.components)
    if has_only_default_driver and not has_rival and layout.sharing is Sharing.NONE and chance.random() < 0.7:
        return Driver.HIP_LINK

    drivers = [Driver.CLANG, Driver.PYLINKWRAP, Driver.DRY_RUN]
    if sources.producers == {Producer.OPENMP_CPU}:
        drivers += [Driver.CLANG, Driver.CLANG_WITH_OFFLOADING, Driver.CLANG_WITH_OFFLOADING]
    if not any(file.has_host_lto for file in files):
        drivers += [Driver.GCC, Driver.GCC]
    return chance.choice(drivers)
