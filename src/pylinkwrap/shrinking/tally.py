"""Adds up what the rewriter has done to many fat binaries, and words the warnings and the error about the whole."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from pylinkwrap.errors import InputError
from pylinkwrap.runtimes.table import can_run
from pylinkwrap.shrinking.choice import Settings
from pylinkwrap.system.wording import counted, first_few


@dataclass
class Tally:
    """The figures and the remarks for some fat binaries."""

    # The stored bytes of the images, by their GPU and whether they are PTX.
    bytes_before: Counter[tuple[str, bool]] = field(default_factory=Counter)
    bytes_after: Counter[tuple[str, bool]] = field(default_factory=Counter)
    rewritten: int = 0
    from_cache: int = 0
    runtimes: set[str] = field(default_factory=set)  # those for which there is any code
    served: set[str] = field(default_factory=set)  # the names in --offload-arch for which there is any code
    # For each fat binary that never had code for some listed GPUs: the name of its file, and those GPUs.
    lacking: list[tuple[str, list[str]]] = field(default_factory=list)
    remarks: list[tuple[str, str]] = field(default_factory=list)  # a file's name, and why a part of it stays as it is

    def add(self, other: Tally) -> None:
        """Add the figures and the remarks of other fat binaries."""
        self.bytes_before.update(other.bytes_before)
        self.bytes_after.update(other.bytes_after)
        self.rewritten += other.rewritten
        self.from_cache += other.from_cache
        self.runtimes |= other.runtimes
        self.served |= other.served
        self.lacking += other.lacking
        self.remarks += other.remarks

    def as_plain_values(self) -> dict[str, Any]:
        """Return the tally in types that the cache can store."""
        return vars(self) | {"bytes_before": dict(self.bytes_before), "bytes_after": dict(self.bytes_after)}

    @staticmethod
    def from_plain_values(values: dict[str, Any]) -> Tally:
        """Return a tally that was stored in the cache. All that it has rewritten now comes from the cache."""
        tally = Tally(**values)
        tally.bytes_before = Counter(tally.bytes_before)
        tally.bytes_after = Counter(tally.bytes_after)
        tally.from_cache = tally.rewritten
        return tally

    def refuse_unserved_gpus(self, settings: Settings, subject: str) -> None:
        """Raise InputError if there is no code at all for a listed GPU.

        A list may have the GPUs of two vendors. Those of a vendor for which there is no code count only if no other GPU
        is served.
        """
        if not self.runtimes:
            return
        unserved = [gpu for gpu in settings.gpus if gpu.arch not in self.served]
        names = [gpu.arch for gpu in unserved if any(can_run(runtime, gpu) for runtime in self.runtimes)]
        if settings.lists_targets and not self.served:
            names = [gpu.arch for gpu in unserved] + self._lacking_ptx(settings)
        if names:
            present = ", ".join(dict.fromkeys(arch for arch, _ in self.bytes_before)) or "other GPUs"
            problem = f"{subject} has no code for {', '.join(names)}, only for {present}"
            raise InputError(f"{problem}. Compile it for that too, or change --offload-arch")

    def warnings(self, settings: Settings) -> list[str]:
        """Return one warning for all fat binaries that lack a listed GPU, and one for each kind of remark."""
        warnings = []
        if self.lacking:
            files = first_few(list(dict.fromkeys(label for label, _ in self.lacking)))
            archs: dict[str, None] = {}
            for _, names in self.lacking:
                archs |= dict.fromkeys(names)
            problem = f"{counted(len(self.lacking), 'fat binary', 'fat binaries')} in {files} never had code for"
            advice = "That does no harm if the program launches those kernels only on other GPUs, as tuned libraries do"
            warnings.append(f"{problem} {' or '.join(archs)}. {advice}")
        if "cuda" in self.runtimes and (names := self._lacking_ptx(settings)):
            warnings.append(f"there is no PTX for {', '.join(names)} to keep")

        files_by_remark: dict[str, dict[str, None]] = {}
        for label, remark in self.remarks:
            files_by_remark.setdefault(remark, {})[label] = None
        return warnings + [f"{first_few(list(labels))}: {remark}" for remark, labels in files_by_remark.items()]

    def _lacking_ptx(self, settings: Settings) -> list[str]:
        names = [ptx_name(gpu.arch) for gpu in settings.ptx_gpus]
        return [name for name in names if name not in self.served]


def ptx_name(arch: str) -> str:
    """Return the name by which `--offload-arch` lists the PTX for a GPU: compute_80 for sm_80."""
    return arch.replace("sm_", "compute_")
