"""Defines `Target`, the triple and the processor that device code is compiled for."""

from __future__ import annotations

from pylinkwrap.formats.binary import pattern
from pylinkwrap.record import Record

_MACHINE_ALIASES = {"amd64": "x86_64", "arm64": "aarch64", "ppc64le": "powerpc64le"}
_SYSTEMS = ("linux", "amdhsa", "amdpal", "mesa3d", "cuda", "windows", "freebsd", "netbsd", "darwin")


class Traits(Record):
    """What code outside a device's own module has to know about it."""

    is_gpu: bool = False
    links_with_lld: bool = False
    can_link_in_parts: bool = False
    can_export_symbols: bool = False  # a symbol of a plain ELF object may be made global afterwards
    chooses_by_processor: bool = True  # a runtime picks one of several images by the processor that it finds
    processor_option: str = ""  # the option that tells clang the processor, if it needs that even to convert bitcode


class Target(Record):
    """A device triple with a processor and its features, such as `amdgcn-amd-amdhsa` with `gfx90a:xnack+`."""

    machine: str
    system: str
    processor: str  # empty for generic code
    features: tuple[str, ...]  # sorted, such as ("sramecc-", "xnack+")
    triple: str  # as it was spelled
    traits: Traits = Traits()
    members: str = ""  # if the triple names a family of processors, a pattern for the others that its code serves

    @property
    def key(self) -> tuple[str, str, str, tuple[str, ...]]:
        """Return a value that is equal for targets that differ only in their spelling."""
        return self.machine, self.system, self.processor, self.features

    @property
    def arch(self) -> str:
        """Return the processor with its features, as `--offload-arch` spells them."""
        return ":".join((self.processor, *self.features))

    def __str__(self) -> str:
        return f"{self.triple} {self.arch}".rstrip()

    @property
    def opposite_features(self) -> set[str]:
        """Return the features that contradict this target's, such as `xnack-` for `xnack+`."""
        opposites = set()
        for feature in self.features:
            opposite_sign = "-" if feature.endswith("+") else "+"
            opposites.add(feature[:-1] + opposite_sign)
        return opposites

    def same_triple(self, other: Target) -> bool:
        """Tell whether two targets have the same machine and system."""
        return (self.machine, self.system) == (other.machine, other.system)

    def serves(self, other: Target) -> bool:
        """Tell whether code for this target may go into an image for `other`."""
        has_its_processor = self.processor in ("", other.processor) or self.is_family_of(other)
        return has_its_processor and set(self.features) <= set(other.features) and self.same_triple(other)

    def is_family_of(self, other: Target) -> bool:
        """Tell whether this target is a family, such as that of the triple `amdgpu9`, and the other is a member."""
        return bool(self.members and pattern(self.members).fullmatch(other.processor))


def machine_named(triple: str) -> str:
    """Return the machine of a triple, under the one name that we use for it."""
    machine = triple.lower().partition("-")[0]
    return _MACHINE_ALIASES.get(machine, machine)


def split_target(triple: str, arch: str = "") -> Target:
    """Parse any triple and processor. Prefer `devices.table.parse_target`, which knows each device's own spellings."""
    _, *parts = triple.lower().split("-")
    while parts and not parts[0].startswith(_SYSTEMS):  # skip the vendor
        del parts[0]
    system = "-".join(part for part in parts if part not in ("", "gnu", "unknown"))

    processor, *features = arch.split(":")
    if processor == "generic":
        processor = ""
    return Target(machine_named(triple), system, processor, tuple(sorted(set(features) - {""})), triple)
