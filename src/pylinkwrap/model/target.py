"""Device targets: a triple and a processor with its features, and which code serves which."""

from __future__ import annotations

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
    processor_option: str = ""  # with which clang must be told the processor, even to convert bitcode


class Target(Record):
    machine: str
    system: str
    processor: str  # empty for generic code
    features: tuple[str, ...]  # sorted, such as ("sramecc-", "xnack+")
    triple: str  # as it was spelled
    traits: Traits = Traits()

    @property
    def key(self) -> tuple[str, str, str, tuple[str, ...]]:
        """Equal for targets that differ only in spelling."""
        return self.machine, self.system, self.processor, self.features

    @property
    def arch(self) -> str:
        return ":".join((self.processor, *self.features))

    def __str__(self) -> str:
        return f"{self.triple} {self.arch}".rstrip()

    def same_triple(self, other: Target) -> bool:
        return (self.machine, self.system) == (other.machine, other.system)

    def serves(self, other: Target) -> bool:
        """Whether code for this target may go into an image for `other`."""
        general = self.processor in ("", other.processor) and set(self.features) <= set(other.features)
        return general and self.same_triple(other)


def machine_named(triple: str) -> str:
    machine = triple.lower().partition("-")[0]
    return _MACHINE_ALIASES.get(machine, machine)


def split_target(triple: str, arch: str = "") -> Target:
    """What any triple says. `table.parse_target` also knows each device's own spellings."""
    _, *rest = triple.lower().split("-")
    processor, *features = arch.split(":")
    start = next((at for at, part in enumerate(rest) if part.startswith(_SYSTEMS)), len(rest))
    system = "-".join(part for part in rest[start:] if part not in ("", "gnu", "unknown"))
    features = sorted(set(filter(None, features)))
    return Target(machine_named(triple), system, "" if processor == "generic" else processor, tuple(features), triple)
