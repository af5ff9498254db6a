"""What rustc knows of a target, and the names of cross compilers for it."""

from __future__ import annotations

from pylinkwrap.jobs.cache import Cache
from pylinkwrap.system.digests import make_key
from pylinkwrap.system.identity import lasting_identity
from pylinkwrap.system.process import Children

_GCC_MACHINES = {"armeb": "armeb", "arm": "arm", "thumb": "arm", "i386": "i686", "i586": "i686", "riscv64": "riscv64",
                 "riscv32": "riscv32"}  # fmt: skip


def linker_of_target(rustc: str, target: str, children: Children, cache: Cache) -> tuple[str, str]:
    """The program and the flavor in its specification. Either is empty if that does not say."""
    if not rustc:
        return "", ""
    fields = [("rustc", lasting_identity(rustc)), ("target", target), ("file", lasting_identity(target))]
    key = make_key("rust target", [*fields, ("folders", children.environment.get("RUST_TARGET_PATH", ""))])
    answer = cache.recall(key)
    if answer is None:
        import json  # once for each target

        question = [rustc, "-Zunstable-options", "--print=target-spec-json", f"--target={target}"]
        finished = children.run(question, capture=True, variables={"RUSTC_BOOTSTRAP": "1"})
        try:
            specification = json.loads(finished.stdout)
        except ValueError:
            return "", ""
        answer = specification.get("linker", ""), specification.get("linker-flavor", "")
        cache.remember(key, answer)
    linker, flavor = answer
    return linker, flavor


def _machine(triple: str) -> str:
    """As gcc's triples spell it."""
    machine = triple.partition("-")[0]
    return next((name for beginning, name in _GCC_MACHINES.items() if machine.startswith(beginning)), machine)


def is_foreign_linux(target: str, host: str) -> bool:
    """Whether a compiler for `host` cannot link for it. One for x86-64 also does x86."""
    machines = _machine(target), _machine(host)
    is_same_machine = len(set(machines)) == 1 or machines == ("i686", "x86_64")
    return "-linux-" in target and not (is_same_machine and "-linux" in host)


def cross_gcc_names(target: str) -> list[str]:
    """The likeliest first. rustc brings musl along, so a gcc for glibc links those targets too."""
    machine, system = _machine(target), target.partition("-linux-")[2]
    names = [f"{machine}{vendor}-linux-{system}-gcc" for vendor in ("", "-unknown", "-conda")]
    return list(dict.fromkeys([*names, f"{target}-gcc", f"{machine}-linux-{system.replace('musl', 'gnu')}-gcc"]))
