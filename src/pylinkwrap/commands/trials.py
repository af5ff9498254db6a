"""Compiles, links and runs the trial programs of `doctor`, one for each runtime that is installed."""

from __future__ import annotations

import os
import sys
import tempfile
from typing import NamedTuple

from plumbum import local

from pylinkwrap.commands.schema import Check
from pylinkwrap.toolchain.toolchain import Toolchain

_OPENMP = """\
int main(void) {
  int answer = 0;
#pragma omp target map(tofrom : answer)
  answer = 42;
  return answer != 42;
}
"""
_GPU = "__attribute__((device, used)) int answer = 42;\nint main() {}\n"
_GPU_FLAGS = ("--offload-new-driver", "-fgpu-rdc", "-nogpuinc", "-nogpulib", "-w")


class _Trial(NamedTuple):
    """A small program that `doctor` builds to try one runtime."""

    name: str
    file: str
    source: str
    flags: tuple[str, ...]
    runs: bool = False  # only the CPU device is sure to be there


def try_runtimes(toolchain: Toolchain, machine: str, installed: set[str]) -> list[Check]:
    """Try OpenMP, and each other runtime whose library is among the `installed` names."""
    triple = f"{machine}-{'pc' if machine == 'x86_64' else 'unknown'}-linux-gnu"
    trials = [_Trial("OpenMP kernel", "trial.c", _OPENMP, ("-fopenmp", f"-fopenmp-targets={triple}"), runs=True)]
    if "amdhip64" in installed:
        trials.append(_Trial("HIP kernel", "trial.hip", _GPU, (*_GPU_FLAGS, "--offload-arch=gfx90a")))
    if "cudart" in installed:
        trials.append(
            _Trial(
                "CUDA kernel",
                "trial.cu",
                _GPU,
                (*_GPU_FLAGS, "--offload-arch=sm_80", "-foffload-lto", "--cuda-feature=+ptx80"),
            )
        )
    return [_try_program(trial, toolchain) for trial in trials]


def _try_program(trial: _Trial, toolchain: Toolchain) -> Check:
    """Compile and link one trial program, and run it if it needs no GPU."""

    def outcome(ok: bool, detail: str) -> Check:
        return Check(group="trial", name=trial.name, ok=ok, detail=detail)

    if "clang" not in toolchain.tools:
        return outcome(False, "not tried: there is no clang")
    with tempfile.TemporaryDirectory(prefix="pylinkwrap-") as folder:
        source = os.path.join(folder, trial.file)
        compiled = os.path.join(folder, "trial.o")
        program = os.path.join(folder, "trial")
        with open(source, "w", encoding="ascii") as file:
            file.write(trial.source)
        clang = toolchain.tools["clang"]
        our_options = [f"--toolchain={toolchain.profile}", f"--linker-path={clang}", "--link-style=cc"]
        linking = [sys.executable, "-P", "-m", "pylinkwrap", *our_options, compiled, "-Wl,--allow-shlib-undefined"]
        steps = {
            "compiling": [clang, *trial.flags, "-fPIC", "-c", source, "-o", compiled],
            "linking": [*linking, "-o", program],
        }
        if trial.runs:
            steps["running"] = [program]
        for step, (tool, *arguments) in steps.items():
            status, _, messages = local[tool][arguments].with_env(OMP_TARGET_OFFLOAD="MANDATORY").run(retcode=None)
            if status:
                return outcome(False, f"{step} failed with status {status}: {' '.join(str(messages).split())[:400]}")
    return outcome(True, "linked, and ran on the CPU device" if trial.runs else "linked; not run")
