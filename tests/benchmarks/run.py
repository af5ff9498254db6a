"""The figures of docs/performance.md: run.py [speed] [cargo] [growth] [--rounds N] [--only TEXT]

Whole processes are timed in alternation on the same line, with lld as the host linker. Medians are printed.
"""

import argparse
import contextlib
import os
import shlex
import statistics
import sys
import tempfile
import time
from pathlib import Path

import workloads
from plumbum import local

PYLINKWRAP = str(Path(sys.executable).with_name("pylinkwrap"))
CACHE_OFF, CACHE_ON = {"PYLINKWRAP_CACHE": "0"}, {}
# Runs us as a shim does, and then reports this process alone, without the tools it started.
SELF_MEASURING = f"""
import os, sys
sys.path[:] = {sys.path!r}
leave = os._exit
def report(status):
    peak = [line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")][0]
    print(sum(os.times()[:2]), int(peak) / 1024, flush=True)
    leave(status)
os._exit, sys.argv[0] = report, "clang-linker-wrapper"
from pylinkwrap.main import main
main()
"""


@contextlib.contextmanager
def fresh_folder():
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder), local.cwd(folder):
        yield


def wrapper_line(arguments):
    Path("clang.rsp").write_text(shlex.join(map(str, arguments)))
    return shlex.split(workloads.clang.run(["-###", "-fuse-ld=lld", "@clang.rsp", "-o", "app"])[2].splitlines()[-1])


def seconds(argv, variables):
    start = time.perf_counter()
    status = os.waitpid(os.posix_spawnp(argv[0], argv, {**os.environ, **variables}), 0)[1]
    if status:
        sys.exit(f"failed: {shlex.join(argv)[:300]}")
    return time.perf_counter() - start


def medians(commands, variables, rounds, between=lambda number: None):
    times = [[] for _ in commands]
    for number in range(rounds + 1):  # the first round warms up
        between(number)
        for argv, taken in zip(commands, times, strict=True):
            taken.append(seconds(argv, variables))
    return [statistics.median(taken[1:]) for taken in times]


def speed(rounds, only):
    ours = str(Path(local[PYLINKWRAP]("shims").strip()) / "clang-linker-wrapper")
    cases = [
        ("No device code", workloads.no_device_code, CACHE_ON, 1.3),
        ("One small fat object, cache off", lambda: workloads.fat_objects(1), CACHE_OFF, 1.3),
        ("One small fat object, relinked", lambda: workloads.fat_objects(1), CACHE_ON, 0.8),
        ("500 fat objects, cache off", lambda: workloads.fat_objects(500), CACHE_OFF, 1.0),
        ("HIP for 4 GPUs, cache off", workloads.hip_for_four_gpus, CACHE_OFF, 0.65),
        (
            "HIP for 4 GPUs, cache off, `-flto-partitions=1`",
            lambda: [*workloads.hip_for_four_gpus(), "-flto-partitions=1"],
            CACHE_OFF,
            0.65,
        ),
        ("HIP for 4 GPUs, host-only change", workloads.hip_for_four_gpus, CACHE_ON, 0.05),
        ("Archive of 2,000 members, cache off", lambda: workloads.fat_archive(2000), CACHE_OFF, 1.0),
    ]
    print("| Link | Ours, ms | LLVM's, ms | Ratio | Goal |\n|---|---|---|---|---|")
    for name, make, variables, goal in (case for case in cases if only in case[0]):
        with fresh_folder():
            theirs = wrapper_line(make())
            commands = {name: theirs}
            if name == "HIP for 4 GPUs, cache off":
                commands["The same, against `--wrapper-jobs=2`"] = [*theirs, "--wrapper-jobs=2"]
            change = (lambda number: workloads.main_calling([], number)) if "change" in name else lambda number: None
            mine, *others = medians(
                [[ours, *theirs[1:]], *commands.values()],
                variables,
                max(rounds // 6, 3) if "HIP" in name else rounds,
                change,
            )
            for label, other in zip(commands, others, strict=True):
                times = f"{mine * 1000:.0f} | {other * 1000:.0f} | {mine / other:.2f}"
                print(f"| {label} | {times} | {goal if label == name else ''} |", flush=True)


def cargo(rounds, _only):
    with fresh_folder():
        Path("Cargo.toml").write_text(
            '[package]\nname = "p"\nversion = "0.1.0"\nedition = "2024"\n[[bin]]\nname = "p"\npath = "p.rs"'
        )
        linkers = {"cc": "cc", "ours": PYLINKWRAP}
        builds = [
            ["cargo", "build", "-q", f"--target-dir={name}", f"--config=target.'cfg(all())'.linker='{path}'"]
            for name, path in linkers.items()
        ]
        plain, ours = medians(
            builds, {}, rounds, lambda number: Path("p.rs").write_text(f'fn main() {{ println!("{number}") }}')
        )
        print(f"\ncargo build after an edit: {plain * 1000:.0f} ms with cc, {ours * 1000:.0f} ms with us")


def growth(_rounds, only):
    sizes = [
        ("objects", workloads.fat_objects, 500),
        ("archive members", workloads.fat_archive, 2000),
        ("kernels", workloads.many_kernels, 5000),
    ]
    cases = [("One small fat object", workloads.fat_objects, (1,))]
    cases += [(f"{count:,} {name}", make, (count,)) for name, make, base in sizes for count in (base, 10 * base)]
    cases += [
        ("One small fat object and a 1 GB host archive", workloads.with_huge_host_archive, ()),
        ("A 500 MB image", workloads.with_huge_image, ()),
    ]
    print("\n| Link | Our CPU time, ms | Our peak resident memory, MB |\n|---|---|---|")
    for name, make, arguments in (case for case in cases if only in case[0]):
        with fresh_folder():
            command = local[sys.executable]["-IS", "-c", SELF_MEASURING][wrapper_line(make(*arguments))[1:]]
            runs = [command.with_env(**CACHE_OFF)().split() for _ in range(5)]
            cpu, memory = (statistics.median(float(run[at]) for run in runs) for at in (0, 1))
            print(f"| {name} | {cpu * 1000:.0f} | {memory:.0f} |", flush=True)


def main():
    parts = {"speed": speed, "cargo": cargo, "growth": growth}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--rounds", type=int, default=31)
    parser.add_argument("--only", default="")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as home:
        for variables in (os.environ, local.env):
            variables.update(PYLINKWRAP_CACHE_DIR=f"{home}/cache", XDG_DATA_HOME=home)
        for part in options.parts:
            parts[part](options.rounds, options.only)


if __name__ == "__main__":
    main()
