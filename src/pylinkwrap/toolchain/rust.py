"""Finds out which linker rustc uses for a target, and the names of the cross compilers for that target."""

from __future__ import annotations

from pylinkwrap.jobs.cache import Cache, DoNotStore
from pylinkwrap.system.identity import lasting_identity
from pylinkwrap.system.process import Children

_GCC_MACHINES = {"armeb": "armeb", "arm": "arm", "thumb": "arm", "i386": "i686", "i586": "i686", "riscv64": "riscv64",
                 "riscv32": "riscv32"}  # fmt: skip


def linker_of_target(rustc: str | None, target: str, children: Children, cache: Cache) -> tuple[str, str]:
    """Return the linker and the flavor that the target's specification names. Either is empty if it names none."""
    if not rustc:
        return "", ""

    def ask() -> tuple[str, str]:
        import json  # once for each target

        question = [rustc, "-Zunstable-options", "--print=target-spec-json", f"--target={target}"]
        finished = children.run(question, capture=True, variables={"RUSTC_BOOTSTRAP": "1"})
        try:
            specification = json.loads(finished.stdout)
        except ValueError:
            raise DoNotStore(("", "")) from None
        return specification.get("linker", ""), specification.get("linker-flavor", "")

    # The target may be the path of a JSON file.
    inputs = [target, lasting_identity(target), children.environment.get("RUST_TARGET_PATH", "")]
    return cache.memo("rust target", inputs, [rustc], ask)


def _machine(triple: str) -> str:
    """Return the machine of a Rust triple, as gcc's triples spell it."""
    machine = triple.partition("-")[0]
    return next((name for beginning, name in _GCC_MACHINES.items() if machine.startswith(beginning)), machine)


def is_foreign_linux(target: str, host: str) -> bool:
    """Tell whether the target is a Linux for which the host's compiler cannot link.

    A compiler for x86-64 also does x86.
    """
    machines = _machine(target), _machine(host)
    is_same_machine = len(set(machines)) == 1 or machines == ("i686", "x86_64")
    return "-linux-" in target and not (is_same_machine and "-linux" in host)


def cross_gcc_names(target: str) -> list[str]:
    """Return the names that a gcc for this target may have, the likeliest first.

    rustc brings musl along, so a gcc for glibc links those targets too.
    """
    machine = _machine(target)
    system = target.partition("-linux-")[2]
    names = [f"{machine}{vendor}-linux-{system}-gcc" for vendor in ("", "-unknown", "-conda")]
    return list(dict.fromkeys([*names, f"{target}-gcc", f"{machine}-linux-{system.replace('musl', 'gnu')}-gcc"]))
