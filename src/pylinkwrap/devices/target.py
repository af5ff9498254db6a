"""Device targets: a triple and a processor with its features, and which code serves which."""

from __future__ import annotations

from pylinkwrap.record import Record

_MACHINE_ALIASES = {"amd64": "x86_64", "arm64": "aarch64", "ppc64le": "powerpc64le"}
_SYSTEMS = ("linux", "amdhsa", "amdpal", "mesa3d", "cuda", "windows", "freebsd", "netbsd", "darwin")
_GPU_TRIPLES = {"amdgcn": "amdgcn-amd-amdhsa", "nvptx64": "nvptx64-nvidia-cuda"}


class Target(Record):
    machine: str
    system: str
    processor: str  # empty for generic code
    features: tuple[str, ...]  # sorted, such as ("sramecc-", "xnack+")
    triple: str  # as it was spelled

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
        return self.key[:2] == other.key[:2]

    def serves(self, other: Target) -> bool:
        """Whether code for this target may go into an image for `other`."""
        general = self.processor in ("", other.processor) and set(self.features) <= set(other.features)
        return general and self.same_triple(other)


def parse_target(triple: str, arch: str = "") -> Target:
    machine, *rest = triple.lower().split("-")
    processor, *features = arch.split(":")
    processor = "" if processor == "generic" else processor
    if machine.startswith("amdgpu"):  # LLVM after 22 puts the processor here: amdgpu9.08
        major, _, minor = machine.removeprefix("amdgpu").partition(".")
        machine, processor = "amdgcn", processor or (f"gfx{major}{minor}" if len(minor) == 2 else "")
    machine = _MACHINE_ALIASES.get(machine, machine)
    start = next((at for at, part in enumerate(rest) if part.startswith(_SYSTEMS)), len(rest))
    system = "-".join(part for part in rest[start:] if part not in ("", "gnu", "unknown"))
    if machine in _GPU_TRIPLES and system in ("", "amdhsa", "cuda"):
        triple, system = _GPU_TRIPLES[machine], ""
    return Target(machine, system, processor, tuple(sorted(set(filter(None, features)))), triple)


def arguments_for(target: Target, arguments: tuple[str, ...]) -> list[str]:
    """Of arguments written [TRIPLE=]ARGUMENT, those meant for this target."""
    chosen = []
    for argument in arguments:
        triple, equals, value = argument.partition("=")
        if not (equals and _is_triple(triple)):
            chosen.append(argument)
        elif not triple or parse_target(triple).same_triple(target):
            chosen.append(value)
    return list(filter(None, chosen))


def _is_triple(text: str) -> bool:
    named = parse_target(text)
    return (
        not text
        or named.machine in _GPU_TRIPLES
        or (text[0].isalpha() and "/" not in text and (bool(named.system) or text.count("-") > 1))
    )
